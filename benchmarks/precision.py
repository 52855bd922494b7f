"""Training and embedding in each precision, on the device that a workspace's settings choose. Prints JSON.

python -m benchmarks.precision WORKSPACE [--titles N] [--peer DATA]

WORKSPACE has been through the `mine` stage, and is not changed. Speeds are of the second and later epochs on
clicks, and of the embed stage over its catalog repeated to N titles. Quality is the scored towers' alone,
on its test searches. With --peer, the `train` row's peer runs on the same device.
"""

import argparse
import json
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from clicktower import release
from clicktower.catalog import Catalog
from clicktower.params import read_settings
from clicktower.settings import Settings
from clicktower.tasks import embed, train
from clicktower.tasks.devices import pick_device
from clicktower.tasks.editions import Edition, trained_editions
from clicktower.tasks.tables import Searches, Texts
from clicktower.tasks.towers import load_towers, placed
from clicktower.tasks.train import validation
from clicktower.tasks.train.trainer import Trainer
from clicktower.workspace import Workspace


@contextmanager
def epoch_speeds() -> Iterator[list[float]]:
    speeds, run_epoch = [], Trainer._epoch

    def timed(trainer: Trainer, towers: Any, name: str, steps: list[np.ndarray], *rest: Any) -> float:
        start, loss = time.perf_counter(), run_epoch(trainer, towers, name, steps, *rest)
        if not name.startswith(("warm-up", "tastes")):
            speeds.append(sum(map(len, steps)) / (time.perf_counter() - start))
        return loss

    with patch.object(Trainer, "_epoch", timed):
        yield speeds


def measure(source: Workspace, settings: Settings, titles: int, scratch: Path) -> dict[str, float]:
    workspace = Workspace(scratch)
    for stage in ("pretrain", "prepare", "mine"):
        shutil.copytree(source.stage(stage), workspace.stage(stage))
    start = time.perf_counter()
    with epoch_speeds() as speeds:
        train.run(workspace, settings)
    train_seconds, prepared = time.perf_counter() - start, workspace.stage("prepare")

    queries, items = Texts.load(prepared / "query_bags"), Texts.load(prepared / "item_bags")
    searches, groups = (
        Searches.load(prepared / "searches/test"),
        Catalog.load(prepared / release.CATALOG).groups,
    )
    towers = placed(load_towers(trained_editions(workspace)[0].towers(workspace)), settings.train)
    with patch.object(validation, "SAMPLED_ITEMS", len(items)):
        quality = validation.Validation(searches, queries, items, groups, settings.seed)(towers)

    shutil.rmtree(Edition.SCORED.towers(workspace), ignore_errors=True)
    items.take(np.arange(titles) % len(items)).save(prepared / "item_bags")
    start = time.perf_counter()
    embed.run(workspace, settings)
    return {
        "titles/s": round(titles / (time.perf_counter() - start)),
        "pairs/s": round(statistics.median(speeds[1:] or speeds)),
        "train_seconds": round(train_seconds, 1),
        "ndcg@10": round(quality, 4),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--titles", type=int, default=1_000_000, metavar="N")
    parser.add_argument("--peer", type=Path, metavar="DATA", help="holds taobao/")
    arguments = parser.parse_args()
    workspace = Workspace(arguments.workspace.resolve())
    settings = read_settings(workspace.params)
    device = pick_device(settings.train.device)
    found: dict[str, Any] = {
        "device": torch.cuda.get_device_name() if device.type == "cuda" else "cpu",
        "torch": torch.__version__,
    }
    for precision in ("float32", "bfloat16"):
        own = replace(settings, train=replace(settings.train, precision=precision))
        with tempfile.TemporaryDirectory() as scratch:
            found[precision] = measure(workspace, own, arguments.titles, Path(scratch))
    if arguments.peer:
        from benchmarks.speed import train_peer

        peer = train_peer.measure(arguments.peer, Path(), None, device.type)
        found["peer"] = {
            "pairs/s": round(peer["settings"]["pairs"] / peer["seconds"]["steps"]),
            "precision": peer["settings"]["precision"],
        }
    print(json.dumps(found))


if __name__ == "__main__":
    main()
