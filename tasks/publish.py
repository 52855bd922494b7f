"""The publish stage: the gate, then one atomic switch."""

import json
import logging
import os
import shutil
from pathlib import Path
from statistics import NormalDist
from typing import Any

from filelock import FileLock

from clicktower import release
from clicktower.errors import GateRefusedError, ReleaseError
from clicktower.registry import Registry, flush
from clicktower.settings import Settings
from clicktower.tasks.verdict import FORCE_VARIABLE, Check, Comparison, Outcome, Status, Verdict
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)


def judge(metrics: dict[str, Any], settings: Settings) -> tuple[bool, str]:
    """Whether to publish a candidate with these metrics, and why."""
    if "fault" in metrics:
        return False, metrics["fault"]
    searches, needed = metrics["test_searches"], settings.evaluate.min_searches
    if searches < needed:
        few = f"{searches} test searches are under {needed}"
        return True, f"{few}, so it has the fixed blend and was not compared with BM25"
    gain = metrics["gain_over_bm25"]
    noise = NormalDist().inv_cdf(settings.publish.confidence) * gain["standard_error"]
    figures = (
        f"nDCG@10 {metrics['hybrid']['ndcg@10']:.4f} against BM25's {metrics['bm25']['ndcg@10']:.4f} "
        f"on {searches:,} test searches (noise {noise:.4f})"
    )
    if gain["ndcg@10"] < -noise:
        return False, f"it is worse than BM25 beyond noise: {figures}"
    return True, figures


def _is_whole(folder: Path) -> bool:
    try:
        return release.verify(folder) == folder.name
    except ReleaseError:
        return False


def _install(candidate: Path, target: Path) -> None:
    """A copy, since the candidate shares its files with DVC's cache and damage must not spread."""
    incoming, outgoing = target.with_name(".incoming"), target.with_name(".outgoing")
    shutil.rmtree(incoming, ignore_errors=True)
    shutil.copytree(candidate, incoming, copy_function=shutil.copyfile)
    for path in (*incoming.rglob("*"), incoming):
        flush(path)
    release.verify(incoming)
    shutil.rmtree(outgoing, ignore_errors=True)
    if target.exists():  # damaged since it was published
        target.rename(outgoing)
    incoming.rename(target)
    flush(target.parent)
    shutil.rmtree(outgoing, ignore_errors=True)


def run(workspace: Workspace, settings: Settings) -> None:
    workspace.verdict.unlink(missing_ok=True)
    candidate, registry = workspace.stage("bundle"), Registry(workspace.releases)
    release_id, before = release.verify(candidate), registry.live()
    metrics = json.loads((candidate / release.METRICS).read_text())
    passed, reason = judge(metrics, settings)
    if "DVC_EXP_BASELINE_REV" in os.environ:
        outcome, summary = Outcome.EXPERIMENT, f"An experiment never publishes: {reason}."
    elif not passed and os.environ.get(FORCE_VARIABLE) != "1":
        standing = f"Release {before} stays live." if before else "No release is live."
        outcome, summary = Outcome.REFUSED, f"The gate refused candidate {release_id}: {reason}. {standing}"
    else:
        outcome = Outcome.PUBLISHED if passed else Outcome.FORCED
        summary = f"published release {release_id}: {reason}"
        registry.folder.mkdir(exist_ok=True)
        workspace.state.mkdir(exist_ok=True)
        with FileLock(workspace.state / "publish.lock"):
            if not _is_whole(registry.folder / release_id):
                _install(candidate, registry.folder / release_id)
            if before == release_id:
                outcome, summary = Outcome.ALREADY_LIVE, f"release {release_id} is live already"
            else:
                registry.switch(release_id, {"verdict": reason, "metrics": metrics})
    checks, compared = [Check("bm25", Status.PASSED if passed else Status.FAILED, reason)], {}
    if gain := metrics.get("gain_over_bm25"):
        compared["bm25"] = Comparison(
            metrics["test_searches"], metrics["hybrid"], metrics["bm25"], *gain.values()
        )
    Verdict(release_id, before, registry.live(), outcome, summary, checks, compared).save(workspace.verdict)
    if outcome == Outcome.REFUSED:
        raise GateRefusedError(summary)
    log.info(summary)
