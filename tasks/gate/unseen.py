"""The test searches that the live release has not learned from, and a candidate that has not either.

The final towers of both have seen every search up to their own night. So the candidate is stood in for by
its scored towers. Their click memory ends where the test searches begin, which may be days before the live
release's ends; it is brought up to the same moment, or every ordinary night would lose for being stale.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from clicktower import release
from clicktower.memory import ClickMemory
from clicktower.settings import Settings
from clicktower.tasks.database import connect, read_parquet
from clicktower.tasks.gate.comparing import Trial
from clicktower.tasks.memory import build_memory
from clicktower.tasks.prepare.split import SplitLog
from clicktower.tasks.releasing.files import link_tree
from clicktower.tasks.releasing.store import is_whole
from clicktower.tasks.snapshot import TEXT_FILE
from clicktower.tasks.tables import Split
from clicktower.text import query_key
from clicktower.workspace import Workspace

# With this many times more new searches than test searches, the test searches are all new.
PLENTY = 5


@dataclass(frozen=True)
class Unseen:
    trial: Trial
    memory: ClickMemory  # of the clicks before them


def _by_query(test: Trial, model: Path, retained: Path) -> Trial:
    """Without times, a search is new only if its query is."""
    seen = np.asarray(ClickMemory.load(model / release.MEMORY).keys)
    if (labels := retained / "label_origins.parquet").is_file():
        seen = np.concatenate([seen, pq.ParquetFile(labels).read(["key"])["key"].to_numpy()])
    return test.only(~np.isin(np.array([query_key(text) for text in test.texts], np.int64), seen))


def find_unseen(
    workspace: Workspace,
    settings: Settings,
    test: Trial,
    model: Path,
    live: Path,
    reaches: str | None,
    work: Path,
) -> Unseen:
    """`model` is the release that trained the live one, and `reaches` is from the description of its log."""
    validated, retained = workspace.stage("validate"), workspace.retained / model.name / "validate"
    memory = ClickMemory.load(workspace.stage("index") / release.MEMORY / Split.VALIDATION.folder)
    if reaches is None or not (retained / "clicks.parquet").is_file():
        return Unseen(_by_query(test, model if is_whole(model) else live, retained), memory)
    with connect(workspace) as db:
        read_parquet(db, retained / "clicks.parquet").create_view("live_log")
        read_parquet(db, validated / "clicks.parquet").create_view("new_log")
        # Not simply "after its last click": one stray time from next week would hide a week of searches.
        db.execute(
            "CREATE TABLE late AS SELECT DISTINCT timestamp FROM live_log WHERE timestamp >= ?::TIMESTAMP",
            [reaches],
        )
        is_new = "timestamp > (SELECT min(timestamp) FROM late) AND timestamp NOT IN (FROM late)"
        [(new,)] = db.sql(f"""
            SELECT count(DISTINCT hash(query, user_id, coalesce(search_id, timestamp::VARCHAR)))
            FROM new_log WHERE clicked AND {is_new} AND timestamp > (SELECT max(timestamp) FROM late)
        """).fetchall()
        if new >= PLENTY * test.searches:
            return Unseen(test, memory)
        if not db.sql(f"FROM new_log WHERE clicked AND {is_new} LIMIT 1").fetchall():
            return Unseen(test.only([]), memory)
        snapshot = workspace.stage("snapshot") / TEXT_FILE
        log = SplitLog(db, validated, settings.prepare, settings.seed, snapshot, settings.data.timezone)
        db.execute(f"UPDATE held_out SET split = {Split.VALIDATION} WHERE NOT coalesce({is_new}, false)")
        searches, queries = log.held_out(Split.TEST), log.queries()
        log.clicks(through=Split.VALIDATION).save(work / "clicks" / Split.VALIDATION.folder)
    pq.write_table(queries, work / "queries.parquet")
    link_tree(workspace.stage("prepare") / release.CATALOG, work / release.CATALOG)
    texts = queries["text"].take(searches.queries).to_pylist()
    return Unseen(
        Trial.of(searches, texts, test.catalog, test.item_ids), build_memory(work, Split.VALIDATION)
    )
