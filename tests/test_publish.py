import json
import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from shops import QUICK, contents, run_stages, write_shop

from clicktower import Searcher, release
from clicktower.errors import GateRefusedError, ReleaseError
from clicktower.registry import Registry
from clicktower.settings import Settings
from clicktower.tasks.editions import Edition
from clicktower.tasks.gate import check_bm25
from clicktower.tasks.verdict import Status
from clicktower.workspace import Workspace

CATALOG = [(n, f"{word} {n}") for n, word in enumerate(["mug", "lamp", "sofa", "desk", "rug", "vase"] * 5)]


@pytest.fixture
def shop(tmp_path):
    clicks = [("secretquery", 3, "secretuser")]
    return run_stages(write_shop(tmp_path / "shop", CATALOG, clicks, header="query,item_id,user_id"), **QUICK)


def live(workspace):
    return workspace.releases / Registry(workspace.releases).live()


@pytest.mark.parametrize(
    ("searches", "gain", "passes"),
    [(200, 0.05, True), (200, -0.016, True), (200, -0.017, False), (199, -0.5, True)],
)
def test_the_gate_refuses_only_a_loss_beyond_noise(searches, gain, passes):
    metrics = {
        "test_searches": searches,
        "hybrid": {"ndcg@10": 0.5 + gain},
        "bm25": {"ndcg@10": 0.5},
        "gain_over_bm25": {"ndcg@10": gain, "standard_error": 0.01},
    }
    assert (check_bm25(metrics, Settings())[0].status != Status.FAILED) is passes


def test_a_blend_worse_than_bm25_is_refused_and_the_live_release_stays(simulated_copy, monkeypatch):
    before = live(simulated_copy)
    monkeypatch.setattr("clicktower.blend.Blend.score", lambda self, found: -found.features[:, 0])
    with pytest.raises(GateRefusedError, match=f"worse than BM25 beyond noise.*{before.name} stays live"):
        run_stages(simulated_copy, "evaluate")
    assert (
        [path for path in simulated_copy.releases.iterdir() if path.is_dir()]
        == [before]
        == [live(simulated_copy)]
    )


@pytest.mark.parametrize(("value", "reason"), [(1.0, "the same vector"), (np.nan, "NaN")])
@pytest.mark.parametrize("edition", Edition)
def test_collapsed_or_nan_towers_are_refused(simulated_copy, edition, value, reason):
    before, table = live(simulated_copy), edition.towers(simulated_copy) / "table" / "vectors.npy"
    np.save(table, np.full_like(np.load(table), value))
    with pytest.raises(GateRefusedError, match=reason):
        run_stages(simulated_copy, "embed")
    assert live(simulated_copy) == before


@pytest.mark.filterwarnings("ignore:invalid value")
def test_diverged_training_is_refused_even_without_test_searches(shop):
    with pytest.raises(GateRefusedError):
        run_stages(shop, "train", model=QUICK["model"], train={"learning_rate": 1e30})


def test_the_same_seed_gives_the_same_release_anywhere(simulated, tmp_path):
    shutil.copytree(simulated[0].root / "data" / "raw", tmp_path / "a [b]'s" / "data" / "raw")
    again = run_stages(Workspace(tmp_path / "a [b]'s"))
    assert contents(live(again)) == contents(live(simulated[0]))


def test_a_new_release_goes_live_and_the_old_one_is_kept(shop):
    first, searcher = live(shop), Searcher.open(shop.root)
    found = searcher.search("mug")
    run_stages(shop, seed=1, **QUICK)
    listed = [(entry["id"], entry["live"]) for entry in Registry(shop.releases).releases()]
    assert listed == [(live(shop).name, True), (first.name, False)]
    assert searcher.search("mug") == Searcher.open(first).search("mug") == found


def test_a_failure_while_copying_leaves_the_live_release_and_the_next_run_succeeds(shop, monkeypatch):
    before = live(shop)
    run_stages(shop, last="bundle", seed=1, **QUICK)

    def full_disk(source, target, length):
        target.write(b"half")
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfileobj", full_disk)
        with pytest.raises(OSError, match="No space"):
            run_stages(shop, "publish")
    assert Searcher.open(shop.root).release == before.name
    assert Searcher.open(run_stages(shop, "publish").root).release != before.name


def test_an_experiment_never_publishes(shop, monkeypatch):
    before = live(shop)
    monkeypatch.setenv("DVC_EXP_BASELINE_REV", "abc")
    assert live(run_stages(shop, seed=1, **QUICK)) == before


def test_a_file_from_another_release_is_refused_by_name(shop):
    first = live(shop)
    second = live(run_stages(shop, seed=1, **QUICK))
    shutil.copyfile(first / "vectors/index.faiss", second / "vectors/index.faiss")
    with pytest.raises(ReleaseError, match=r"vectors/index\.faiss"):
        Searcher.open(shop.root)


def test_any_truncated_or_missing_file_is_refused_by_name_and_publishing_mends_it(shop):
    folder = live(shop)
    for name, content in contents(folder).items():
        for damage in (
            lambda path, content=content: path.write_bytes(content[:-9]),
            lambda path: path.unlink(),
        ):
            damage(folder / name)
            with pytest.raises(ReleaseError, match=name):
                Searcher.open(folder)
        (folder / name).write_bytes(content)
    (folder / "blend.json").write_text("{")
    assert Searcher.open(run_stages(shop, "publish").root).release == folder.name


def test_an_unknown_format_is_refused_by_name(shop):
    manifest = live(shop) / release.MANIFEST
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(ReleaseError, match="format 99"):
        Searcher.open(shop.root)


def test_a_release_holds_no_query_user_or_path(shop):
    everything = b"".join(contents(live(shop)).values())
    assert b"lamp 1" in everything
    for private in ("secretquery", "secretuser", str(shop.root), sys.prefix):
        assert private.encode() not in everything


def test_a_copied_release_searches_alone_and_without_the_training_libraries(shop, tmp_path):
    copy = shutil.copytree(live(shop), tmp_path / "elsewhere")
    shutil.rmtree(shop.root)
    program = textwrap.dedent("""
        import sys, clicktower
        best = clicktower.Searcher.open(sys.argv[1]).search("secretquery")[0]
        print(best.item_id, *{"torch", "prefect", "dvc", "great_expectations", "jieba"} & set(sys.modules))
    """)
    (tmp_path / "home").mkdir()
    env = {"HOME": str(tmp_path / "home")}
    assert subprocess.check_output([sys.executable, "-c", program, copy], text=True, env=env) == "3\n"
    # ONNX Runtime's telemetry would have left its device id here.
    assert contents(tmp_path / "home") == {}


def test_a_stray_manifest_does_not_make_a_workspace_a_release(shop):
    (shop.root / "manifest.json").write_text("{}")
    assert Searcher.open(shop.root).release == live(shop).name
