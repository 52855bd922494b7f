"""The rolling window. It is counted from the data, never from the clock, so that reruns agree."""

from dataclasses import dataclass
from datetime import date, timedelta
from statistics import median

# Days that follow a longer silence than this are taken for real only if they look like trade.
SILENCE_DAYS = 7
# After a silence this long, they must also go on for a few days.
LONG_SILENCE_DAYS, RESUMED_DAYS = 90, 3
# A day with less than this share of the usual rows is a fragment.
FRAGMENT = 0.2
RECENT_DAYS = 28


@dataclass(frozen=True)
class Window:
    first: date
    newest: date
    """The last day that is more than a fragment."""
    last: date
    """Anything later is a stray."""


def find_window(rows: dict[date, int], window_days: int) -> Window:
    """From the number of rows on each day."""
    spells: list[list[date]] = []
    for day in sorted(rows):
        if not spells or (day - spells[-1][-1]).days > SILENCE_DAYS:
            spells.append([])
        spells[-1].append(day)
    real = spells[0]
    for spell in spells[1:]:
        sizes, before = [rows[day] for day in spell], [rows[day] for day in real]
        lasting = (spell[0] - real[-1]).days <= LONG_SILENCE_DAYS or len(spell) >= RESUMED_DAYS
        busy = median(sizes) >= FRAGMENT * median(before[-RECENT_DAYS:])
        if (lasting and busy) or sum(sizes) >= FRAGMENT * sum(before):
            real += spell
    # The upper quartile, so that a week of strays cannot pass for the usual.
    recent = sorted(rows[day] for day in real[-RECENT_DAYS:])
    usual = recent[3 * (len(recent) - 1) // 4]
    newest = max(day for day in real if rows[day] >= FRAGMENT * usual)
    return Window(newest - timedelta(min(window_days, newest.toordinal()) - 1), newest, real[-1])
