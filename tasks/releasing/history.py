"""The git repository that `init` makes, so that a workspace can be cloned and DVC can run experiments in it.

clicktower commits only to a repository that it made, and only until a person commits to it.
"""

import logging
import os
import shutil
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from clicktower.workspace import Workspace

log = logging.getLogger(__name__)

MARK, PREFIX = "clicktower.created", "clicktower: "
IDENTITY = {"user.name": "clicktower", "user.email": "clicktower@localhost"}
# What a night changes. The shop's own files are never among them.
NIGHTLY = ("params.yaml", "dvc.yaml", "dvc.lock", "data/metrics.json", "data/train/curve.json", "corrections")
# No git command holds a lock this long, unless it was killed.
STALE_LOCK_S = 3600


def _git(root: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    # Inside a git hook, variables such as GIT_DIR would point at somebody else's repository.
    env = {
        name: value for name, value in os.environ.items() if not name.startswith("GIT_") or "CONFIG" in name
    }
    command = ["git", *arguments]
    return subprocess.run(command, cwd=root, env=env, capture_output=True, text=True, errors="replace")


def commit(root: Path, paths: Sequence[str], subject: str) -> None:
    present = [path for path in paths if (root / path).exists()]
    options = IDENTITY | {"commit.gpgsign": "false", "core.hooksPath": os.devnull, "gc.autoDetach": "false"}
    settings = [word for name, value in options.items() for word in ("-c", f"{name}={value}")]
    done = _git(root, "--literal-pathspecs", "add", "--force", "--", *present)
    changed = _git(root, "diff", "--cached", "--name-only", "-z", "--", *present).stdout.split("\0")[:-1]
    if changed and not done.returncode:
        done = _git(
            root,
            "--literal-pathspecs",
            *settings,
            "commit",
            "--quiet",
            "-m",
            PREFIX + subject,
            "--",
            *changed,
        )
    if done.returncode:
        log.warning(f"git did not commit: {done.stderr.strip()}")


def create_repository(root: Path) -> bool:
    """False without git, anywhere inside another repository, and in a home folder."""
    if any((folder / ".git").exists() for folder in (root, *root.parents)) or root == Path.home():
        return False
    if shutil.which("git") is None or _git(root, "init", "--quiet").returncode:
        return False
    _git(root, "config", MARK, "true")
    for name, value in IDENTITY.items():
        # `dvc exp run` makes commits of its own, and stops where nobody is named.
        if _git(root, "config", name).returncode:
            _git(root, "config", name, value)
    return True


def is_in_git(root: Path) -> bool:
    """Whether some repository, ours or not, would track the pipeline. DVC refuses one that git ignores."""
    return shutil.which("git") is not None and _git(root, "check-ignore", "dvc.yaml").returncode == 1


def is_ours(root: Path) -> bool:
    if not (root / ".git").is_dir() or shutil.which("git") is None:
        return False
    if _git(root, "config", "--local", MARK).returncode or _git(root, "symbolic-ref", "HEAD").returncode:
        return False
    return _git(root, "log", "-1", "--no-show-signature", "--format=%s").stdout.startswith(PREFIX)


def commit_night(workspace: Workspace, release_id: str) -> None:
    root = workspace.root
    if not is_ours(root):
        return
    for lock in (*root.glob(".git/*.lock"), *root.glob(".git/refs/heads/*.lock")):
        if time.time() - lock.stat().st_mtime > STALE_LOCK_S:
            lock.unlink()
    commit(root, NIGHTLY, f"release {release_id}")
