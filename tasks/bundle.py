"""The bundle stage: the candidate release, with its click memory and histories up to the newest day."""

import logging
import os
import shutil
from pathlib import Path

import numpy as np

from clicktower import release
from clicktower.catalog import Catalog
from clicktower.filters import Fields
from clicktower.settings import Settings
from clicktower.tasks.editions import Edition
from clicktower.tasks.memory import build_memory
from clicktower.tasks.tables import Split
from clicktower.users import ItemIds
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)


def _link(source: str | Path, target: str | Path) -> None:
    try:
        os.link(source, target)
    except OSError:  # a file system without hard links
        shutil.copyfile(source, target)


def run(workspace: Workspace, settings: Settings) -> None:
    out = workspace.output("bundle")
    parts = {
        release.CATALOG: workspace.stage("prepare") / release.CATALOG,
        release.TOKENIZER: workspace.stage("prepare") / release.TOKENIZER,
        release.WORDING: workspace.stage("match") / release.WORDING,
        release.HABITS: workspace.stage("match") / release.HABITS / Split.TEST.folder,
        release.TOWERS: Edition.FINAL.towers(workspace),
        release.VECTORS: Edition.FINAL.vector_index(workspace),
    }
    if (weight := workspace.stage("evaluate") / release.PERSONAL).is_file():
        shutil.copyfile(weight, out / release.PERSONAL)
        parts[release.USERS] = workspace.stage("prepare") / "users" / "known" / Split.TEST.folder
    catalog = Catalog.load(parts[release.CATALOG])
    ItemIds.of(catalog.cells(np.arange(len(catalog)), 0)).save(out / release.ITEM_IDS)
    Fields.of(catalog).save(out / release.FIELDS)
    for part in (release.CORRECTIONS, release.SYNONYMS):
        if (workspace.stage("mine") / part).is_dir():
            parts[part] = workspace.stage("mine") / part
    for part, source in parts.items():
        shutil.copytree(source, out / part, copy_function=_link)
    for part in (release.BLEND, release.CUTOFF):
        shutil.copyfile(workspace.stage("evaluate") / part, out / part)
    shutil.copyfile(workspace.metrics, out / release.METRICS)
    build_memory(workspace.stage("prepare"), Split.TEST).save(out / release.MEMORY)
    log.info(f"candidate {release.seal(out)}")
