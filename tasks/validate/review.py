"""The log as a whole: overlapping deliveries, robots, the window and each day's verdict."""

from dataclasses import dataclass, field
from datetime import date

from clicktower.settings import Settings
from clicktower.tasks.validate.days import Verdict, judge_days
from clicktower.tasks.validate.log import VALUES, Log
from clicktower.tasks.validate.measures import count_rows, measure_days
from clicktower.tasks.validate.reasons import FAILED_DAY, FUTURE, OUTSIDE_WINDOW
from clicktower.tasks.validate.repeats import set_aside_overlaps
from clicktower.tasks.validate.robots import set_aside_robots
from clicktower.tasks.validate.shapes import assemble_searches
from clicktower.tasks.validate.suite import Finding, Judge
from clicktower.tasks.validate.window import find_window


@dataclass(frozen=True)
class Review:
    verdicts: list[Verdict] = field(default_factory=list)
    """On the days of the window."""
    bad_night: Verdict | None = None
    """The newest day's, if it failed."""
    findings: list[Finding] = field(default_factory=list)


def review_log(log: Log, settings: Settings, judge: Judge) -> Review:
    """Set aside the rows that only the rest of the log shows to be unwanted."""
    db = log.db
    db.execute("""
        CREATE TABLE deliveries AS
        SELECT file, day, min(timestamp) AS since, max(timestamp) AS until,
               bit_or(1::BIGINT << (epoch_us(timestamp) // 60000000 % 60)) AS minutes
        FROM sifted WHERE NOT follows GROUP BY file, day""")
    # Times that are whole days or hours fall on one minute of the hour, or two where zones differ.
    [(has_clock,)] = db.execute(
        "SELECT coalesce(bit_count(bit_or(minutes)), 0) > 2 FROM deliveries"
    ).fetchall()
    set_aside_overlaps(db, ", ".join(VALUES), has_clock, log.set_aside)
    assemble_searches(log)
    if "timestamp" not in log.present:
        return Review()
    set_aside_robots(log, settings.validate.robots, has_clock)
    if not (volumes := count_rows(db)):
        return Review()
    window = find_window(volumes, settings.data.window_days)

    def set_aside(reason: str, days: list[date]) -> None:
        if days:
            chosen = f"day IN {list(map(str, days))}::DATE[]"
            log.set_aside(reason, f"SELECT id FROM sifted WHERE {chosen} AND is_traffic")

    set_aside(FUTURE, [day for day in volumes if day > window.last])
    # Days before the window are judged too, as they are the baseline of its first days.
    verdicts, findings = judge_days(measure_days(db, window.last), settings.validate, judge)
    verdicts = [verdict for verdict in verdicts if verdict.day.date >= window.first]
    failed = [verdict for verdict in verdicts if verdict.failures]
    set_aside(OUTSIDE_WINDOW, [day for day in volumes if day < window.first])
    set_aside(FAILED_DAY, [verdict.day.date for verdict in failed])
    # A fragment after the newest day, such as a file's last minutes, does not make up for it.
    bad_night = next((verdict for verdict in failed if verdict.day.date >= window.newest), None)
    return Review(verdicts, bad_night, findings)
