"""The DuckDB connection that every stage uses."""

import glob
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from clicktower.workspace import Workspace

# Past this, DuckDB works from disk. Each of its threads needs some room of its own.
MEMORY_MB, MEMORY_MB_PER_THREAD = 3000, 250


@contextmanager
def connect(workspace: Workspace | None = None) -> Iterator[duckdb.DuckDBPyConnection]:
    """An in-memory database that downloads nothing and spills into the workspace, or a temporary folder."""
    if workspace:
        workspace.state.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="duckdb-", dir=workspace.state if workspace else None) as spill:
        config: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": spill,
        }
        if limit := os.environ.get("CLICKTOWER_THREADS"):  # the runner sets it from `run.threads`
            config["threads"] = limit
        with duckdb.connect(config=config) as db:
            db.execute("SET enable_progress_bar = false; SET GLOBAL TimeZone = 'UTC'")
            db.execute(f"SET memory_limit = '{max(MEMORY_MB, MEMORY_MB_PER_THREAD * threads(db))}MB'")
            yield db


def spill_folder(db: duckdb.DuckDBPyConnection) -> Path:
    """For temporary files. It goes with the connection."""
    return Path(db.execute("SELECT current_setting('temp_directory')").fetchall()[0][0])


def threads(db: duckdb.DuckDBPyConnection) -> int:
    return db.execute("SELECT current_setting('threads')").fetchall()[0][0]


def read_parquet(db: duckdb.DuckDBPyConnection, path: Path) -> duckdb.DuckDBPyRelation:
    """One of our own Parquet files, with its rows numbered in `file_row_number`."""
    return db.read_parquet(glob.escape(str(path)), file_row_number=True, hive_partitioning=False)
