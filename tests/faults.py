"""Breaks nights on purpose, on a tiny simulated shop: `python tests/faults.py [CASE]...`

After each fault, search must answer from a whole release and no stage may be left running. The next run must
get past the place of the fault with no clean-up. The full disk is a tmpfs in a mount namespace of the
script's own, so that case needs Linux with `unshare`.
"""

import gzip
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from nights import SECRET, Command, Schedule, assert_ended, bare_environment, inbox, is_running, until

from clicktower import Searcher
from clicktower.params import update_params
from clicktower.tasks import STAGES
from clicktower.tasks.simulate import simulate

TINY = ["model.width=32", "train.epochs=1", "train.warmup_epochs=1", "run.threads=1", "run.retry_delay_s=0"]
UNSHARE = ["unshare", "--map-root-user", "--mount"]
IN_NAMESPACE = "FAULTS_IN_NAMESPACE"
NEVER = "--cron=0 2 29 2 *"


class Shop:
    def __init__(self, folder, stack):
        self.root, self.raw, self.disk = folder / "disk/shop", folder / "店 files", folder / "disk"
        self.disk.mkdir()
        if IN_NAMESPACE in os.environ:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=200m", "tmpfs", self.disk], check=True)
            stack.callback(subprocess.run, ["umount", "--lazy", self.disk])
        url, self.alerts = stack.enter_context(inbox())
        self.env = bare_environment(folder / "cache") | {"CLICKTOWER_ALERT_URL": url}
        self.env["PYTHONPATH"] = str(Path(__file__).parents[1])
        self.seeds, self.schedule, self.port = itertools.count(1), None, 0
        simulate(self.raw, items=300, searches=1600)
        tables = ["--catalog", self.raw / "catalog.csv", "--clicks", self.raw / "clicks"]
        assert Command(folder, self.env, "init", self.root, *tables).wait() == 0
        self.set(*TINY, "alerts.max_log_age_days=null")
        stack.callback(self.stop_schedule)
        self.start_schedule()
        self.succeeds()

    def set(self, *assignments):
        update_params(self.root / "params.yaml", assignments)

    def start_schedule(self):
        self.schedule = Schedule(self.root, self.env, NEVER, port=self.port)
        self.port = self.schedule.url.rpartition(":")[2]

    def stop_schedule(self):
        if self.schedule:
            self.schedule.__exit__()

    def start(self):
        return Command(self.root, self.env, "run")

    def run(self):
        with self.start() as run:
            status = run.wait()
        assert SECRET not in run.output
        return status, run.output

    def succeeds(self):
        status, output = self.run()
        assert status == 0, output
        return output

    def new_night(self):
        """Every stage from `prepare` on has work, and the result is a release that the gate takes."""
        self.set(f"seed={next(self.seeds)}", "publish.confidence=0.999999")

    def live(self):
        return Searcher.open(self.root).release

    def check(self, what, family=()):
        assert_ended(family)
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                is_stage = {"stage", "clicktower.flows.worker"} & set(process.cmdline())
                assert not (is_stage and process.cwd() == str(self.root) and is_running(process)), process
        searcher = Searcher.open(self.root)  # which checks every file
        assert searcher.search("sofa", 3)
        print(f"ok  {what}: release {searcher.release} answers", flush=True)

    def alerted(self, text):
        until(lambda: any(text in alert["message"] for alert in self.alerts), f"an alert with {text!r}")
        self.alerts.clear()

    def state_of(self, run):
        return self.schedule.api("flow_runs/filter", {"flow_runs": {"id": {"any_": [run["id"]]}}})[0][
            "state_name"
        ]


def held_at(command, stage):
    process = command.descendant("stage", stage)
    for each in (process, *process.children()):
        each.suspend()
    return process


def let_go(process):
    for each in (*process.children(), process):
        each.resume()


def wait_for_writing(shop, process, stage):
    """Until the stage has begun on its outputs, which is the worst moment, or has ended."""
    folder = shop.root / ("releases" if stage == "publish" else f"data/{stage}")
    before = set(folder.glob("*"))
    while is_running(process) and not set(folder.glob("*")) - before:
        time.sleep(0.002)


def every_stage(shop):
    """One night, in which each stage is killed, then cancelled, then loses its flow to SIGKILL."""
    before = shop.live()
    shop.new_night()
    (shop.root / "dvc.lock").unlink()
    shutil.rmtree(shop.root / ".dvc/cache/runs")
    ways = itertools.cycle(["the UI", signal.SIGINT, signal.SIGTERM])
    for stage, way in zip(STAGES, ways, strict=False):
        with shop.start() as run:
            killed = held_at(run, stage)
            for each in (*killed.children(), killed):
                each.kill()
            run.printed(f"{stage}: it was killed.*trying again")
            held_at(run, stage)
            family, flow_run = run.family(), shop.schedule.newest_run()
            shop.schedule.cancel(flow_run) if way == "the UI" else run.process.send_signal(way)
            assert run.wait() == (130 if way == signal.SIGINT else 1), run.output
        assert shop.state_of(flow_run) == ("Crashed" if way == signal.SIGTERM else "Cancelled")
        assert shop.live() == before
        shop.check(f"{stage} killed and retried, then cancelled by {getattr(way, 'name', way)}", family)

        with shop.start() as run:
            process = run.descendant("stage", stage)
            flow_run = shop.schedule.newest_run() if stage == "validate" else None
            wait_for_writing(shop, process, stage)
            family = run.family()
            run.process.kill()
        shop.alerted("was killed during")
        if flow_run:
            until(lambda run=flow_run: shop.state_of(run) == "Crashed", "the run to show as crashed")
        shop.check(f"SIGKILL of the flow as {stage} writes", family)
    shop.succeeds()
    assert shop.live() != before
    shop.check("the night ends after all that")


def full_disk(shop):
    """The workspace and Prefect's database share a disk, which fills at several points of one night."""
    if IN_NAMESPACE not in os.environ:
        return print("SKIPPED  full disk: no mount namespace to be had")
    before, ballast = shop.live(), shop.disk / "ballast"
    shop.new_night()
    for room, stage in ((0, None), (0, "prepare"), (20_000, "train"), (0, "bundle"), (60_000, "publish")):

        def fill(room=room):
            with ballast.open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(shop.disk).free - room)

        if not stage:
            fill()
        with shop.start() as run:
            if stage:
                process = held_at(run, stage)
                fill()
                let_go(process)
            assert run.wait() == 1, run.output
        assert shop.live() == before
        shop.alerted("The disk is full")
        shop.check(f"{room:,} bytes free {f'in {stage}' if stage else 'from the start'}")
        ballast.unlink()
    shop.succeeds()
    assert shop.live() != before
    shop.check("the disk has room again")


@contextmanager
def replaced(path, content):
    original = path.read_bytes() if path.exists() else None
    path.write_bytes(content)
    yield
    path.unlink() if original is None else path.write_bytes(original)


def bad_input(shop):
    before, catalog, day = shop.live(), shop.raw / "catalog.csv", max((shop.raw / "clicks").iterdir())
    items, clicks = catalog.read_bytes(), day.read_bytes()
    for what, path, content in (
        ("half a catalog", catalog, items[: items.index(b"\n", len(items) // 2) + 5]),
        ("an empty catalog", catalog, b""),
        ("a day of random bytes", day, random.Random(0).randbytes(50_000)),
        ("half a gzipped day", day.with_name("late.csv.gz"), gzip.compress(clicks)[:4000]),
    ):
        with replaced(path, content):
            status, output = shop.run()
        assert status == 2, output
        assert "trying again" not in output
        assert ("was not refreshed" in output) == (path == catalog), output
        assert shop.live() == before
        shop.alerted("Report: ")
        shop.check(what)

    with catalog.open("wb", buffering=0) as file, shop.start() as run:
        start = 0
        while "still being written" not in run.output:
            assert run.process.poll() is None, run.output
            start += file.write(items[start : start + 10])
            time.sleep(0.2)
        file.write(items[start:])
        assert run.wait() == 0, run.output
    assert shop.live() == before
    shop.check("a catalog that is being copied as the run starts")


def server_restart(shop):
    def scheduled_run_survives(what, restart):
        flow_run = shop.schedule.start_run()
        process = held_at(shop.schedule, "publish")
        restart()
        let_go(process)
        until(lambda: shop.state_of(flow_run) == "Completed", "the run's end")
        until(lambda: shop.schedule.tasks(flow_run).get("publish") == "Completed", "the stage's end")
        shop.check(what)

    def kill_server():
        shop.schedule.descendant("ui").kill()
        shop.schedule.printed("is started again")

    def kill_schedule():
        server = shop.schedule.descendant("ui")
        shop.schedule.process.kill()
        assert_ended([server])
        shop.start_schedule()

    scheduled_run_survives("SIGKILL of the server in a scheduled run", kill_server)
    scheduled_run_survives("SIGKILL and restart of `clicktower schedule` in a run", kill_schedule)

    shop.schedule.start_run()
    held_at(shop.schedule, "publish")
    family = shop.schedule.family()
    shop.stop_schedule()
    shop.check("`clicktower schedule` stopped in a run", family)
    shop.start_schedule()
    shop.schedule.printed("(?s)cut short.*Report: ")
    shop.stop_schedule()

    with shop.start() as run:
        process = held_at(run, "publish")
        run.descendant("private").kill()
        let_go(process)
        assert run.wait() == 0, run.output
    shop.check("SIGKILL of a run's private server")
    for part in (shop.root / ".clicktower/prefect").glob("prefect.db*"):
        part.write_bytes(b"damaged" * 1000)
    shop.succeeds()
    shop.check("Prefect's database is damaged")
    shop.start_schedule()


def two_runs(shop):
    with shop.start() as one, shop.start() as other:
        assert sorted([one.wait(), other.wait()]) == [0, 1]
    assert "Another run" in one.output + other.output
    shop.check("two runs started together")

    with shop.start() as by_hand:
        process = held_at(by_hand, "publish")
        flow_run = shop.schedule.start_run()
        shop.schedule.printed(f"Starting run {flow_run['name']}")
        time.sleep(5)
        assert shop.state_of(flow_run) == "Pending"
        let_go(process)
        assert by_hand.wait() == 0
    until(lambda: shop.state_of(flow_run) == "Completed", "the scheduled run")
    shop.check("a scheduled run waits for one started by hand")


def hang(shop):
    shop.stop_schedule()
    shop.set("schedule.max_hours=0.008")
    shop.start_schedule()
    shop.schedule.start_run()
    process = held_at(shop.schedule, "fingerprint")
    shop.alerted("schedule.max_hours")
    shop.check("a stage that hangs", [process])


CASES = {case.__name__: case for case in (every_stage, full_disk, bad_input, server_restart, two_runs, hang)}


def main(names):
    if unknown := set(names) - set(CASES):
        sys.exit(f"No such case: {', '.join(unknown)}. There are: {', '.join(CASES)}")
    if IN_NAMESPACE not in os.environ and shutil.which("unshare") and not subprocess.call([*UNSHARE, "true"]):
        os.execvpe("unshare", [*UNSHARE, sys.executable, *sys.argv], os.environ | {IN_NAMESPACE: "1"})
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        shop = Shop(Path(folder).resolve(), stack)
        for name in names or CASES:
            shop.alerts.clear()
            CASES[name](shop)
    print("Every fault was survived.")


if __name__ == "__main__":
    main(sys.argv[1:])
