"""The workspace's own Prefect server: for the length of one run, or with its UI for `clicktower schedule`.

Prefect's temporary server starts only after the client has loaded, answers any local program or web page,
and prints tracebacks as it stops. This one starts at once, needs a password and logs to a file.
"""

import json
import os
import secrets
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from clicktower.errors import ClicktowerError
from clicktower.flows.alerts import without_alert_url
from clicktower.flows.processes import module_command
from clicktower.workspace import Workspace

MAX_REVIVALS = 2
COMMON = {
    "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": "",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_UI_API_URL": "/api",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}
PRIVATE = {
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
}


@dataclass(frozen=True)
class Address:
    """Where a flow reports to."""

    url: str
    advice: str
    """For when nothing answers there."""
    password: str | None = field(default=None, repr=False)
    """None for the user's own server, which Prefect's own settings describe."""


def prefect_home(workspace: Workspace) -> Path:
    return Path(os.environ.get("PREFECT_HOME") or workspace.state / "prefect").expanduser().absolute()


def password_file(workspace: Workspace) -> Path:
    return workspace.state / "password"


def _lasting_password(workspace: Workspace) -> str:
    """It outlasts a restart, so that a browser stays logged in and a run under way reconnects."""
    path = password_file(workspace)
    if not path.exists() or not path.read_text().strip():
        path.touch(mode=0o600)
        path.write_text(f"clicktower:{secrets.token_urlsafe()}\n")
    return path.read_text().strip()


class Server:
    """A process of `clicktower.flows.server_process`, which ends with this one."""

    def __init__(self, workspace: Workspace, port: int = 0, ui: bool = False) -> None:
        self._ui, self._port = ui, port
        self._log = workspace.state / ("schedule-server.log" if ui else "server.log")
        self._password = _lasting_password(workspace) if ui else f"clicktower:{secrets.token_urlsafe()}"
        self._environment = without_alert_url() | COMMON | ({} if ui else PRIVATE)
        self._environment |= {
            "PREFECT_HOME": str(prefect_home(workspace)),
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(workspace.state / "ui"),
            "PREFECT_SERVER_API_AUTH_STRING": self._password,
        }
        self._log.write_bytes(b"")
        self._start()

    def _start(self) -> None:
        # The socket listens from the start, so the first request simply waits for the server to load.
        with socket.create_server(("127.0.0.1", self._port)) as listener, self._log.open("ab") as log:
            self._port = listener.getsockname()[1]
            self._process = subprocess.Popen(
                module_command("server_process", str(listener.fileno()), "ui" if self._ui else "private"),
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[listener.fileno()],
                start_new_session=True,  # it outlives a Ctrl-C, to record it
            )

    @property
    def address(self) -> Address:
        return Address(f"http://127.0.0.1:{self._port}/api", f"Its log is {self._log}.", self._password)

    def revive(self) -> bool:
        """Start it again if it has died. True if so."""
        if dead := self._process.poll() is not None:
            self.stop()
            self._start()
        return dead

    def stop(self) -> None:
        with self._process:  # which closes its pipe and waits for it
            self._process.kill()


@contextmanager
def private_server(workspace: Workspace) -> Iterator[Address]:
    """For one run. If it dies it is started again, or the flow would wait minutes to record its end."""
    server, done = Server(workspace), threading.Event()

    def watch() -> None:
        revivals = 0
        while revivals < MAX_REVIVALS and not done.wait(0.5):
            with suppress(OSError):
                revivals += server.revive()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield server.address
    finally:
        done.set()
        watcher.join()
        server.stop()


def named_server() -> Address | None:
    advice = "Start the one that PREFECT_API_URL names, or unset that to run without it."
    return Address(url, advice) if (url := os.environ.get("PREFECT_API_URL")) else None


def _schedule_lock(workspace: Workspace) -> FileLock:
    workspace.state.mkdir(exist_ok=True)
    return FileLock(workspace.state / "schedule.lock")


def _address_file(workspace: Workspace) -> Path:
    return workspace.state / "server.json"


@contextmanager
def schedule_server(workspace: Workspace, port: int) -> Iterator[Server | None]:
    """Keep other schedules out, and offer a server to this workspace's runs unless the user has named one."""
    lock, server = _schedule_lock(workspace), None
    try:
        lock.acquire(timeout=1)
    except Timeout:
        raise ClicktowerError(f"`clicktower schedule` is running already in {workspace.root}.") from None
    try:
        _address_file(workspace).unlink(missing_ok=True)
        if not named_server():
            try:
                server = Server(workspace, port, ui=True)
            except OSError as error:
                raise ClicktowerError(
                    f"Prefect's server cannot start on port {port} ({error.strerror}). "
                    "Give another with --port, or name a running server in PREFECT_API_URL."
                ) from None
            _address_file(workspace).write_text(json.dumps([server.address.url, server.address.advice]))
        yield server
    finally:
        _address_file(workspace).unlink(missing_ok=True)
        if server:
            server.stop()
        lock.release()


def running_server(workspace: Workspace) -> Address | None:
    """The user's server, or else that of `clicktower schedule` if it is up."""
    if address := named_server():
        return address
    try:
        with _schedule_lock(workspace).acquire(blocking=False):
            return None
    except Timeout:
        with suppress(OSError, ValueError):
            url, advice = json.loads(_address_file(workspace).read_bytes())
            return Address(url, advice, _lasting_password(workspace))
        return None


@contextmanager
def connected(address: Address) -> Iterator[None]:
    """Point Prefect at the server meanwhile, once it answers."""
    from prefect import get_client, settings

    updates: dict = {settings.PREFECT_API_URL: address.url}
    proxy_exceptions = os.environ.get("no_proxy")
    if address.password:
        updates |= {
            settings.PREFECT_API_AUTH_STRING: address.password,
            settings.PREFECT_API_REQUEST_TIMEOUT: 300,  # a busy machine can take minutes to load it
            settings.PREFECT_CLIENT_MAX_RETRIES: 4,  # half a minute for each request
            settings.PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED: False,
        }
        os.environ["no_proxy"] = f"127.0.0.1,{proxy_exceptions or os.environ.get('NO_PROXY', '')}".rstrip(",")
    try:
        with settings.temporary_settings(updates):
            with get_client(sync_client=True) as client:
                if error := client.api_healthcheck():
                    raise ClicktowerError(f"Prefect's server does not answer ({error}). {address.advice}")
            yield
    finally:
        os.environ.pop("no_proxy", None)
        os.environ.update({"no_proxy": proxy_exceptions} if proxy_exceptions else {})
