"""One run of the nightly flow, on whichever Prefect server there is."""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from uuid import UUID

from clicktower.errors import ClicktowerError
from clicktower.flows.processes import say
from clicktower.flows.run import Run, StoppedError, begin, workspace_at
from clicktower.flows.server import connected, prefect_home, private_server, running_server
from clicktower.tasks.report import Night
from clicktower.workspace import Workspace

RECORDING_TIMEOUT_S = 10
# These take about as long as a private server takes to load, so they run meanwhile.
STAGES_AHEAD = 2


def own_prefect(workspace: Workspace) -> None:
    """For a process of ours, before it imports Prefect."""
    workspace.state.mkdir(exist_ok=True)
    os.environ["PREFECT_HOME"] = str(prefect_home(workspace))
    # Stages print their own log. Prefect's copy goes to its API only.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")


def _wait_until_recorded(run: Run, server_is_ours: bool) -> None:
    """Task states and logs reach the server in the background, and would be lost if it stopped first."""
    from prefect import get_client
    from prefect.client.schemas.filters import FlowRunFilter, FlowRunFilterId
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    EventsWorker.drain_all(timeout=RECORDING_TIMEOUT_S)
    APILogWorker.drain_all(timeout=RECORDING_TIMEOUT_S)
    if not (server_is_ours and run.journal.flow_run):
        return
    deadline = time.monotonic() + RECORDING_TIMEOUT_S
    with get_client(sync_client=True) as client:
        this_run = FlowRunFilter(id=FlowRunFilterId(any_=[run.journal.flow_run]))
        while time.monotonic() < deadline:
            states = [task_run.state for task_run in client.read_task_runs(flow_run_filter=this_run)]
            if sum(bool(state and state.is_final()) for state in states) >= run.steps:
                return
            time.sleep(0.05)


def _run_flow(run: Run, server_is_ours: bool, scheduled: UUID | None) -> None:
    from prefect import get_client
    from prefect.exceptions import Abort, Pause, TerminationSignal
    from prefect.flow_engine import run_flow

    from clicktower.flows.nightly import begun, nightly

    token = begun.set(run)
    try:
        flow_run = None
        if scheduled:
            with get_client(sync_client=True) as client:
                flow_run = client.read_flow_run(scheduled)
        parameters = {"workspace": str(run.workspace.root), "force": run.force}
        run_flow(nightly, flow_run, parameters, return_type="state")
        if not run.has_ended:
            raise ClicktowerError("Prefect ended the flow before its stages had run.")
        _wait_until_recorded(run, server_is_ours)
    except (Abort, Pause, TerminationSignal):
        if not run.has_ended:
            run.stop = run.stop or StoppedError("cancelled", on_purpose=True)
            run.fail(run.stop)
    except Exception as error:
        if not run.has_ended:
            raise ClicktowerError(f"Prefect could not run the flow: {error}") from None
        say(f"clicktower: Prefect's server did not record the end of the run ({error}).")
    finally:
        begun.reset(token)


def _on_a_server(run: Run, scheduled: UUID | None = None) -> None:
    with ExitStack() as stack:
        running = running_server(run.workspace)
        address = running or stack.enter_context(private_server(run.workspace))
        run.check_inputs()
        if not running:
            if run.error:  # not worth the wait for a server that nobody is watching
                return
            run.start_ahead(STAGES_AHEAD)
        stack.enter_context(connected(address))
        _run_flow(run, not running, scheduled)


def run_night(
    workspace: str | os.PathLike[str] = ".", assignments: Sequence[str] = (), force: bool = False
) -> Night:
    """Do as `clicktower run` does, and return how the night ended.

    `assignments` are written to params.yaml first, as in `["train.epochs=4"]`. A night that fails or is
    refused has its exit status and message in the result. Raises ClicktowerError only if no run could begin:
    the folder is no workspace, an assignment is refused, or another run is at work.
    """
    with begin(workspace_at(Path(workspace)), assignments, force) as run:
        _on_a_server(run)
    return run.finish()


def _run_scheduled(flow_run: str, max_hours: str, force: str) -> int:
    """As `clicktower schedule` starts it. It waits for its turn if another run is at work."""
    workspace = Workspace(Path.cwd())
    own_prefect(workspace)
    with suppress(ClicktowerError):
        with begin(workspace, force=bool(force), wait_s=3600 * float(max_hours)) as run:
            run.max_hours = float(max_hours)
            _on_a_server(run, UUID(flow_run))
        return run.finish().exit_status
    return 1


if __name__ == "__main__":
    sys.exit(_run_scheduled(*sys.argv[1:]))
