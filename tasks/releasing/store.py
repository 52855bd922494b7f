"""Changing `releases/` so that the live release is whole wherever a process is killed."""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from filelock import FileLock

from clicktower import release
from clicktower.errors import ReleaseError
from clicktower.registry import Entry, Registry, State, flush
from clicktower.tasks.releasing.files import scratch
from clicktower.workspace import Workspace

DRAFT = ".incoming"


def exclusively(workspace: Workspace, name: str) -> FileLock:
    workspace.state.mkdir(exist_ok=True)
    return FileLock(workspace.state / f"{name}.lock")


def building(workspace: Workspace) -> FileLock:
    """Held by whatever adds or removes releases. A rollback does neither, and never waits for it."""
    return exclusively(workspace, "building")


@contextmanager
def editing(workspace: Workspace) -> Iterator[State]:
    """The registry's state, for a moment. Changes take effect in one step as the block ends."""
    registry = Registry(workspace.releases)
    with exclusively(workspace, "publish"):
        state = registry.read()
        before = copy.deepcopy(state)
        yield state
        if state != before:
            registry.write(state)


def is_whole(folder: Path) -> bool:
    try:
        return release.verify(folder) == folder.name
    except ReleaseError:
        return False


def drafting(workspace: Workspace) -> AbstractContextManager[Path]:
    """An empty folder in which to write a release, on the same file system as the others."""
    return scratch(workspace.releases / DRAFT)


def install(workspace: Workspace, draft: Path, record: Entry) -> None:
    """Move a sealed draft to `releases/ID/`, in place of a damaged copy if there is one."""
    target = workspace.releases / release.read_manifest(draft)["id"]
    for path in (*draft.rglob("*"), draft):
        flush(path)
    # Listed before it exists, since pruning removes only what the registry knows.
    with editing(workspace) as state:
        if not state.entry(target.name):
            state.add(target.name, record)
    if target.is_dir():
        # File by file, as the folder may be live and must not go missing for a moment.
        for path in sorted(draft.rglob("*")):
            place = target / path.relative_to(draft)
            place.mkdir(exist_ok=True) if path.is_dir() else path.replace(place)
    else:
        draft.rename(target)
    flush(workspace.releases)
