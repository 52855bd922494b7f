"""The embed stage: a vector for every item, clicked or not."""

import logging
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

from clicktower.arrays import Array
from clicktower.models.towers import Towers
from clicktower.settings import Settings
from clicktower.tasks.ahead import ahead, side_by_side
from clicktower.tasks.cluster import share_out
from clicktower.tasks.editions import trained_editions
from clicktower.tasks.progress import progress
from clicktower.tasks.tables import Texts
from clicktower.tasks.team import Team
from clicktower.tasks.towers import embed_items, load_towers, placed
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)

BLOCK = 2048


def _blocks(towers: Towers, items: Texts, team: Team) -> Iterator[Array]:
    """The leader gets all the vectors in order. The others embed their shares, and get nothing."""

    def block(start: int) -> Array | None:
        count = min(BLOCK * team.size, len(items) - start)
        texts = items.take(start + team.share(count)) if team.size > 1 else items.run(start, start + count)
        found = team.collect(embed_items(towers, texts).half(), count)
        return None if found is None else found.cpu().numpy()

    starts = range(0, len(items), BLOCK * team.size)
    apart = team.size == 1 and towers.is_large_on_cpu() and len(starts) >= 4 * torch.get_num_threads()
    found = side_by_side(block, starts) if apart else map(block, starts)
    return (vectors for vectors in progress(found, "embedding", len(starts)) if vectors is not None)


def _write(path: Path, shape: tuple[int, int], blocks: Iterable[Array], device: torch.device) -> None:
    """Through a memory map it would be slower, and a full disk would be a crash rather than an error."""
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f2", "fortran_order": False, "shape": shape})
        deque(ahead(file.write, (block.data for block in blocks), device), maxlen=0)


def run(workspace: Workspace, settings: Settings) -> None:
    share_out("embed", work, workspace, settings)


def work(workspace: Workspace, settings: Settings, team: Team) -> None:
    items = Texts.load(workspace.stage("prepare") / "item_bags")
    for edition in trained_editions(workspace):
        towers = placed(load_towers(edition.towers(workspace)), settings.train)
        shape = (len(items), towers.width)
        blocks = _blocks(towers, items, team)
        if team.leads:
            workspace.output("embed")
            _write(edition.vectors(workspace), shape, blocks, towers.device)
        else:
            deque(blocks, maxlen=0)
        log.info(f"{edition} towers: {shape[0]:,} vectors of width {shape[1]}")
