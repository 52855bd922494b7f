"""The bundle stage: the candidate release, with its click memory and histories up to the newest day."""

import logging
import shutil
from pathlib import Path

import numpy as np

from clicktower import release
from clicktower.catalog import Catalog
from clicktower.filters import Fields
from clicktower.settings import Settings
from clicktower.tasks.editions import Edition
from clicktower.tasks.memory import build_memory
from clicktower.tasks.releasing.cache import note_outputs
from clicktower.tasks.releasing.files import link_tree
from clicktower.tasks.tables import Split
from clicktower.users import ItemIds
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)


def assemble(workspace: Workspace, out: Path, edition: Edition, habits: Split) -> None:
    """Link the parts that an anonymous search needs, but for the click memory and those of `index_items`."""
    parts = {
        release.CATALOG: workspace.stage("prepare") / release.CATALOG,
        release.TOKENIZER: workspace.stage("prepare") / release.TOKENIZER,
        release.WORDING: workspace.stage("match") / release.WORDING,
        release.HABITS: workspace.stage("match") / release.HABITS / habits.folder,
        release.TOWERS: edition.towers(workspace),
        release.VECTORS: edition.vector_index(workspace),
    }
    for part in (release.CORRECTIONS, release.SYNONYMS):
        if (workspace.stage("mine") / part).is_dir():
            parts[part] = workspace.stage("mine") / part
    for part, source in parts.items():
        link_tree(source, out / part)
    for part in (release.BLEND, release.CUTOFF):
        shutil.copyfile(workspace.stage("evaluate") / part, out / part)


def index_items(catalog: Catalog, out: Path) -> None:
    """Write the parts that find items by id and by field."""
    ItemIds.of(catalog.cells(np.arange(len(catalog)), 0)).save(out / release.ITEM_IDS)
    Fields.of(catalog).save(out / release.FIELDS)


def run(workspace: Workspace, settings: Settings) -> None:
    note_outputs(workspace)
    prepared, out = workspace.stage("prepare"), workspace.output("bundle")
    assemble(workspace, out, Edition.FINAL, Split.TEST)
    if (weight := workspace.stage("evaluate") / release.PERSONAL).is_file():
        shutil.copyfile(weight, out / release.PERSONAL)
        link_tree(prepared / "users" / "known" / Split.TEST.folder, out / release.USERS)
    index_items(Catalog.load(prepared / release.CATALOG), out)
    shutil.copyfile(workspace.metrics, out / release.METRICS)
    build_memory(prepared, Split.TEST).save(out / release.MEMORY)
    log.info(f"candidate {release.seal(out)}")
