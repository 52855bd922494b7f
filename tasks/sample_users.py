"""A few users for the search page to offer. A release holds ids only as hashes, so they come from the log."""

import duckdb

from clicktower.tasks.database import connect, read_parquet
from clicktower.workspace import Workspace

USERS = 50


def sample_users(workspace: Workspace) -> list[str]:
    """The ids of those who clicked most."""
    with connect() as db:
        try:
            read_parquet(db, workspace.stage("validate") / "clicks.parquet").create_view("log")
            rows = db.execute(f"""
                SELECT user_id FROM log WHERE clicked AND user_id IS NOT NULL
                GROUP BY user_id ORDER BY count(*) DESC, user_id LIMIT {USERS}""").fetchall()
        except duckdb.Error:  # a run is rewriting the file
            return []
    return [user for (user,) in rows]
