"""The commands of the built wheel, with the real Prefect and DVC. `faults.py` has the longer cases.

A night is dear, so there is one: the demo. Tests work on copies of it, and most share one server.
"""

import ipaddress
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from filelock import FileLock
from nights import BIN, SECRET, Command, Schedule, assert_ended, bare_environment, inbox, rows, until
from ruamel.yaml import YAML
from shops import write_table

from clicktower import Searcher
from clicktower.flows import run_night
from clicktower.params import update_params
from clicktower.tasks import STAGES

ROOT = Path(__file__).parents[1]
FOLDERS = ("cli", "flows", "models", "tasks")
WORKING = STAGES[1:-1]
# Loaded by each Python process of the first night, to note every name that it looks up or connects to.
OBSERVER = """
import os, sys
def note(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    with open(os.environ["HOSTS_FILE"], "a") as file:
        print(host.decode() if isinstance(host, bytes) else host, file=file)
sys.addaudithook(note)
"""


def call(folder, *command, env, status=0):
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The wheel, unpacked."""
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for name in ("pyproject.toml", "README.md", "dvc.yaml"):
        shutil.copyfile(ROOT / name, source / name)
    for name in ("clicktower", *FOLDERS):  # without the links, as some checkouts are
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", *FOLDERS))
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True, capture_output=True)
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(site)
    return site


@pytest.fixture(scope="module")
def env(site, tmp_path_factory):
    return bare_environment(tmp_path_factory.mktemp("cache")) | {"PYTHONPATH": str(site)}


@pytest.fixture
def cli(env):
    def run(folder, *arguments, status=0, more=None):
        return call(folder, BIN / "clicktower", *arguments, env=env | (more or {}), status=status)

    return run


@pytest.fixture
def dvc(env):
    active = env | {"PATH": f"{BIN}{os.pathsep}{os.defpath}"}
    return lambda folder, *arguments, **more: call(folder, BIN / "dvc", *arguments, env=active | more).stdout


def ran(printed):
    """The stages that `dvc repro` ran, other than the two that always run."""
    return tuple(stage for stage in re.findall(r"Running stage '(\w+)'", printed) if stage in WORKING)


@pytest.fixture(scope="module")
def first_night(env, tmp_path_factory):
    """The demo with default settings. Where strace works, it also sees what native code connects to."""
    folder = tmp_path_factory.mktemp("flow")
    (folder / "sitecustomize.py").write_text(OBSERVER)
    observed = env | {"PYTHONPATH": f"{env['PYTHONPATH']}:{folder}", "HOSTS_FILE": str(folder / "hosts")}
    tracer = [shutil.which("strace"), "-f", "--seccomp-bpf", "-e", "trace=connect", "-o", folder / "trace"]
    if not tracer[0] or subprocess.run([*tracer, "true"], capture_output=True).returncode:
        tracer = []
    demo = [BIN / "clicktower", "demo", "店 shop", "--items", "200", "--searches", "1500"]
    shown = call(folder, *tracer, *demo, env=observed).stdout
    return SimpleNamespace(workspace=folder / "店 shop", shown=shown, folder=folder, traced=bool(tracer))


def copy_of(first_night, target):
    return shutil.copytree(first_night.workspace, target, ignore=shutil.ignore_patterns(".clicktower"))


@pytest.fixture
def shop(first_night, tmp_path):
    return copy_of(first_night, tmp_path / "shop")


@pytest.fixture(scope="module")
def schedule(first_night, env, tmp_path_factory):
    """A schedule that fired, was stopped in the middle of that run, missed some more, and is up again."""
    workspace = copy_of(first_night, tmp_path_factory.mktemp("schedule") / "shop")
    with Schedule(workspace, env, "--cron=* * * * * */2") as first:
        stage = first.descendant("stage", "publish")
        stage.suspend()
        family = first.family()
    assert first.wait() == 0
    assert_ended(family)
    # Far from now, so that it cannot fire during the tests.
    with Schedule(workspace, env, "--cron=0 2 29 2 *", "--timezone=Asia/Shanghai") as second:
        second.printed("Report: ")
        until(lambda: second.newest_run()["state_type"] != "RUNNING", "the run's end")
        second.workspace, second.night = workspace, second.newest_run()
        second.variables = {
            "PREFECT_API_URL": f"{second.url}/api",
            "PREFECT_API_AUTH_STRING": second.password,
        }
        yield second


@pytest.fixture
def alerts():
    with inbox() as (url, received):
        yield SimpleNamespace(variables={"CLICKTOWER_ALERT_URL": url}, received=received)


def test_every_stage_is_in_dvc_yaml():
    assert tuple(YAML().load(ROOT / "dvc.yaml")["stages"]) == STAGES


def test_the_wheel_has_every_module(site):
    for name in FOLDERS:
        source, built = (
            {path.relative_to(top) for path in top.rglob("*.py")}
            for top in (ROOT / name, site / "clicktower" / name)
        )
        assert source == built


def test_the_demo_publishes_and_prefect_has_each_stage_its_log_and_artifacts(first_night, cli):
    workspace = first_night.workspace
    (entry,) = json.loads(cli(workspace, "releases", "--json").stdout)
    assert entry["live"] is True
    assert first_night.shown.startswith(f"Release {entry['id']} of the simulated shop is live.\n")
    assert len(re.findall(r"^ [1-5] ", first_night.shown, re.MULTILINE)) >= 20
    tasks = rows(workspace, "SELECT name, state_name FROM task_run ORDER BY start_time")
    assert sorted(tasks) == sorted((stage, "Completed") for stage in STAGES)
    logs = rows(
        workspace, "SELECT task_run.name, message FROM log JOIN task_run ON task_run.id = task_run_id"
    )
    assert ("validate", "catalog: 200 rows read, 200 kept") in logs
    assert any(name == "train" and message.startswith("epoch 1: loss") for name, message in logs)
    artifacts = dict(rows(workspace, "SELECT key, data FROM artifact"))
    assert "| catalog | 200 | 200 | 0 |" in artifacts["validation"]
    assert f"{entry['metrics']['hybrid']['ndcg@10']:.4f}" in artifacts["metrics"]
    assert "data:image/svg+xml" in artifacts["loss-curve"]
    assert f"{entry['id']}: published" in artifacts["verdict"]
    trained = "SELECT data FROM artifact WHERE type = 'progress' AND description LIKE 'train: %'"
    assert [float(percent) for (percent,) in rows(workspace, trained)] == [100]
    assert entry["id"] in (workspace / "reports/latest.html").read_text()


def test_a_default_run_opens_no_connection_off_the_machine(first_night):
    assert set((first_night.folder / "hosts").read_text().split()) == {"127.0.0.1"}
    if first_night.traced:
        trace = (first_night.folder / "trace").read_text()
        addresses = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace)
        assert addresses
        assert all(ipaddress.ip_address(address).is_loopback for address in addresses)
        assert "htons(53)" not in trace  # a resolver on loopback would pass the question on


def test_metrics_are_dvc_metrics(first_night, dvc):
    shown = json.loads(dvc(first_night.workspace, "metrics", "show", "--json"))
    metrics = shown[""]["data"]["data/metrics.json"]["data"]
    for mode in ("hybrid", "dense", "bm25"):
        assert set(metrics[mode]) == {"ndcg@10", "mrr@10", "recall@100"}


def test_the_schedule_fires_and_makes_one_run_of_those_that_it_missed(schedule):
    runs = rows(schedule.workspace, "SELECT state_name, auto_scheduled FROM flow_run WHERE run_count > 0")
    assert sorted(runs)[1:] == [("Crashed", 1)]
    assert schedule.night["state_name"] == "Completed"
    assert re.search(r"cut short.*Starting run \S+, also for \d+ missed", schedule.output, re.DOTALL)
    expected = {stage: "Skipped" if stage in WORKING else "Completed" for stage in STAGES}
    until(lambda: schedule.tasks(schedule.night) == expected, "every task")
    coming = "SELECT expected_start_time FROM flow_run WHERE state_type = 'SCHEDULED'"
    assert all("-02-28 18:00" in time for (time,) in rows(schedule.workspace, coming))


def test_other_web_pages_cannot_drive_the_api(schedule):
    def status(auth, **headers):
        url = f"{schedule.url}/api/deployments/filter"
        answer = httpx.post(url, auth=auth, headers=headers, timeout=60, trust_env=False)
        assert "access-control-allow-origin" not in answer.headers
        return answer.status_code

    password = tuple(schedule.password.split(":"))
    assert status(password, origin=schedule.url) == 200
    assert status(None) == 401
    assert status(password, origin="http://shop.example") == 403
    assert status(password, origin="http://127.0.0.1:1") == 403
    assert status(password, host="shop.example") == 403
    assert (schedule.workspace / ".clicktower/password").stat().st_mode & 0o077 == 0


def test_the_ui_shows_a_night_in_a_browser(schedule):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(
            executable_path=chromium, args=[only_here, "--disable-3d-apis"]
        ).new_page()
        page.set_default_timeout(120_000)
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(f"{schedule.url}/runs/flow-run/{schedule.night['id']}")
        page.locator("input[type=password]").fill(schedule.password)
        page.keyboard.press("Enter")
        page.get_by_role("tab", name="Task Runs").click()
        page.get_by_text(f"{len(WORKING)} Skipped").wait_for()
        page.get_by_role("tab", name="Artifacts").click()
        for key in ("validation", "metrics", "verdict", "loss-curve"):
            page.get_by_text(key, exact=True).wait_for()
    assert all(url.startswith((schedule.url, "data:", "blob:")) for url in requests)


def test_a_schedule_that_cannot_work_is_refused(schedule, shop, cli):
    assert "running already" in cli(schedule.workspace, "schedule", status=1).stderr
    assert "time zone such as" in cli(shop, "schedule", "--timezone=Mars", status=2).stderr
    assert "is not valid" in cli(shop, "schedule", "--cron=nightly", status=2).stderr


def test_python_runs_a_night_that_redoes_nothing_and_tells_of_a_stale_log(schedule, alerts, dvc, monkeypatch):
    shop = schedule.workspace
    (shop / "other").mkdir()
    (shop / "other/dvc.yaml").write_text("stages: {not_ours: {cmd: exit 1}}")
    lock = (shop / "dvc.lock").read_bytes()
    monkeypatch.setenv("CLICKTOWER_ALERT_URL", alerts.variables["CLICKTOWER_ALERT_URL"])
    monkeypatch.setenv("PREFECT_HOME", str(shop.parent / "home"))
    before = dict(os.environ), Path.cwd()
    night = run_night(shop, ["alerts.max_log_age_days=2", "run.threads=1"])
    assert (dict(os.environ), Path.cwd()) == before
    assert night.exit_status == 0
    assert {stage.name for stage in night.stages if stage.outcome == "skipped"} == set(WORKING)
    assert schedule.newest_run()["state"]["message"] == night.message  # it found the schedule's server
    (alert,) = alerts.received
    assert "its newest day is 2026-03-14" in alert["message"]
    assert ran(dvc(shop, "repro")) == ()
    assert (shop / "dvc.lock").read_bytes() == lock


def test_a_stage_is_out_of_date_by_its_own_settings_installed_code_or_linked_data(shop, site, dvc, tmp_path):
    update_params(shop / "params.yaml", ["mine.min_skips=50"])
    changed = shutil.copytree(site, tmp_path / "site")
    with (changed / "clicktower/tasks/index/vectors.py").open("a") as file:
        file.write("# changed\n")
    write_table(tmp_path / "elsewhere/users.csv", [("u1", "f")], "user_id,gender")
    (shop / "data/raw/users/linked").symlink_to(tmp_path / "elsewhere")
    dvc(shop, "repro", "fingerprint", PYTHONPATH=str(changed))
    assert set(json.loads(dvc(shop, "status", "--json"))) & set(WORKING) == {"validate", "mine", "index"}


def test_a_bad_log_fails_once_alerts_and_still_refreshes_the_catalog(shop, schedule, alerts, cli):
    write_table(shop / "bad.csv", [("private", f"gone{n}") for n in range(40)], "query,item_id")
    catalog = shop / "data/raw/catalog.csv"
    width = catalog.read_text().partition("\n")[0].count(",")
    with catalog.open("a") as file:
        file.write("new1,zeppelin" + "," * (width - 1) + "\n")
    done = cli(shop, "run", "--set=data.clicks=bad.csv", status=2, more=schedule.variables | alerts.variables)
    assert done.stderr.count("column item_id: unknown item in 40 of 40 rows") == 1
    assert "bad.csv line 2" in done.stderr
    assert "trying again" not in done.stderr
    assert Searcher.open(shop).search("zeppelin", 1)[0].item_id == "new1"
    expected = {"fingerprint": "Completed", "validate": "Failed", "refresh": "Completed"}
    until(lambda: schedule.tasks(schedule.newest_run()) == expected, "every task")

    (alert,) = alerts.received
    assert alert["title"].endswith("failed")
    assert "unknown item in 40 of 40 rows" in alert["message"]
    assert "Refreshed" in alert["message"]
    assert "private" not in alert["message"]
    assert SECRET not in done.stdout + done.stderr
    for path in (*shop.rglob("*"), *(schedule.workspace / ".clicktower/prefect").iterdir()):
        assert not path.is_file() or SECRET.encode() not in path.read_bytes()


def test_a_refusal_exits_3_and_force_overrides_it(shop, schedule, alerts, cli):
    release, more = Searcher.open(shop).release, schedule.variables | alerts.variables
    ruin = ("learning_rate=1.0e+30", "warmup_epochs=1", "epochs=1", "catch_up_epochs=0")
    refused = cli(shop, "run", *(f"--set=train.{each}" for each in ruin), status=3, more=more)
    assert "The gate refused" in refused.stderr
    assert Searcher.open(shop).release == release
    assert schedule.newest_run()["state_name"] == "Refused"
    (alert,) = alerts.received
    assert "The gate refused" in alert["message"]
    assert "unchanged" in alert["message"]
    forced = cli(shop, "run", "--force", more=more).stdout
    (entry,) = (entry for entry in json.loads(cli(shop, "releases", "--json").stdout) if entry["live"])
    assert entry["id"] != release
    assert forced == f"Release {entry['id']} is live.\n"
    assert "forced" in entry["verdict"]


def test_after_sigkill_nothing_runs_and_the_next_night_needs_no_clean_up(shop, schedule, alerts, env):
    env = env | schedule.variables | alerts.variables
    with Command(shop, env, "run", "--set=run.retry_delay_s=0") as run:
        run.descendant("stage", "publish").suspend()
        family = run.family()
        run.process.kill()
        assert_ended(family)
    killed = schedule.newest_run()
    # As a power cut can leave them.
    (shop / ".dvc/tmp/rwlock").write_text('{"write": {"da')
    (shop / "dvc.lock").write_text((shop / "dvc.lock").read_text()[:900] + "\n  - [")
    with Command(shop, env, "run") as run:
        run.descendant("stage", "publish").kill()  # a passing fault
        assert run.wait() == 0, run.output
    assert "publish: it was killed, as happens when memory runs out; trying again" in run.output
    assert "epoch 1" not in run.output
    (alert,) = alerts.received
    assert "was killed during publish" in alert["message"]
    assert rows(schedule.workspace, f"SELECT state_name FROM flow_run WHERE id = '{killed['id']}'") == [
        ("Crashed",)
    ]


@pytest.mark.parametrize("how", ["Ctrl-C", "UI"])
def test_a_cancelled_run_leaves_nothing_running_and_alerts_nobody(how, shop, schedule, alerts, env):
    with Command(shop, env | schedule.variables | alerts.variables, "run") as run:
        run.descendant("stage", "fingerprint").suspend()
        family = run.family()
        run.process.send_signal(signal.SIGINT) if how == "Ctrl-C" else schedule.cancel(schedule.newest_run())
        assert run.wait() == (130 if how == "Ctrl-C" else 1)
    assert_ended(family)
    assert "during fingerprint" in run.output
    assert "Traceback" not in run.output
    assert schedule.newest_run()["state_name"] == "Cancelled"
    assert alerts.received == []


def test_wrong_settings_and_overlapping_runs_are_refused_before_any_work(shop, cli):
    assert "model.heads is 0" in cli(shop, "run", "--set=model.heads=0", status=2).stderr
    with FileLock(shop / ".clicktower/run.lock"):
        assert "Another run" in cli(shop, "run", status=1).stderr
    assert not (shop / ".clicktower/prefect").exists()


def test_a_prefect_server_that_is_down_is_named(shop, cli):
    shutil.rmtree(shop / "releases")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        more = {"PREFECT_API_URL": f"http://127.0.0.1:{closed.getsockname()[1]}/api"}
        assert "PREFECT_API_URL" in cli(shop, "run", status=1, more=more).stderr
    assert "PREFECT_API_URL" in (shop / "reports/latest.html").read_text()


def test_the_command_line_and_python_give_the_same_results(first_night, cli, tmp_path):
    workspace, searcher = first_night.workspace, Searcher.open(first_night.workspace)
    printed = json.loads(cli(workspace, "search", "连衣裙", "--k", "3", "--json", "--user", "u1").stdout)
    results = [pytest.approx(dict(result)) for result in searcher.search("连衣裙", 3, user="u1")]
    assert printed == {"release": searcher.release, "results": results}
    assert printed["results"][0]["title"] in cli(workspace, "search", "连衣裙").stdout

    (tmp_path / "q.tsv").write_text("query_id\tquery\nq 1\tsofa\nq2\t\n")
    run = cli(
        workspace, "search", "--queries", tmp_path / "q.tsv", "--trec", "--mode", "bm25", "--k", "2"
    ).stdout
    assert [line.split() for line in run.splitlines()] == [
        ["q%201", "Q0", result.item_id, str(rank), f"{result.score:.9g}", "clicktower"]
        for rank, result in enumerate(searcher.search("sofa", 2, "bm25"), 1)
    ]


def test_commands_outside_a_workspace_say_so(cli, tmp_path):
    assert "not a workspace" in cli(tmp_path, "run", status=2).stderr
    assert "no published release" in cli(tmp_path, "search", "mug", status=2).stderr


def test_init_overwrites_nothing(cli, tmp_path):
    write_table(tmp_path / "data/train/clicks.csv", [("mug", 1)], "query,item_id")
    write_table(tmp_path / "items.csv", [(1, "mug")], "ref,title")
    tables = ["--catalog", "items.csv", "--clicks", "data/train/clicks.csv"]
    assert "data/train exists already" in cli(tmp_path, "init", ".", *tables, status=2).stderr
    assert "does not exist" in cli(tmp_path, "init", "shop", *tables, "--labels", "nope", status=2).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "items.csv"]
    assert "Columns found: 'ref', 'title'" in cli(tmp_path, "init", "shop", *tables, status=2).stderr
    assert "params.yaml exists already" in cli(tmp_path, "init", "shop", *tables, status=2).stderr
