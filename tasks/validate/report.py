"""What the stage tells people: its log lines, report.json and the message of a failed run."""

import json
from dataclasses import asdict
from pathlib import Path

from clicktower.tasks.validate.sift import Tally
from clicktower.tasks.validate.sql import Database
from clicktower.tasks.validate.suite import Check

EXAMPLES = 3
EXAMPLE_CHARACTERS = 160


def describe(tally: Tally) -> str:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in tally.set_aside.items())
    line = f"{tally.table.name}: {tally.read:,} rows read, {tally.kept:,} kept"
    return f"{line}, {tally.read - tally.kept:,} set aside ({reasons})" if reasons else line


def switched_off(catalog: Tally, clicks: Tally, labels: Tally, users: Tally) -> list[str]:
    """The features that the shop's files cannot feed, each with what it lacks."""
    lacking = {
        "splitting by time and recency (no timestamp)": "timestamp" not in clicks.present,
        "personalisation (no user_id)": "user_id" not in clicks.present,
        "skipped items (no rows with clicked false)": clicks.clicks == clicks.kept,
        "positions (no position)": "position" not in clicks.present,
        "grouping by search (no search_id)": "search_id" not in clicks.present,
        "brands (no brand)": "brand" not in catalog.present,
        "categories (no category)": "category" not in catalog.present,
        "product groups (no group_id)": "group_id" not in catalog.present,
        "human labels (no labels)": not labels.kept,
        "user profiles (no users)": not users.kept,
    }
    return [feature for feature, off in lacking.items() if off]


def write_report(path: Path, tallies: list[Tally], checks: list[Check], passed: list[bool]) -> None:
    report = {
        "success": all(passed),
        "tables": {
            tally.table.name: {
                "read": tally.read,
                "kept": tally.kept,
                "set_aside": tally.set_aside,
                "columns": tally.present,
            }
            for tally in tallies
        },
        "switched_off": switched_off(*tallies),
        "expectations": [
            {**{key: value for key, value in asdict(check).items() if key != "reasons"}, "success": success}
            for check, success in zip(checks, passed, strict=True)
        ],
    }
    path.write_text(json.dumps(report, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def explain(db: Database, failed: list[Check], rejected: Path) -> str:
    """Each failed check with its count, its setting and the first rows that it set aside."""
    lines = ["The data did not pass validation."]
    shown = set()
    for check in failed:
        place = check.table + (f", column {check.column}" if check.column else "")
        setting = f" (validate.{check.setting} is {check.threshold})" if check.setting else ""
        if check.at_most is None:
            finding = f"{check.observed:,} {check.counts}, expected at least {check.at_least:,}"
        else:
            finding = (
                f"{check.counts} in {check.observed:,} of {check.rows:,} rows "
                f"({check.observed / check.rows:.1%}), expected at most {check.at_most:,}"
            )
        lines.append(f"- {place}: {finding}{setting}")
        examples = db.execute(
            'SELECT file, line, reason, text FROM rejected WHERE "table" = ? '
            f"AND list_contains(?::VARCHAR[], reason) ORDER BY rowid LIMIT {EXAMPLES}",
            [check.table, list(check.reasons)],
        ).fetchall()
        for file, line, reason, text in examples:
            if (file, line) not in shown:
                shown.add((file, line))
                lines.append(f"    {file} line {line}: {reason}: {text[:EXAMPLE_CHARACTERS]!r}")
    lines.append(f"Every row that was set aside is in {rejected}.")
    return "\n".join(lines)
