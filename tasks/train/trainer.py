"""The training loop."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from clicktower.arrays import Array
from clicktower.models.optimizer import Adagrad
from clicktower.models.towers import Towers
from clicktower.settings import Train
from clicktower.tasks.ahead import ahead
from clicktower.tasks.progress import progress
from clicktower.tasks.team import ALONE, Team
from clicktower.tasks.towers import item_vectors
from clicktower.tasks.train.objective import batch_loss
from clicktower.tasks.train.sampler import Batch, Sampler

log = logging.getLogger(__name__)

# The personal tower's own learning rate, and its epochs after early stopping.
PERSONAL_RATE, TASTE_EPOCHS = 0.012, 1
# A smaller gain on validation is noise, and the earlier epoch has memorised less.
MIN_GAIN = 0.002
# A query cut from a title fits many others too, so warm-up runs at a higher temperature.
WARMUP_SOFTNESS = 1.4


class Trainer:
    def __init__(self, towers: Towers, settings: Train, team: Team = ALONE) -> None:
        self.towers, self.settings, self.team = towers, settings, team
        self.optimizers = [towers.optimizer(settings.learning_rate)]
        if towers.personal:
            self.optimizers.append(Adagrad([(part, PERSONAL_RATE) for part in towers.personal.parameters()]))
        self.has_learned = False

    @contextmanager
    def _only(self, parameters: Iterable[torch.nn.Parameter]) -> Iterator[None]:
        self.towers.requires_grad_(False)
        for parameter in parameters:
            parameter.requires_grad_(True)
        yield
        self.towers.requires_grad_(True)

    def _epoch(
        self,
        towers: Towers,
        name: str,
        steps: list[Array],
        make_batch: Callable[[Array], Batch],
        settings: Train,
    ) -> float:
        total = torch.zeros((), device=self.towers.device)
        towers.train()
        self.has_learned = True
        for batch in progress(ahead(make_batch, steps, total.device), name, len(steps)):
            loss = batch_loss(towers, batch, settings, self.team)
            if loss.requires_grad:  # not where only tastes are trained and the batch has no known shopper
                loss.backward()
            self.team.add_gradients(self.towers.parameters())
            for optimizer in self.optimizers:
                optimizer.step()
            total += loss.detach()
        return self.team.add_up(total).item() / max(len(steps), 1)

    def warm_up(self, sampler: Sampler) -> None:
        """Train on queries cut from titles."""
        items = len(sampler.items)
        weights = np.full(items, min(1.0, self.settings.max_warmup_items / items))
        settings = replace(self.settings, temperature=WARMUP_SOFTNESS * self.settings.temperature)
        with self._only(self.towers.warmed_up()):
            for epoch in range(1, self.settings.warmup_epochs + 1):
                name, steps = f"warm-up {epoch}", sampler.epoch(weights)
                loss = self._epoch(self.towers.stand_in(), name, steps, sampler.title_batch, settings)
                log.info(f"{name}: loss {loss:.3f}")

    def settle_tastes(self, sampler: Sampler) -> None:
        """Train the personal tower alone: early stopping watches anonymous searches, which peak sooner."""
        if self.towers.personal:
            with self._only(self.towers.personal.parameters()):
                self.fit("tastes", sampler, min(TASTE_EPOCHS, self.settings.epochs))

    def fit(
        self, name: str, sampler: Sampler, epochs: int, validation: Callable[[Towers], float] | None = None
    ) -> list[dict[str, Any]]:
        """Train on clicks, and return a record of each epoch. With validation, end at the best one."""
        curve: list[dict[str, Any]] = []
        best_score, best_epoch, best_state = -1.0, 0, None
        for epoch in range(1, epochs + 1 if len(sampler.examples) else 0):
            if self.has_learned:  # what untrained towers rank high is no harder than anything else
                sampler.mine_once(self.towers)
            if sampler.shoppers:
                sampler.shoppers.refresh(
                    lambda rows: item_vectors(self.towers, sampler.items.take(rows), self.team)
                )
            loss = self._epoch(
                self.towers,
                f"{name} {epoch}",
                sampler.epoch(sampler.examples.weights),
                sampler.click_batch,
                self.settings,
            )
            score = validation(self.towers) if validation else None
            curve.append(
                {"epoch": epoch, "loss": loss if np.isfinite(loss) else None, "sampled_ndcg@10": score}
            )
            log.info(
                f"{name} {epoch}: loss {loss:.3f}"
                + ("" if score is None else f", sampled nDCG@10 {score:.4f}")
            )
            if score is None:
                continue
            if score > best_score + MIN_GAIN:
                best_score, best_epoch = score, epoch
                best_state = {key: tensor.clone() for key, tensor in self.towers.state_dict().items()}
            elif epoch - best_epoch >= self.settings.patience:
                break
        if best_state is not None:
            self.towers.load_state_dict(best_state)
            log.info(f"keeping {name} {best_epoch}")
        return curve
