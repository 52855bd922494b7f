"""Recording one person's verdict, for the next run."""

import json
import os

from filelock import FileLock

from clicktower.errors import InputError
from clicktower.settings import Data
from clicktower.tasks.database import connect
from clicktower.tasks.validate.files import VERDICTS_FILE
from clicktower.tasks.validate.headers import find_sources
from clicktower.tasks.validate.limits import MAX_CELL_CHARACTERS
from clicktower.tasks.validate.read import read
from clicktower.tasks.validate.tables import CATALOG
from clicktower.text import query_key
from clicktower.workspace import Workspace


def _is_listed(workspace: Workspace, data: Data, item_id: str) -> bool:
    """In the shop's own files, which may be newer than the last run."""
    with connect(workspace) as db:
        read(db, CATALOG, find_sources(workspace.root, CATALOG, data), data)
        return bool(db.execute("SELECT 1 FROM raw WHERE item_id = ? LIMIT 1", [item_id]).fetchall())


def record(workspace: Workspace, data: Data, query: str, item_id: str, verdict: str) -> None:
    """`verdict` is good, bad or withdraw."""
    for name, text in (("query", query), ("item id", item_id)):
        if text.encode(errors="ignore").decode() != text or not 0 < len(text.strip()) <= MAX_CELL_CHARACTERS:
            raise InputError(f"The {name} must be text of 1 to {MAX_CELL_CHARACTERS:,} characters.")
    if not query_key(query):
        raise InputError(f"The query {query!r} has no word or number to search for.")
    # A label on an item that has since been delisted can still be withdrawn.
    if verdict != "withdraw" and not _is_listed(workspace, data, item_id.strip()):
        raise InputError(f"{data.catalog} has no item {item_id!r}. Ids are compared exactly: 007 is not 7.")
    row = {"query": query, "item_id": item_id, "label": verdict, "source": "bad_case"}
    for folder in (workspace.corrections, workspace.state):
        folder.mkdir(exist_ok=True)
    with (
        FileLock(workspace.state / "label.lock"),
        (workspace.corrections / VERDICTS_FILE).open("a+b") as file,
    ):
        # An editor may have left the last line open.
        file.seek(max(file.tell() - 1, 0))
        gap = "" if file.read(1) in b"\n" else "\n"
        file.write(f"{gap}{json.dumps(row, ensure_ascii=False)}\n".encode())
        file.flush()
        os.fsync(file.fileno())
