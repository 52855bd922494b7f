"""Serving the nightly deployment.

Prefect's server turns the cron into flow runs, and this starts them. Prefect's own runner would start every
night that was missed, one after another, and gives up when its server is down for long.
"""

import re
import signal
import subprocess
import threading
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from uuid import UUID

import httpx
import xxhash
from filelock import Timeout
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.responses import FlowRunResponse, SetStateStatus
from prefect.client.schemas.schedules import CronSchedule
from prefect.client.schemas.sorting import FlowRunSort
from prefect.deployments.runner import DeploymentApplyError
from prefect.exceptions import ObjectNotFound
from prefect.schedules import Cron
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings
from prefect.states import Cancelled, Pending
from prefect.types.entrypoint import EntrypointType
from pydantic import ValidationError
from tzlocal import get_localzone_name

from clicktower.errors import InputError
from clicktower.flows.alerts import URL_VARIABLE, recipients
from clicktower.flows.ending import account_for_killed_run, alert, journal_file
from clicktower.flows.monitor import mark_crashed
from clicktower.flows.nightly import nightly
from clicktower.flows.processes import module_command, say
from clicktower.flows.run import between_runs
from clicktower.flows.server import Server, connected, named_server, password_file, schedule_server
from clicktower.settings import Schedule
from clicktower.workspace import Workspace

POLL_S = 3.0
STOPPING_S = 60
# So many polls in a row, ten minutes' worth or more, may go unanswered before an alert.
MAX_UNANSWERED = 200
# The tag of a run that makes up for one that was cut short. It is not made up for in its turn.
RESUMED = "resumed"


class Scheduler:
    def __init__(self, workspace: Workspace, settings: Schedule, client: SyncPrefectClient) -> None:
        self.workspace, self.settings, self.client = workspace, settings, client
        self.deployment: UUID | None = None
        self.at_work: tuple[UUID, subprocess.Popen] | None = None

    def _deploy(self) -> UUID:
        root, settings = self.workspace.root, self.settings
        folder = re.sub(r"[^\w-]", "-", root.name)
        deployment = nightly.to_deployment(
            name=settings.deployment or f"{folder}-{xxhash.xxh32_hexdigest(bytes(root))}",
            schedule=Cron(settings.cron, timezone=settings.timezone, slug="nightly"),
            parameters={"workspace": str(root)},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        return deployment.apply()  # type: ignore[union-attr,return-value]

    def _resume(self, deployment: UUID) -> None:
        """Make up for the last run if a stop or a reboot cut it short. Its finished stages are skipped."""
        started = FlowRunFilter.model_validate(
            {"deployment_id": {"any_": [deployment]}, "state": {"type": {"not_any_": ["SCHEDULED"]}}}
        )
        newest = FlowRunSort.EXPECTED_START_TIME_DESC
        for last in self.client.read_flow_runs(flow_run_filter=started, sort=newest, limit=1):
            # One that outlived the last scheduler goes on by itself.
            with suppress(Timeout), between_runs(self.workspace):
                unended = mark_crashed(self.client, last.id, "Its end was never recorded.")
                if (unended or (last.state and last.state.is_crashed())) and RESUMED not in last.tags:
                    say("The last run was cut short, and is made up for.")
                    self.client.create_flow_run_from_deployment(deployment, tags=[RESUMED])

    def _account_for_kill(self) -> None:
        if journal_file(self.workspace).exists():
            with suppress(Timeout), between_runs(self.workspace):
                if flow_run := account_for_killed_run(self.workspace):
                    with suppress(ObjectNotFound):
                        mark_crashed(self.client, flow_run, "The run was killed.")

    def _reap(self) -> None:
        if self.at_work and (status := self.at_work[1].poll()) is not None:
            message = f"The run's process ended with status {status}, and Prefect had not heard why."
            with suppress(ObjectNotFound):
                never_began = (
                    state := self.client.read_flow_run(self.at_work[0]).state
                ) and state.is_pending()
                if mark_crashed(self.client, self.at_work[0], message) and never_began:
                    alert(self.workspace, "not started", message)
            self.at_work = None

    def _start(self, due: list[FlowRunResponse]) -> None:
        """Start the newest. A run reads every day that has arrived, so it stands for the older ones too."""
        *missed, newest = sorted(due, key=lambda run: run.expected_start_time or datetime.now(UTC))
        for run in missed:
            self.client.set_flow_run_state(
                run.id, Cancelled(name="Merged", message=f"into {newest.name}"), True
            )
        if self.client.set_flow_run_state(newest.id, Pending()).status == SetStateStatus.ACCEPT:
            say(f"Starting run {newest.name}" + (f", also for {len(missed)} missed" if missed else ""))
            # The workspace is this one, whatever the run's parameters say.
            force = "1" if any(run.parameters.get("force") is True for run in due) else ""
            command = module_command("once", str(newest.id), str(self.settings.max_hours), force)
            process = subprocess.Popen(
                command, cwd=self.workspace.root, stdin=subprocess.DEVNULL, start_new_session=True
            )
            self.at_work = (newest.id, process)

    def poll(self) -> None:
        self._account_for_kill()
        self._reap()
        if self.deployment is None:
            deployment = self._deploy()
            self._resume(deployment)
            self.deployment = deployment
            say(f"Serving the nightly flow at `{self.settings.cron}`, {self.settings.timezone} time.")
        # Asking is also what shows the deployment as ready.
        due = self.client.get_scheduled_flow_runs_for_deployments([self.deployment], datetime.now(UTC))
        if due and not self.at_work:
            self._start(due)
        try:
            self.client.read_deployment(self.deployment)
        except ObjectNotFound:  # as when the server has lost its database
            self.deployment = None

    def stop(self) -> None:
        if self.at_work:
            process = self.at_work[1]
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOPPING_S)
            process.kill()
            process.wait()


def _keep_polling(scheduler: Scheduler, server: Server | None, stopping: threading.Event) -> None:
    unanswered = 0
    while not stopping.is_set():
        try:
            if server and server.revive():
                say("Prefect's server had ended, and is started again.")
            scheduler.poll()
            unanswered = 0
        except (httpx.HTTPError, DeploymentApplyError, OSError) as error:
            unanswered += 1
            message = (
                f"No run can start, as Prefect's server does not answer properly ({type(error).__name__})."
            )
            if unanswered == 3:  # one or two are just a busy database
                say(f"clicktower: {message} Trying again.")
            elif unanswered == MAX_UNANSWERED:
                alert(scheduler.workspace, "the schedule is stuck", message)
        stopping.wait(POLL_S)


def checked(settings: Schedule) -> Schedule:
    """With its time zone spelt out."""
    try:
        CronSchedule(cron=settings.cron)
    except ValidationError:
        raise InputError(
            f"The cron {settings.cron!r} is not valid. 02:00 each night is '0 2 * * *'."
        ) from None
    return replace(settings, timezone=settings.timezone or get_localzone_name() or "UTC")


def serve(workspace: Workspace, settings: Schedule) -> None:
    """Until Ctrl-C or SIGTERM."""
    settings = checked(settings)
    if recipients() is None:
        say(f"{URL_VARIABLE} is not set, so no alerts will be sent.")
    with schedule_server(workspace, settings.port) as server:
        address = server.address if server else named_server()
        assert address
        with connected(address), get_client(sync_client=True) as client:
            if server:
                ui = address.url.removesuffix("/api")
                print(
                    f"Prefect's UI is at {ui}, and its password is in {password_file(workspace)}", flush=True
                )
            stopping = threading.Event()
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: stopping.set())
            scheduler = Scheduler(workspace, settings, client)
            try:
                # A restart of our server is this loop's work, so the loop must not wait long for one.
                with temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 1}):
                    _keep_polling(scheduler, server, stopping)
            finally:
                scheduler.stop()
