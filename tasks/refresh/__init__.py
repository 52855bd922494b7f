"""Refreshing: the live model over today's catalog and labels, with no training and no click log.

Each refresh starts from the release that trained the model. So nothing builds up over a week of them, and an
item that is gone for a day comes back with its clicks.
"""

import logging
from pathlib import Path

from clicktower import release
from clicktower.catalog import Catalog
from clicktower.errors import InputError, ReleaseError
from clicktower.memory import ClickMemory
from clicktower.registry import Entry, Registry, State
from clicktower.search import Searcher
from clicktower.settings import Settings
from clicktower.tasks.gate.soundness import check_coverage, check_size
from clicktower.tasks.refresh.changes import GONE, Changes
from clicktower.tasks.refresh.inputs import read_inputs
from clicktower.tasks.refresh.rewriting import Aside, Rewriter
from clicktower.tasks.releasing.files import scratch
from clicktower.tasks.releasing.provenance import checksums, retain
from clicktower.tasks.releasing.retention import prune
from clicktower.tasks.releasing.store import building, drafting, editing, install, is_whole
from clicktower.tasks.verdict import Status
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)


def _losses(live: Path, changes: Changes, settings: Settings) -> str | None:
    """A half-copied export is a valid table. Without the log, only the live release can tell."""
    size = check_size(changes.size, len(changes.moved), settings)
    if size.status == Status.FAILED:
        return size.detail
    recent = ClickMemory.load(live / release.MEMORY).popularity[:, 1]
    clicked, limits = recent > 0, settings.validate
    lost = clicked & (changes.moved == GONE)
    if lost.sum() > max(limits.tolerated_rows, limits.max_unknown_items * clicked.sum()):
        return (
            f"it lacks {lost.sum():,} of the {clicked.sum():,} items that shoppers have clicked "
            f"(validate.max_unknown_items is {limits.max_unknown_items})"
        )
    return None


def _refresh(
    workspace: Workspace, settings: Settings, state: State, rewriter: Rewriter, force: bool
) -> str | None:
    """Returns the release that should be live, after installing it; None if that is the live one."""
    live, base = (workspace.releases / str(name) for name in (state.live, state.model))
    if not is_whole(base):
        release.verify(base := live)
    sound = live == base or is_whole(live)
    current = live if sound else base
    same_catalog = rewriter.has_catalog(current)
    if sound and same_catalog and rewriter.has_labels(live):
        return None
    changes = Changes.between(Catalog.load(current / release.CATALOG), rewriter.catalog)
    if (losses := _losses(current, changes, settings)) and not force:
        raise InputError(
            f"The catalog seems to have lost items: {losses}. Check that its export is whole. "
            "If it is, use `clicktower refresh --force`."
        )
    with drafting(workspace) as draft:
        rewriter.relabel(current, draft) if same_catalog else rewriter.rewrite(base, draft)
        release_id = release.seal(draft)
        coverage = check_coverage(Searcher(draft), draft, rewriter.table, settings.seed)
        if coverage.status == Status.FAILED and not force:
            raise ReleaseError(
                f"The refreshed release is unsound: {coverage.detail}. {state.live} stays live."
            )
        made_from = release.read_manifest(base).get("made_from", {})
        validated = rewriter.aside.stage("validate")
        what = "new labels or rules" if same_catalog else str(changes)
        record: Entry = {}
        if release_id != state.model:  # as it is when the catalog has changed back
            made_from |= {"refresh": {"of": base.name, "files": checksums(validated)}}
            trained = state.entry(state.model) or {}
            record = {key: trained[key] for key in ("metrics", "data") if key in trained}
            record |= {"model": state.model, "outcome": "refreshed", "items": len(rewriter.catalog)}
            record |= {"verdict": f"refresh of {state.model}: {what}" + f"; forced: {losses}" * bool(losses)}
        release.describe(draft, made_from)
        install(workspace, draft, record)
    if record:
        retain(workspace, release_id, {"validate": validated}, made_from)
    with editing(workspace) as now:
        if now.live != state.live:
            raise ReleaseError(
                f"{now.live} was made live meanwhile, and stays. Run `clicktower refresh` again."
            )
        now.switch(release_id, record) if record else now.point_at(release_id)
    log.info(f"release {release_id} is live: {what}")
    return release_id


def refresh(workspace: Workspace, settings: Settings, force: bool = False) -> str | None:
    """Returns the release that it made live, or None if nothing has changed.

    It needs no run lock, so it may run beside a night or as a night's child. An invalid catalog raises
    InputError. `force` accepts a catalog that has lost many items.
    """
    with building(workspace):
        try:
            state, aside = Registry(workspace.releases).read(), Aside(workspace.root)
            if state.live is None:
                raise InputError("No release is live, so there is no model to refresh. Use `clicktower run`.")
            with scratch(aside.folder):
                read_inputs(workspace, settings, aside.output("validate"))
                return _refresh(workspace, settings, state, Rewriter(aside, settings), force)
        finally:
            prune(workspace, settings.publish.keep)


def catch_up(workspace: Workspace, settings: Settings) -> None:
    """After a switch to a release whose catalog may be older than the one that was live."""
    try:
        refresh(workspace, settings)
    except InputError as error:
        log.warning(f"the catalog was not refreshed: {error}")
