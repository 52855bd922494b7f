"""Two nodes under torchrun, both on this machine and on loopback."""

import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import psutil
import pytest
from shops import run_stages

from clicktower.errors import ClicktowerError, InputError
from clicktower.params import read_settings, update_params, write_params
from clicktower.settings import Cluster, Settings
from clicktower.tasks import cluster, rank
from clicktower.tasks.editions import Edition
from clicktower.tasks.simulate import simulate
from clicktower.workspace import Workspace

COMMAND = [sys.executable, "-P", "-c", "from clicktower.cli.main import main; raise SystemExit(main())"]
SECTIONS = {
    "model": {"width": 32, "personal": "history"},
    "train": {
        "epochs": 2,
        "catch_up_epochs": 1,
        "negatives": 64,
        "hard_negatives": 1,
        "precision": "float32",
    },
}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def started(workspace, *arguments):
    process = psutil.Popen([*COMMAND, *arguments], cwd=workspace.root, stderr=subprocess.PIPE, text=True)
    try:
        yield process
    finally:
        if process.poll() is None:
            process.terminate()
        process.communicate(timeout=60)


def read_until(process, words):
    assert any(words in line for line in process.stderr), f"It ended without saying {words!r}"


def have_ended(processes):
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        try:
            processes = [process for process in processes if process.status() != psutil.STATUS_ZOMBIE]
        except psutil.NoSuchProcess as gone:
            processes = [process for process in processes if process.pid != gone.pid]
        if not processes:
            return True
        time.sleep(0.05)
    return False


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    root = tmp_path_factory.mktemp("alone")
    simulate(root / "data" / "raw", items=301, searches=600)
    return run_stages(Workspace(root), last="embed", **SECTIONS)


@pytest.fixture
def shared(alone, tmp_path):
    workspace = Workspace(shutil.copytree(alone.root, tmp_path / "shared"))
    nodes = Cluster(nodes=2, address="127.0.0.1", port=free_port(), timeout_s=120)
    write_params(workspace.params, Settings(**SECTIONS, cluster=nodes))
    return workspace


def test_two_nodes_match_one_process_and_a_killed_rank_fails_only_that_run(alone, shared, capfd):
    with started(shared, "worker") as worker:
        settings = read_settings(shared.params)
        update_params(shared.params, ["train.warmup_epochs=1000000"])
        with started(shared, "stage", "train") as stage:
            read_until(stage, "warm-up 2")
            (own,), (other,) = stage.children(), worker.children()
            other.kill()
            said = stage.communicate(timeout=60)[1]
        assert stage.returncode == 1
        assert "Another rank has stopped" in said and "Traceback" not in said
        assert have_ended([own, other]) and not shared.stage("train").exists()
        read_until(worker, "Rank 1 was killed by SIGKILL")

        run_stages(shared, "train", "embed", **SECTIONS, cluster=settings.cluster)
        assert capfd.readouterr().err.count("2 ranks over gloo") == 2
        read_until(worker, "embed is done")
        assert not worker.children()

    one, two = (json.loads((shop.stage("train") / "curve.json").read_text()) for shop in (alone, shared))
    assert len(one) == 2 and two == [pytest.approx(epoch, abs=2e-3) for epoch in one]
    for edition in Edition:
        one, two = (np.load(edition.vectors(shop)).astype(float) for shop in (alone, shared))
        assert (one * two).sum(1).min() > 0.99


def test_a_stale_copy_of_the_workspace_is_told_apart(alone, shared):
    stages = ("train", "embed")
    assert all(rank.digest(shared, stage) == rank.digest(alone, stage) for stage in stages)
    np.save(shared.stage("prepare") / "item_bags" / "tokens.npy", np.arange(3))
    assert all(rank.digest(shared, stage) != rank.digest(alone, stage) for stage in stages)


def test_a_missing_worker_or_a_taken_port_is_named(shared):
    settings = read_settings(shared.params)
    settings = replace(settings, cluster=replace(settings.cluster, timeout_s=1))
    with (
        socket.create_server(("127.0.0.1", settings.cluster.port)),
        pytest.raises(InputError, match="port free"),
    ):
        cluster.share_out("train", None, shared, settings)
    with pytest.raises(ClicktowerError, match="0 of 1 workers"):
        cluster.share_out("train", None, shared, settings)


def test_settings_that_make_no_cluster_are_refused(shared):
    with pytest.raises(InputError, match=r"need cluster\.address"):
        update_params(shared.params, ["cluster.address=null"])
    update_params(shared.params, ["cluster.nodes=1"])
    with pytest.raises(InputError, match=r"cluster\.nodes is 1"):
        cluster.serve(shared)
