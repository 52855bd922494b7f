"""Fitting personalisation's one weight, and measuring what it gains."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.optimize import minimize_scalar

from clicktower import release
from clicktower.arrays import Array
from clicktower.personal import Personaliser, tilt
from clicktower.ranker import Mode, Proposal, Ranker
from clicktower.tasks.editions import Edition
from clicktower.tasks.metrics import ndcg, paired_gain
from clicktower.tasks.progress import progress
from clicktower.tasks.tables import Split, UserSearches
from clicktower.users import Shopper, Users
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)

MAX_WEIGHT = 60.0
# The pull towards no personalisation, which decides where few validation searches have a known user.
PULL = 0.005
PERSONAL_MODES: tuple[Mode, ...] = ("dense", "hybrid")


@dataclass(frozen=True)
class KnownSearches:
    """The searches of a held-out split whose user was known before that split began."""

    texts: list[str]
    shoppers: list[Shopper]
    judged: list[dict[int, int]]

    @classmethod
    def load(cls, folder: Path, split: Split, texts: pa.ChunkedArray, groups: Array) -> "KnownSearches":
        searches = UserSearches.load(folder / "searches" / split.folder)
        users = Users.load(folder / "known" / Split(split - 1).folder)
        found = {search: s for search, key in enumerate(searches.users.tolist()) if (s := users.shopper(key))}
        judged = searches.judgements(groups)
        return cls(
            texts.take(searches.queries[list(found)]).to_pylist(),
            list(found.values()),
            [judged[search] for search in found],
        )

    def proposals(self, ranker: Ranker, what: str) -> Iterator[tuple[Proposal, dict[int, int]]]:
        proposals = ranker.propose(self.texts, shoppers=self.shoppers)
        return zip(progress(proposals, what, len(self.texts)), self.judged, strict=True)


def likeliest_weight(searches: Sequence[tuple[Array, Array, Array]]) -> float:
    """Each search has its candidates' anonymous scores, their lifts, and which of them were clicked."""

    def loss(weight: float) -> float:
        chances = (tilt(scores, lifts, weight)[clicked] for scores, lifts, clicked in searches)
        return PULL * weight**2 - sum(np.log(chance + 1e-300).mean() for chance in chances)

    best = minimize_scalar(loss, bounds=(0, MAX_WEIGHT), method="bounded", options={"xatol": 0.1})
    return round(float(best.x), 2) if best.fun < loss(0) else 0.0


def fit_weight(ranker: Ranker, validation: KnownSearches) -> float:
    searches = []
    for proposal, judged in validation.proposals(ranker, "fitting personalisation"):
        found = ranker.candidates(proposal)
        items, scores = found.items, ranker.blend.score(found)
        clicked = np.isin(ranker.groups[items], list(judged))
        if clicked.any():
            searches.append((scores, ranker.lifts(proposal, items), clicked))
    return likeliest_weight(searches)


def measure_gain(ranker: Ranker, test: KnownSearches) -> dict[str, Any]:
    """For each mode, the paired gain in nDCG@10 over the same searches made anonymously."""
    if not test.texts:
        return {}

    def first_pages(proposal: Proposal) -> list[list[int]]:
        return [ranker.groups[ranker.order(proposal, 10, mode)[0]].tolist() for mode in PERSONAL_MODES]

    anonymous = {found.text: first_pages(found) for found in ranker.propose(list(dict.fromkeys(test.texts)))}
    scores = np.array(
        [
            [[ndcg(page, judged) for page in pages] for pages in (first_pages(found), anonymous[found.text])]
            for found, judged in test.proposals(ranker, "scoring personalisation")
        ]
    )
    return {f"{mode}_gain": paired_gain(*scores[:, :, place].T) for place, mode in enumerate(PERSONAL_MODES)}


def evaluate_personal(
    workspace: Workspace, edition: Edition, validating: Ranker, testing: Ranker, texts: pa.ChunkedArray
) -> dict[str, Any]:
    """Fit and save the weight, and return the metrics. Each ranker remembers only clicks before its split."""
    validation, test = (
        KnownSearches.load(workspace.stage("prepare") / "users", split, texts, testing.groups)
        for split in (Split.VALIDATION, Split.TEST)
    )
    unfitted = Personaliser.load(edition.towers(workspace))
    fitted = replace(unfitted, weight=fit_weight(replace(validating, personaliser=unfitted), validation))
    fitted.save_weight(workspace.output("evaluate") / release.PERSONAL)
    gains = measure_gain(replace(testing, personaliser=fitted), test)
    figures = ", ".join(
        f"{name.removesuffix('_gain')} {gain['ndcg@10']:+.4f} (standard error {gain['standard_error']:.4f})"
        for name, gain in gains.items()
    )
    log.info(
        f"personalisation's gain in nDCG@10 on {len(test.texts):,} test searches by known users: "
        f"{figures or 'not measured'}"
    )
    return {"weight": fitted.weight, "test_searches": len(test.texts), **gains}
