"""The figure that early stopping watches."""

import numpy as np
import torch

from clicktower.arrays import Array
from clicktower.models.towers import Towers
from clicktower.tasks.metrics import ndcg
from clicktower.tasks.tables import Searches, Texts
from clicktower.tasks.team import ALONE, Team
from clicktower.tasks.towers import embed_items, embed_queries

SAMPLED_ITEMS = 10_000
BLOCK = 500


class Validation:
    """The towers' nDCG@10 on validation searches, among their answers and a fixed sample of the catalog."""

    def __init__(
        self, searches: Searches, queries: Texts, items: Texts, groups: Array, seed: int, team: Team = ALONE
    ) -> None:
        self.team = team
        sample = np.union1d(
            searches.items, np.random.default_rng(seed).permutation(len(items))[:SAMPLED_ITEMS]
        )
        sample = sample[np.unique(groups[sample], return_index=True)[1]]
        distinct, self.query_of_search = np.unique(searches.queries, return_inverse=True)
        self.queries, self.items, self.groups = queries.take(distinct), items.take(sample), groups[sample]
        self.judged = searches.judgements(groups)

    def __call__(self, towers: Towers) -> float:
        items = embed_items(towers, self.items, self.team)

        def nearest(rows: Array) -> torch.Tensor:
            blocks = embed_queries(towers, self.queries.take(rows)).split(BLOCK)
            return torch.cat(
                [(block @ items.T).amax(1).topk(min(10, len(items))).indices for block in blocks]
            )

        # Every rank gets the same rankings, and so stops after the same epoch.
        best = self.team.map(nearest, len(self.queries))
        ranked = self.groups[best.cpu().numpy()].tolist()
        return float(
            np.mean(
                [ndcg(ranked[q], judged) for q, judged in zip(self.query_of_search, self.judged, strict=True)]
            )
        )
