"""Small shops for tests, and the stages run in this process."""

import csv
import importlib
import shutil

from pydantic import TypeAdapter

from clicktower.settings import Settings
from clicktower.tasks import STAGES
from clicktower.workspace import Workspace

# Narrow towers and few steps, for tests that are not about quality.
QUICK = {"model": {"width": 32}, "train": {"warmup_epochs": 1, "epochs": 1, "negatives": 64}}


def write_table(path, rows, header):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(","), *rows])


def write_shop(root, catalog, clicks, labels=(), *, catalog_header="item_id,title", header="query,item_id"):
    raw = root / "data" / "raw"
    write_table(raw / "catalog.csv", catalog, catalog_header)
    write_table(raw / "clicks" / "log.csv", clicks, header)
    write_table(raw / "labels" / "labels.csv", labels, "query,item_id,label")
    (raw / "users").mkdir(exist_ok=True)
    return Workspace(root)


def run_stages(workspace, first="validate", last="publish", **sections):
    settings = TypeAdapter(Settings).validate_python(sections)
    for stage in STAGES[STAGES.index(first) : STAGES.index(last) + 1]:
        shutil.rmtree(workspace.stage(stage), ignore_errors=True)
        importlib.import_module(f"clicktower.tasks.{stage}").run(workspace, settings)
    return workspace


def ids(results):
    return [result.item_id for result in results]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
