"""The DuckDB connection that every stage uses."""

import glob
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb

from clicktower.workspace import Workspace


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
        with duckdb.connect(config=config) as db:
            db.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            yield db


def read_parquet(db: duckdb.DuckDBPyConnection, path: Path) -> duckdb.DuckDBPyRelation:
    """One of our own Parquet files, with its rows numbered in `file_row_number`."""
    return db.read_parquet(glob.escape(str(path)), file_row_number=True, hive_partitioning=False)
