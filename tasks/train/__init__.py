"""The train stage: warm up on the catalog, train on clicks, then catch up on the held-out searches."""

import json
import logging

import torch

from clicktower import release
from clicktower.catalog import Catalog
from clicktower.models.personal import PersonalTower
from clicktower.settings import Settings
from clicktower.tasks.editions import Edition
from clicktower.tasks.tables import (
    Clicks,
    Searches,
    Split,
    Supervision,
    Texts,
    Visits,
    Vocabulary,
    is_personal,
)
from clicktower.tasks.towers import new_towers, pick_device, save_towers
from clicktower.tasks.train.examples import Examples
from clicktower.tasks.train.sampler import Sampler
from clicktower.tasks.train.trainer import Trainer
from clicktower.tasks.train.validation import Validation
from clicktower.users import NO_VALUE, Users
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)

# With no validation searches to stop it, longer training learns that whatever was not clicked is wrong.
UNWATCHED_EPOCHS = 3


def run(workspace: Workspace, settings: Settings) -> None:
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
        log.info(f"{len(examples):,} pairs and {len(examples.negatives):,} mined negatives, on {device.type}")
        visits = Visits.load(prepared / "users" / "visits" / split.folder) if is_personal(prepared) else None
        return Sampler(examples, queries, items, train, settings.seed + split, visits)

    torch.manual_seed(settings.seed)
    towers = new_towers(vocabulary, settings.model)
    if is_personal(prepared):
        profiles = Users.load(prepared / "users" / "known" / Split.TRAIN.folder).profiles
        towers.personal = PersonalTower(settings.model.width, int(profiles.max(initial=NO_VALUE)))
    towers.to(device)
    trainer, sampler = Trainer(towers, train), sampler_through(Split.TRAIN)
    trainer.warm_up(sampler)
    watched = Validation(validation, queries, items, groups, settings.seed) if len(validation) else None
    epochs = train.epochs if watched else min(train.epochs, UNWATCHED_EPOCHS)
    curve = trainer.fit("epoch", sampler, epochs, watched)
    trainer.settle_tastes(sampler)
    (workspace.output("train") / "curve.json").write_text(json.dumps(curve, indent=2) + "\n")
    if len(validation) or len(test):
        save_towers(towers, vocabulary, settings.model, Edition.SCORED.towers(workspace))
        trainer.fit("catch-up", sampler_through(Split.TEST), min(train.catch_up_epochs, train.epochs))
    save_towers(towers, vocabulary, settings.model, Edition.FINAL.towers(workspace))
