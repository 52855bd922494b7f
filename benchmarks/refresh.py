"""Time `clicktower refresh` after 1% of the catalog changed, beside embedding and indexing it anew.

    python benchmarks/refresh.py FOLDER [--items 1000000] [--keep DIR]

FOLDER holds titles-1m.parquet and taobao/. The towers have their default shape and are barely trained, which
costs a refresh nothing. The 1% is a third each of new, retitled and removed items. "Anew" is the same command
after every title has changed: it tokenises and embeds each item once, and builds BM25 and FAISS anew.
Both times are of the whole command, from its start to the switch.
"""

import argparse
import os
import shutil
import subprocess
import sysconfig
import tempfile
import time
from pathlib import Path

import pandas as pd

from clicktower.flows.scaffold import create_workspace
from clicktower.tasks import STAGES
from clicktower.workspace import Workspace

TARGET = 10
SETTINGS = {
    "prepare": {"validation_share": 0.0, "test_share": 0.0},
    "match": {"epochs": 0},
    "train": {"epochs": 1, "warmup_epochs": 1, "max_warmup_items": 10_000},
}


def timed(root: Path, *arguments: str) -> tuple[float, float]:
    """Seconds on the clock, and of CPU."""
    start, before = time.perf_counter(), os.times()
    subprocess.run([Path(sysconfig.get_path("scripts"), "clicktower"), *arguments], cwd=root, check=True)
    return time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])


def measure(data: Path, root: Path, items: int) -> None:
    every = pd.concat(
        [pd.read_csv(data / "taobao/catalog.csv", dtype=str), pd.read_parquet(data / "titles-1m.parquet")]
    )
    third, path = items // 300, root / "catalog.csv"
    catalog, spare = every[:items].reset_index(drop=True), every[items : items + third]
    catalog.to_csv(path, index=False)
    create_workspace(
        Workspace(root / "shop"), {"catalog": path, "clicks": data / "taobao/clicks.csv"}, SETTINGS
    )
    night = {stage: timed(root / "shop", "stage", stage) for stage in STAGES}

    shuffled = catalog.sample(frac=1, random_state=0)
    retitled = shuffled[:third].assign(title=lambda rows: "新款 " + rows["title"])
    pd.concat([retitled, shuffled[2 * third :], spare]).to_csv(path, index=False)
    ours = timed(root / "shop", "refresh")
    catalog.assign(title=catalog["title"] + ".").to_csv(path, index=False)
    anew = timed(root / "shop", "refresh")

    print(f"\n{items:,} items{'clock s':>20}{'CPU s':>8}")
    rows = {f"stage {stage}": night[stage] for stage in ("prepare", "match", "embed", "index", "publish")}
    for name, (clock, cpu) in (rows | {"anew": anew, "refresh after 1%": ours}).items():
        print(f"{name:<25}{clock:>10.1f}{cpu:>8.1f}")
    print(f"{f'ratio (target {TARGET})':<25}{anew[0] / ours[0]:>10.1f}{anew[1] / ours[1]:>8.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--items", type=int, default=1_000_000, help="from 20,000 to 1,000,000")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="work in this new folder, and leave it")
    arguments = parser.parse_args()
    root = arguments.keep.absolute() if arguments.keep else Path(tempfile.mkdtemp())
    root.mkdir(exist_ok=True)
    try:
        measure(arguments.folder.resolve(), root, arguments.items)
    finally:
        if not arguments.keep:
            shutil.rmtree(root)


if __name__ == "__main__":
    main()
