"""One stage in a process of its own, as DVC starts it."""

import errno
import importlib
import logging
import os
import shutil
import socket
import sys
from contextlib import suppress

from tqdm import tqdm

from clicktower.errors import ClicktowerError, InputError
from clicktower.params import read_settings
from clicktower.tasks.progress import tell
from clicktower.workspace import Workspace

log = logging.getLogger("clicktower")

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",  # torch, FAISS and Arrow; ONNX Runtime is held to one thread anyway
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "RAYON_NUM_THREADS",  # Hugging Face's tokenisers
    "CLICKTOWER_THREADS",  # DuckDB, through database.connect
)
PASSING_ERRNOS = (errno.EIO, errno.ESTALE, errno.ENOMEM, errno.EAGAIN, errno.ENETUNREACH, errno.EHOSTUNREACH)


def thread_limit(threads: int | None) -> dict[str, str]:
    """The environment that holds every library to so many threads. They read it as they load."""
    # Threads that spin while they wait make training far slower whenever anything else wants a core.
    waiting = {"OMP_WAIT_POLICY": os.environ.get("OMP_WAIT_POLICY", "PASSIVE")}
    return waiting | (dict.fromkeys(THREAD_VARIABLES, str(threads)) if threads else {})


def is_passing(error: BaseException | None) -> bool:
    """Whether the same work may succeed in a moment, by the error or any that led to it."""
    if isinstance(error, MemoryError | ConnectionError | TimeoutError | socket.gaierror):
        return True
    if isinstance(error, OSError) and error.errno in PASSING_ERRNOS:
        return True
    return error is not None and is_passing(error.__cause__ or error.__context__)


class _StageLog(logging.Handler):
    """Writes to stderr, above any progress bar, and to the flow that is following."""

    def __init__(self, stage: str) -> None:
        super().__init__()
        self.stage = stage

    def emit(self, record: logging.LogRecord) -> None:
        message = self.format(record)
        tell("log", level=record.levelno, message=message)
        with suppress(OSError):  # stderr may be a file on a full disk
            tqdm.write(f"{self.stage}: {message}", file=sys.stderr)


def start_log(stage: str) -> None:
    log.addHandler(_StageLog(stage))
    log.setLevel(logging.INFO)
    log.propagate = False


def run_stage(stage: str) -> int:
    """Run it on the workspace in the current folder, and return the exit status."""
    start_log(stage)
    try:
        workspace = Workspace.here()
        settings = read_settings(workspace.params)
        os.environ.update(thread_limit(settings.run.threads))
        # DVC has done this, unless the stage is run by hand: writing over old outputs would reach its cache.
        shutil.rmtree(workspace.stage(stage), ignore_errors=True)
        importlib.import_module(f"clicktower.tasks.{stage}").run(workspace, settings)
    except Exception as error:
        expected = isinstance(error, ClicktowerError)
        message = str(error) if expected else f"{type(error).__name__}: {error}"
        status = getattr(error, "exit_status", 1)
        log.error(message, exc_info=not expected and not isinstance(error, OSError))
        passing = not isinstance(error, InputError) and is_passing(error)
        tell("fault", message=message, exit_status=status, passing=passing)
        return status
    return 0
