"""The flow's end of the worker: it asks for stages, and follows what they say."""

import json
import os
import queue
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from clicktower.errors import ClicktowerError
from clicktower.flows.alerts import without_alert_url
from clicktower.flows.processes import kill_group, module_command
from clicktower.tasks import LOG_VARIABLE
from clicktower.tasks.progress import EVENT_MARK
from clicktower.workspace import Workspace

Event = dict[str, Any]
Listener = Callable[[Event], None]


class StageFailedError(ClicktowerError):
    def __init__(self, event: Event) -> None:
        super().__init__(event["message"])
        self.exit_status = event.get("exit_status", 1)
        self.passing: bool = event.get("passing", False)
        self.seconds: float | None = event.get("seconds")
        self.already_shown = event["kind"] == "fault"


class Worker:
    """A process of `clicktower.flows.worker`. It and its stages end with `stop`, or with this process."""

    def __init__(self, workspace: Workspace, variables: Mapping[str, str], *arguments: str) -> None:
        # Under cron or systemd, the environment's bin is not on PATH and SHELL may be nologin.
        folders = (
            sysconfig.get_path("scripts"),
            os.environ.get("PATH", os.defpath),
            str(Path(sys.argv[0]).absolute().parent),
        )
        own = {"PATH": os.pathsep.join(folders), "SHELL": "/bin/sh", LOG_VARIABLE: "1"}
        self._process = subprocess.Popen(
            module_command("worker", *arguments),
            cwd=workspace.root,
            env=without_alert_url() | own | dict(variables),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._asked: set[int] = set()
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                printed, _, event = line.partition(EVENT_MARK)
                with suppress(OSError):
                    os.write(2, printed)  # stdout is for results
                with suppress(ValueError):
                    self._events.put(json.loads(event))

    def ask(self, place: int) -> None:
        """Have it run the stage at this place in the running order, after those asked for already."""
        assert self._process.stdin
        if place not in self._asked:
            self._asked.add(place)
            with suppress(BrokenPipeError):  # `wait` says why
                os.write(self._process.stdin.fileno(), b"%d\n" % place)

    def wait(self, kind: str, listen: Listener, check: Callable[[], None]) -> Event:
        """The next event of this kind. Others go to `listen`. `check` is called often, and may raise."""
        fault: Event = {}
        while True:
            check()
            if self._process.poll() is not None:
                self.stop()  # a stage that it left behind would keep the pipe open
                self._reader.join(5)
            try:
                event = self._events.get(timeout=0.1)
            except queue.Empty:
                if self._process.returncode is None:
                    continue
                event = {"kind": "failed", "message": "DVC's process was killed", "passing": True}
            if event["kind"] == kind:
                return event
            if event["kind"] == "failed":
                raise StageFailedError(event | fault)
            if event["kind"] == "fault":  # the stage's own account, which is better than DVC's
                fault = event
            else:
                listen(event)

    def stop(self) -> None:
        assert self._process.stdin
        if not self._process.stdin.closed:
            kill_group(self._process.pid)
            self._process.stdin.close()
            self._process.wait()
            kill_group(self._process.pid)  # one that it started just then
