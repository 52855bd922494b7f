"""Two rankings of the same searches, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import stdtrit

from clicktower.arrays import Array
from clicktower.catalog import Catalog
from clicktower.corrections import Corrections
from clicktower.ranker import Mode
from clicktower.search import Searcher
from clicktower.tasks.metrics import mrr, ndcg, paired_gain
from clicktower.tasks.tables import Searches
from clicktower.tasks.verdict import Check, Comparison, QueryChange, Status
from clicktower.text import query_key
from clicktower.users import ItemIds

PAGE = 10
# On fewer searches than this, a paired test could miss anything.
MIN_SEARCHES = 30
# Without a limit, no loss on a single query could ever be beyond noise, however many searches it has.
MAX_ERROR_FACTOR = 2
CHANGES_SHOWN, TITLES_SHOWN = 10, 5

Pages = list[list[int]]  # for each query, its first items in the candidate's catalog


@dataclass(frozen=True)
class Trial:
    """Test searches, gathered by query."""

    queries: list[int]  # their numbers
    texts: list[str]
    judged: list[list[dict[int, int]]]  # for each query, each search's clicked groups and their gains
    catalog: Catalog
    item_ids: ItemIds

    @classmethod
    def of(cls, searches: Searches, texts: Sequence[str], catalog: Catalog, item_ids: ItemIds) -> "Trial":
        """`texts` has one entry for each search."""
        judged: dict[tuple[int, str], list[dict[int, int]]] = {}
        named = zip(searches.queries.tolist(), texts, strict=True)
        for query, gains in zip(named, searches.judgements(catalog.groups), strict=True):
            judged.setdefault(query, []).append(gains)
        return cls([n for n, _ in judged], [t for _, t in judged], list(judged.values()), catalog, item_ids)

    @cached_property
    def searches(self) -> int:
        return sum(map(len, self.judged))

    def only(self, wanted: Sequence[bool] | Array) -> "Trial":
        places = np.flatnonzero(wanted).tolist()
        queries, texts = [self.queries[at] for at in places], [self.texts[at] for at in places]
        return Trial(queries, texts, [self.judged[at] for at in places], self.catalog, self.item_ids)

    def first(self, queries: int) -> "Trial":
        return self.only(np.arange(len(self.texts)) < queries)

    def without(self, corrections: Corrections) -> "Trial":
        """Without the clicks that those forbid, or the searches that have no other."""
        judged = []
        for text, searches in zip(self.texts, self.judged, strict=True):
            groups = np.array([group for gains in searches for group in gains], int)
            wrong = set(groups[corrections.about([query_key(text)]).forbidden(groups)].tolist())
            left = (
                {group: gain for group, gain in gains.items() if group not in wrong} for gains in searches
            )
            judged.append([gains for gains in left if gains])
        return replace(self, judged=judged).only([bool(searches) for searches in judged])

    def page_of(self, item_ids: Sequence[str]) -> list[int]:
        """One item a product. An item that has left the catalog takes up no place, as after a refresh."""
        items = self.item_ids.find(item_ids)
        return items[np.sort(np.unique(self.catalog.groups[items], return_index=True)[1])][:PAGE].tolist()

    def ask(self, searcher: Searcher, mode: Mode = "hybrid") -> Pages:
        found = searcher.search_many(self.texts, 2 * PAGE, mode, cutoff=False)
        return [self.page_of([result.item_id for result in results]) for results in found]

    def scores(self, pages: Pages) -> Array:
        """Shape (searches, 2): nDCG@10 and MRR@10."""
        ranked = (self.catalog.groups[np.array(page, int)].tolist() for page in pages)
        pairs = zip(ranked, self.judged, strict=True)
        return np.array([[ndcg(page, gains), mrr(page, gains)] for page, each in pairs for gains in each])

    def compare(self, ours: Pages, theirs: Pages) -> Comparison:
        sides = self.scores(ours), self.scores(theirs)
        candidate, baseline = (
            dict(zip(("ndcg@10", "mrr@10"), side.mean(0).round(4).tolist(), strict=True)) for side in sides
        )
        gain = paired_gain(sides[0][:, 0], sides[1][:, 0])
        error = self._error_by_query(sides[0][:, 0] - sides[1][:, 0], gain["standard_error"])
        return Comparison(self.searches, candidate, baseline, gain["ndcg@10"], error)

    def _error_by_query(self, gains: Array, by_search: float) -> float:
        """A query's searches all get one page, so a swap of two results there is one chance event."""
        totals = np.bincount(self._owners(), gains - gains.mean())
        error = np.sqrt(totals @ totals) / len(gains)
        return round(float(np.clip(error, by_search, MAX_ERROR_FACTOR * by_search)), 5)

    def _owners(self) -> Array:
        """Each search's place among the queries."""
        return np.repeat(np.arange(len(self.judged)), [len(each) for each in self.judged])

    def changes(self, ours: Pages, theirs: Pages) -> tuple[list[QueryChange], list[QueryChange]]:
        """The queries that won most and lost most, over all their searches."""
        owners = self._owners()
        counts = np.bincount(owners)
        mine, other = (np.bincount(owners, self.scores(pages)[:, 0]) for pages in (ours, theirs))

        def change(at: int) -> QueryChange:
            means = (round(float(total[at] / counts[at]), 4) for total in (mine, other))
            titles = [self.catalog.cells(np.array(p[at][:TITLES_SHOWN], int), 1) for p in (ours, theirs)]
            return QueryChange(self.texts[at], int(counts[at]), next(means), next(means), *titles)

        won, lost = (
            [change(at) for at in np.argsort(-gains, kind="stable")[:CHANGES_SHOWN] if gains[at] > 1e-9]
            for gains in (mine - other, other - mine)
        )
        return won, lost


def paired_test(
    name: str,
    found: Comparison,
    baseline: str,
    searches: str,
    confidence: float,
    tolerance: float = 0,
    subject: str = "it is",
) -> Check:
    """A one-sided paired t-test, which fails on a loss that is surely more than `tolerance`."""
    noise = tolerance + stdtrit(found.searches - 1, confidence) * found.standard_error
    figures = (
        f"nDCG@10 {found.candidate['ndcg@10']:.4f} against {found.baseline['ndcg@10']:.4f} "
        f"on {found.searches:,} {searches} (noise {noise:.4f})"
    )
    if found.gain < -noise:
        return Check(name, Status.FAILED, f"{subject} worse than {baseline} beyond noise: {figures}")
    return Check(name, Status.PASSED, f"{subject} no worse than {baseline}: {figures}")
