"""Building a retained release again, from its lock file and validated data and nothing of the shop's."""

import json
import logging
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from clicktower import release
from clicktower.errors import ClicktowerError, InputError
from clicktower.params import read_settings
from clicktower.registry import Registry
from clicktower.tasks import LOG_VARIABLE
from clicktower.tasks.hashing import fingerprint
from clicktower.tasks.releasing.files import link_tree, scratch
from clicktower.tasks.releasing.provenance import (
    MADE_FROM_FILE,
    PIPELINE_COPY,
    SOURCES,
    THREADS_FILE,
    THREADS_VARIABLE,
)
from clicktower.tasks.releasing.store import building, drafting, exclusively, install, is_whole
from clicktower.tasks.releasing.switching import find_entry
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)

DVC_CONFIG = "[core]\nno_scm = true\nanalytics = false\ncheck_update = false\n[cache]\ntype = hardlink,copy\n"


def _stages(path: Path) -> dict[str, Any]:
    return YAML(typ="safe").load(path)["stages"]


def _train_again(night: Path, place: Workspace) -> None:
    """Run the night's own pipeline, less the stages that read the shop's files and the one that publishes."""
    stages = _stages(night / PIPELINE_COPY)
    pipeline = {name: stage for name, stage in stages.items() if name not in (*SOURCES, "publish")}
    YAML().dump({"stages": pipeline}, place.root / "dvc.yaml")
    shutil.copyfile(night / "params.yaml", place.params)
    (place.root / ".dvc").mkdir()
    (place.root / ".dvc" / "config").write_text(DVC_CONFIG)
    for stage in SOURCES:
        link_tree(night / stage, place.stage(stage))
    env = {name: value for name, value in os.environ.items() if name not in (THREADS_VARIABLE, LOG_VARIABLE)}
    env |= {
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), env.get("PATH", os.defpath)]),
        "SHELL": "/bin/sh",
    }
    if threads := json.loads((night / THREADS_FILE).read_text()):
        env[THREADS_VARIABLE] = threads
    command = [sys.executable, "-P", "-m", "dvc", "repro", "--quiet", "bundle"]
    if subprocess.run(command, cwd=place.root, env=env, stdout=sys.stderr).returncode:
        raise ClicktowerError(f"A stage failed, so release {night.name} was not rebuilt.")


def first_difference(night: Path, lock: Path) -> str:
    """Where a rebuild's lock file first departs from the night's, and the likely reason."""
    recorded = _stages(night / "dvc.lock")
    for name, stage in _stages(lock).items():
        for side in ("deps", "outs"):
            hashes = {each["path"]: each.get("md5") for each in recorded.get(name, {}).get(side, ())}
            if not (
                paths := [each["path"] for each in stage[side] if each.get("md5") != hashes.get(each["path"])]
            ):
                continue
            if side == "deps":
                return f"the retained {paths[0]} is not the one that its lock file names"
            then = set((night / "fingerprint" / f"{name}.txt").read_text().splitlines())
            changed = [key for key, value in fingerprint(name).items() if f"{key} {value}" not in then]
            why = (
                f"{', '.join(changed)} changed since" if changed else "the machine or its threads may differ"
            )
            return f"stage {name} gave another {paths[0]}, as {why}"
    return "the code that refreshes has changed since"


def _refresh_again(retained: Path, place: Workspace) -> Path:
    from clicktower.tasks.refresh.rewriting import Aside, Rewriter

    aside, out = Aside(place.root), place.root / "refreshed"
    link_tree(retained / "validate", aside.stage("validate"))
    out.mkdir()
    Rewriter(aside, read_settings(place.params)).rewrite(place.stage("bundle"), out)
    release.seal(out)
    return out


def rebuild(workspace: Workspace, given: str) -> tuple[str, bool]:
    """Returns the release's id, and whether it was missing or damaged and has been put back.

    Raises unless the result is the same release, byte for byte. It never changes which release is live.
    """
    entry = find_entry(Registry(workspace.releases).read().releases, given)
    release_id, night = entry["id"], workspace.retained / entry["model"]
    for needed in (night / "dvc.lock", workspace.retained / release_id):
        if not needed.exists():
            raise InputError(f"Release {release_id} cannot be rebuilt without {needed}.")
    with exclusively(workspace, "rebuild"), scratch(workspace.state / "rebuild") as root:
        place = Workspace(root)
        _train_again(night, place)
        built = place.stage("bundle")
        if release_id != entry["model"]:
            built = _refresh_again(workspace.retained / release_id, place)
        if (found := release.verify(built)) != release_id:
            reason = first_difference(night, root / "dvc.lock")
            raise ClicktowerError(f"Rebuilding release {release_id} gave {found}: {reason}.")
        with building(workspace):
            if is_whole(workspace.releases / release_id):
                return release_id, False
            with drafting(workspace) as draft:
                shutil.copytree(built, draft, copy_function=shutil.copyfile, dirs_exist_ok=True)
                release.describe(
                    draft, json.loads((workspace.retained / release_id / MADE_FROM_FILE).read_text())
                )
                install(workspace, draft, {})
    return release_id, True
