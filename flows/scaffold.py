"""Making a workspace."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from clicktower.errors import InputError
from clicktower.params import write_params
from clicktower.settings import Data, Settings
from clicktower.tasks import STAGES
from clicktower.tasks.releasing.history import commit, create_repository, is_in_git
from clicktower.workspace import Workspace

# The repository's own dvc.yaml, which a wheel carries at the same place relative to this file.
PIPELINE = Path(__file__).resolve().parents[1] / "dvc.yaml"

DVC_CONFIG = """\
[core]
    no_scm = {no_scm}
    analytics = false
    check_update = false
[cache]
    type = "reflink,hardlink,copy"
"""
# The metrics and the loss curve are small, and git keeps them for `dvc metrics diff` and `dvc plots diff`.
GIT_IGNORE = """\
/data/*
!/data/raw/
!/data/metrics.json
!/data/train/
/data/train/*
!/data/train/curve.json
/releases/
/reports/
/dvc_plots/
/.clicktower/
"""
FILES = {
    ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
    ".dvcignore": "/.clicktower/\n/.venv/\n/build/\n/releases/\n/reports/\n/data/retained/\n",
    ".gitignore": GIT_IGNORE,
}


def check_vacant(workspace: Workspace) -> None:
    """DVC deletes a stage's outputs before it runs, so nothing of the user's may be where they go."""
    ours = [workspace.params, workspace.root / "dvc.yaml", workspace.metrics, *map(workspace.stage, STAGES)]
    ours.append(workspace.retained)
    if workspace.root.is_file():
        raise InputError(f"{workspace.root} is a file. Name a folder for the workspace.")
    if taken := next((path for path in ours if path.exists()), None):
        raise InputError(f"{taken} exists already. Choose another folder for the workspace.")


def create_workspace(
    workspace: Workspace,
    tables: dict[str, Path],
    sections: Mapping[str, Any] | None = None,
    *,
    simulated: bool = False,
) -> Settings:
    """Record where the tables are, without copying them. A table left out gets an empty folder.

    `sections` holds the settings that depart from the defaults, as a preset does. Outside any git
    repository, the workspace becomes one. The tables stay out of it, unless they are `simulated`.
    """
    check_vacant(workspace)
    root, paths = workspace.root.resolve(), {}
    for name, given in tables.items():
        # Links stay unresolved: tomorrow, `latest.csv` may point at another file.
        path = given.expanduser().absolute()
        path = path.parent.resolve() / path.name
        if not path.exists():
            raise InputError(f"--{name} is {given}, which does not exist.")
        if root.is_relative_to(path.resolve()) or path == root / "data":
            raise InputError(
                f"--{name} is {given}, which would hold the workspace's own files. Keep them apart."
            )
        paths[name] = str(path.relative_to(root) if path.is_relative_to(root) else path)
    settings = Settings(data=Data(**paths), **(sections or {}))  # type: ignore[arg-type]

    empty = {
        f"{getattr(settings.data, name)}/.gitkeep": "" for name in ("labels", "users") if name not in paths
    }
    root.mkdir(parents=True, exist_ok=True)
    ours = create_repository(root)
    files = FILES | empty | {".dvc/config": DVC_CONFIG.format(no_scm=str(not is_in_git(root)).lower())}
    for name, text in files.items():
        if not (root / name).exists():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
    shutil.copyfile(PIPELINE, root / "dvc.yaml")
    write_params(workspace.params, settings)
    if ours:
        tracked = [*files, "dvc.yaml", "params.yaml", *(paths.values() if simulated else ())]
        commit(root, tracked, "make the workspace")
    return settings
