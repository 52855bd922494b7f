"""What each stage shows in Prefect's UI."""

import base64
import json
from collections.abc import Iterator, Sequence
from textwrap import wrap
from typing import Any

from clicktower.tasks.verdict import Verdict
from clicktower.workspace import Workspace

Artifact = dict[str, Any]


def _table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))


def _as_text(lines: Sequence[str]) -> str:
    """A code block, since these may quote the shop's queries. The UI does not wrap one."""
    return "\n".join(f"    {part}" for line in lines for part in wrap(line, 52, subsequent_indent="  "))


def _markdown(key: str, description: str, *blocks: str) -> Artifact:
    return {"type": "markdown", "key": key, "description": description, "data": "\n\n".join(blocks)}


def _validation(report: dict[str, Any]) -> Artifact:
    tables, days = report["tables"], report["days"]
    counts = [
        (name, f"{t['read']:,}", f"{t['kept']:,}", f"{t['read'] - t['kept']:,}") for name, t in tables.items()
    ]
    notes = [
        f"{name}: {count:,} {why}" for name, t in tables.items() for why, count in t["set_aside"].items()
    ]
    notes += [f"{day['day']} failed: {'; '.join(day['failures'])}" for day in days if day["failures"]]
    notes += [f"{day['day']} warned: {'; '.join(day['warnings'])}" for day in days if day["warnings"]]
    notes += [f"unmet: {each['expectation']}" for each in report["unmet"]]
    span = f" The log runs from {days[0]['day']} to {days[-1]['day']}." if days else ""
    return _markdown(
        "validation",
        "What was kept of the shop's files",
        f"**The data {'passed' if report['success'] else 'failed'}.**{span}",
        _table(("table", "read", "kept", "set aside"), counts),
        _as_text(notes),
    )


def _metrics(metrics: dict[str, Any]) -> Artifact:
    modes = [mode for mode in ("hybrid", "dense", "bm25") if mode in metrics]
    names = list(metrics[modes[0]]) if modes else []
    rows = [(mode, *(f"{metrics[mode][name]:.4f}" for name in names)) for mode in modes]
    return _markdown(
        "metrics",
        "Test searches against the whole catalog",
        f"{metrics['test_searches']:,} test searches, {metrics['blend']} blend.",
        _table(("mode", *names), rows) if rows else _as_text([metrics.get("fault", "Nothing was scored.")]),
    )


def _loss_curve(points: Sequence[tuple[int, float]]) -> Artifact:
    epochs, losses = zip(*points, strict=True)
    low, high = min(losses), max(losses)
    xs = [round(70 + 500 * (epoch - epochs[0]) / max(epochs[-1] - epochs[0], 1)) for epoch in epochs]
    ys = [round(200 - 160 * (loss - low) / (high - low or 1)) for loss in losses]
    line = " ".join(f"{x},{y}" for x, y in zip(xs, ys, strict=True))
    marks = "".join(
        f'<circle cx="{x}" cy="{y}" r="4" fill="#26c"/><text x="{x}" y="{y - 12}">{loss:.3f}</text>'
        f'<text x="{x}" y="238">{epoch}</text>'
        for x, y, (epoch, loss) in list(zip(xs, ys, points, strict=True))[:: len(points) // 10 + 1]
    )
    svg = (
        '<svg xmlns="http://www.w3.org/2000/svg" width="640" height="270" font-family="sans-serif" '
        'font-size="13" text-anchor="middle"><rect width="640" height="270" fill="white"/>'
        '<path d="M30 220H610" stroke="#999"/><text x="320" y="260">loss by epoch</text>'
        f'<polyline points="{line}" fill="none" stroke="#26c"/>'
        f"{marks}</svg>"
    )
    address = f"data:image/svg+xml;base64,{base64.b64encode(svg.encode()).decode()}"
    return {"type": "image", "key": "loss-curve", "description": "Training loss on clicks", "data": address}


def verdict_artifact(verdict: Verdict) -> Artifact:
    return _markdown(
        "verdict",
        "What the gate found",
        f"**Candidate {verdict.candidate}: {verdict.outcome}**",
        _as_text([verdict.summary]),
        *(f"{check.name}: **{check.status}**\n\n{_as_text([check.detail])}" for check in verdict.checks),
    )


def stage_artifacts(workspace: Workspace, stage: str) -> Iterator[Artifact]:
    """From the stage's outputs, so a skipped stage has them too. Raises OSError where it wrote none."""
    if stage == "validate":
        yield _validation(json.loads((workspace.stage(stage) / "report.json").read_bytes()))
    elif stage == "evaluate":
        yield _metrics(json.loads(workspace.metrics.read_bytes()))
    elif stage == "train":
        curve = json.loads((workspace.stage(stage) / "curve.json").read_bytes())
        if points := [(each["epoch"], each["loss"]) for each in curve if each["loss"] is not None]:
            yield _loss_curve(points)
