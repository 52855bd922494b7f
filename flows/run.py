"""One run of a workspace, from taking its lock to the report and the alert.

Nothing here needs Prefect, so a night is accounted for even when Prefect's server is what failed.
"""

import shutil
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from zoneinfo import ZoneInfo

from filelock import FileLock, Timeout

from clicktower.errors import ClicktowerError, GateRefusedError, InputError
from clicktower.flows.alerts import stale_log
from clicktower.flows.ending import Journal, account_for_killed_run, alert, announce
from clicktower.flows.pipeline import Event, Listener, StageFailedError, Worker
from clicktower.flows.processes import say
from clicktower.flows.worker import REFRESH
from clicktower.params import update_params
from clicktower.registry import Registry
from clicktower.settings import Settings
from clicktower.tasks.report import Night, StageRun
from clicktower.tasks.runner import thread_limit
from clicktower.tasks.validate import check_inputs
from clicktower.tasks.validate.files import find_files
from clicktower.tasks.validate.tables import TABLES
from clicktower.tasks.verdict import FORCE_VARIABLE, Outcome, Verdict
from clicktower.workspace import Workspace

# An input that was written to this recently is watched until it has not grown for STILL_S.
RECENT_S, STILL_S = 10, 1.5
NEARLY_FULL_BYTES = 20_000_000


class StoppedError(ClicktowerError):
    """Somebody wants the run to end, so it starts no more work."""

    def __init__(self, how: str, on_purpose: bool, exit_status: int = 1) -> None:
        super().__init__(how)
        self.on_purpose, self.exit_status = on_purpose, exit_status


def workspace_at(folder: Path) -> Workspace:
    workspace = Workspace(folder.expanduser().resolve())
    if not workspace.params.is_file():
        raise InputError(f"{workspace.root} is not a workspace: it has no params.yaml.")
    return workspace


def _locks(workspace: Workspace) -> tuple[FileLock, FileLock]:
    """The second is the run's. The first is held to try for it, so that a mere look turns no run away."""
    workspace.state.mkdir(exist_ok=True)
    return FileLock(workspace.state / "door.lock"), FileLock(workspace.state / "run.lock")


@contextmanager
def between_runs(workspace: Workspace) -> Iterator[None]:
    """Have a new run wait for a moment. Raises filelock's Timeout if one is at work."""
    door, lock = _locks(workspace)
    with door, lock.acquire(blocking=False):
        yield


def _ignore(_: Event) -> None: ...


class Run:
    """Made by `begin`. A failure is kept in `error`, and `finish` accounts for the night in any case."""

    def __init__(self, workspace: Workspace, force: bool) -> None:
        self.workspace, self.force = workspace, force
        self.settings = Settings()
        self.error: ClicktowerError | None = None
        self.stop: StoppedError | None = None
        self.max_hours: float | None = None
        self.killed_flow_run = account_for_killed_run(workspace)
        """Of the run before, if Prefect never heard that it ended."""
        self.journal = Journal(datetime.now().astimezone())
        self._worker: Worker | None = None
        self._refresh: str | None = None
        self._night: Night | None = None

    @property
    def has_ended(self) -> bool:
        return self._night is not None

    @property
    def steps(self) -> int:
        """Stages and refreshes that it has been through."""
        return len(self.journal.stages) + (self._refresh is not None)

    def _check(self) -> None:
        if self.stop:
            raise self.stop
        hours = (time.time() - self.journal.started.timestamp()) / 3600
        if self.max_hours and hours > self.max_hours and not self.error:
            raise ClicktowerError(f"the run took more than {self.max_hours:g} hours (schedule.max_hours)")

    def _sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            self._check()
            time.sleep(0.1)

    def _start_worker(self, *arguments: str) -> Worker:
        self._stop_worker()
        variables = thread_limit(self.settings.run.threads) | {FORCE_VARIABLE: "1" if self.force else ""}
        self._worker = Worker(self.workspace, variables, *arguments)
        return self._worker

    def _stop_worker(self) -> None:
        if self._worker:
            self._worker.stop()
            self._worker = None

    def fail(self, error: BaseException, stage: str | None = None) -> None:
        """Make this the reason why the night failed, unless it has one."""
        self._stop_worker()
        if self.error:
            return
        message = str(error) if isinstance(error, ClicktowerError) else f"{type(error).__name__}: {error}"
        status = getattr(error, "exit_status", 1)
        if isinstance(error, StoppedError):
            message = f"The run was {message}{f' during {stage}' if stage else ''}."
        elif stage and status == 1:
            message = f"{stage} failed: {message}"
        if not getattr(error, "already_shown", False):
            say(f"clicktower: {message}")
        if status == 1 and (free := shutil.disk_usage(self.workspace.root).free) < NEARLY_FULL_BYTES:
            say(full := f"The disk is full: {free / 1e6:.1f} MB are free in {self.workspace.root}.")
            message = f"{full}\n{message}"
        self.error = ClicktowerError(message)
        self.error.exit_status = status

    @contextmanager
    def stopped_by_signals(self) -> Iterator[None]:
        """The first Ctrl-C or SIGTERM ends the run in good order, and a second at once."""

        def handle(number: int, _: object) -> None:
            signal.signal(number, signal.SIG_DFL)
            if number == signal.SIGINT:
                self.stop = StoppedError("interrupted", on_purpose=True, exit_status=130)
            else:
                self.stop = StoppedError("stopped by SIGTERM", on_purpose=False)

        numbers = (signal.SIGINT, signal.SIGTERM) * (threading.current_thread() is threading.main_thread())
        before = {number: signal.signal(number, handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def _wait_for_copies(self) -> None:
        """Half a CSV file looks like a whole one, so let a copy that is under way end."""

        def listing() -> dict[Path, tuple[int, float]]:
            files = (
                f for table in TABLES for f in find_files(self.workspace.root, table, self.settings.data)
            )
            found = {}
            for file in files:
                with suppress(FileNotFoundError):  # renamed meanwhile
                    stat = file.path.stat()
                    found[file.path] = (stat.st_size, stat.st_mtime)
            return found

        now, end, told = listing(), time.monotonic() + self.settings.run.max_copy_wait_s, False
        growing = [path for path, (_, written) in now.items() if abs(time.time() - written) < RECENT_S]
        while growing and time.monotonic() < end:
            self._sleep(STILL_S)
            before, now = now, listing()
            if (growing := [path for path in now if now[path] != before.get(path)]) and not told:
                say(f"Waiting for {growing[0]}, which is still being written")
                told = True

    def check_inputs(self) -> None:
        """Fail at once if the files are not there, or lack a column. DVC loads meanwhile."""
        if not self.error:
            try:
                self._start_worker()
                self._wait_for_copies()
                check_inputs(self.workspace.root, self.settings.data)
            except (ClicktowerError, OSError) as error:
                self.fail(error)

    def start_ahead(self, stages: int) -> None:
        """Start on the first stages now. What they say is kept until `attempt` is called for them."""
        for place in range(stages if self._worker else 0):
            assert self._worker
            self._worker.ask(place)

    @cached_property
    def needs(self) -> dict[str, list[str]]:
        """Each stage, in running order, with those whose outputs it reads. Empty if the run has failed."""
        try:
            return self._worker.wait("graph", _ignore, self._check)["needs"] if self._worker else {}
        except ClicktowerError as error:
            self.fail(error)
            return {}

    def attempt(self, stage: str, listen: Listener, number: int = 1) -> Event | None:
        """Reproduce a stage, and return its `end` event. None if it failed: for good if `error` is set."""
        start, options = time.monotonic(), self.settings.run
        self.journal.begin(self.workspace, stage)
        try:
            if number > 1:
                self._sleep(options.retry_delay_s)
            self._check()
            worker = self._worker or self._start_worker()
            worker.ask(list(self.needs).index(stage))
            end = worker.wait("end", listen, self._check)
        except (ClicktowerError, OSError) as error:
            self._stop_worker()
            if isinstance(error, StageFailedError) and error.passing and number <= options.retries:
                say(message := f"{stage}: {error}; trying again in {options.retry_delay_s} s")
                listen({"kind": "log", "level": 30, "message": message})
            else:
                seconds = getattr(error, "seconds", None) or time.monotonic() - start
                self.journal.stages.append(StageRun(stage, "failed", seconds))
                self.fail(self.stop or error, stage)
            return None
        self.journal.stages.append(StageRun(stage, "done" if end["changed"] else "skipped", end["seconds"]))
        return end

    def verdict(self) -> Verdict | None:
        """This run's, if it came as far as the gate."""
        path = self.workspace.verdict
        with suppress(OSError, ValueError):
            if path.stat().st_mtime >= self.journal.started.timestamp():
                return Verdict.load(path)
        return None

    def _live(self) -> str | None:
        with suppress(ClicktowerError, OSError):
            return Registry(self.workspace.releases).live()
        return None

    def needs_refresh(self) -> bool:
        """Whether the live release is left with an older catalog than tonight's may be."""
        verdict = self.verdict()
        held_back = self.error or (verdict and verdict.outcome is Outcome.AWAITING_PROMOTION)
        return bool(held_back and not self.stop and self._refresh is None and self._live())

    def refresh(self) -> tuple[bool, str]:
        """Whether the catalog is now fresh, and a sentence on it. It leaves the night's outcome alone."""
        self.journal.begin(self.workspace, REFRESH)
        try:
            end = self._start_worker(REFRESH).wait("end", _ignore, self._check)
            done, said = end["done"], end["said"]
        except (ClicktowerError, OSError) as error:
            done, said = False, str(error)
        self._stop_worker()
        self._refresh = said if done else f"The catalog was not refreshed: {said}"
        say(f"{REFRESH}: {self._refresh}")
        return done, self._refresh

    @cached_property
    def stale_log(self) -> str | None:
        """Not to be asked for before validate has had its turn."""
        if any(stage.name == "validate" for stage in self.journal.stages):
            with suppress(ClicktowerError, OSError, ValueError):
                return stale_log(self.workspace, self.settings)
        return None

    def finish(self) -> Night:
        """Refresh if that is due, write the report and send the alert. It does so once."""
        if self._night:
            return self._night
        if self.needs_refresh():
            self.refresh()
        self._stop_worker()
        verdict, status = self.verdict(), self.error.exit_status if self.error else 0
        subject = {0: None, GateRefusedError.exit_status: "not published"}.get(status, "failed")
        if self.error:
            message = str(self.error)
        elif verdict and verdict.outcome is Outcome.AWAITING_PROMOTION:
            message, subject = verdict.summary, "awaiting promotion"
        else:
            message = f"Release {self._live()} is live."
        if self.stale_log:
            say(f"clicktower: {self.stale_log}")
            subject = subject or "the click log has stopped"
        if self.stop and self.stop.on_purpose:
            subject = None
        text = "\n".join(filter(None, [message, self.stale_log]))
        self._night = Night(
            self.journal.started, status, text, tuple(self.journal.stages), self._refresh or ""
        )
        announce(self.workspace, self._night, subject)
        return self._night


@contextmanager
def begin(
    workspace: Workspace, assignments: Sequence[str] = (), force: bool = False, wait_s: float = 0
) -> Iterator[Run]:
    """Hold the workspace for one run. Raises only if another run has it, or an assignment is refused."""
    door, lock = _locks(workspace)
    try:
        with door, suppress(Timeout):
            lock.acquire(blocking=False)
        if not lock.is_locked:
            lock.acquire(timeout=wait_s)
    except Timeout:
        message = f"Another run is at work in {workspace.root}. Wait for it to end."
        alert(workspace, "not started", message)
        raise ClicktowerError(message) from None
    try:
        run = Run(workspace, force)
        try:
            run.settings = update_params(workspace.params, assignments)
        except (ClicktowerError, OSError) as error:
            if assignments:
                raise
            run.fail(error)
        if zone := run.settings.schedule.timezone:
            run.journal.started = run.journal.started.astimezone(ZoneInfo(zone))
        with run.stopped_by_signals():
            try:
                run.journal.begin(workspace, None)
                yield run
            except Exception as error:
                run.fail(error)
                if not isinstance(error, ClicktowerError | OSError):
                    raise
            except BaseException as error:
                run.stop = run.stop or StoppedError(f"stopped by {type(error).__name__}", on_purpose=False)
                run.fail(run.stop)
                raise
            finally:
                run.finish()
    finally:
        lock.release()
