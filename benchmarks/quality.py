"""Build a release from one data set with default settings, and score it with ir-measures.

    python benchmarks/quality.py FOLDER [--clicks N] [--set KEY=VALUE]...

FOLDER holds catalog.csv, clicks.csv and perhaps labels.csv to train on, and queries.tsv and qrels.txt to
test on. With --clicks, only the first N clicks and no labels are used.
"""

import argparse
import itertools
import json
import subprocess
import tempfile
from pathlib import Path

import ir_measures
from ir_measures import R, nDCG


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--clicks", type=int, metavar="N")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    tables = {name: folder / f"{name}.csv" for name in ("catalog", "clicks", "labels")}
    with tempfile.TemporaryDirectory() as shop:

        def clicktower(*words: str) -> str:
            return subprocess.check_output(["clicktower", *words], cwd=shop, text=True)

        if arguments.clicks is not None:
            tables = {"catalog": tables["catalog"], "clicks": Path(shop) / "clicks.csv"}
            with (folder / "clicks.csv").open("rb") as lines:
                tables["clicks"].write_bytes(b"".join(itertools.islice(lines, 1 + arguments.clicks)))
        clicktower("init", ".", *(f"--{name}={path}" for name, path in tables.items() if path.exists()))
        clicktower("run", *(f"--set={setting}" for setting in arguments.set))
        qrels, scores = list(ir_measures.read_trec_qrels(str(folder / "qrels.txt"))), {}
        for mode in ("hybrid", "dense", "bm25"):
            run = clicktower(
                "search", f"--queries={folder / 'queries.tsv'}", "--trec", "--k=100", f"--mode={mode}"
            )
            # By rank, since ir-measures would order tied scores its own way.
            rows = (line.split() for line in run.splitlines())
            ranked = [ir_measures.ScoredDoc(query, item, -float(rank)) for query, _, item, rank, *_ in rows]
            found = ir_measures.calc_aggregate([nDCG @ 10, R @ 100], qrels, ranked)
            scores[mode] = {str(measure): round(value, 4) for measure, value in found.items()}
    print(json.dumps(scores))


if __name__ == "__main__":
    main()
