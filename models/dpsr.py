"""DPSR (Zhang et al., SIGIR 2020): an item tower, and a query tower with several heads.

Every layer is residual and starts as the identity, which keeps the word matching of the untrained table.
"""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clicktower.models.gradients import Normalizing
from clicktower.models.table import TokenTable
from clicktower.models.towers import TableTowers
from clicktower.settings import Model


class Tower(nn.Module):
    """Pooled text to a unit vector, through ReLU layers if there are any."""

    def __init__(self, width: int, layers: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for inputs, outputs in pairwise((width, *layers)):
            self.layers.extend([nn.Linear(inputs, outputs), nn.ReLU()])
        if layers:
            last = nn.Linear(layers[-1], width, bias=False)
            nn.init.zeros_(last.weight)
            self.layers.append(last)

    def forward(self, pooled: Tensor) -> Tensor:
        # Words that only queries have start at zero, where the true gradient would stall AdaGrad for good.
        unit = Normalizing.apply(pooled, 0.5) if self.training else F.normalize(pooled, dim=-1)
        return F.normalize(unit + self.layers(unit), dim=-1) if self.layers else unit


class QueryTower(nn.Module):
    """(queries, width) to unit vectors of shape (queries, heads, width)."""

    def __init__(self, width: int, heads: int, layers: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.heads = nn.ModuleList(Tower(width, layers) for _ in range(heads))
        # Identical heads would get identical gradients, so their projections start slightly apart.
        self.projections = (
            nn.Parameter(torch.randn(heads, width, width) * 0.1 / width**0.5) if heads > 1 else None
        )

    def forward(self, pooled: Tensor) -> Tensor:
        if self.projections is None:
            return self.heads[0](pooled).unsqueeze(1)
        inputs = pooled + pooled @ self.projections
        return torch.stack([head(inputs[number]) for number, head in enumerate(self.heads)], dim=1)


class Dpsr(TableTowers):
    def __init__(self, table: TokenTable, settings: Model) -> None:
        width, layers = settings.width, settings.layers
        super().__init__(
            table, QueryTower(width, settings.heads, layers), Tower(width, layers), width, settings.beta
        )


def soft_score(cosines: Tensor, beta: float) -> Tensor:
    """DPSR's training score: the heads' cosines, along dimension 1, averaged under their own softmax.

    >>> soft_score(torch.tensor([[1.0, 0.0]]), beta=1.0)
    tensor([0.7311])
    """
    if cosines.shape[1] == 1:
        return cosines.squeeze(1)
    cosines = cosines.float()
    return ((cosines / beta).softmax(1) * cosines).sum(1)
