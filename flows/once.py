"""One run of the nightly flow, from checking the settings to the last log line."""

import os
import time
from collections.abc import Sequence
from uuid import UUID

from filelock import FileLock, Timeout

from clicktower.errors import ClicktowerError
from clicktower.flows.private_server import private_server
from clicktower.params import update_params
from clicktower.tasks.validate import check_inputs
from clicktower.workspace import Workspace

RECORDING_TIMEOUT_S = 10


def _wait_until_recorded(flow_run: UUID | None) -> None:
    """Task states and logs reach the server in the background, and would be lost if it stopped first."""
    from prefect import get_client
    from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    EventsWorker.drain_all(timeout=RECORDING_TIMEOUT_S)
    APILogWorker.drain_all(timeout=RECORDING_TIMEOUT_S)
    deadline = time.monotonic() + RECORDING_TIMEOUT_S
    with get_client(sync_client=True) as client:
        this_run = FlowRunFilter(id=FlowRunFilterId(any_=[flow_run] if flow_run else []))
        while time.monotonic() < deadline:
            states = [run.state for run in client.read_task_runs(flow_run_filter=this_run)]
            if states and all(state and state.is_final() for state in states):
                return
            time.sleep(0.1)


def _run_flow(workspace: Workspace, advice: str) -> None:
    # Stages print their own log. Prefect's copy goes to its API only.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    from prefect import get_client

    from clicktower.flows.nightly import nightly

    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise ClicktowerError(f"Prefect's server does not answer ({error}). {advice}")

    state = nightly(str(workspace.root), return_state=True)
    _wait_until_recorded(state.state_details.flow_run_id)
    state.result()


def run_once(workspace: Workspace, assignments: Sequence[str] = ()) -> None:
    """Apply KEY=VALUE assignments, then run the flow on PREFECT_API_URL's server or on a private one.

    It sets Prefect's environment variables, so it is for a process that has not imported Prefect yet.
    """
    workspace.state.mkdir(exist_ok=True)
    lock = FileLock(workspace.state / "run.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise ClicktowerError(f"Another run is at work in {workspace.root}. Wait for it to end.") from None
    try:
        settings = update_params(workspace.params, assignments)
        check_inputs(workspace.root, settings.data)
        if os.environ.get("PREFECT_API_URL"):
            _run_flow(workspace, "Start the one that PREFECT_API_URL names, or unset that to run without it.")
        else:
            with private_server(workspace) as log:
                _run_flow(workspace, f"Its log is {log}.")
    finally:
        lock.release()
