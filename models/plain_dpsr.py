"""DPSR as its paper has it: plain means of token vectors, then plain ReLU layers."""

from collections.abc import Iterable
from itertools import pairwise
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clicktower.models.optimizer import Adagrad, Optimizer
from clicktower.models.table import QUERY, Bags, TokenTable
from clicktower.models.towers import TableTowers
from clicktower.readers import Reading
from clicktower.settings import Model


def relu_layers(*widths: int) -> nn.Sequential:
    """No ReLU follows the last layer: it would leave no cosine below zero."""
    layers = nn.Sequential()
    for inputs, outputs in pairwise(widths):
        layer = nn.Linear(inputs, outputs)
        nn.init.kaiming_normal_(layer.weight)
        nn.init.zeros_(layer.bias)
        layers.extend([layer, nn.ReLU()])
    return layers[:-1]  # type: ignore[return-value]


class PlainHeads(nn.Module):
    """Each head has a projection and layers of its own."""

    def __init__(self, settings: Model) -> None:
        super().__init__()
        width = settings.width
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width, bias=False), relu_layers(width, *settings.layers, width))
            for _ in range(settings.heads)
        )

    def forward(self, pooled: Tensor) -> Tensor:
        return F.normalize(torch.stack([head(pooled) for head in self.heads], dim=1), dim=-1)


class PlainDpsr(TableTowers):
    """An item is the mean of its title's tokens joined with the mean of its fields'."""

    reading: ClassVar[Reading] = "mean"

    def __init__(self, table: TokenTable, settings: Model, first_field: int) -> None:
        item = relu_layers(2 * settings.width, *settings.layers, settings.width)
        super().__init__(table, PlainHeads(settings), item, settings.width, settings.beta)
        self.first_field = first_field
        table.prior.fill_(1)
        table.vectors.detach().mul_(settings.width**0.5)

    def parts(self, bags: Bags) -> Bags:
        halves = 2 * bags.owners() + (bags.positions >= self.first_field)
        lengths = halves.bincount(minlength=2 * (len(bags.offsets) - 1))
        return bags._replace(offsets=F.pad(lengths.cumsum(0), (1, 0)))

    def finish(self, pooled: Tensor, bags: Bags, side: int) -> Tensor:
        means = (pooled / self.parts(bags).offsets.diff().clamp(min=1)[:, None]).view(-1, 2 * self.width)
        return self.query(means[:, : self.width]) if side == QUERY else F.normalize(self.item(means), dim=-1)

    def optimizer(self, rate: float) -> Optimizer:
        # A row's step is as long as it would be if each of its numbers had an accumulator.
        return Adagrad([(self.table.vectors, rate * self.width**0.5), *((p, rate) for p in self.layers())])

    def warmed_up(self) -> Iterable[nn.Parameter]:
        return [self.table.vectors, *self.layers()]
