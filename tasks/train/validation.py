"""The figure that early stopping watches."""

import numpy as np
import torch

from clicktower.arrays import Array
from clicktower.models.towers import Towers
from clicktower.tasks.metrics import ndcg
from clicktower.tasks.tables import Searches, Texts
from clicktower.tasks.towers import embed_items, embed_queries

SAMPLED_ITEMS = 10_000
BLOCK = 500


class Validation:
    """The towers' nDCG@10 on validation searches, among their answers and a fixed sample of the catalog."""

    def __init__(self, searches: Searches, queries: Texts, items: Texts, groups: Array, seed: int) -> None:
        sample = np.union1d(
            searches.items, np.random.default_rng(seed).permutation(len(items))[:SAMPLED_ITEMS]
        )
        sample = sample[np.unique(groups[sample], return_index=True)[1]]
        distinct, self.query_of_search = np.unique(searches.queries, return_inverse=True)
        self.queries, self.items, self.groups = queries.take(distinct), items.take(sample), groups[sample]
        self.judged = searches.judgements(groups)

    def __call__(self, towers: Towers) -> float:
        items = embed_items(towers, self.items)
        blocks = embed_queries(towers, self.queries).split(BLOCK)
        best = torch.cat([(block @ items.T).amax(1).topk(min(10, len(items))).indices for block in blocks])
        ranked = self.groups[best.cpu().numpy()].tolist()
        return float(
            np.mean(
                [ndcg(ranked[q], judged) for q, judged in zip(self.query_of_search, self.judged, strict=True)]
            )
        )
