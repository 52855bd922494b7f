"""Following the live release."""

import ctypes
import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clicktower.blocking import BlockList
from clicktower.checksums import stamp
from clicktower.errors import InputError, ReleaseError
from clicktower.registry import Registry
from clicktower.search import Searcher
from clicktower.server.copies import Copies

log = logging.getLogger(__name__)

POLL_SECONDS = 0.25
# A release that would not open is tried again when its files have changed, or after this long.
RETRY_SECONDS = 60
# How long a release that is not live stays open after its last request.
IDLE_SECONDS = 300
# Copying more than this could make a switch late, so the original is served until the copy is made.
QUICK_COPY_BYTES = 2**29


def _return_free_memory() -> None:
    """glibc keeps what a closed release has freed, and the process would grow with each switch."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


class Live:
    """A request reads `searcher` once. An old release is unmapped when its last request ends."""

    def __init__(self, registry: Registry, scratch: Path | None) -> None:
        self._registry, self.block_list = registry, BlockList(registry.folder)
        self._copies = Copies(scratch, self.block_list)
        self._problem: str | None = None
        self._retry_at, self._tried, self._seen = 0.0, 0, 0
        self._other: tuple[str, Searcher, float] | None = None
        self._opening_other = threading.Lock()
        try:
            self._serve_copy(self._wanted())
        except (ReleaseError, InputError):
            # A worker that restarts joins the others on the release that they kept.
            if not (kept := self._copies.names()):
                raise
            self._serve_copy(
                next(e["id"] for e in [*registry.releases(), {"id": kept[0]}] if e["id"] in kept)
            )

    @property
    def problems(self) -> list[str]:
        return [problem for problem in (self._problem, self.block_list.problem) if problem]

    def _wanted(self) -> str:
        if (name := self._registry.live()) is None:
            raise InputError(
                f"{self._registry.folder} holds no published release. Run `clicktower run` first."
            )
        return name

    def _switch(self, name: str) -> None:
        source = self._registry.folder / name
        if sum(path.stat().st_size for path in source.rglob("*")) > QUICK_COPY_BYTES:
            self._serve(Searcher(source, self.block_list), name)
        self._serve_copy(name)

    def _serve_copy(self, name: str) -> None:
        self._serve(self._copies.open(self._registry.folder / name), name)

    def _serve(self, searcher: Searcher, name: str) -> None:
        # No shopper should wait for what loads on first use.
        searcher.warm_up()
        self.searcher, self._name = searcher, name

    def _worth_trying(self, name: str) -> bool:
        """After a failure, wait for the files to change and then lie still, as when a copy ends."""
        files = hash((name, *map(stamp, sorted((self._registry.folder / name).rglob("*")))))
        still, self._seen = files == self._seen, files
        if self._problem and time.monotonic() < self._retry_at and (files == self._tried or not still):
            return False
        self._tried, self._retry_at = files, time.monotonic() + RETRY_SECONDS
        return True

    def check(self) -> None:
        self.block_list.ids()
        if (other := self._other) and time.monotonic() > other[2]:
            self._other = None
        try:
            if (name := self._wanted()) != self._name:
                if not self._worth_trying(name):
                    return
                self._switch(name)
                log.info(f"Now serving release {self.searcher.release}")
            self._problem, self._tried = None, 0
        except Exception as error:  # whatever is wrong with the new release, the old one still works
            if str(error) != self._problem:
                log.error(f"Still serving release {self.searcher.release}. {error}")
            self._problem = str(error) or repr(error)

    @contextmanager
    def following(self) -> Iterator[None]:
        stop = threading.Event()

        def follow() -> None:
            switched = False
            while not stop.wait(POLL_SECONDS):
                if switched:  # by now the old release's last requests have ended
                    _return_free_memory()
                before = self._name
                self.check()
                switched = self._name != before

        threading.Thread(target=follow, name="follow-releases", daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def named(self, name: str) -> Searcher | None:
        """A published release, live or not. One other stays open, for an export that is a night behind."""
        if (searcher := self.searcher).release == name:
            return searcher
        with self._opening_other:
            if (other := self._other) and other[0] == name:
                searcher = other[1]
            elif any(entry["id"] == name for entry in self._registry.releases()):
                searcher = self._copies.open(self._registry.folder / name, keep=self._name)
            else:
                return None
            self._other = name, searcher, time.monotonic() + IDLE_SECONDS
            return searcher
