"""Masked-language training, as BERT's own, on the shop's text."""

import logging
from typing import Any

import numpy as np
import torch

from clicktower.arrays import Array
from clicktower.models.optimizer import AdamW
from clicktower.readers import Markers
from clicktower.settings import Pretrain
from clicktower.tasks.progress import progress

log = logging.getLogger(__name__)

ASKED_SHARE = 0.15
# Of the pieces asked for: the rest are left as they are.
MASKED_SHARE, REPLACED_SHARE = 0.8, 0.1
NOT_ASKED = -100


def hide_pieces(
    texts: list[list[int]], markers: Markers, mask_id: int, random: np.random.Generator
) -> tuple[Array, Array, Array]:
    """The model's inputs, their attention mask, and the answers. Each text has at least one piece asked."""
    pieces, mask = markers.wrap(texts)
    places = np.arange(pieces.shape[1]) - len(markers.before)
    own = (places >= 0) & (places < np.array([len(text) for text in texts])[:, None])
    lots, fates = np.where(own, random.random(pieces.shape), 2), random.random(pieces.shape)
    asked = lots <= np.maximum(lots.min(1, keepdims=True), ASKED_SHARE)
    shown = np.where(
        asked & (fates < MASKED_SHARE + REPLACED_SHARE), random.choice(pieces[own], pieces.shape), pieces
    )
    shown[asked & (fates < MASKED_SHARE)] = mask_id
    return shown, mask, np.where(asked, pieces, NOT_ASKED)


def train_masked(
    model: Any,
    texts: list[list[int]],
    markers: Markers,
    mask_id: int,
    settings: Pretrain,
    random: np.random.Generator,
) -> None:
    texts = [text for text in texts if text]
    optimizer = AdamW(list(model.parameters()), settings.learning_rate)
    model.train()
    for epoch in range(1, settings.epochs + 1 if texts else 0):
        order, losses = random.permutation(len(texts)), []
        for start in progress(range(0, len(texts), settings.batch_size), f"masked-language epoch {epoch}"):
            batch = [texts[place] for place in order[start : start + settings.batch_size]]
            pieces, mask, answers = (
                torch.from_numpy(array).to(model.device)
                for array in hide_pieces(batch, markers, mask_id, random)
            )
            loss = model(input_ids=pieces, attention_mask=mask, labels=answers).loss
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        log.info(f"masked-language epoch {epoch}: loss {np.mean(losses):.3f}")
