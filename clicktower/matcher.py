"""The matcher: a small network that judges how a query's terms lie in a title.

It sees which terms match, where, and what their habits are, but never which term or item it has before it.
So it cannot memorise, and what it learns holds for new queries and unclicked items.
"""

from dataclasses import dataclass

import numpy as np

from clicktower.arrays import Array, Stored, top
from clicktower.kernels import kernel
from clicktower.kernels.matcher import run_matcher
from clicktower.terms import Habits, Terms

SHORTLIST = 200
# Of a signal, in standard deviations.
FARTHEST = 6


@kernel
def _scaled(signals: Array, rows: Array, means: Array, scales: Array) -> Array:
    scaled = np.empty((len(rows), len(means)), np.float32)
    for place, row in enumerate(rows):
        for signal in range(len(means)):
            scaled[place, signal] = max(
                min((signals[row, signal] - means[signal]) * scales[signal], FARTHEST), -FARTHEST
            )
    return scaled


@dataclass(frozen=True)
class Matcher(Stored):
    weights: Array
    signal_means: Array
    signal_scales: Array

    def scaled(self, signals: Array, rows: Array) -> Array:
        return _scaled(signals, rows, self.signal_means, self.signal_scales)

    def score(
        self, query: Array, terms: Terms, items: Array, signals: Array, habits: Habits, rough: Array
    ) -> Array:
        """The candidates for the `query` rows, as logits of the click.

        Only the SHORTLIST with the highest `rough` scores are read. The rest count as poor ones of those.
        """
        scores, best = np.zeros(len(items), np.float32), top(rough, SHORTLIST)
        if len(best) and len(query):
            texts = terms.query_text(query), terms.titles
            read = run_matcher(
                self.weights, habits.table, *texts, items[best], self.scaled(signals, best), False
            )[0]
            scores[:] = np.sort(read)[len(read) // 10]
            scores[best] = read
        return scores
