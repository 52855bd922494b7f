"""A seeded, simulated shop of any size, for the demo, the tests and benchmarks of scale."""

from pathlib import Path

import numpy as np

from clicktower.errors import InputError
from clicktower.tasks.simulate.catalog import make_catalog, write_catalog
from clicktower.tasks.simulate.engine import Engine
from clicktower.tasks.simulate.labels import write_labels
from clicktower.tasks.simulate.log import Log, day_file
from clicktower.tasks.simulate.queries import AMBIGUOUS, SHOWCASE, make_queries
from clicktower.tasks.simulate.shoppers import EXAMINATION, make_shoppers, write_shoppers
from clicktower.tasks.simulate.truth import Shop
from clicktower.tasks.simulate.vocabulary import load_vocabulary

__all__ = ["AMBIGUOUS", "EXAMINATION", "SHOWCASE", "Shop", "simulate"]


def simulate(
    folder: Path, *, items: int = 1500, searches: int = 4000, users: int = 300, days: int = 14, seed: int = 0
) -> Shop:
    """Write catalog.csv, clicks/YYYY-MM-DD.csv, labels/labels.csv and users/users.csv under `folder`.

    The same arguments give the same bytes. Searches are spread evenly, and a day with none has only
    its header. One more day at the same searches a day adds a file and changes no other.
    """
    limits = {"items": (items, 1), "searches": (searches, 0), "users": (users, 1), "days": (days, 1)}
    for name, (value, least) in (limits | {"seed": (seed, 0)}).items():
        if not isinstance(value, int | np.integer) or value < least:
            raise InputError(
                f"A simulated shop needs {name} to be a whole number from {least}, not {value!r}."
            )
    clicks = folder / "clicks"
    if strays := set(clicks.glob("*.csv")) - {day_file(clicks, day) for day in range(days)}:
        raise InputError(f"{min(strays)} would be mixed into the simulated log; use an empty folder.")

    # Each part has its own stream, so that changing one size leaves the other parts as they were.
    for_catalog, for_queries, for_shoppers, for_labels, *for_days = np.random.default_rng(seed).spawn(
        4 + days
    )
    vocabulary = load_vocabulary()
    catalog = make_catalog(vocabulary, items, for_catalog)
    engine = Engine(vocabulary, catalog, make_queries(vocabulary, catalog, for_queries))
    shoppers = make_shoppers(users, for_shoppers)

    write_catalog(folder / "catalog.csv", vocabulary, catalog)
    write_shoppers(folder / "users" / "users.csv", shoppers)
    write_labels(folder / "labels" / "labels.csv", engine, for_labels)
    log = Log(engine, shoppers)
    for day, rng in enumerate(for_days):
        log.write_day(clicks, day, searches // days + (day < searches % days), rng)
    return Shop(log)
