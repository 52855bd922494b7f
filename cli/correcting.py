"""The commands with which people correct the search."""

from argparse import Namespace

from clicktower.errors import InputError
from clicktower.params import read_settings
from clicktower.workspace import Workspace

MAX_ROWS = 5000
OUTCOMES = {
    "good": "item {item!r} is in the top 10 for {query!r}",
    "bad": "item {item!r} is not returned for {query!r}",
    "withdraw": "no earlier label on item {item!r} counts for {query!r}",
}


def label(arguments: Namespace) -> None:
    from clicktower.tasks.recording import record

    workspace, query, item = Workspace.here(), arguments.query, arguments.item_id
    record(workspace, read_settings(workspace.params).data, query, item, arguments.verdict)
    outcome = OUTCOMES[arguments.verdict].format(item=item, query=query)
    print(f"Recorded. From the next `clicktower run`, {outcome}.")


def review(arguments: Namespace) -> None:
    from clicktower.tasks.sheet import find_doubts, write_sheet

    if not 1 <= arguments.rows <= MAX_ROWS:
        raise InputError(f"--rows is {arguments.rows}; expected 1 to {MAX_ROWS:,}.")
    workspace = Workspace.here()
    if not (doubts := find_doubts(workspace, read_settings(workspace.params).data, arguments.rows)):
        print("Nothing to review: the first results are all clicked, labelled or on an earlier sheet.")
        return
    path = write_sheet(workspace, doubts).relative_to(workspace.root)
    print(f"Wrote {len(doubts):,} pairs to {path}. Fill in `label` with good or bad; the next run reads it.")
