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


def _places(present: Tensor) -> Tensor:
    """Each term's distance from the start of its text, and its nearness to the end."""
    before = present.cumsum(-1)
    return torch.stack([before / 16, 1 / (present.sum(-1, keepdim=True) - before + 1)], -1)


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

    @staticmethod
    def _in_context(terms: Tensor, present: Tensor) -> Tensor:
        """Adds the bonds with the term before, and the term's place."""
        return torch.cat([terms, _shifted(terms[..., -3:-1], 1, terms.dim() - 2), _places(present)], -1)

    def forward(
        self, query_rows: Tensor, query_terms: Tensor, item_rows: Tensor, item_terms: Tensor, signals: Tensor
    ) -> Tensor:
        """Logits of shape (queries, candidates), from the arrays of `matcher_inputs`."""
        in_query, in_item = (query_rows != PADDING).float(), (item_rows != PADDING).float()
        asked = self.query_term(self._in_context(query_terms, in_query))

        # Shape (queries, candidates, query terms, item terms). A run continues where two in a row match.
        same = (query_rows[:, None, :, None] == item_rows[:, :, None]).float() * in_query[:, None, :, None]
        run = same * _shifted(_shifted(same, 1, 2), 1, 3)
        item_run, query_run, count = run.amax(2), run.amax(3), same.sum(3)

        notes = same.transpose(2, 3) @ self.note(asked.relu())[:, None]
        marks = torch.stack([same.amax(2), item_run, _shifted(item_run, -1, 2)], 3)
        read = self.item_term(self._in_context(item_terms, in_item))
        read = (read + self.item_match(torch.cat([notes, marks], 3))).relu() * in_item[..., None]
        around = torch.cat([read, _shifted(read, 1, 2), _shifted(read, -1, 2)], 3)
        read = read + self.neighbours(around).relu() * in_item[..., None]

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
