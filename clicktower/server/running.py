"""Running the app under uvicorn, in one process or several."""

import re
import socket
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.supervisors import Multiprocess

from clicktower.errors import ClicktowerError
from clicktower.server.schemas import MAX_HEAD_BYTES

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(message)s", "datefmt": "%Y-%m-%d %H:%M:%S"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"clicktower": {"level": "INFO"}},
}


class BoundedProtocol(HttpToolsProtocol):
    """uvicorn's quick parser keeps a URL and headers of any size, before any token is checked."""

    _head_bytes: int | None = 0  # None while a body is being read

    def data_received(self, data: bytes) -> None:
        if self._head_bytes == 0 and not data.isascii():
            # curl sends ?q=连衣裙 as it was typed, which the parser would refuse.
            line, end, rest = data.partition(b"\n")
            data = re.sub(rb"[\x80-\xff]", lambda byte: b"%%%X" % ord(byte[0]), line) + end + rest
        if self._head_bytes is not None:
            room = MAX_HEAD_BYTES - self._head_bytes
            self._head_bytes += min(len(data), room)
            super().data_received(data[:room])
            if self.transport.is_closing():
                return
            if self._head_bytes == MAX_HEAD_BYTES:
                return self.send_400_response(f"The URL and headers are past {MAX_HEAD_BYTES:,} bytes.")
            data = data[room:]
        if data:
            super().data_received(data)

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise ClicktowerError(f"Cannot listen on {host} port {port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def configure(make_app: Callable[[], ASGIApp], workers: int) -> uvicorn.Config:
    """Each worker calls `make_app`, which must survive pickling."""
    return uvicorn.Config(
        make_app,
        factory=True,
        workers=workers,
        http=BoundedProtocol,
        ws="none",
        lifespan="on",
        log_config=LOGGING,
        access_log=False,  # it would hold shoppers' queries and ids
        proxy_headers=False,
        server_header=False,
        # Longer than clients and load balancers keep an idle connection, so that they close it first.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=10,
        timeout_worker_healthcheck=60,
    )


def run(config: uvicorn.Config, listener: socket.socket) -> None:
    if config.workers > 1:
        Multiprocess(config, sockets=[listener]).run()
    else:
        uvicorn.Server(config).run([listener])
