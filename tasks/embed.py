"""The embed stage: a vector for every item, clicked or not."""

import logging

import numpy as np

from clicktower.settings import Settings
from clicktower.tasks.devices import pick_device
from clicktower.tasks.editions import trained_editions
from clicktower.tasks.progress import progress
from clicktower.tasks.tables import Texts
from clicktower.tasks.towers import embed_items, load_towers
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)

BLOCK = 4096


def run(workspace: Workspace, settings: Settings) -> None:
    items = Texts.load(workspace.stage("prepare") / "item_bags")
    workspace.output("embed")
    for edition in trained_editions(workspace):
        towers = load_towers(edition.towers(workspace)).to(pick_device(settings.train.device))
        shape = (len(items), towers.width)
        vectors = np.lib.format.open_memmap(edition.vectors(workspace), "w+", np.float16, shape)
        for start in progress(range(0, len(items), BLOCK), "embedding"):
            rows = np.arange(start, min(start + BLOCK, len(items)))
            vectors[start : start + BLOCK] = embed_items(towers, items.take(rows)).half().cpu().numpy()
        vectors.flush()
        log.info(f"{edition} towers: {shape[0]:,} vectors of width {shape[1]}")
