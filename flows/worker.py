"""The process in which DVC runs the stages that a flow asks for.

It sends the graph, then reads a stage's place in it from each line of stdin, and sends an `end` event for
each. It exits at the first failure, since DVC's picture of a failed stage cannot be trusted for a retry.
"""

import gc
import json
import logging
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import psutil

from clicktower.flows.processes import exit_with_group, lines_from_parent, say
from clicktower.tasks import LOG_VARIABLE
from clicktower.tasks.progress import tell

# Beside the stages, a flow can ask for this command.
REFRESH = "refresh"


def _causes(error: BaseException | None) -> str:
    return f"{error}: {_causes(error.__cause__)}".removesuffix(": ") if error else ""


def _clear_stale_claims(path: Path) -> None:
    """DVC's list of paths in use outlives a kill, and blocks DVC if it is cut short or a pid is reused."""

    def is_at_work(pid: int) -> bool:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < path.stat().st_mtime
        return False

    with suppress(OSError, ValueError, KeyError):
        claims = json.loads(path.read_bytes())
        readers = (reader for readers in claims["read"].values() for reader in readers)
        if any(is_at_work(claim["pid"]) for claim in (*claims["write"].values(), *readers)):
            return
    path.unlink(missing_ok=True)


class _Dvc:
    def __init__(self) -> None:
        from dvc.repo import Repo

        for name in ("dvc", "dvc_data", "dvc_objects"):
            logging.getLogger(name).setLevel(logging.ERROR)
        self.repo = Repo(".")
        self._mend_lock_file()
        # Other pipelines in folders below are not ours to run.
        ours = [stage for stage in self.repo.index.stages if stage.relpath == "dvc.yaml"]
        graph = self.repo.index.graph.subgraph(ours)
        needs = {stage.name: sorted(other.name for other in graph[stage]) for stage in ours}
        self.needs = {name: needs[name] for name in TopologicalSorter(needs).static_order()}
        self.stages = {stage.name: stage for stage in ours}

    def _mend_lock_file(self) -> None:
        """DVC rewrites dvc.lock in place, so a kill or a full disk can leave half of it."""
        from dvc.dvcfile import Lockfile
        from dvc.exceptions import DvcException

        try:
            self.repo.index  # noqa: B018
        except DvcException:
            try:
                Lockfile(self.repo, "dvc.lock").load()
            except DvcException:
                Path("dvc.lock").replace(".clicktower/dvc.lock.damaged")
                say(
                    "dvc.lock was damaged and is moved to .clicktower/. DVC's cache restores finished stages."
                )
            else:
                raise

    def reproduce(self, name: str) -> bool:
        """Do as `dvc repro` does for one stage. False if it was up to date.

        `Repo.reproduce` would parse the pipeline anew for each stage, which takes longer than a skip does.
        """
        stage = self.stages[name]
        with self.repo.lock, self.repo.scm_context():
            _clear_stale_claims(Path(self.repo.tmp_dir) / "rwlock")
            if changed := bool(stage.reproduce()):
                stage.dump(update_pipeline=False)
        return changed


def _fault(error: Exception) -> dict[str, Any]:
    """What went wrong, for when the stage itself could not say."""
    from dvc.lock import LockError
    from dvc.stage.exceptions import StageCmdFailedError

    from clicktower.tasks.runner import is_passing

    if isinstance(error, StageCmdFailedError):
        status = int(str(error).rpartition(" ")[2])
        # A shell reports a signal as 128 more than its number.
        if (number := -status if status < 0 else status - 128) == signal.SIGKILL:
            return {"message": "it was killed, as happens when memory runs out", "passing": True}
        if number in signal.valid_signals():
            return {"message": f"it was ended by a signal ({signal.strsignal(number)})"}
    return {"message": _causes(error), "passing": isinstance(error, LockError) or is_passing(error)}


def _refresh() -> None:
    unfollowed = {name: value for name, value in os.environ.items() if name != LOG_VARIABLE}
    done = subprocess.run(["clicktower", REFRESH], env=unfollowed, capture_output=True, errors="replace")
    # The command's log comes before its error, and a traceback ends with its cause.
    _, is_explained, error = done.stderr.strip().rpartition("clicktower: ")
    error = error if is_explained else error.rpartition("\n")[2] or f"it ended with status {done.returncode}"
    tell("end", done=done.returncode == 0, said=error if done.returncode else done.stdout.strip())


def main() -> None:
    requests = lines_from_parent()
    if sys.argv[1:] == [REFRESH]:
        return _refresh()
    gc.set_threshold(200_000)
    try:
        dvc = _Dvc()
    except Exception as error:
        status = 1 if isinstance(error, OSError) else 2
        return tell("failed", message=f"DVC cannot read the pipeline: {_causes(error)}", exit_status=status)
    tell("graph", needs=dvc.needs)
    while True:
        name, start = list(dvc.needs)[int(requests.get())], time.perf_counter()
        try:
            changed = dvc.reproduce(name)
        except Exception as error:
            return tell("failed", seconds=time.perf_counter() - start, **_fault(error))
        seconds = time.perf_counter() - start
        outcome = f"done in {seconds:.1f} s" if changed else "skipped, up to date"
        say(f"{name}: {outcome}")
        tell("end", changed=changed, seconds=seconds, outcome=outcome)


if __name__ == "__main__":
    try:
        main()
    finally:
        exit_with_group()
