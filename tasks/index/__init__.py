"""The index stage: the FAISS index and the click memory."""

import logging

from clicktower import release
from clicktower.arrays import load_array
from clicktower.settings import Settings
from clicktower.tasks.editions import trained_editions
from clicktower.tasks.index.vectors import build_vector_index
from clicktower.tasks.memory import build_memory
from clicktower.tasks.probes import encode_probes
from clicktower.tasks.tables import Split
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)


def run(workspace: Workspace, settings: Settings) -> None:
    prepared, out = workspace.stage("prepare"), workspace.output("index")
    # Validation and test searches each meet a memory of only what came before them.
    for split in (Split.TRAIN, Split.VALIDATION):
        build_memory(prepared, split).save(out / release.MEMORY / split.folder)

    for edition in trained_editions(workspace):
        vectors = load_array(edition.vectors(workspace))
        probes = encode_probes(prepared, edition.towers(workspace), settings.seed).reshape(
            -1, vectors.shape[1]
        )
        tuning = build_vector_index(
            vectors, probes, settings.index, settings.seed, edition.vector_index(workspace)
        )
        recall = "not measured" if tuning["recall@100"] is None else f"{tuning['recall@100']:.3f}"
        log.info(f"{edition} towers: FAISS {tuning['layout']}; Recall@100 against exact search: {recall}")
