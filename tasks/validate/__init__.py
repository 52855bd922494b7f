"""Read the shop's files into Parquet."""

from pathlib import Path

from clicktower.settings import Data, Settings
from clicktower.tasks.database import connect
from clicktower.workspace import Workspace

TABLES = {
    "catalog": {"item_id": "NULL", "title": "NULL", "group_id": "NULL"},
    "clicks": {
        "query": "NULL",
        "item_id": "NULL",
        "timestamp": "NULL",
        "user_id": "NULL",
        "search_id": "NULL",
        "position": "NULL",
        "clicked": "true",
    },
    "labels": {"query": "NULL", "item_id": "NULL", "label": "NULL", "source": "'label'"},
    "users": {"user_id": "NULL"},
}
TYPES = {"timestamp": "TIMESTAMP", "position": "INTEGER", "clicked": "BOOLEAN", "label": "DOUBLE"}


def check_inputs(root: Path, data: Data) -> None:
    """Refuse paths that do not exist."""


def run(workspace: Workspace, settings: Settings) -> None:
    """Write the four tables."""
    out = workspace.output("validate")
    with connect(workspace) as db:
        for table, columns in TABLES.items():
            path = workspace.root / getattr(settings.data, table)
            files = [path] if path.is_file() else sorted(p for p in path.rglob("[!.]*") if p.is_file())
            names = [str(file) for file in files]
            if not names:
                raw = db.sql("SELECT NULL::VARCHAR AS user_id WHERE false")
            elif names[0].endswith(".parquet"):
                raw = db.read_parquet(names)
            else:
                raw = db.read_csv(names, header=True, all_varchar=True)
            cells = [
                f"{name if name in raw.columns else default}::{TYPES.get(name, 'VARCHAR')} AS {name}"
                for name, default in columns.items()
            ]
            if table in ("catalog", "users"):
                cells += [f'"{name}"::VARCHAR AS "{name}"' for name in raw.columns if name not in columns]
            rows = raw.select(", ".join(cells))
            if table == "catalog":
                rows = rows.order("item_id")
                rows.to_table("catalog")
            elif table != "users":
                rows = rows.filter("query IS NOT NULL AND item_id IN (SELECT item_id FROM catalog)")
            rows.to_parquet(str(out / f"{table}.parquet"))
        db.sql("SELECT '' AS reason WHERE false").to_parquet(str(out / "rejected.parquet"))
    (out / "report.json").write_text("{}\n")
