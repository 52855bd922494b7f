"""What made a release: a summary for its manifest, and the files that it can be rebuilt from."""

import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import xxhash

from clicktower.release import checksum
from clicktower.settings import Settings
from clicktower.tasks import STAGES
from clicktower.tasks.database import connect, read_parquet
from clicktower.tasks.releasing.files import link, scratch
from clicktower.tasks.validate.window import find_window
from clicktower.workspace import Workspace

# The stages whose outputs depend on something outside the workspace's own pipeline.
SOURCES = ("fingerprint", "validate", "snapshot", "pretrain")
VALIDATED = ("catalog.parquet", "clicks.parquet", "labels.parquet", "users.parquet", "knowledge.json")
SECTIONS = ("validate", "pretrain", "prepare", "mine", "match", "model", "train", "index", "evaluate")
DATA_SETTINGS = ("fields", "timezone", "window_days", "cart_weight", "purchase_weight")
# Under another name, or DVC would take it for a second pipeline.
PIPELINE_COPY = "pipeline.yaml"
MADE_FROM_FILE = "made_from.json"
THREADS_FILE, THREADS_VARIABLE = "threads.json", "OMP_NUM_THREADS"


def checksums(validated: Path) -> dict[str, str]:
    return {name: checksum(validated / name) for name in VALIDATED if (validated / name).is_file()}


def describe_log(workspace: Workspace) -> dict[str, Any]:
    """Its clicks, and their times in UTC.

    `reaches` is where the last tenth of the newest whole day begins. A log that ends before it is older,
    whatever stray times either has, and whichever of its last clicks were on items since delisted.
    """
    with connect(workspace) as db:
        read_parquet(db, workspace.stage("validate") / "clicks.parquet").filter("clicked").create_view("log")
        [(clicks, *times)] = db.sql("SELECT count(*), min(timestamp), max(timestamp) FROM log").fetchall()
        days = db.sql("SELECT timestamp::DATE, count(*) FROM log WHERE timestamp IS NOT NULL GROUP BY ALL")
        if not (volumes := dict(days.fetchall())):
            return {"clicks": clicks, "oldest": None, "newest": None, "reaches": None}
        times += db.execute(
            "SELECT quantile_disc(timestamp, 0.9) FROM log WHERE timestamp::DATE = ?",
            [find_window(volumes, 1).newest],
        ).fetchall()[0]
    return {"clicks": clicks} | dict(zip(("oldest", "newest", "reaches"), map(str, times), strict=True))


def describe_code(workspace: Workspace) -> dict[str, Any]:
    """One hash of every module that the stages ran, and their libraries' versions."""
    files = (workspace.stage("fingerprint") / f"{stage}.txt" for stage in STAGES)
    lines = sorted({line for file in files if file.is_file() for line in file.read_text().splitlines()})
    modules = "\n".join(line for line in lines if line.startswith("clicktower"))
    return {
        "clicktower": metadata.version("clicktower"),
        "modules": xxhash.xxh3_128_hexdigest(modules.encode()) if modules else None,
        "libraries": dict(line.split(" ", 1) for line in lines if not line.startswith("clicktower")),
    }


def describe_params(settings: Settings) -> dict[str, Any]:
    """Those that shape a release, without any path."""
    every = asdict(settings.filled())
    params = {"seed": settings.seed, "data": {name: every["data"][name] for name in DATA_SETTINGS}}
    params |= {section: every[section] for section in SECTIONS}
    del every["pretrain"]["snapshot"]
    if (model := settings.pretrain.model) and model.startswith(("/", "~", ".")):
        every["pretrain"]["model"] = Path(model).name
    return params


def describe_night(workspace: Workspace, settings: Settings) -> dict[str, Any]:
    return {
        "data": describe_log(workspace) | {"files": checksums(workspace.stage("validate"))},
        "params": describe_params(settings),
        "code": describe_code(workspace),
    }


def retain(
    workspace: Workspace, release_id: str, folders: Mapping[str, Path], made_from: dict[str, Any]
) -> None:
    """Keep those folders under `data/retained/ID/`, as links that outlive DVC's own copies."""
    target = workspace.retained / release_id
    with scratch(workspace.retained / ".incoming") as draft:
        for name, folder in folders.items():
            if folder.is_dir():
                copy = shutil.copyfile if name == "fingerprint" else link  # which is written in place
                shutil.copytree(folder, draft / name, copy_function=copy)
        (draft / MADE_FROM_FILE).write_text(json.dumps(made_from, indent=2) + "\n")
        if "refresh" not in made_from:
            names = {"dvc.lock": "dvc.lock", "params.yaml": "params.yaml", "dvc.yaml": PIPELINE_COPY}
            for name, copied in names.items():
                if (workspace.root / name).is_file():
                    shutil.copyfile(workspace.root / name, draft / copied)
            (draft / THREADS_FILE).write_text(json.dumps(os.environ.get(THREADS_VARIABLE)) + "\n")
        shutil.rmtree(target, ignore_errors=True)
        draft.rename(target)


def retain_night(workspace: Workspace, release_id: str, made_from: dict[str, Any]) -> None:
    retain(workspace, release_id, {stage: workspace.stage(stage) for stage in SOURCES}, made_from)
