"""One run's candidate release: the stages of dvc.yaml in this process, with no Prefect, DVC or gate."""

import functools
import hashlib
import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock
from ruamel.yaml import YAML

from benchmarks.evidence.results import cpu_seconds
from benchmarks.evidence.sets import DataSet, write_rows
from clicktower.settings import Settings
from clicktower.workspace import Workspace

SKIPPED = ("fingerprint", "publish")
SHARED = ("validate", "prepare", "match")
# These reach only the parts of prepare's outputs that match does not read.
TOWERS_ONLY = ("model.", "pretrain", "train.unclicked_negatives")


def _name(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def write_tables(data: DataSet, shared: Path) -> dict[str, Path]:
    """Files are named by their content, so runs on the same rows have the same `data` settings."""
    paths = {}
    for table in ("catalog", "clicks", "labels", "users"):
        rows = getattr(data, table)
        if rows or table == "clicks":
            path = paths[table] = shared / f"{table}-{_name(rows)}.csv"
            with FileLock(path.with_suffix(".lock")):
                if not path.exists():
                    write_rows(path, list(rows[0]) if rows else ["query", "item_id"], rows)
    return paths


def init(folder: Path, tables: dict[str, Path], preset: str | None) -> Workspace:
    options = [f"--{name}={value}" for name, value in (tables | {"preset": preset}).items() if value]
    command = Path(sys.executable).with_name("clicktower")
    subprocess.run([command, "init", folder, *options], check=True, stdout=subprocess.DEVNULL)
    return Workspace(folder)


def _run_stage(stage: str, workspace: Workspace, settings: Settings) -> float:
    start = cpu_seconds()
    importlib.import_module(f"clicktower.tasks.{stage}").run(workspace, settings)
    return cpu_seconds() - start


def _run_once(stage: str, workspace: Workspace, settings: Settings, kept: Path) -> float:
    """Take the stage's outputs, and what they cost, from the first run that needed them."""
    cost = kept.with_suffix(".seconds")
    with FileLock(kept.with_suffix(".lock")):
        if cost.exists():
            shutil.copytree(kept, workspace.stage(stage), copy_function=os.link)
        else:
            seconds = _run_stage(stage, workspace, settings)
            shutil.copytree(workspace.stage(stage), kept, copy_function=os.link)
            cost.write_text(str(seconds))
    return float(cost.read_text())


def build(workspace: Workspace, settings: Settings, shared: Path) -> dict[str, float]:
    """Run the stages through `bundle`, and return each one's CPU seconds."""
    stages = YAML().load(workspace.root / "dvc.yaml")["stages"]
    seconds, declared = {}, []
    for stage in (stage for stage in stages if stage not in SKIPPED):
        # A stage's outputs follow from its own settings and those of the stages before it.
        keys = stages[stage].get("params", [])
        declared += [(key, functools.reduce(getattr, key.split("."), settings)) for key in keys]
        if stage in SHARED:
            ignored = TOWERS_ONLY if stage == "match" else ()
            name = _name([(key, value) for key, value in declared if not key.startswith(ignored)])
            seconds[stage] = _run_once(stage, workspace, settings, shared / f"{stage}-{name}")
        else:
            seconds[stage] = _run_stage(stage, workspace, settings)
    return seconds
