"""A Prefect server for the length of one run, for when the user has none.

Prefect's own temporary server starts only after the client has loaded, answers any local program or web
page, and prints tracebacks as it stops. This one starts at once, needs a password and logs to a file.
"""

import gc
import os
import secrets
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clicktower.workspace import Workspace

SERVER_SETTINGS = {
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": "",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
}


@contextmanager
def private_server(workspace: Workspace) -> Iterator[Path]:
    """Start it, point this process at it, and give its log file. Enter before importing Prefect."""
    password = f"clicktower:{secrets.token_urlsafe()}"
    os.environ.setdefault("PREFECT_HOME", str(workspace.state / "prefect"))
    log_file = workspace.state / "prefect.log"
    # The socket listens from the start, so the first request simply waits for the server to load.
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        log_file.open("wb") as log,
    ):
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
            env={**os.environ, **SERVER_SETTINGS, "PREFECT_SERVER_API_AUTH_STRING": password},
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            start_new_session=True,  # it outlives a Ctrl-C, to record it
        )
    direct = f"127.0.0.1,{os.environ.get('no_proxy') or os.environ.get('NO_PROXY', '')}".rstrip(",")
    os.environ.update(PREFECT_API_URL=address, PREFECT_API_AUTH_STRING=password, no_proxy=direct)
    os.environ.update(PREFECT_API_REQUEST_TIMEOUT="300", PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED="false")
    try:
        yield log_file
    finally:
        server.kill()
        server.communicate()


def _serve(descriptor: int) -> None:
    def exit_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)  # returns when the parent's end closes, however it died
        os._exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    gc.set_threshold(200_000)  # loading is mostly allocation, with nothing to collect
    import uvicorn
    from prefect.server.api.server import create_app

    config = uvicorn.Config(create_app(ephemeral=True, final=True), log_level="warning", lifespan="on")
    uvicorn.Server(config).run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
