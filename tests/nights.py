"""The installed commands as real processes, for the flow's tests and the fault script."""

import json
import os
import re
import signal
import sqlite3
import subprocess
import sysconfig
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import httpx
import psutil

BIN = Path(sysconfig.get_path("scripts"))
PATIENCE_S = 240
SECRET = "s3cret-t0ken"


def until(condition, what):
    """The first true result. The wait is long, as the machine may be busy."""
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def assert_ended(processes):
    deadline = time.monotonic() + 10
    while left := [process for process in processes if is_running(process)]:
        assert time.monotonic() < deadline, f"still running: {left}"
        time.sleep(0.05)


def rows(workspace, sql):
    """From Prefect's database."""
    with closing(sqlite3.connect(workspace / ".clicktower/prefect/prefect.db", timeout=30)) as db:
        return db.execute(sql).fetchall()


class Command:
    """A clicktower command in the background."""

    def __init__(self, folder, env, *arguments):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        self.process = psutil.Popen([BIN / "clicktower", *arguments], cwd=folder, env=env, **pipes)
        self.output = ""
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                self.output += line

    def _while_running(self, condition, what):
        def check():
            alive, result = self._reader.is_alive(), condition()
            assert result or alive, f"it ended before {what}:\n{self.output}"
            return result

        return until(check, what)

    def printed(self, pattern):
        return self._while_running(lambda: re.search(pattern, self.output), pattern)

    def descendant(self, *words):
        """The Python process whose command ends so, once there is one."""

        def find():
            for child in self.process.children(recursive=True):
                with suppress(psutil.Error):
                    if tuple(child.cmdline()[-len(words) :]) == words:
                        return child

        return self._while_running(find, " ".join(words))

    def family(self):
        return self.process.children(recursive=True)

    def wait(self):
        status = self.process.wait(PATIENCE_S)
        self._reader.join(5)
        return status

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGTERM)
            self.wait()


class Schedule(Command):
    """`clicktower schedule`, once it is serving, and its API."""

    def __init__(self, folder, env, *arguments, port=0):
        super().__init__(folder, env, "schedule", f"--port={port}", *arguments)
        try:
            self.url = self.printed(r"UI is at (\S+),")[1]
            self.printed("Serving")
        except BaseException:
            self.__exit__()
            raise
        self.password = (folder / ".clicktower/password").read_text().strip()

    def api(self, path, body=None):
        options = {"auth": tuple(self.password.split(":")), "timeout": 120, "trust_env": False}

        def post():
            answer = httpx.post(f"{self.url}/api/{path}", json=body or {}, **options)
            return answer if answer.status_code != 503 else None  # its database is busy

        return until(post, path).raise_for_status().json()

    def newest_run(self):
        started = {"state": {"type": {"not_any_": ["SCHEDULED"]}}}
        query = {"flow_runs": started, "sort": "EXPECTED_START_TIME_DESC", "limit": 1}
        return self.api("flow_runs/filter", query)[0]

    def tasks(self, run):
        query = {"flow_runs": {"id": {"any_": [run["id"]]}}, "sort": "EXPECTED_START_TIME_ASC"}
        return {task["name"]: task["state_name"] for task in self.api("task_runs/filter", query)}

    def start_run(self):
        """As the UI's Run button does."""
        (deployment,) = self.api("deployments/filter")
        return self.api(f"deployments/{deployment['id']}/create_flow_run", {"state": {"type": "SCHEDULED"}})

    def cancel(self, run):
        """As the UI's Cancel button does."""
        self.api(f"flow_runs/{run['id']}/set_state", {"state": {"type": "CANCELLING"}})


@contextmanager
def inbox():
    """A server on loopback that collects alerts: its Apprise URL, and each alert as a dict."""
    alerts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if is_known := self.path == f"/{SECRET}":
                alerts.append(alert)
            self.send_response(200 if is_known else 404)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"json://127.0.0.1:{server.server_port}/{SECRET}", alerts
        finally:
            server.shutdown()


def bare_environment(cache):
    """As under cron: the environment's bin is not on PATH."""
    passed_on = {name: os.environ[name] for name in ("HOME", "OMP_NUM_THREADS") if name in os.environ}
    return passed_on | {"PATH": os.defpath, "PYTHONUTF8": "1", "XDG_CACHE_HOME": str(cache)}
