"""Replay the last nights of the bestbuy log through DVC, one of them with its item ids shuffled.

    python benchmarks/replay.py FOLDER [--nights 14] [--bad-night 8] [--set KEY=VALUE]... [--keep DIR]

FOLDER holds bestbuy/catalog.csv and bestbuy/clicks.csv. Each night delivers one more day's file and runs
`dvc repro`, then `clicktower refresh` if that failed, as the flow does. It prints a line a night, and exits 1
unless the ordinary nights publish, the bad one does not and is never learned from, and disk use levels off.
"""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import duckdb
import pandas as pd

from clicktower.flows.scaffold import create_workspace
from clicktower.params import update_params
from clicktower.registry import Registry
from clicktower.tasks.verdict import Outcome, Verdict
from clicktower.workspace import Workspace

# Small enough for a night to take half a minute. The window is full from the first night.
SETTINGS = [
    "model.width=64",
    "train.epochs=2",
    "train.warmup_epochs=1",
    "match.epochs=0",
    "data.window_days=21",
]
ENV = os.environ | {
    "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
}
# The log itself grows by a few percent a night, and a night's outputs with it.
LEVEL = 1.25


def megabytes(folder: Path) -> float:
    """A file with several links counts once."""
    files = (path.lstat() for path in folder.rglob("*"))
    return sum({file.st_ino: file.st_size for file in files}.values()) / 1e6


def learned_from(workspace: Workspace, day: str) -> int:
    """That day's rows in the data behind any release that is kept."""
    logs = [str(path) for path in workspace.retained.glob("*/validate/clicks.parquet")]
    return len(duckdb.read_parquet(logs).filter(f"timestamp::DATE = '{day}'"))


def replay(data: Path, root: Path, nights: int, bad_night: int, settings: list[str]) -> list[str]:
    """Returns what went otherwise than it should."""
    log = pd.read_csv(data / "clicks.csv", dtype=str, keep_default_na=False)
    days = list(log.groupby(log["timestamp"].str[:10]))
    (root / "clicks").mkdir(parents=True)
    for day, rows in days[:-nights]:
        rows.to_csv(root / "clicks" / f"{day}.csv", index=False)
    workspace = Workspace(root / "shop")
    create_workspace(workspace, {"catalog": data / "catalog.csv", "clicks": root / "clicks"})
    keep = update_params(workspace.params, settings).publish.keep
    faults, sizes, bad_day = [], [], days[bad_night - nights - 1][0]

    def succeeds(*command: str) -> bool:
        with (root / "output.txt").open("a") as output:
            return not subprocess.run(
                command, cwd=workspace.root, env=ENV, stdout=output, stderr=output
            ).returncode

    print("night  day         outcome    nDCG@10    BM25  new searches, gain, error  releases      MB")
    for night, (day, rows) in enumerate(days[-nights:], 1):
        if day == bad_day:
            rows = rows.assign(item_id=rows["item_id"].sample(frac=1, random_state=0).to_numpy())
        rows.to_csv(root / "clicks" / f"{day}.csv", index=False)
        workspace.verdict.unlink(missing_ok=True)
        before = Registry(workspace.releases).live()
        if not succeeds("dvc", "repro") and not succeeds("clicktower", "refresh"):
            faults.append(f"night {night}: the refresh failed")
        verdict = Verdict.load(workspace.verdict) if workspace.verdict.is_file() else None
        outcome, metrics = (verdict.outcome, verdict.metrics) if verdict else ("stopped", {})
        if (outcome == Outcome.PUBLISHED) == (day == bad_day):
            faults.append(f"night {night}: {verdict.summary if verdict else outcome}")
        if day == bad_day and Registry(workspace.releases).live() != before:
            faults.append("the bad night changed the live release")
        if rows_learned := learned_from(workspace, bad_day):
            faults.append(f"night {night}: {rows_learned} rows of the bad day were learned from")
        sizes.append(megabytes(workspace.root))
        bm25, live = metrics.get("bm25"), metrics.get("live")
        scores = f"{bm25.candidate['ndcg@10']:.4f}  {bm25.baseline['ndcg@10']:.4f}" if bm25 else ""
        gain = f"{live.searches:,}  {live.gain:+.4f}  {live.standard_error:.4f}" if live else ""
        kept = len(Registry(workspace.releases).releases())
        print(
            f"{night:>5}  {day}  {outcome:<10} {scores:>15}  {gain:>25}  {kept:>8}  {sizes[-1]:6.1f}",
            flush=True,
        )
    if len(sizes) > keep and sizes[-1] > LEVEL * sizes[keep]:
        faults.append(f"disk use grew from {sizes[keep]:.1f} MB to {sizes[-1]:.1f} MB after retention set in")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--nights", type=int, default=14)
    parser.add_argument("--bad-night", type=int, default=8)
    parser.add_argument("--set", action="append", metavar="KEY=VALUE", help="in place of the small settings")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this new folder, and leave it")
    arguments = parser.parse_args()
    if not 1 < arguments.bad_night <= arguments.nights:
        parser.error("the bad night must be one of the nights after the first")
    root = arguments.keep.absolute() if arguments.keep else Path(tempfile.mkdtemp())
    try:
        data, settings = arguments.folder.resolve() / "bestbuy", arguments.set or SETTINGS
        faults = replay(data, root, arguments.nights, arguments.bad_night, settings)
    finally:
        if not arguments.keep:
            shutil.rmtree(root)
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
