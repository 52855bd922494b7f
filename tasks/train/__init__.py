"""The train stage: warm up on the catalog, train on clicks, then catch up on the held-out searches."""

import json
import logging

import torch

from clicktower import release
from clicktower.catalog import Catalog
from clicktower.readers import READER
from clicktower.settings import Settings
from clicktower.tasks.cluster import share_out
from clicktower.tasks.devices import pick_device
from clicktower.tasks.editions import Edition
from clicktower.tasks.examples import Examples
from clicktower.tasks.tables import (
    Clicks,
    Pairs,
    Searches,
    Split,
    Supervision,
    Texts,
    Visits,
    Vocabulary,
    is_personal,
)
from clicktower.tasks.team import Team
from clicktower.tasks.towers import placed, save_towers
from clicktower.tasks.train.hard_negatives import Miner
from clicktower.tasks.train.sampler import Sampler
from clicktower.tasks.train.start import start_towers
from clicktower.tasks.train.trainer import Trainer
from clicktower.tasks.train.validation import Validation
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)

# With no validation searches to stop it, longer training learns that whatever was not clicked is wrong.
UNWATCHED_EPOCHS = 3


def run(workspace: Workspace, settings: Settings) -> None:
    share_out("train", work, workspace, settings)


def work(workspace: Workspace, settings: Settings, team: Team) -> None:
    """Every rank draws the same batches from the same seed, and works on its share of each."""
    settings = settings.filled()
    prepared, train = workspace.stage("prepare"), settings.train
    device = pick_device(train.device)
    groups = Catalog.load(prepared / release.CATALOG).groups
    queries, items = Texts.load(prepared / "query_bags"), Texts.load(prepared / "item_bags")
    vocabulary = Vocabulary.load(prepared / "vocabulary")
    validation, test = (
        Searches.load(prepared / "searches" / s.folder) for s in (Split.VALIDATION, Split.TEST)
    )

    def sampler_through(split: Split) -> Sampler:
        clicks = Clicks.load(prepared / "clicks" / split.folder)
        mined = Supervision.load(workspace.stage("mine") / split.folder)
        examples = Examples(clicks, mined, groups, len(queries), train.label_weight)
        examples.weights = team.follow(torch.from_numpy(examples.weights).to(device)).cpu().numpy()
        log.info(
            f"{len(examples):,} pairs and {len(examples.negatives.items):,} mined negatives, on {device.type}"
        )
        visits = Visits.load(prepared / "users" / "visits" / split.folder) if is_personal(prepared) else None
        sampler = Sampler(examples, queries, items, train, settings.seed + split, visits)
        if train.unclicked_negatives:
            shown = Pairs.load(prepared / "clicks" / "unclicked" / split.folder)
            sampler.pools.append((examples.pool(shown.queries, shown.items), train.unclicked_negatives))
        if train.hard_negatives:
            sampler.miner = Miner(examples, queries, items, vocabulary.is_word(), train.hard_ranks, team)
        return sampler

    def save(edition: Edition) -> None:
        if team.leads:
            reader = prepared / "vocabulary" / READER
            save_towers(towers, vocabulary, settings.model, edition.towers(workspace), reader)

    towers = placed(start_towers(workspace, vocabulary, settings), train)
    for tensor in towers.state_dict().values():
        team.follow(tensor)
    if not team.leads:  # for dropout
        torch.manual_seed(settings.seed + team.rank)
    trainer, sampler = Trainer(towers, train, team), sampler_through(Split.TRAIN)
    trainer.warm_up(sampler)
    watched = Validation(validation, queries, items, groups, settings.seed, team) if len(validation) else None
    epochs = train.epochs if watched else min(train.epochs, UNWATCHED_EPOCHS)
    curve = trainer.fit("epoch", sampler, epochs, watched)
    trainer.settle_tastes(sampler)
    if team.leads:
        (workspace.output("train") / "curve.json").write_text(json.dumps(curve, indent=2) + "\n")
    catch_up_epochs = min(train.catch_up_epochs, train.epochs)
    if catch_up_epochs and (len(validation) or len(test)):
        save(Edition.SCORED)
        trainer.fit("catch-up", sampler_through(Split.TEST), catch_up_epochs)
    save(Edition.FINAL)
