"""One stage in a process of its own, as DVC starts it."""

import importlib
import json
import logging
import os
import shutil
import sys
from pathlib import Path

from tqdm import tqdm

from clicktower.errors import ClicktowerError
from clicktower.params import read_settings
from clicktower.tasks import LOG_VARIABLE
from clicktower.workspace import Workspace

log = logging.getLogger("clicktower")


class _StageLog(logging.Handler):
    """Writes to stderr, above any progress bar, and as JSON lines to the file that a flow is following."""

    def __init__(self, stage: str) -> None:
        super().__init__()
        self.stage = stage

    def emit(self, record: logging.LogRecord) -> None:
        message = self.format(record)
        tqdm.write(f"{self.stage}: {message}", file=sys.stderr)
        if path := os.environ.get(LOG_VARIABLE):
            entry = {
                "level": record.levelno,
                "message": message,
                "exit_status": getattr(record, "exit_status", 0),
            }
            with Path(path).open("a") as file:
                file.write(json.dumps(entry) + "\n")


def start_log(stage: str) -> None:
    log.addHandler(_StageLog(stage))
    log.setLevel(logging.INFO)
    log.propagate = False


def run_stage(stage: str) -> int:
    """Run it on the workspace in the current folder, and return the exit status."""
    # Threads that spin while they wait make training far slower whenever anything else wants a core.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    start_log(stage)
    try:
        workspace = Workspace.here()
        settings = read_settings(workspace.params)
        # DVC has done this, unless the stage is run by hand: writing over old outputs would reach its cache.
        shutil.rmtree(workspace.stage(stage), ignore_errors=True)
        importlib.import_module(f"clicktower.tasks.{stage}").run(workspace, settings)
    except ClicktowerError as error:
        log.error(str(error), extra={"exit_status": error.exit_status})
        return error.exit_status
    except Exception:
        log.exception("failed", extra={"exit_status": 1})
        return 1
    return 0
