"""The publish stage: the gate, then one atomic switch."""

import json
import logging
import os
import shutil
from dataclasses import asdict
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter

from clicktower import release
from clicktower.catalog import Catalog
from clicktower.errors import GateRefusedError
from clicktower.registry import Entry, Registry, State
from clicktower.settings import Settings
from clicktower.tasks.releasing.cache import note_outputs
from clicktower.tasks.releasing.history import commit_night
from clicktower.tasks.releasing.provenance import describe_night, retain_night
from clicktower.tasks.releasing.retention import prune
from clicktower.tasks.releasing.store import building, drafting, editing, install, is_whole
from clicktower.tasks.verdict import FORCE_VARIABLE, Findings, Outcome, Verdict
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)

# DVC sets it for the stages of `dvc exp run`.
EXPERIMENT_VARIABLE = "DVC_EXP_BASELINE_REV"


def _record(workspace: Workspace, found: Findings, made_from: dict[str, Any]) -> Entry:
    """What `clicktower releases` shows. It has no query in it, since `releases/` is copied to servers."""
    candidate = workspace.stage("bundle")
    checks = [
        # A failure of this one quotes queries.
        asdict(check) | ({"detail": check.detail.partition(":")[0]} if check.name == "bad cases" else {})
        for check in found.checks
    ]
    failures = "; ".join(check["detail"] for check in checks if check["status"] == "failed")
    return {
        "verdict": f"forced, although {failures}" if failures else found.headline,
        "forced": bool(failures),
        "checks": checks,
        "compared": {baseline: asdict(comparison) for baseline, comparison in found.metrics.items()},
        "metrics": json.loads((candidate / release.METRICS).read_text()),
        "items": len(Catalog.load(candidate / release.CATALOG)),
        "data": made_from["data"],
    }


def _is_kept(workspace: Workspace, candidate: str) -> bool:
    return (workspace.retained / candidate).is_dir() and is_whole(workspace.releases / candidate)


def _keep(workspace: Workspace, candidate: str, made_from: dict[str, Any], record: Entry) -> None:
    if not is_whole(workspace.releases / candidate):
        with drafting(workspace) as draft:
            # A copy, since the candidate shares its files with DVC's cache and damage must not spread.
            shutil.copytree(
                workspace.stage("bundle"), draft, copy_function=release.copy_file, dirs_exist_ok=True
            )
            release.describe(draft, made_from)
            release.verify(draft)
            install(workspace, draft, record)
    with editing(workspace) as state:
        if not state.entry(candidate):
            state.add(candidate, record)
    retain_night(workspace, candidate, made_from)


def _decide(candidate: str, state: State, found: Findings, settings: Settings) -> Outcome:
    if EXPERIMENT_VARIABLE in os.environ:
        return Outcome.EXPERIMENT
    if state.pinned not in (None, candidate):
        return Outcome.PINNED
    if candidate == state.live:
        return Outcome.ALREADY_LIVE
    if found.failures and os.environ.get(FORCE_VARIABLE) != "1":
        return Outcome.REFUSED
    if settings.publish.promotion == "manual" and candidate != state.model:
        return Outcome.AWAITING_PROMOTION
    return Outcome.FORCED if found.failures else Outcome.PUBLISHED


def _summary(outcome: Outcome, candidate: str, state: State, found: Findings) -> str:
    standing = f"Release {state.live} stays live." if state.live else "No release is live."
    would = f"would be refused: {found.failures}" if found.failures else "would pass the gate"
    why = f"forced, although {found.failures}" if found.failures else found.headline
    return {
        Outcome.PUBLISHED: f"Published release {candidate}: {why}.",
        Outcome.FORCED: f"Published release {candidate}: {why}.",
        Outcome.ALREADY_LIVE: f"Release {candidate} is live already.",
        Outcome.REFUSED: f"The gate refused candidate {candidate}: {found.failures}. {standing} "
        "`clicktower run --force` would publish it regardless.",
        Outcome.PINNED: f"Model {state.pinned} is pinned by a rollback, until `clicktower unpin`. "
        f"Candidate {candidate} is held back, and {would}. {standing}",
        Outcome.AWAITING_PROMOTION: f"Release {candidate} awaits `clicktower promote`: {why}. {standing}",
        Outcome.EXPERIMENT: f"An experiment never publishes. Candidate {candidate} {would}.",
    }[outcome]


def _publish(workspace: Workspace, settings: Settings) -> Verdict:
    registry = Registry(workspace.releases)
    candidate, state = release.verify(workspace.stage("bundle")), registry.read()
    before, made_from = state.live, None
    if candidate == before:
        # It was judged on its own night.
        entry = state.entry(before) or {}
        judged = {"checks": entry.get("checks", []), "metrics": entry.get("compared", {})}
        found = TypeAdapter(Findings).validate_python(judged)
    else:
        # Imported here, since a night with nothing new should cost nothing.
        from clicktower.tasks.gate import Gate

        made_from = describe_night(workspace, settings)
        found = Gate(workspace, settings, state).judge(made_from["data"])
        for check in found.checks:
            log.info(f"{check.name}: {check.status}: {check.detail}")

    outcome = _decide(candidate, state, found, settings)
    settled = outcome == Outcome.ALREADY_LIVE and _is_kept(workspace, candidate)
    if not settled and outcome not in (Outcome.EXPERIMENT, Outcome.PINNED, Outcome.REFUSED):
        made_from = made_from or describe_night(workspace, settings)
        record = _record(workspace, found, made_from)
        _keep(workspace, candidate, made_from, record)
        with editing(workspace) as state:
            outcome = _decide(candidate, state, found, settings)  # a rollback may have come between
            if outcome == Outcome.AWAITING_PROMOTION:
                state.waiting = state.add(candidate, record | {"outcome": outcome})["id"]
            elif outcome in (Outcome.PUBLISHED, Outcome.FORCED):
                state.switch(candidate, record | {"outcome": outcome})
                state.waiting = None
    summary = _summary(outcome, candidate, state, found)
    return Verdict(candidate, before, state.live, outcome, summary, **vars(found))


def _refreshed_meanwhile(workspace: Workspace, replaced: str | None) -> bool:
    """Whether that release was made from a later catalog than the night read as it began."""
    entry, began = Registry(workspace.releases).read().entry(replaced), workspace.stage("fingerprint")
    if not entry or entry["id"] == entry["model"] or not began.is_dir():
        return False
    return datetime.fromisoformat(entry["published_at"]).timestamp() > began.stat().st_mtime


def run(workspace: Workspace, settings: Settings) -> None:
    workspace.verdict.unlink(missing_ok=True)
    with building(workspace):
        verdict = _publish(workspace, settings)
        verdict.save(workspace.verdict)
        if verdict.outcome == Outcome.EXPERIMENT:
            note_outputs(workspace)
        else:
            prune(workspace, settings.publish.keep)
        if verdict.outcome in (Outcome.REFUSED, Outcome.PINNED):
            raise GateRefusedError(verdict.summary)
        log.info(verdict.summary)
        if verdict.outcome != Outcome.EXPERIMENT:
            commit_night(workspace, verdict.candidate)
    if verdict.live_after != verdict.live_before and _refreshed_meanwhile(workspace, verdict.live_before):
        from clicktower.tasks.refresh import catch_up

        catch_up(workspace, settings)
