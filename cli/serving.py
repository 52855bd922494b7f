"""`clicktower serve`."""

import gc
import os
import re
import signal
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from clicktower.errors import InputError
from clicktower.server.guard import TOKEN_VARIABLE, is_loopback
from clicktower.workspace import Workspace

if TYPE_CHECKING:
    from starlette.types import ASGIApp

MAX_WORKERS = 64


def _token(arguments: Namespace) -> str | None:
    """Never an argument, which every user of the machine could read."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    if arguments.token_file:
        token = arguments.token_file.read_text("utf-8-sig", errors="replace").strip()
    hint = "`openssl rand -hex 16` makes one."
    if token is not None and not re.fullmatch(r"[!-~]{16,1000}", token):
        raise InputError(f"The token must be 16 to 1,000 ASCII characters, without spaces. {hint}")
    if token is None and not is_loopback(arguments.host):
        raise InputError(
            f"--host {arguments.host!r} needs a token: set {TOKEN_VARIABLE}, or give --token-file. {hint}"
        )
    return token


def _record(workspace: Workspace, query: str, item_id: str, verdict: str) -> None:
    from clicktower.params import read_settings
    from clicktower.tasks.recording import record

    record(workspace, read_settings(workspace.params).data, query, item_id, verdict)


def _sample_users(workspace: Workspace) -> list[str]:
    if not workspace.params.is_file():  # a replica
        return []
    from clicktower.tasks.sample_users import sample_users

    return sample_users(workspace)


def _make_app(root: Path, scratch: Path | None, token: str | None, labelling: bool) -> "ASGIApp":
    from clicktower.search import find_registry
    from clicktower.server.app import create_app
    from clicktower.server.live import Live

    workspace, live = Workspace(root), Live(find_registry(root), scratch)
    record = partial(_record, workspace) if labelling else None
    app = create_app(live, token, record, partial(_sample_users, workspace))
    # What has loaded stays, so no collection during a search need look at it.
    gc.freeze()
    gc.set_threshold(10_000)
    return app


def serve(arguments: Namespace) -> None:
    token, workers = _token(arguments), arguments.workers
    if not 1 <= workers <= MAX_WORKERS:
        raise InputError(f"--workers is {workers}; expected 1 to {MAX_WORKERS}.")
    if not 0 <= arguments.port <= 65535:
        raise InputError(f"--port is {arguments.port}; expected 0 to 65535.")
    root = Workspace.here().root if arguments.label else Path.cwd()
    # Requests keep the cores busy, and the libraries' own threads would only compete with them.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.pop("PROMETHEUS_MULTIPROC_DIR", None)
    # uvicorn passes the signal on once it has stopped. By default that would skip the clearing up.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))

    from clicktower.search import find_registry
    from clicktower.server import running
    from clicktower.server.copies import scratch_folder
    from clicktower.server.live import Live

    with running.listen(arguments.host, arguments.port) as listener, scratch_folder() as scratch:
        config = running.configure(partial(_make_app, root, scratch, token, arguments.label), workers)
        if workers > 1:
            if scratch is None:
                raise InputError("Several workers need a folder to write in. Set TMPDIR to one.")
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = str(scratch)
        # A release that cannot be served is refused here, once, and not in each worker.
        release = Live(find_registry(root), scratch).searcher.release
        host, port = listener.getsockname()[:2]
        address = f"http://{f'[{host}]' if ':' in host else host}:{port}/"
        print(f"Serving release {release} at {address}", file=sys.stderr, flush=True)
        running.run(config, listener)
