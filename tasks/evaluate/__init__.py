"""The evaluate stage: fit the blend and the cut-off on validation searches, then score test searches."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from clicktower import release
from clicktower.arrays import Array
from clicktower.blend import Blend, Candidates
from clicktower.catalog import Catalog
from clicktower.encoder import QueryEncoder
from clicktower.memory import ClickMemory
from clicktower.ranker import MODES, Mode, Proposal, Ranker
from clicktower.settings import Settings
from clicktower.tasks.editions import Edition, trained_editions
from clicktower.tasks.evaluate.cutoff import calibrate_cutoff
from clicktower.tasks.evaluate.fit import fit_blend, within_reach
from clicktower.tasks.evaluate.health import find_faults
from clicktower.tasks.evaluate.pages import PAGES, FirstPages
from clicktower.tasks.evaluate.personal import evaluate_personal
from clicktower.tasks.metrics import METRICS, paired_gain
from clicktower.tasks.progress import progress
from clicktower.tasks.tables import TIMED_FILE, Searches, Split, is_personal
from clicktower.tokens import Tokenizer
from clicktower.vectors import TUNING_FILE, VectorIndex
from clicktower.wording import Wording
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)

Judged = list[dict[int, int]]


def _by_query(
    ranker: Ranker, searches: Searches, texts: pa.ChunkedArray, mode: Mode, what: str
) -> Iterator[tuple[Proposal, Judged]]:
    """Each distinct query's proposal, with the judgements of its searches."""
    judged: dict[int, Judged] = {}
    for query, gains in zip(searches.queries.tolist(), searches.judgements(ranker.groups), strict=True):
        judged.setdefault(query, []).append(gains)
    proposals = ranker.propose(texts.take(list(judged)).to_pylist(), mode=mode)
    return zip(progress(proposals, what, len(judged)), judged.values(), strict=True)


def fit_on(groups_of_items: Array, searches: Sequence[tuple[Candidates, Judged]]) -> Blend | None:
    """None when no source proposed any clicked item."""
    candidates, chosen = [], []
    for found, judged in searches:
        groups, votes = groups_of_items[found.items], np.zeros(len(found.items))
        for gains in judged:
            vote = np.sum([(groups == group) * gain for group, gain in gains.items()], axis=0)
            votes += vote / max(vote.sum(), 1)
        if votes.any():
            candidates.append(found)
            chosen.append(votes)
    return fit_blend(candidates, chosen) if candidates else None


def score_on(
    ranker: Ranker, searches: Searches, texts: pa.ChunkedArray
) -> tuple[dict[str, Array], FirstPages]:
    """For each mode, an array of shape (searches, METRICS), from ranking the whole catalog; and the pages."""
    queries, pages = list(dict.fromkeys(searches.queries.tolist())), {}
    scores: dict[str, list[list[float]]] = {mode: [] for mode in MODES}
    # BM25 takes the query as typed, and the other two share one proposal.
    for modes in (MODES[:2], MODES[2:]):
        proposals = _by_query(ranker, searches, texts, modes[0], f"scoring {modes[0]}")
        for query, (proposal, judged) in zip(queries, proposals, strict=True):
            for mode in modes:
                pages[query, mode] = ranker.order(proposal, 100, mode)[0]
                ranked = ranker.groups[pages[query, mode]].tolist()
                scores[mode] += [[metric(ranked, gains) for metric in METRICS.values()] for gains in judged]
    return {mode: np.array(rows) for mode, rows in scores.items()}, FirstPages.collect(pages)


def summarise(scores: dict[str, Array]) -> dict[str, Any]:
    summary: dict[str, Any] = {
        mode: dict(zip(METRICS, rows.mean(0).round(4).tolist(), strict=True)) for mode, rows in scores.items()
    }
    summary["gain_over_bm25"] = paired_gain(scores["hybrid"][:, 0], scores["bm25"][:, 0])
    return summary


def run(workspace: Workspace, settings: Settings) -> None:
    prepared, matched, indexed = map(workspace.stage, ("prepare", "match", "index"))
    edition = trained_editions(workspace)[0]  # the scored one, unless nothing is held out to score it on
    texts = pq.ParquetFile(prepared / "queries.parquet").read(["text"])["text"]
    validation, test = (
        Searches.load(prepared / "searches" / s.folder) for s in (Split.VALIDATION, Split.TEST)
    )
    ranker = Ranker(
        Tokenizer.load(prepared / release.TOKENIZER),
        QueryEncoder(edition.towers(workspace)),
        VectorIndex.load(edition.vector_index(workspace)),
        Wording.load(matched / release.WORDING, matched / release.HABITS / Split.TRAIN.folder),
        ClickMemory.load(indexed / release.MEMORY / Split.TRAIN.folder),
        Catalog.load(prepared / release.CATALOG).groups,
        Blend.fixed(),
    )
    faults = find_faults(workspace, settings.seed)
    enough = min(len(validation), len(test)) >= settings.evaluate.min_searches
    proposals = _by_query(ranker, validation, texts, "hybrid", "fitting") if enough and not faults else ()
    found = [(ranker.candidates(proposal), judged) for proposal, judged in proposals]
    fitted = fit_on(ranker.groups, found)
    timed = json.loads((prepared / TIMED_FILE).read_text())
    blend = within_reach(fitted, ranker.memory.popularity[:, 0], timed) if fitted else ranker.blend
    validating = replace(ranker, blend=blend)
    cutoff = calibrate_cutoff(validating, found, settings.evaluate.cutoff_cost)
    (workspace.output("evaluate") / release.CUTOFF).write_text(json.dumps({"relevance": cutoff}) + "\n")
    ranker = replace(validating, memory=ClickMemory.load(indexed / release.MEMORY / Split.VALIDATION.folder))
    ranker.blend.save(workspace.output("evaluate") / release.BLEND)

    metrics: dict[str, Any] = {"test_searches": len(test), "blend": "fitted" if fitted else "fixed"}
    if len(test) and not faults:
        scores, pages = score_on(ranker, test, texts)
        pages.save(workspace.output("evaluate") / PAGES)
        metrics |= summarise(scores)
        for mode in MODES:
            log.info(
                f"{mode:<6} " + "  ".join(f"{name} {value:.4f}" for name, value in metrics[mode].items())
            )
    metrics["cutoff"] = cutoff
    log.info(f"{len(test):,} test searches, {metrics['blend']} blend, cut-off at relevance {cutoff}")
    if is_personal(prepared) and not faults:
        metrics["personal"] = evaluate_personal(workspace, edition, validating, ranker, texts)
    metrics["index_recall@100"] = json.loads(
        (Edition.FINAL.vector_index(workspace) / TUNING_FILE).read_text()
    )["recall@100"]
    if faults:
        metrics["fault"] = "; ".join(faults)
    workspace.metrics.write_text(json.dumps(metrics, indent=2) + "\n")
