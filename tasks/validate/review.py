"""The log as a whole: overlapping deliveries, robots, the window and each day's verdict."""

from dataclasses import dataclass, field

from clicktower.settings import Settings
from clicktower.tasks.validate.days import Verdict, judge_days
from clicktower.tasks.validate.measures import measure_days
from clicktower.tasks.validate.reasons import FAILED_DAY, FUTURE, IS_TRAFFIC, OUTSIDE_WINDOW
from clicktower.tasks.validate.repeats import set_aside_overlaps
from clicktower.tasks.validate.robots import set_aside_robots
from clicktower.tasks.validate.shapes import assemble_searches
from clicktower.tasks.validate.sift import Sifted
from clicktower.tasks.validate.sql import Database
from clicktower.tasks.validate.suite import Finding, Judge
from clicktower.tasks.validate.window import find_window


@dataclass(frozen=True)
class Review:
    verdicts: list[Verdict] = field(default_factory=list)
    """On the days of the window."""
    bad_night: Verdict | None = None
    """The newest day's, if it failed."""
    findings: list[Finding] = field(default_factory=list)


def review_log(db: Database, sifted: Sifted, settings: Settings, judge: Judge) -> Review:
    """Set aside the rows of `sifted` that only the rest of the log shows to be unwanted."""
    # Times that are whole days or hours fall on one minute of the hour, or two where zones differ.
    [(has_clock,)] = db.execute("SELECT count(DISTINCT minute(timestamp)) > 2 FROM sifted").fetchall()
    if len(sifted.file_names) > 1:
        set_aside_overlaps(db, sifted.values, has_clock)
    assemble_searches(db)
    if "timestamp" not in sifted.present:
        return Review()
    set_aside_robots(db, settings.validate.robots, has_clock)
    rows = db.execute(f"SELECT day, count(*) FROM sifted WHERE day IS NOT NULL AND {IS_TRAFFIC} GROUP BY day")
    if not (volumes := dict(rows.fetchall())):
        return Review()
    window = find_window(volumes, settings.data.window_days)

    def set_aside(reason: str, condition: str) -> None:
        db.execute(f"UPDATE sifted SET reason = '{reason}' WHERE {condition} AND {IS_TRAFFIC}")

    set_aside(FUTURE, f"day > '{window.last}'")
    # Days before the window are judged too, as they are the baseline of its first days.
    verdicts, findings = judge_days(measure_days(db), settings.validate, judge)
    verdicts = [verdict for verdict in verdicts if verdict.day.date >= window.first]
    failed = [verdict for verdict in verdicts if verdict.failures]
    set_aside(OUTSIDE_WINDOW, f"day < '{window.first}'")
    set_aside(FAILED_DAY, f"day IN {[str(verdict.day.date) for verdict in failed]}::DATE[]")
    # A fragment after the newest day, such as a file's last minutes, does not make up for it.
    bad_night = next((verdict for verdict in failed if verdict.day.date >= window.newest), None)
    return Review(verdicts, bad_night, findings)
