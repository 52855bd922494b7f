"""Rollback, promotion, retention, DVC's cache and the workspace's git repository."""

import json
import os
import shutil
import subprocess
from contextlib import chdir, suppress
from pathlib import Path

import pytest
from dvc.repo import Repo
from hypothesis import given
from hypothesis import strategies as st
from shops import contents, run_stages, write_table

from clicktower import Searcher, release
from clicktower.blocking import change_blocked, read_blocked
from clicktower.errors import GateRefusedError, InputError, ReleaseError
from clicktower.flows.scaffold import create_workspace
from clicktower.registry import Registry, State
from clicktower.tasks.fingerprint import fingerprint
from clicktower.tasks.releasing.cache import note_outputs, prune_cache
from clicktower.tasks.releasing.history import commit_night
from clicktower.tasks.releasing.rebuilding import first_difference
from clicktower.tasks.releasing.retention import releases_to_keep
from clicktower.tasks.releasing.switching import previous, promote, rollback, unpin
from clicktower.tasks.verdict import FORCE_VARIABLE, Findings, Outcome, Verdict
from clicktower.workspace import Workspace


@pytest.fixture
def shop(mug_shop, tmp_path, monkeypatch):
    monkeypatch.setattr("clicktower.tasks.gate.Gate.judge", lambda self, data: Findings())
    return Workspace(shutil.copytree(mug_shop.root, tmp_path / "shop"))


def live(shop):
    return Registry(shop.releases).live()


def night(shop, **settings):
    """Publish another model, made by moving the cut-off a little."""
    path = shop.stage("bundle") / release.CUTOFF
    path.write_text(json.dumps({"relevance": json.loads(path.read_text())["relevance"] + 0.001}))
    candidate = release.seal(shop.stage("bundle"))
    run_stages(shop, "publish", publish=settings)
    return candidate


def test_a_rollback_pins_its_model_even_against_force_until_unpin(shop, monkeypatch):
    with pytest.raises(InputError, match="no earlier release"):
        rollback(shop)
    first, second, _ = live(shop), night(shop), night(shop)
    assert [rollback(shop)["id"], rollback(shop)["id"]] == [second, first]
    assert Searcher.open(shop.root).release == first
    monkeypatch.setenv(FORCE_VARIABLE, "1")
    with pytest.raises(GateRefusedError, match="clicktower unpin"):
        night(shop)
    assert (Verdict.load(shop.verdict).outcome, live(shop)) == (Outcome.PINNED, first)
    assert (unpin(shop), unpin(shop)) == (first, None)
    assert night(shop, keep=2) == live(shop)
    # Not to the models that were rolled back from.
    assert rollback(shop)["id"] == first


def test_a_rollback_refuses_an_unknown_or_damaged_release(shop):
    first, second = live(shop), night(shop)
    for name in ("../data", "", "nope"):
        with pytest.raises(InputError, match="is no release"):
            rollback(shop, name)
    (shop.releases / first / release.BLEND).write_text("{")
    with pytest.raises(ReleaseError, match=release.BLEND):
        rollback(shop, first[:6])
    assert Registry(shop.releases).read().pinned is None
    assert live(shop) == second


def test_manual_promotion_keeps_only_the_newest_candidate_waiting(shop):
    first, passed_over, waiting = live(shop), night(shop, promotion="manual"), night(shop, promotion="manual")
    assert (Verdict.load(shop.verdict).outcome, live(shop)) == (Outcome.AWAITING_PROMOTION, first)
    assert not (shop.releases / passed_over).exists()
    with pytest.raises(InputError, match=waiting):
        promote(shop, passed_over)
    with pytest.raises(InputError, match="never been live"):
        rollback(shop, waiting)
    assert promote(shop) == live(shop) == waiting
    with pytest.raises(InputError, match="No release awaits"):
        promote(shop)


def test_pruning_keeps_the_newest_models_and_touches_nothing_else(shop):
    change_blocked(shop.releases, add=["mug1"])
    (shop.releases / "0123456789abcdef").mkdir()
    raw, published = contents(shop.root / "data/raw"), [night(shop, keep=2) for _ in range(3)]
    assert [entry["id"] for entry in Registry(shop.releases).releases()] == published[:0:-1]
    assert {path.name for path in shop.retained.iterdir()} == set(published[1:])
    assert {path.name for path in shop.releases.iterdir() if path.is_dir()} == {
        *published[1:],
        "0123456789abcdef",
    }
    assert (list(read_blocked(shop.releases)), contents(shop.root / "data/raw")) == (["mug1"], raw)


def test_a_release_records_its_data_parameters_and_code(shop):
    made_from = release.read_manifest(shop.releases / live(shop))["made_from"]
    kept = shop.retained / live(shop) / "validate" / "clicks.parquet"
    assert made_from["data"]["files"]["clicks.parquet"] == release.checksum(kept)
    assert (made_from["data"]["clicks"], made_from["data"]["newest"]) == (120, "2026-03-01 09:59:00")
    assert made_from["params"]["model"]["heads"] == 2
    assert made_from["code"]["clicktower"]


def test_a_rebuild_that_differs_names_the_first_cause(tmp_path):
    def lock(name, dep, out):
        stage = {"deps": [{"path": "data/prepare", "md5": dep}], "outs": [{"path": "data/index", "md5": out}]}
        (tmp_path / name).write_text(json.dumps({"stages": {"index": stage}}))
        return tmp_path / name

    lock("dvc.lock", "a", "b")
    code = fingerprint("index") | {"faiss": "0.1"}
    (tmp_path / "fingerprint").mkdir()
    (tmp_path / "fingerprint/index.txt").write_text(
        "".join(f"{key} {value}\n" for key, value in code.items())
    )
    assert "retained data/prepare is not" in first_difference(tmp_path, lock("new", "x", "y"))
    assert "another data/index, as faiss changed" in first_difference(tmp_path, lock("new", "a", "y"))


class Killed(BaseException):
    pass


def test_a_kill_at_any_step_of_publishing_leaves_a_whole_release_and_needs_no_clean_up(shop, monkeypatch):
    steps = []

    def dying(move):
        def step(source, target):
            steps.append(target)
            if len(steps) > fatal:
                # Nothing that would have run after a SIGKILL gets to tidy up.
                patch.setattr(shutil, "rmtree", lambda *arguments, **options: None)
                raise Killed
            return move(source, target)

        return step

    for fatal in range(20):
        steps.clear()
        with monkeypatch.context() as patch, suppress(Killed):
            for name in ("rename", "replace"):
                patch.setattr(Path, name, dying(getattr(Path, name)))
            night(shop, keep=2)
        assert release.verify(shop.releases / live(shop))
        if len(steps) <= fatal:
            break
        assert night(shop, keep=2) == live(shop)
        kept = {entry["id"] for entry in Registry(shop.releases).releases()}
        assert {path.name for path in shop.releases.iterdir() if path.is_dir()} == kept
        assert {path.name for path in shop.retained.iterdir()} == kept
    assert 5 < fatal < 19


@given(st.lists(st.sampled_from(["train", "refresh", "rollback"]), max_size=30), st.integers(2, 4))
def test_retention_is_bounded_and_spares_the_live_and_previous_releases(steps, keep):
    state = State()
    for number, step in enumerate(["train", *steps]):
        before = state.live
        if step != "rollback":
            state.switch(str(number), {"model": state.model} if step == "refresh" else {})
        elif target := previous(state, state.releases):
            state.point_at(target["id"])
        kept, back = releases_to_keep(state, keep), previous(state, state.releases)
        state.releases = [entry for entry in state.releases if entry["id"] in kept]
        assert {state.live, state.model, before or state.live} <= kept
        assert previous(state, state.releases) == back
        assert len(kept) <= 2 * (keep + 3)


def git(root, *arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", *arguments]
    return subprocess.run(command, cwd=root, check=True, capture_output=True, text=True).stdout.splitlines()


def new_workspace(root):
    write_table(root / "data/raw/catalog.csv", [(1, "mug")], "item_id,title")
    create_workspace(Workspace(root), dict.fromkeys(("catalog", "clicks"), root / "data/raw/catalog.csv"))
    return Workspace(root)


def test_the_cache_loses_our_old_outputs_and_nothing_of_the_users(tmp_path):
    shop = new_workspace(tmp_path)
    stage = "{cmd: mkdir data/index && cp day.txt data/index, deps: [day.txt], outs: [data/index]}"
    (tmp_path / "dvc.yaml").write_text(f"stages: {{index: {stage}}}")

    def cached():
        return set(contents(tmp_path / ".dvc/cache/files").values())

    with chdir(tmp_path), Repo(".") as repo:
        for version in ("old raw file", "day 1"):
            (tmp_path / "raw.csv").unlink(missing_ok=True)
            (tmp_path / "raw.csv").write_text(version)
            repo.add("raw.csv")
        for day in range(4):
            (tmp_path / "day.txt").write_text(f"day {day}")
            repo.reproduce()
            note_outputs(shop)
            if day == 2:
                (shop.retained / "kept").mkdir()
                shutil.copyfile("dvc.lock", shop.retained / "kept" / "dvc.lock")
        before = cached()
        prune_cache(shop)
        assert {each for each in before - cached() if not each.startswith(b"[")} == {b"day 0"}
        assert {b"old raw file", b"day 1", b"day 2", b"day 3"} <= cached()
        (tmp_path / "day.txt").write_text("day 0")
        repo.reproduce()
    assert (tmp_path / "data/index/day.txt").read_text() == "day 0"


def test_a_new_workspace_is_a_repository_that_gets_nights_until_a_person_commits(tmp_path):
    shop = new_workspace(tmp_path)
    for name in ("dvc.lock", "notes.txt"):
        (tmp_path / name).write_text("1")
    git(tmp_path, "add", "notes.txt")
    (tmp_path / ".git/index.lock").touch()
    os.utime(tmp_path / ".git/index.lock", (0, 0))
    commit_night(shop, "first")
    commit_night(shop, "unchanged")
    assert git(tmp_path, "log", "--format=%s") == [
        "clicktower: release first",
        "clicktower: make the workspace",
    ]
    tracked = set(git(tmp_path, "ls-tree", "-r", "--name-only", "HEAD"))
    assert {"dvc.lock", "params.yaml", ".dvc/config"} <= tracked
    assert not {"data/raw/catalog.csv", "notes.txt"} & tracked
    git(tmp_path, "commit", "-m", "mine")
    (tmp_path / "dvc.lock").write_text("2")
    commit_night(shop, "second")
    assert git(tmp_path, "log", "-1", "--format=%s") == ["mine"]


@pytest.mark.parametrize("folder", [".", "search"])
def test_nothing_is_committed_or_staged_in_a_repository_of_somebody_elses(tmp_path, folder):
    git(tmp_path, "init")
    git(tmp_path, "commit", "--allow-empty", "-m", "clicktower: set up")
    before = contents(tmp_path / ".git")
    shop = new_workspace(tmp_path / folder)
    commit_night(shop, "first")
    assert contents(tmp_path / ".git") == before
    assert not (tmp_path / "search/.git").exists()
    assert "no_scm = false" in (shop.root / ".dvc/config").read_text()
