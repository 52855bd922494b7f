"""Pruning DVC's cache of what our own stages put there.

`dvc gc` removes whatever nothing names, such as last week's version of a raw file that the user keeps with
`dvc add`. So we list each object that our stages' lock entries have named, and remove only those.
"""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from clicktower.tasks import STAGES
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)

LEDGER_FILE = "cached.txt"
OBJECT = re.compile(r"\b[0-9a-f]{32}(?:\.dir)?")
# These pass on copies of the user's own files, and seldom change.
SPARED = ("snapshot", "pretrain")


def _cache(workspace: Workspace) -> Path:
    """DVC's default place. A cache that was moved may be shared with other projects, and is left alone."""
    return workspace.root / ".dvc" / "cache"


def _path(workspace: Workspace, name: str) -> Path:
    return _cache(workspace) / "files" / "md5" / name[:2] / name[2:]


def _objects(workspace: Workspace, lock: Path) -> Iterator[str]:
    try:
        stages = YAML(typ="safe").load(lock)["stages"]
    except (FileNotFoundError, YAMLError, TypeError, KeyError):
        return
    for stage in set(stages) & set(STAGES) - set(SPARED):
        for name in (out["md5"] for out in stages[stage].get("outs", ()) if "md5" in out):
            yield name
            if name.endswith(".dir"):
                with suppress(FileNotFoundError, ValueError):
                    yield from (file["md5"] for file in json.loads(_path(workspace, name).read_bytes()))


def _noted(workspace: Workspace) -> set[str]:
    ledger = workspace.retained / LEDGER_FILE
    return set(OBJECT.findall(ledger.read_text())) if ledger.is_file() else set()


def note_outputs(workspace: Workspace) -> None:
    """List what dvc.lock names now, before a later run writes over it."""
    if new := set(_objects(workspace, workspace.root / "dvc.lock")) - _noted(workspace):
        workspace.retained.mkdir(parents=True, exist_ok=True)
        with (workspace.retained / LEDGER_FILE).open("a") as ledger:
            ledger.write("".join(f"\n{name}" for name in sorted(new)))


def _unwanted(workspace: Workspace) -> set[str]:
    locks = [workspace.root / "dvc.lock", *workspace.retained.glob("*/dvc.lock")]
    return _noted(workspace) - {name for lock in locks for name in _objects(workspace, lock)}


def prune_cache(workspace: Workspace) -> None:
    """Keeps what the workspace, a retained night, an experiment, a branch or a tag names."""
    note_outputs(workspace)
    if not _unwanted(workspace) or _cache(workspace).is_symlink():
        return
    from dvc.exceptions import DvcException
    from dvc.repo import Repo
    from dvc.scm import NoSCM

    try:
        # DVC holds its lock while it stores a stage's outputs, so none can be half recorded meanwhile.
        with Repo(str(workspace.root)) as repo, repo.lock:
            git = not isinstance(repo.scm, NoSCM) and not repo.scm.no_commits
            used = repo.used_objs(all_branches=git, all_tags=git, all_experiments=git, force=True)
            unwanted = _unwanted(workspace) - {each.value for objects in used.values() for each in objects}
            _remove(workspace, unwanted)
    except DvcException as error:
        log.warning(f"DVC's cache was not pruned this time: {error}")


def _remove(workspace: Workspace, unwanted: set[str]) -> None:
    for record in (_cache(workspace) / "runs").glob("*/*/*"):
        if unwanted.intersection(OBJECT.findall(record.read_text(errors="replace").partition("outs:")[2])):
            record.unlink()
            with suppress(OSError):  # it holds another record
                record.parent.rmdir()
    for name in sorted(unwanted, key=len, reverse=True):  # a folder's listing before its files
        _path(workspace, name).unlink(missing_ok=True)
    draft = workspace.retained / f".{LEDGER_FILE}"
    draft.write_text("\n".join(sorted(_noted(workspace) - unwanted)))
    draft.replace(workspace.retained / LEDGER_FILE)
