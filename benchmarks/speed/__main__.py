"""Time clicktower and its peers in turn, and write bench.json and the table in docs/speed.md."""

import argparse
import json
import re
import sys
from pathlib import Path

from benchmarks.environments import ROOT
from benchmarks.speed.million import Million
from benchmarks.speed.rows import ROWS, Figures, compare, middle, sides

TABLE = re.compile(r"(?<=<!-- bench -->\n).*(?=<!-- /bench -->)", re.DOTALL)


def _number(value: float) -> str:
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def table(entries: list[Figures]) -> str:
    lines = [
        "| name | unit | clicktower | peer | ratio | target | share of the machine's limit |",
        "| --- " * 7 + "|",
    ]
    for entry in entries:
        ours = entry["details"]["ours"]
        share = f"{ours['limit']['share']:.1%}" if "limit" in ours else ""
        rows = [(entry["unit"], entry["ours"], entry["peer"], entry["ratios"][entry["unit"]], share)]
        if build := entry["ratios"].get("build"):
            rows.append(("seconds to build", ours["build_seconds"], build * ours["build_seconds"], build, ""))
        for unit, own, other, ratio, limit in rows:
            cells = (
                f"`{entry['name']}`",
                unit,
                _number(own),
                _number(other),
                f"**{ratio:.2f}**",
                entry["target"],
                limit,
            )
            lines.append(f"| {' | '.join(map(str, cells))} |")
    return "\n".join(lines) + "\n"


def main() -> None:
    names = [row.name for row in ROWS]
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, required=True, help="holds taobao/ and titles-1m.parquet")
    add("--only", nargs="+", choices=names, default=names, help="the other rows keep their last figures")
    add("--repeats", type=int, default=3, help="runs of each side (default: 3)")
    add("--scratch", type=Path, default=ROOT / "build" / "speed", help="needs 30 GB")
    arguments = parser.parse_args()
    million = Million(arguments.data.expanduser().resolve(), arguments.scratch.resolve())
    for needed in ("taobao/clicks.csv", "titles-1m.parquet"):
        if not (million.data / needed).is_file():
            parser.error(f"{million.data} holds no {needed}")
    million.scratch.mkdir(parents=True, exist_ok=True)

    results, page = ROOT / "bench.json", ROOT / "docs" / "speed.md"
    entries = {entry["name"]: entry for entry in json.loads(results.read_text())} if results.exists() else {}
    for row in (row for row in ROWS if row.name in arguments.only):
        ours, peers = sides(row.name, million)
        turns = [[side() for side in (ours, *peers)] for _ in range(arguments.repeats)]
        own, *others = (middle(list(runs)) for runs in zip(*turns, strict=True))
        entries[row.name] = compare(row, own, others)
        ordered = [entries[name] for name in names if name in entries]
        results.write_text(json.dumps(ordered, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
        page.write_text(TABLE.sub(table(ordered), page.read_text(encoding="utf-8")), encoding="utf-8")
        print(table([entries[row.name]]), file=sys.stderr)


if __name__ == "__main__":
    main()
