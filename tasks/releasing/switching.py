"""What people do by hand: roll back, unpin and promote."""

from clicktower import release
from clicktower.errors import GateRefusedError, InputError
from clicktower.registry import Entry, Registry, State
from clicktower.tasks.releasing.store import editing
from clicktower.workspace import Workspace


def find_entry(entries: list[Entry], given: str) -> Entry:
    """By its id, or by enough of the id's start to tell it from the others."""
    found = [entry for entry in entries if given and entry["id"].startswith(given)]
    if len(found) != 1:
        problem = "starts several ids" if found else "is no release of this workspace"
        raise InputError(f"{given!r} {problem}. `clicktower releases` lists them.")
    return found[0]


def previous(state: State, entries: list[Entry]) -> Entry | None:
    """The newest release of the model before the live one; failing that, an earlier one of the live model."""
    been_live = [entry for entry in entries if entry["published_at"] and entry["id"] != state.live]
    order = [entry["id"] for entry in state.releases]
    older = set(order[order.index(state.model) + 1 :] if state.model in order else order)
    replaced = (state.entry(state.model) or {}).get("replaced")
    earlier = order[order.index(state.live) :] if state.live in order else []
    choices = [
        *(entry for entry in been_live if entry["model"] == replaced and replaced in older),
        *(entry for entry in been_live if entry["model"] in older),
        *(entry for entry in been_live if entry["model"] == state.model and entry["id"] in earlier),
    ]
    return choices[0] if choices else None


def rollback(workspace: Workspace, given: str | None = None) -> Entry:
    """Make an earlier release live, and pin its model."""
    with editing(workspace) as state:
        entries = Registry(workspace.releases).releases()
        target = previous(state, entries) if given is None else find_entry(entries, given)
        if target is None:
            raise InputError("There is no earlier release to roll back to.")
        if not target["published_at"]:
            raise InputError(f"Release {target['id']} has never been live. Use `clicktower promote`.")
        release.verify(workspace.releases / target["id"])
        state.point_at(target["id"])
        state.pinned = target["model"]
    return target


def unpin(workspace: Workspace) -> str | None:
    """Returns the model that was pinned."""
    with editing(workspace) as state:
        model, state.pinned = state.pinned, None
    return model


def promote(workspace: Workspace, given: str | None = None) -> str:
    """Make the release that awaits promotion live. `given` guards against a newer one than was meant."""
    with editing(workspace) as state:
        if (waiting := state.waiting) is None:
            raise InputError("No release awaits promotion.")
        if given is not None and not (given and waiting.startswith(given)):
            raise InputError(f"The release that awaits promotion is {waiting}, not {given!r}.")
        if state.pinned not in (None, waiting):
            raise GateRefusedError(f"Model {state.pinned} is pinned. Run `clicktower unpin` first.")
        release.verify(workspace.releases / waiting)
        state.switch(waiting, {"outcome": "promoted"})
        state.waiting = None
    return waiting
