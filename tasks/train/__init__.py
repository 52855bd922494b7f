"""The train stage: warm the towers up on the catalog, then train them on clicks."""

import json
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from clicktower import release
from clicktower.arrays import Array
from clicktower.catalog import Catalog
from clicktower.models.dpsr import Dpsr
from clicktower.models.optimizer import Adagrad
from clicktower.settings import Settings, Train
from clicktower.tasks.progress import progress
from clicktower.tasks.tables import Clicks, Searches, Split, Supervision, Texts, Vocabulary
from clicktower.tasks.towers import new_towers, pick_device, save_towers
from clicktower.tasks.train.examples import Examples
from clicktower.tasks.train.objective import batch_loss
from clicktower.tasks.train.sampler import Batch, Sampler
from clicktower.tasks.train.validation import Validation
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)

# Learning rates of the tokens' gains and of the towers' layers, as shares of the table's.
GAIN_RATE, LAYER_RATE = 0.6, 0.02


def fit(
    towers: Dpsr, sampler: Sampler, validation: Validation | None, settings: Train
) -> list[dict[str, Any]]:
    """Leave the towers at their best epoch, and return a record of each epoch on clicks."""
    rate = settings.learning_rate
    tuned = [(gain, rate * GAIN_RATE) for gain in towers.table.gains()]
    tuned += [
        (layer, rate * LAYER_RATE) for tower in (towers.query, towers.item) for layer in tower.parameters()
    ]
    optimizer = Adagrad([(towers.table.vectors, rate), *tuned])

    def run_epoch(name: str, weights: Array, make_batch: Callable[[Array], Batch]) -> float:
        total = torch.zeros((), device=towers.table.vectors.device)
        steps = sampler.epoch(weights)
        for places in progress(steps, name):
            loss = batch_loss(towers, make_batch(places), settings)
            loss.backward()
            optimizer.step()
            total += loss.detach()
        return total.item() / max(len(steps), 1)

    # Made-up queries say nothing of how real ones weigh their words, so warm-up trains the vectors alone.
    for parameter, _ in tuned:
        parameter.requires_grad_(False)
    for epoch in range(1, settings.warmup_epochs + 1):
        loss = run_epoch(f"warm-up {epoch}", np.ones(len(sampler.items)), sampler.title_batch)
        log.info(f"warm-up {epoch}: loss {loss:.3f}")
    towers.requires_grad_(True)

    curve: list[dict[str, Any]] = []
    best_score, best_epoch, best_state = -1.0, 0, None
    for epoch in range(1, settings.epochs + 1 if len(sampler.examples) else 0):
        loss = run_epoch(f"epoch {epoch}", sampler.examples.weights, sampler.click_batch)
        score = validation(towers) if validation else None
        curve.append({"epoch": epoch, "loss": loss if np.isfinite(loss) else None, "sampled_ndcg@10": score})
        log.info(
            f"epoch {epoch}: loss {loss:.3f}" + ("" if score is None else f", sampled nDCG@10 {score:.4f}")
        )
        if score is None:
            continue
        if score > best_score:
            best_score, best_epoch = score, epoch
            best_state = {name: tensor.clone() for name, tensor in towers.state_dict().items()}
        elif epoch - best_epoch >= settings.patience:
            break
    if best_state is not None:
        towers.load_state_dict(best_state)
        log.info(f"keeping epoch {best_epoch}")
    return curve


def run(workspace: Workspace, settings: Settings) -> None:
    prepared, out = workspace.stage("prepare"), workspace.output("train")
    device = pick_device(settings.train.device)
    groups = Catalog.load(prepared / release.CATALOG).groups
    queries, items = Texts.load(prepared / "query_bags"), Texts.load(prepared / "item_bags")
    vocabulary = Vocabulary.load(prepared / "vocabulary")
    clicks = Clicks.load(prepared / "clicks" / Split.TRAIN.folder)
    searches = Searches.load(prepared / "searches" / Split.VALIDATION.folder)

    mined = Supervision.load(workspace.stage("mine"))
    examples = Examples(clicks, mined, groups, len(queries), settings.train.label_weight)
    sampler = Sampler(examples, queries, items, settings.train, settings.seed)
    validation = Validation(searches, queries, items, groups, settings.seed) if len(searches) else None
    log.info(f"{len(examples):,} pairs and {len(examples.negatives):,} mined negatives, on {device.type}")
    torch.manual_seed(settings.seed)
    towers = new_towers(vocabulary, settings.model).to(device)
    curve = fit(towers, sampler, validation, settings.train)
    save_towers(towers, vocabulary, settings.model, out / release.TOWERS)
    (out / "curve.json").write_text(json.dumps(curve, indent=2) + "\n")
