"""DPSR-p and DPSR-h: the user's profile and history, joined to the heads of any query tower."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clicktower.users import NO_VALUE

# Tastes pass through few numbers, which leaves no room to memorise who clicked what.
TASTES = 32
# A history's mean counts this many empty events too, since one or two clicks say little about a taste.
EMPTY_EVENTS = 4.0
# An event bears on a query once their cosine passes the first number; the second is how sharply.
RELATED_COSINE, RELATED_TEMPERATURE = 0.3, 0.1
FIRST_PULL = 0.1


class PersonalTower(nn.Module):
    """Moves each head by the user's tastes, and towards the earlier events that bear on the query.

    Tastes come from the profile and the mean of all events, as in the paper. That mean drowns the one click
    that says which 苹果 this user means, so related events also pull, as far as the query lets them.
    """

    def __init__(self, width: int, profile_values: int) -> None:
        super().__init__()
        self.profiles = nn.Parameter(torch.zeros(1 + profile_values, TASTES))
        self.from_history = nn.Parameter(torch.zeros(width, TASTES))
        self.from_query = nn.Parameter(torch.zeros(width, TASTES))
        self.to_head = nn.Parameter(torch.randn(TASTES, width) / width**0.5)
        self.pull = nn.Linear(width, 1)
        nn.init.zeros_(self.pull.weight)
        nn.init.constant_(self.pull.bias, FIRST_PULL)

    def forward(self, heads: Tensor, profiles: Tensor, history: Tensor) -> Tensor:
        """Unit vectors shaped as `heads`, which is (queries, heads, width).

        `profiles` is (queries, fields). `history` is (queries, events, width), padded with zeros.
        """
        present = (torch.linalg.vector_norm(history, dim=2) > 0).float()
        mean = history.sum(1) / (present.sum(1, keepdim=True) + EMPTY_EVENTS)
        profile = (F.embedding(profiles, self.profiles) * (profiles != NO_VALUE)[..., None]).sum(1)
        tastes = (profile + mean @ self.from_history)[:, None] * (1 + heads @ self.from_query)

        cosines = heads.detach() @ history.transpose(1, 2)
        bearing = ((cosines - RELATED_COSINE) / RELATED_TEMPERATURE).exp() * present[:, None]
        related = bearing / (1 + bearing.sum(2, keepdim=True)) @ history
        # What an event shares with the query itself is no news.
        related = related - (related * heads).sum(2, keepdim=True) * heads
        return F.normalize(heads + tastes @ self.to_head + self.pull(heads) * related, dim=-1)
