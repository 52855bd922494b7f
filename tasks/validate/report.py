"""What the stage tells people: its log lines, report.json and the message of a failed run."""

import json
import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from clicktower.tasks.validate.checks import Check
from clicktower.tasks.validate.review import Review
from clicktower.tasks.validate.sift import Tally
from clicktower.tasks.validate.sql import Database
from clicktower.tasks.validate.suite import Finding

FRESH_DAYS = 7
EXAMPLES = 3
EXAMPLE_CHARACTERS = 160


@dataclass(frozen=True)
class Report:
    tallies: list[Tally]
    checks: list[Check]
    failed_checks: list[Check]
    review: Review
    findings: list[Finding]
    """The shop's own expectations that were not met, other than on single days."""

    @property
    def success(self) -> bool:
        return not (
            self.failed_checks or self.review.bad_night or any(each.critical for each in self.findings)
        )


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


def remarks(report: Report) -> Iterator[tuple[int, str]]:
    """What the log says after the tables' own lines, each with its level."""
    if features := switched_off(*report.tallies):
        yield logging.INFO, f"Switched off: {'; '.join(features)}"
    verdicts = report.review.verdicts
    for verdict in verdicts:
        if verdict.failures:
            yield (
                logging.WARNING,
                f"{verdict.day.date} failed and is set aside: {'; '.join(verdict.failures)}",
            )
        # Older warnings were given on their own nights, and stay in the report.
        elif verdict.warnings and verdict in verdicts[-FRESH_DAYS:]:
            yield (
                logging.WARNING,
                f"{verdict.day.date} is kept, with a warning: {'; '.join(verdict.warnings)}",
            )
    for finding in report.findings:
        if not finding.critical:
            yield logging.WARNING, finding.name


def summarise(report: Report) -> str:
    """A short table of what became of the rows, then the days and the remarks."""
    lines = [f"{'table':<8}{'read':>12}{'kept':>12}{'set aside':>12}"]
    for tally in report.tallies:
        lines.append(f"{tally.table.name:<8}{tally.read:>12,}{tally.kept:>12,}{tally.read - tally.kept:>12,}")
        lines += [f"{count:>44,}  {reason}" for reason, count in tally.set_aside.items()]
    lines.append("")
    if verdicts := report.review.verdicts:
        failed = sum(bool(verdict.failures) for verdict in verdicts)
        warned = sum(bool(verdict.warnings) and not verdict.failures for verdict in verdicts)
        lines.append(
            f"Days from {verdicts[0].day.date} to {verdicts[-1].day.date}: "
            f"{len(verdicts) - failed - warned} passed, {warned} warned, {failed} failed"
        )
    return "\n".join([*lines, *(message for _, message in remarks(report))])


def write_report(path: Path, report: Report) -> None:
    tallies = report.tallies
    hidden = ("reasons", "advice")
    content = {
        "success": report.success,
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
            {key: value for key, value in asdict(check).items() if key not in hidden}
            | {"success": check not in report.failed_checks}
            for check in report.checks
        ],
        "unmet": [{"expectation": each.name, "critical": each.critical} for each in report.findings],
        "days": [
            {"day": str(verdict.day.date), **verdict.day.counts}
            | {name: round(share.value, 4) for name, share in verdict.day.shares.items()}
            | {"failures": verdict.failures, "warnings": verdict.warnings}
            for verdict in report.review.verdicts
        ],
    }
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def explain(db: Database, report: Report, rejected: Path) -> str:
    """Each failure with its count, its setting and the first rows that it set aside."""
    lines = ["The data did not pass validation."]
    if night := report.review.bad_night:
        lines.append(f"- clicks: the newest day, {night.day.date}, failed: {'; '.join(night.failures)}")
        lines.append(
            "    Replace its file, or wait for the next day's. If the log changed on purpose, add "
            f"'{night.day.date}' to validate.accept_days."
        )
    lines += [f"- {finding.name}" for finding in report.findings if finding.critical]
    shown = set()
    for check in report.failed_checks:
        place = check.table + (f", column {check.column}" if check.column else "")
        setting = f" (validate.{check.setting} is {check.threshold})" if check.setting else ""
        if check.at_most is None:
            finding = f"{check.observed:,} {check.counts}, expected at least {check.at_least:,}"
        else:
            finding = (
                f"{check.counts} in {check.observed:,} of {check.rows:,} {check.unit} "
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
        if check.advice:
            lines.append(f"    {check.advice}")
    lines.append(f"Every row that was set aside is in {rejected}.")
    return "\n".join(lines)
