"""Checks of the very files that would be served, which need no test searches."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from clicktower import release
from clicktower.arrays import load_array
from clicktower.catalog import Catalog
from clicktower.corrections import MISSING, PAGE, WRONG, Corrections
from clicktower.search import Searcher
from clicktower.settings import Settings
from clicktower.tasks.editions import Edition
from clicktower.tasks.index.vectors import ExactSearch
from clicktower.tasks.probes import encode_probes
from clicktower.tasks.verdict import Check, Status
from clicktower.text import query_key
from clicktower.vectors import VectorIndex
from clicktower.wording import Wording
from clicktower.workspace import Workspace

# The index was tuned to just reach `index.min_recall` on other queries, and may fall short on these.
RECALL_SLACK = 0.05
RECALL_PROBES = 100
TITLES, LEAST_FOUND, DEPTH = 30, 0.8, 100
MAX_REPORTED_QUERIES = 2000
EXAMPLES = 3


def _check(name: str, passed: bool, detail: str) -> Check:
    return Check(name, Status.PASSED if passed else Status.FAILED, detail)


def check_recall(workspace: Workspace, candidate: Path, settings: Settings) -> Check:
    vectors = load_array(Edition.FINAL.vectors(workspace))
    probes = encode_probes(workspace.stage("prepare"), candidate / release.TOWERS, settings.seed + 1)
    probes = probes[:RECALL_PROBES].reshape(-1, vectors.shape[1])
    recall = ExactSearch(vectors, probes[probes.any(1)]).recall(VectorIndex.load(candidate / release.VECTORS))
    if recall is None:
        return Check("index", Status.SKIPPED, "the towers know no word of any query to try the index with")
    least = settings.index.min_recall - RECALL_SLACK
    detail = f"the index finds {recall:.1%} of exact search's top 100, and must find {least:.0%}"
    return _check("index", recall >= least, detail)


def check_coverage(searcher: Searcher, folder: Path, validated: pa.Table, seed: int) -> Check:
    """Every part has a row for each item, and a sample shows that they agree on which row."""
    catalog, wording = (
        Catalog.load(folder / release.CATALOG),
        Wording.load(folder / release.WORDING, folder / release.HABITS),
    )
    sizes = {
        "items": len(catalog),
        "vectors": VectorIndex.load(folder / release.VECTORS).index.ntotal,
        "items in the BM25 index": len(wording.lexical.lengths),
    }
    for what, size in sizes.items():
        if size != len(validated):
            return _check("catalog", False, f"it has {size:,} {what} for a catalog of {len(validated):,}")
    sample = validated.take(np.random.default_rng(seed).permutation(len(validated))[:TITLES]).to_pylist()
    sample = [item for item in sample if query_key(item["title"])]
    pages = searcher.search_many([item["title"] for item in sample], DEPTH, "bm25")
    found = 0
    for item, page in zip(sample, pages, strict=True):
        # Another item may stand in for it: one of its product, or one of many with its title.
        names = {item["item_id"]}
        if item["group_id"]:
            names.update(
                validated["item_id"].filter(pc.equal(validated["group_id"], item["group_id"])).to_pylist()
            )
        key = query_key(item["title"])
        found += any(result.item_id in names or query_key(result.title) == key for result in page)
    detail = f"it holds all {len(validated):,} items, and finds {found} of {len(sample)} by their titles"
    return _check("catalog", found >= LEAST_FOUND * len(sample), detail)


def check_size(items: int, live_items: int, settings: Settings) -> Check:
    most = settings.publish.max_shrink
    passed = live_items - items <= max(most * live_items, settings.validate.tolerated_rows)
    detail = f"the catalog has {items:,} items, and the live one {live_items:,}"
    return _check("catalog size", passed, detail if passed else f"{detail} (publish.max_shrink is {most})")


def check_bad_cases(workspace: Workspace, searcher: Searcher) -> Check:
    """Searches as a shopper would. Those that cannot hold, or were overruled, `mine` has listed."""
    folder, origins = workspace.stage("mine") / release.CORRECTIONS, workspace.stage("validate")
    labels = pq.ParquetFile(origins / "label_origins.parquet").read(["key", "query", "source"])
    reported = labels.filter(pc.equal(labels["source"], "bad_case")).to_pylist()
    texts = dict(
        list({label["key"]: label["query"] for label in reported[::-1]}.items())[:MAX_REPORTED_QUERIES]
    )
    if not texts or not folder.is_dir():
        return Check("bad cases", Status.SKIPPED, "no bad cases are in force")
    corrections, catalog = (
        Corrections.load(folder),
        Catalog.load(workspace.stage("prepare") / release.CATALOG),
    )
    cases, broken = 0, []
    for (key, text), page in zip(
        texts.items(), searcher.search_many(list(texts.values()), DEPTH), strict=True
    ):
        said, shown = corrections.about([key]), [result.item_id for result in page]
        for item_id, verdict in zip(catalog.cells(said.items, 0), said.verdicts.tolist(), strict=True):
            cases += verdict in (WRONG, MISSING)
            if verdict == WRONG and item_id in shown:
                broken.append(f"{text!r} returns {item_id!r}")
            elif verdict == MISSING and item_id not in shown[:PAGE]:
                broken.append(f"{text!r} lacks {item_id!r}")
    if broken:
        examples = ", ".join(broken[:EXAMPLES])
        return _check("bad cases", False, f"{len(broken):,} of {cases:,} bad cases do not hold: {examples}")
    return _check("bad cases", True, f"all {cases:,} bad cases hold")
