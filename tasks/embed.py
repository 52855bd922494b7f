"""The embed stage: a vector for every item, clicked or not."""

import logging

import numpy as np

from clicktower.settings import Settings
from clicktower.tasks.cluster import share_out
from clicktower.tasks.editions import trained_editions
from clicktower.tasks.progress import progress
from clicktower.tasks.tables import Texts
from clicktower.tasks.team import Team
from clicktower.tasks.towers import embed_items, load_towers, placed
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)

BLOCK = 4096


def run(workspace: Workspace, settings: Settings) -> None:
    share_out("embed", work, workspace, settings)


def work(workspace: Workspace, settings: Settings, team: Team) -> None:
    items = Texts.load(workspace.stage("prepare") / "item_bags")
    for edition in trained_editions(workspace):
        towers = placed(load_towers(edition.towers(workspace)), settings.train)
        shape, step = (len(items), towers.width), BLOCK * team.size
        if team.leads:
            workspace.output("embed")
            vectors = np.lib.format.open_memmap(edition.vectors(workspace), "w+", np.float16, shape)
        for start in progress(range(0, len(items), step), "embedding"):
            count = min(step, len(items) - start)
            found = team.collect(embed_items(towers, items.take(start + team.share(count))).half(), count)
            if found is not None:
                vectors[start : start + count] = found.cpu().numpy()
        log.info(f"{edition} towers: {shape[0]:,} vectors of width {shape[1]}")
