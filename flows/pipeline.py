"""dvc.yaml through DVC's own Python interface: its graph, and one stage at a time."""

import json
import logging
import os
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import psutil
from dvc.exceptions import DvcException
from dvc.repo import Repo

from clicktower.errors import ClicktowerError, InputError
from clicktower.tasks import LOG_VARIABLE
from clicktower.workspace import Workspace


class StageFailedError(ClicktowerError):
    """A stage failed, and has said why on stderr."""

    already_shown = True

    def __init__(self, message: str, exit_status: int) -> None:
        super().__init__(message)
        self.exit_status = exit_status


def _causes(error: BaseException | None) -> str:
    return f"{error}: {_causes(error.__cause__)}".removesuffix(": ") if error else ""


@contextmanager
def _following(path: Path, receive: Callable[[dict[str, Any]], None]) -> Iterator[None]:
    """Pass on each JSON line that is added to the file meanwhile."""
    path.write_bytes(b"")
    done = threading.Event()

    def follow() -> None:
        with path.open("rb") as file:
            finished, rest = False, b""
            while not finished:
                finished = done.wait(0.2)
                *lines, rest = (rest + file.read()).split(b"\n")
                for line in lines:
                    receive(json.loads(line))

    follower = threading.Thread(target=copy_context().run, args=(follow,))
    follower.start()
    try:
        yield
    finally:
        done.set()
        follower.join()


@contextmanager
def _no_orphans() -> Iterator[None]:
    """DVC leaves a stage running when the flow is cancelled, where it would block the next night."""
    before = set(psutil.Process().children(recursive=True))
    try:
        yield
    finally:
        for process in set(psutil.Process().children(recursive=True)) - before:
            with suppress(psutil.NoSuchProcess):
                process.kill()


class Pipeline:
    def __init__(self, workspace: Workspace) -> None:
        self.log_file = workspace.state / "stage.jsonl"
        workspace.state.mkdir(exist_ok=True)
        # Under cron or systemd, the environment's bin is not on PATH and SHELL may be nologin.
        folders = (
            sysconfig.get_path("scripts"),
            os.environ.get("PATH", os.defpath),
            str(Path(sys.argv[0]).parent),
        )
        os.environ.update(
            {"PATH": os.pathsep.join(folders), "SHELL": "/bin/sh", LOG_VARIABLE: str(self.log_file)}
        )
        for name in ("dvc", "dvc_data", "dvc_objects"):
            logging.getLogger(name).setLevel(logging.ERROR)
        try:
            self.repo = Repo(str(workspace.root))
            # Other pipelines in folders below are not ours to run.
            graph = self.repo.index.graph.subgraph(self.repo.stage.load_file("dvc.yaml"))
        except DvcException as error:
            raise InputError(f"DVC cannot read the pipeline: {_causes(error)}") from None
        needs = {stage.addressing: sorted(other.addressing for other in graph[stage]) for stage in graph}
        self.needs: dict[str, list[str]] = {
            name: needs[name] for name in TopologicalSorter(needs).static_order()
        }
        """Each stage, in running order, with the stages whose outputs it reads."""

    def reproduce(self, stage: str, log: Callable[[int, str], None]) -> bool:
        """Do as `dvc repro -s STAGE`, passing on the stage's log. False if it was up to date."""
        failures = []

        def receive(entry: dict[str, Any]) -> None:
            log(entry["level"], entry["message"])
            if entry["exit_status"]:
                failures.append(StageFailedError(entry["message"], entry["exit_status"]))

        try:
            with _following(self.log_file, receive), _no_orphans():
                return bool(self.repo.reproduce(stage, single_item=True))
        except DvcException as error:
            raise failures[0] if failures else ClicktowerError(_causes(error)) from None
