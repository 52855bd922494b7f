"""The flow's traffic with the server, on a thread so that a server that is down holds up no stage."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.states import Crashed

from clicktower.flows.artifacts import Artifact

INTERVAL_S = 2.0
CLOSING_S = 10.0


def mark_crashed(client: SyncPrefectClient, flow_run: UUID, message: str) -> bool:
    """End a flow run that could not say that it had ended. False if it had."""
    state = client.read_flow_run(flow_run).state
    if unended := not (state and state.is_final()):
        client.set_flow_run_state(flow_run, Crashed(message=message), force=True)
    return unended


class Monitor:
    """Sends artifacts and progress, and calls `cancel` when the run is cancelled in the UI."""

    def __init__(self, flow_run: UUID, cancel: Callable[[], None]) -> None:
        self._flow_run, self._cancel = flow_run, cancel
        self._jobs: deque[Callable[[SyncPrefectClient], object]] = deque()
        self._progress: dict[UUID, tuple[str, float]] = {}
        self._bars: dict[UUID, tuple[UUID, tuple[str, float]]] = {}
        self._closing = threading.Event()
        self._thread = threading.Thread(target=copy_context().run, args=(self._work,), daemon=True)
        self._thread.start()

    def later(self, job: Callable[[SyncPrefectClient], object]) -> None:
        self._jobs.append(job)

    def _request(self, task_run: UUID, artifact: Artifact) -> ArtifactCreate:
        return ArtifactCreate(flow_run_id=self._flow_run, task_run_id=task_run, **artifact)

    def show(self, task_run: UUID, artifact: Artifact) -> None:
        self.later(lambda client: client.create_artifact(self._request(task_run, artifact)))

    def progress(self, task_run: UUID, what: str, share: float) -> None:
        self._progress[task_run] = (what, round(100 * share, 1))

    def _send_progress(self, client: SyncPrefectClient) -> None:
        for task_run, now in self._progress.copy().items():
            bar, sent = self._bars.get(task_run, (None, None))
            what, percent = now
            if bar is None:
                artifact = {"type": "progress", "description": what, "data": percent}
                bar = client.create_artifact(self._request(task_run, artifact)).id
            elif now != sent:
                client.update_artifact(bar, ArtifactUpdate(description=what, data=percent))
            self._bars[task_run] = (bar, now)

    def _exchange(self, client: SyncPrefectClient) -> None:
        while self._jobs:
            job = self._jobs.popleft()
            try:
                job(client)
            except httpx.TransportError:  # for when the server is back
                self._jobs.appendleft(job)
                raise
            except Exception:
                continue
        state = client.read_flow_run(self._flow_run).state
        if state and (state.is_cancelling() or state.is_cancelled()):
            self._cancel()
        self._send_progress(client)

    def _work(self) -> None:
        with get_client(sync_client=True) as client:
            last = False
            while not last:
                last = self._closing.wait(INTERVAL_S)
                with suppress(Exception):
                    self._exchange(client)

    def close(self) -> None:
        self._closing.set()
        self._thread.join(CLOSING_S)
