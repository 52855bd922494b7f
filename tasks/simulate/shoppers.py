"""Simulated users: their profiles, their tastes, and what they click."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from clicktower.tasks.simulate.catalog import Catalog
from clicktower.tasks.simulate.engine import PAGE
from clicktower.tasks.simulate.queries import Queries
from clicktower.tasks.simulate.tables import ids, write_csv

GENDERS = np.array(["female", "male"])
PURCHASE_POWERS = np.array(["low", "medium", "high"])
# Position bias: the chance that a shopper looks at each position at all.
EXAMINATION = np.arange(1, PAGE + 1) ** -0.7
# Tastes follow the profile only this often, so a user's history has something to add to it.
TYPICAL_SHARE = 0.7


@dataclass(frozen=True)
class Shoppers:
    """One row a user."""

    gender: np.ndarray
    purchase_power: np.ndarray
    brand: np.ndarray  # the favourite's position in every kind's list of brands
    tier: np.ndarray
    first_sense: np.ndarray  # the chance of meaning an ambiguous query's first sense
    cumulative_share: np.ndarray  # of searches

    def click(
        self,
        user: np.ndarray,
        query: np.ndarray,
        page: np.ndarray,
        catalog: Catalog,
        queries: Queries,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Which results of each page are clicked: those both looked at and liked."""
        sense = np.where(rng.random(len(user)) < self.first_sense[user], query, queries.other[query])[:, None]
        liking = (
            0.15
            + 0.2 * catalog.appeal[page]
            + 0.35 * (catalog.brand[page] == self.brand[user, None])
            + 0.25 * (catalog.tier[page] == self.tier[user, None])
        )
        slip = np.where(catalog.kind[page] == queries.kind[sense], 0.03, 0.01)
        return rng.random(page.shape) < EXAMINATION * np.where(
            queries.wants(sense, catalog, page), liking, slip
        )


def make_shoppers(users: int, rng: np.random.Generator) -> Shoppers:
    def usually(typical: np.ndarray, choices: int) -> np.ndarray:
        return np.where(rng.random(users) < TYPICAL_SHARE, typical, rng.integers(choices, size=users))

    gender = rng.integers(len(GENDERS), size=users)
    power = rng.integers(len(PURCHASE_POWERS), size=users)
    brand = usually(2 * gender + rng.integers(2, size=users), 4)
    tier = usually(power, 3)
    first_sense = np.where(usually(rng.random(users) < power / 2, 2), 0.95, 0.05)
    activity = np.cumsum(rng.lognormal(0, 0.8, users))
    return Shoppers(gender, power, brand, tier, first_sense, activity / activity[-1])


def write_shoppers(path: Path, shoppers: Shoppers) -> None:
    columns = {
        "user_id": ids("u", np.arange(len(shoppers.gender))),
        "gender": GENDERS[shoppers.gender],
        "purchase_power": PURCHASE_POWERS[shoppers.purchase_power],
    }
    write_csv(path, list(columns), [list(columns.values())])
