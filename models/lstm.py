"""LSTM-DSSM: a text is an LSTM's state at its last word, and an item adds its fields through an MLP."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clicktower.models.dpsr import QueryTower, Tower
from clicktower.models.table import QUERY, Bags, TokenTable
from clicktower.models.towers import Export, TableTowers, Towers
from clicktower.readers import Reading
from clicktower.settings import Model

# The LSTM starts by writing this share of each word into a cell that forgets next to nothing.
WRITTEN, FORGET_BIAS = 0.2, 5.0
# Texts run in this many groups of like length, which saves most of the padding.
LENGTH_GROUPS = 4


class WordReader(nn.Module):
    """Starts as a sum of the words, which already matches them, and learns from there what order adds."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(width, width, batch_first=True)
        start = {name: part.detach().zero_() for name, part in self.lstm.named_parameters()}
        start["bias_ih_l0"][width : 2 * width] = FORGET_BIAS
        # A state of exactly zero, from words that only queries have, could not be normalised.
        start["bias_ih_l0"][2 * width : 3 * width].normal_(std=0.001)
        # The input and output gates start half open.
        start["weight_ih_l0"][2 * width : 3 * width] = 2 * WRITTEN * torch.eye(width)

    def forward(self, words: Tensor, lengths: Tensor) -> Tensor:
        """From (texts, words, width), padded at the end, to (texts, width). A text of no words is zeros."""
        states = self.lstm(words)[0]
        last = (lengths - 1).clamp(min=0)[:, None, None].expand(-1, 1, states.shape[2])
        return states.gather(1, last)[:, 0] * (lengths > 0)[:, None] * (2 / WRITTEN)

    def ragged(self, words: Tensor, starts: Tensor, lengths: Tensor) -> Tensor:
        """The same, where text i is words[starts[i]:starts[i] + lengths[i]]."""
        order, states = lengths.argsort(stable=True), []
        words = F.pad(words, (0, 0, 0, 1))
        for texts in order.chunk(LENGTH_GROUPS):
            steps = torch.arange(max(int(lengths[texts].max()), 1), device=words.device)
            places = (starts[texts, None] + steps).clamp(max=len(words) - 1)
            states.append(
                self(words.index_select(0, places.flatten()).unflatten(0, places.shape), lengths[texts])
            )
        return torch.cat(states).index_select(0, order.argsort())


class LstmQueryTower(nn.Module):
    def __init__(self, settings: Model) -> None:
        super().__init__()
        self.reader, self.heads = WordReader(settings.width), QueryTower(settings.width, settings.heads)

    def forward(self, words: Tensor, lengths: Tensor) -> Tensor:
        return self.heads(self.reader(words, lengths))


def field_layers(width: int) -> nn.Sequential:
    """Two layers that start as relu(x) - relu(-x), so that a brand's name matches from the first step."""
    up, down = nn.Linear(width, 2 * width, bias=False), nn.Linear(2 * width, width, bias=False)
    up.weight.detach().copy_(torch.cat([torch.eye(width), -torch.eye(width)]))
    down.weight.detach().copy_(up.weight.detach().T)
    return nn.Sequential(up, nn.ReLU(), down)


class LstmDssm(TableTowers):
    """A token's position is the number of its word. Queries and titles share the LSTM."""

    reading: ClassVar[Reading] = "words"
    block: ClassVar[int] = 1024
    LAYER_RATE = 0.005
    query: LstmQueryTower

    def __init__(self, table: TokenTable, settings: Model, first_field: int) -> None:
        width = settings.width
        super().__init__(table, LstmQueryTower(settings), field_layers(width), width, settings.beta)
        self.first_field = first_field

    def stand_in(self) -> Towers:
        # The untrained LSTM only sums its words, and a plain sum takes a tenth of the time.
        plain = TableTowers(self.table, QueryTower(self.width, 1), Tower(self.width), self.width, self.beta)
        plain.precision = self.precision
        return plain

    def parts(self, bags: Bags) -> Bags:
        """Each word, and all of an item's fields as one."""
        labels = bags.owners() * (self.first_field + 1) + bags.positions.clamp(max=self.first_field)
        lengths = labels.unique_consecutive(return_counts=True)[1]
        return bags._replace(offsets=F.pad(lengths.cumsum(0), (1, 0)))

    def finish(self, pooled: Tensor, bags: Bags, side: int) -> Tensor:
        firsts, texts = self.parts(bags).offsets[:-1], len(bags.offsets) - 1
        owners, is_field = bags.owners()[firsts], bags.positions[firsts] >= self.first_field
        starts = torch.searchsorted(firsts, bags.offsets[:-1].contiguous())
        vectors = self.query.reader.ragged(pooled, starts, owners[~is_field].bincount(minlength=texts))
        if side == QUERY:
            return self.query.heads(vectors)
        fields = self.item(pooled.index_select(0, is_field.nonzero()[:, 0]))
        return F.normalize(vectors.index_add(0, owners[is_field], fields), dim=-1)

    def export(self) -> Export:
        inputs = {"words": torch.ones(2, 3, self.width), "lengths": torch.tensor([3, 2])}
        return Export(self.query, inputs, ragged=("words",))
