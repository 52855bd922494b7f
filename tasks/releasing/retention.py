"""Which releases are kept, and the removal of the others."""

import logging
import re
import shutil

from clicktower.registry import State
from clicktower.tasks.releasing.cache import prune_cache
from clicktower.tasks.releasing.files import scratch
from clicktower.tasks.releasing.store import DRAFT, editing
from clicktower.tasks.releasing.switching import previous
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)

RELEASE_ID = re.compile(r"[0-9a-f]{16}")


def releases_to_keep(state: State, keep: int) -> set[str]:
    """The newest `keep` models, each as it was trained and as it was last refreshed.

    Counting models, not releases, keeps hourly refreshes from pushing out every model to roll back to.
    Whatever their age, these stay too: the live release, the one that was live before it, the one that
    `rollback` would choose, and the one that awaits promotion.
    """
    been_live = [entry for entry in state.releases if entry["published_at"]]
    newest = {entry["model"]: entry["id"] for entry in reversed(been_live)}
    trained = [entry["id"] for entry in been_live if entry["id"] == entry["model"]]
    kept = {state.live, state.waiting, state.before, *(newest[model] for model in trained[:keep])}
    kept.add((previous(state, state.releases) or {}).get("id"))
    kept |= {entry["model"] for entry in state.releases if entry["id"] in kept}
    return {release for release in kept if release}


def prune(workspace: Workspace, keep: int) -> None:
    """The caller holds `building`. A failure here costs only space, so it fails no night."""
    shutil.rmtree(workspace.releases / DRAFT, ignore_errors=True)  # as a killed process leaves it
    try:
        if workspace.releases.is_dir():
            _prune_releases(workspace, keep)
        prune_cache(workspace)
    except OSError as error:
        log.warning(f"pruning did not finish: {error}")


def _prune_releases(workspace: Workspace, keep: int) -> None:
    with scratch(workspace.releases / ".outgoing") as trash, editing(workspace) as state:
        kept = releases_to_keep(state, keep)
        old = [entry["id"] for entry in state.releases if entry["id"] not in kept]
        state.releases = [entry for entry in state.releases if entry["id"] in kept]
        for release in filter(RELEASE_ID.fullmatch, old):
            shutil.rmtree(workspace.retained / release, ignore_errors=True)
            # Moved first, so that no half-deleted release is ever under its own name.
            if (workspace.releases / release).is_dir():
                (workspace.releases / release).rename(trash / release)
    if old:
        log.info(f"pruned {', '.join(old)}")
