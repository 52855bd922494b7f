"""The network that judges how a query's terms lie in a title. Terms come as rows, only to be compared."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clicktower.matcher import TERM_FEATURES
from clicktower.terms import PADDING

WIDTH, NOTE_WIDTH = 16, 4


def _shifted(values: Tensor, by: int, dim: int) -> Tensor:
    """At each place, the value one place before (1) or after (-1) it; zero past the ends."""
    edge = torch.zeros_like(values.narrow(dim, 0, 1))
    if by > 0:
        return torch.cat([edge, values.narrow(dim, 0, values.shape[dim] - 1)], dim)
    return torch.cat([values.narrow(dim, 1, values.shape[dim] - 1), edge], dim)


def _places(present: Tensor, dim: int) -> Tensor:
    """Each term's distance from the start of its text, and its nearness to the end."""
    before = present.cumsum(-1)
    return torch.stack([before / 16, 1 / (present.sum(-1, keepdim=True) - before + 1)], dim)


class MatcherNetwork(nn.Module):
    """Each query term leaves a note where it occurs in the title. The title's terms are read with their
    neighbours, and each query term then collects what was read where it matched.
    """

    signal_means: Tensor
    signal_scales: Tensor

    def __init__(self, signals: Tensor) -> None:
        """`signals`, of shape (examples, signals), sets their scale."""
        super().__init__()
        self.register_buffer("signal_means", signals.mean(0))
        self.register_buffer("signal_scales", 1 / (signals.std(0) + 0.03))
        self.query_term = nn.Linear(TERM_FEATURES + 4, WIDTH)
        self.note = nn.Linear(WIDTH, NOTE_WIDTH)
        self.item_term = nn.Linear(TERM_FEATURES + 4, WIDTH)
        self.item_match = nn.Linear(NOTE_WIDTH + 3, WIDTH, bias=False)
        self.neighbours = nn.Linear(3 * WIDTH, WIDTH)
        self.collect = nn.Linear(WIDTH + 3, WIDTH)
        summary = 4 * WIDTH + signals.shape[1] + 1
        self.judge = nn.Sequential(nn.Linear(summary, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, 1))
        self.shortcut = nn.Linear(summary, 1, bias=False)
        nn.init.zeros_(self.shortcut.weight)

    def _read(self, terms: Tensor, present: Tensor, marks: Tensor) -> Tensor:
        """Each title term with its neighbours, of shape (queries, candidates, item terms, WIDTH).

        Every title must end in padding. The terms are then rows of one matrix, and each step is a single
        product, which is quicker than joining and masking features a few at a time.
        """
        rows, absent = terms.flatten(0, 2), (1 - present).reshape(-1, 1)
        own, bonds, places = self.item_term.weight.split([TERM_FEATURES, 2, 2], 1)
        # A large negative input before each ReLU leaves padding at zero.
        silence = torch.full((1, WIDTH), -1e9)
        weights = torch.cat([places.T, self.item_match.weight.T, silence])
        context = torch.cat([_places(present, 0).flatten(1), marks.transpose(0, 1).flatten(1), absent.T])
        read = torch.addmm(F.linear(rows, own, self.item_term.bias), context.T, weights)
        read = torch.addmm(read, _shifted(rows, 1, 0), F.pad(bonds, (TERM_FEATURES - 3, 1)).T).relu()
        here, before, after = self.neighbours.weight.T.split(WIDTH)
        around = torch.addmm(torch.addmm(self.neighbours.bias, read, here), absent, silence)
        around = torch.addmm(torch.addmm(around, _shifted(read, 1, 0), before), _shifted(read, -1, 0), after)
        return (read + around.relu()).reshape(terms.shape[0], terms.shape[1], terms.shape[2], WIDTH)

    def forward(
        self, query_rows: Tensor, query_terms: Tensor, item_rows: Tensor, item_terms: Tensor, signals: Tensor
    ) -> Tensor:
        """Logits of shape (queries, candidates), from the arrays of `matcher_inputs`."""
        item_rows, item_terms = F.pad(item_rows, (0, 1), value=PADDING), F.pad(item_terms, (0, 0, 0, 1))
        in_query, in_item = (query_rows != PADDING).float(), (item_rows != PADDING).float()
        bonds = _shifted(query_terms[..., -3:-1], 1, 1)
        asked = self.query_term(torch.cat([query_terms, bonds, _places(in_query, 2)], 2))

        # Shape (queries, query terms, all the candidates' terms). A run continues where two in a row match.
        same = (query_rows[:, :, None] == item_rows.flatten(1)[:, None]).float() * in_query[:, :, None]
        run = same * _shifted(_shifted(same, 1, 1), 1, 2)
        item_run, notes = run.amax(1, True), self.note(asked.relu()).transpose(1, 2) @ same
        marks = torch.cat([notes, same.amax(1, True), item_run, _shifted(item_run, -1, 2)], 1)
        read = self._read(item_terms, in_item, marks)

        # Shape (queries, candidates, query terms, item terms).
        shape = (same.shape[0], same.shape[1], item_rows.shape[1], item_rows.shape[2])
        same, query_run = same.reshape(shape).transpose(1, 2), run.reshape(shape).amax(3).transpose(1, 2)
        count = same.sum(3)
        marks = torch.stack([count.clamp(max=1), query_run, _shifted(query_run, -1, 2)], 3)
        found = self.collect(torch.cat([same @ read / count.clamp(min=1)[..., None], marks], 3))
        found = (found + asked[:, None]).relu() * in_query[:, None, :, None]

        length = in_query.sum(1)[:, None, None]
        summary = torch.cat(
            [
                found.sum(2) / length.sqrt(),
                found.amax(2),
                read.sum(2) / 10,
                read.amax(2),
                F.hardtanh((signals - self.signal_means) * self.signal_scales, -6, 6),
                length.log() + torch.zeros_like(signals[..., :1]),
            ],
            2,
        )
        return (self.judge(summary) + self.shortcut(summary))[..., 0]
