"""The installed commands, with the real Prefect and DVC."""

import json
import os
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import sysconfig
import zipfile
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from filelock import FileLock
from ruamel.yaml import YAML
from shops import write_table

from clicktower import Searcher
from clicktower.tasks import STAGES
from clicktower.tasks.simulate import simulate

ROOT = Path(__file__).parents[1]
BIN = Path(sysconfig.get_path("scripts"))
# As under cron: the environment's bin is not on PATH.
BARE = {"PATH": os.defpath, "HOME": os.environ.get("HOME", "/"), "PYTHONUTF8": "1"}
ACTIVE = BARE | {"PATH": f"{BIN}{os.pathsep}{os.defpath}"}
QUICK = ["--set=model.width=32", "--set=train.epochs=1", "--set=train.warmup_epochs=1"]
WORKING = STAGES[1:-1]


def call(folder, program, *arguments, status=0, env=BARE):
    done = subprocess.run([BIN / program, *arguments], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def cli(folder, *arguments, **options):
    return call(folder, "clicktower", *arguments, **options)


def repro(folder, env=ACTIVE):
    """The stages that `dvc repro` ran, other than the two that always run."""
    ran = re.findall(r"Running stage '(\w+)'", call(folder, "dvc", "repro", env=env).stdout)
    return tuple(stage for stage in ran if stage in WORKING)


def recorded(workspace, sql):
    with closing(sqlite3.connect(workspace / ".clicktower/prefect/prefect.db")) as db:
        return db.execute(sql).fetchall()


@pytest.fixture(scope="module")
def first_night(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flow")
    simulate(folder / "店 data", items=300, searches=1600)
    cli(folder, "init", "shop", "--catalog", "店 data/catalog.csv", "--clicks", "店 data/clicks")
    return folder / "shop", cli(folder / "shop", "run", *QUICK)


@pytest.fixture
def shop(first_night, tmp_path):
    return shutil.copytree(first_night[0], tmp_path / "shop")


def test_every_stage_is_in_dvc_yaml():
    assert tuple(YAML().load(ROOT / "dvc.yaml")["stages"]) == STAGES


def test_a_run_publishes_and_prefect_has_each_stage_and_its_log(first_night):
    workspace, done = first_night
    (entry,) = json.loads(cli(workspace, "releases", "--json").stdout)
    assert entry["live"] is True
    assert done.stdout == f"Release {entry['id']} is live.\n"
    tasks = recorded(workspace, "SELECT name, state_name FROM task_run ORDER BY start_time")
    assert tasks == [(stage, "Completed") for stage in STAGES]
    logs = recorded(
        workspace, "SELECT task_run.name, message FROM log JOIN task_run ON task_run.id = task_run_id"
    )
    assert ("validate", "catalog: 300 rows read, 300 kept") in logs
    assert any(name == "train" and message.startswith("epoch 1: loss") for name, message in logs)
    assert not (workspace / "data/raw/catalog.csv").exists()


def test_metrics_are_dvc_metrics(first_night):
    shown = json.loads(call(first_night[0], "dvc", "metrics", "show", "--json").stdout)
    metrics = shown[""]["data"]["data/metrics.json"]["data"]
    for mode in ("hybrid", "dense", "bm25"):
        assert set(metrics[mode]) == {"ndcg@10", "mrr@10", "recall@100"}


def test_a_second_run_and_dvc_repro_redo_nothing(shop):
    lock = (shop / "dvc.lock").read_bytes()
    (shop / "other").mkdir()
    (shop / "other/dvc.yaml").write_text("stages: {not_ours: {cmd: exit 1}}")
    assert re.findall(r"(\w+): skipped", cli(shop, "run").stderr) == list(WORKING)
    assert recorded(shop, "SELECT count(*) FROM task_run WHERE state_name = 'Skipped'") == [(len(WORKING),)]
    assert repro(shop) == ()
    assert (shop / "dvc.lock").read_bytes() == lock


def test_a_parameter_reruns_only_what_depends_on_it(shop):
    params = shop / "params.yaml"
    params.write_text(params.read_text().replace("min_searches: 200", "min_searches: 900"))
    assert repro(shop) == ("evaluate", "bundle")


def test_new_data_is_picked_up_even_behind_a_link_and_reruns_only_what_reads_it(shop, tmp_path):
    write_table(tmp_path / "elsewhere/users.csv", [("u1", "f")], "user_id,gender")
    (shop / "data/raw/users/linked").symlink_to(tmp_path / "elsewhere")
    assert repro(shop) == ("validate", "prepare")


def test_bad_data_stops_the_run_with_its_column_count_and_examples(shop):
    release = Searcher.open(shop).release
    write_table(shop / "bad.csv", [("mug", f"gone{n}") for n in range(40)] + [("mug", "p1")], "query,item_id")
    message = cli(shop, "run", "--set", "data.clicks=bad.csv", status=2).stderr
    assert message.count("column item_id: unknown item in 40 of 41 rows") == 1
    assert "bad.csv line 2" in message
    assert recorded(shop, "SELECT name FROM task_run WHERE state_name = 'Failed'") == [("validate",)]
    assert Searcher.open(shop).release == release


def test_a_refusal_exits_3(shop):
    release = Searcher.open(shop).release
    assert "The gate refused" in cli(shop, "run", "--set=train.learning_rate=1.0e+30", status=3).stderr
    assert Searcher.open(shop).release == release


def test_a_terminated_run_leaves_nothing_running(shop):
    command = [BIN / "clicktower", "run", "--set=train.warmup_epochs=10000"]
    with subprocess.Popen(command, cwd=shop, env=BARE, stderr=subprocess.PIPE, text=True) as run:
        assert any(line.startswith("train: warm-up 1") for line in run.stderr)
        children = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(signal.SIGTERM)
        assert "Traceback" not in run.communicate(timeout=60)[1]
    assert run.returncode != 0
    assert len(children) >= 2
    assert psutil.wait_procs(children, timeout=10)[1] == []


def test_wrong_settings_and_overlapping_runs_are_refused_before_any_work(shop):
    assert "model.heads is 0" in cli(shop, "run", "--set=model.heads=0", status=2).stderr
    with FileLock(shop / ".clicktower/run.lock"):
        assert "Another run" in cli(shop, "run", status=1).stderr
    assert recorded(shop, "SELECT count(*) FROM flow_run") == [(1,)]


def test_a_prefect_server_that_is_down_is_named(shop):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}/api"
        env = BARE | {"PREFECT_API_URL": address, "PREFECT_HOME": str(shop / "home")}
        assert "PREFECT_API_URL" in cli(shop, "run", status=1, env=env).stderr


def test_the_command_line_and_python_give_the_same_results(first_night, tmp_path):
    workspace, searcher = first_night[0], Searcher.open(first_night[0])
    printed = json.loads(cli(workspace, "search", "连衣裙", "--k", "3", "--json", "--user", "u1").stdout)
    assert printed == {"release": searcher.release, "results": searcher.search("连衣裙", 3)}
    assert printed["results"][0]["title"] in cli(workspace, "search", "连衣裙").stdout

    (tmp_path / "q.tsv").write_text("query_id\tquery\nq 1\tsofa\nq2\t\n")
    run = cli(
        workspace, "search", "--queries", tmp_path / "q.tsv", "--trec", "--mode", "bm25", "--k", "2"
    ).stdout
    assert [line.split() for line in run.splitlines()] == [
        ["q%201", "Q0", result.item_id, str(rank), f"{result.score:.9g}", "clicktower"]
        for rank, result in enumerate(searcher.search("sofa", 2, "bm25"), 1)
    ]


def test_commands_outside_a_workspace_say_so(tmp_path):
    assert "not a workspace" in cli(tmp_path, "run", status=2).stderr
    assert "no published release" in cli(tmp_path, "search", "mug", status=2).stderr


def test_init_overwrites_nothing(tmp_path):
    write_table(tmp_path / "data/train/clicks.csv", [("mug", 1)], "query,item_id")
    write_table(tmp_path / "items.csv", [(1, "mug")], "ref,title")
    tables = ["--catalog", "items.csv", "--clicks", "data/train/clicks.csv"]
    assert "data/train exists already" in cli(tmp_path, "init", ".", *tables, status=2).stderr
    assert "does not exist" in cli(tmp_path, "init", "shop", *tables, "--labels", "nope", status=2).stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "items.csv"]
    assert "Columns found: 'ref', 'title'" in cli(tmp_path, "init", "shop", *tables, status=2).stderr
    assert "params.yaml exists already" in cli(tmp_path, "init", "shop", *tables, status=2).stderr


def test_the_wheel_runs_the_demo_and_a_change_to_its_code_reruns_that_stage(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    source.mkdir()
    for name in ("pyproject.toml", "README.md", "dvc.yaml"):
        shutil.copyfile(ROOT / name, source / name)
    folders = ("cli", "flows", "models", "tasks")
    for name in ("clicktower", *folders):  # without the links, as some checkouts are
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", *folders))
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True, capture_output=True)
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        wheel.extractall(site)
    for name in folders:
        modules = [
            {path.relative_to(top) for path in top.rglob("*.py")}
            for top in (ROOT / name, site / "clicktower" / name)
        ]
        assert modules[0] == modules[1]

    env = ACTIVE | {"PYTHONPATH": str(site)}
    shown = cli(tmp_path, "demo", "demo", "--items", "200", "--searches", "300", env=env).stdout
    assert "simulated shop" in shown
    assert len(re.findall(r"^ [1-5] ", shown, re.MULTILINE)) == 20
    with (site / "clicktower/tasks/index/vectors.py").open("a") as file:
        file.write("# changed\n")
    assert repro(tmp_path / "demo", env) == ("index",)
