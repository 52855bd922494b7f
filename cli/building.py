"""The commands that make workspaces and releases."""

import shlex
import sys
from argparse import Namespace
from dataclasses import asdict, replace
from pathlib import Path

from clicktower.cli import INPUTS
from clicktower.errors import InputError
from clicktower.presets import preset_sections
from clicktower.workspace import Workspace


def init(arguments: Namespace) -> None:
    from clicktower.flows.scaffold import create_workspace
    from clicktower.params import write_params
    from clicktower.tasks.validate import check_inputs
    from clicktower.tasks.validate.recognise import recognise_columns

    workspace = Workspace(arguments.folder.absolute())
    given = {name: path for name in INPUTS if (path := getattr(arguments, name))}
    settings = create_workspace(workspace, given, preset_sections(arguments.preset))
    try:
        data = recognise_columns(workspace.root, settings.data)
        write_params(workspace.params, replace(settings, data=data))
        for table, mapping in asdict(data.columns).items():
            if mapping:
                pairs = ", ".join(f"{column}: {name!r}" for column, name in mapping.items())
                print(f"Wrote to params.yaml: data.columns.{table}: {{{pairs}}}")
        check_inputs(workspace.root, data)
    except InputError as error:
        # The workspace stays, since its params.yaml is where a shop's column names are given.
        raise InputError(
            f"{error}\nThe workspace is made: put that right, then use `clicktower run` in it."
        ) from None
    print(f"Made a workspace. Next: cd {shlex.quote(str(arguments.folder))} && clicktower run")


def run(arguments: Namespace) -> int:
    from clicktower.flows.once import own_prefect, run_night

    workspace = Workspace.here()
    own_prefect(workspace)
    night = run_night(workspace.root, arguments.set, arguments.force)
    if not night.exit_status:
        print(night.message.partition("\n")[0])  # a warning after it has gone to stderr
    return night.exit_status


def demo(arguments: Namespace) -> int:
    from clicktower.cli.searching import format_results
    from clicktower.flows.once import own_prefect, run_night
    from clicktower.flows.scaffold import check_vacant, create_workspace
    from clicktower.search import Searcher
    from clicktower.tasks.simulate import AMBIGUOUS, SHOWCASE, simulate

    workspace = Workspace(arguments.folder.absolute())
    check_vacant(workspace)
    raw: Path = workspace.root / "data" / "raw"
    if raw.exists():
        raise InputError(f"{raw} exists already. Choose another folder for the demo.")
    print(
        f"Simulating a shop with {arguments.items:,} items and {arguments.searches:,} searches",
        file=sys.stderr,
    )
    shop = simulate(
        raw, items=arguments.items, searches=arguments.searches, users=max(300, arguments.searches // 15)
    )
    tables = {"catalog": raw / "catalog.csv"} | {name: raw / name for name in ("clicks", "labels", "users")}
    # A simulated log's days are long past.
    sections = {"model": {"personal": "history"}, "alerts": {"max_log_age_days": None}}
    create_workspace(workspace, tables, sections, simulated=True)
    own_prefect(workspace)
    if status := run_night(workspace.root).exit_status:
        return status
    searcher = Searcher.open(workspace.root)
    print(f"Release {searcher.release} of the simulated shop is live.")
    searches: list[tuple[str, str | None]] = [(query, None) for query in SHOWCASE]
    searches += [(AMBIGUOUS, user) for user in shop.users_by_sense()]
    for query, user in searches:
        print(f"\n$ clicktower search {shlex.quote(query)} --k 5" + (f" --user {user}" if user else ""))
        print(format_results(searcher.search(query, k=5, user=user)), end="")
    return 0


def stage(arguments: Namespace) -> int:
    from clicktower.tasks.runner import run_stage

    return run_stage(arguments.name)
