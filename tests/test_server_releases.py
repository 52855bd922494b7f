"""How the server follows releases: switches, damage, replicas and several workers."""

import gc
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from servers import another_release, eventually, make_live, serving
from shops import ids

from clicktower import Searcher, blocking, checksums
from clicktower.errors import ReleaseError
from clicktower.registry import Registry
from clicktower.server import copies
from clicktower.server.live import Live

TOKEN = "0123456789abcdef"
INDEX = "vectors/index.faiss"


@pytest.fixture
def releases(mug_shop, tmp_path):
    return shutil.copytree(mug_shop.releases, tmp_path / "replica" / "releases")


@pytest.fixture
def live(releases, tmp_path):
    (tmp_path / "scratch" / "releases").mkdir(parents=True)
    return Live(Registry(releases), tmp_path / "scratch")


def mapped(process, folder):
    return {area.path for area in process.memory_maps() if str(folder) in area.path}


def test_a_half_copied_release_waits_until_it_is_whole(live, releases):
    old, new = live.searcher.release, another_release(releases, 0.01)
    index = releases / new / INDEX
    whole = index.read_bytes()
    index.unlink()
    make_live(releases, new)
    for content, problem in ((whole[:100], "index.faiss is missing"), (whole, "index.faiss is cut short")):
        live.check(), live.check()
        assert live.searcher.release == old
        assert problem in live.problems[0]
        index.write_bytes(content)
    live.check(), live.check()
    assert (live.searcher.release, live.problems) == (new, [])


def test_a_restarted_worker_joins_the_release_that_was_kept(live, releases, tmp_path):
    make_live(releases, "0" * 16)
    assert Live(Registry(releases), tmp_path / "scratch").searcher.release == live.searcher.release
    with pytest.raises(ReleaseError, match="0" * 16):
        Live(Registry(releases), None)


@pytest.mark.parametrize("pointer", ["", "{}", '{"live": 3, "releases": []}'])
def test_a_damaged_pointer_changes_nothing(live, releases, pointer):
    before, good = live.searcher, (releases / "live.json").read_text()
    (releases / "live.json").write_text(pointer)
    live.check()
    assert live.problems
    (releases / "live.json").write_text(good)
    live.check()
    assert (live.searcher, live.problems) == (before, [])


def test_the_old_release_is_unmapped_without_the_garbage_collector(live, releases, tmp_path):
    old = live.searcher.release
    live.searcher.search("mug", filters={"colour": "red"})
    assert any(old in path for path in mapped(psutil.Process(), tmp_path))
    make_live(releases, another_release(releases, 0.01))
    gc.disable()
    try:
        live.check()
        assert not any(old in path for path in mapped(psutil.Process(), tmp_path))
    finally:
        gc.enable()
    assert live.named(old).release == old
    assert live.named("0" * 16) is None


def test_a_big_release_is_served_before_its_copy_is_made(live, releases, tmp_path, monkeypatch):
    served, copy = [], copies._copy
    monkeypatch.setattr("clicktower.server.live.QUICK_COPY_BYTES", 0)
    monkeypatch.setattr(copies, "_copy", lambda *paths: (served.append(live.searcher.release), copy(*paths)))
    make_live(releases, new := another_release(releases, 0.01))
    live.check()
    assert served == [new]
    assert not mapped(psutil.Process(), releases)
    assert mapped(psutil.Process(), tmp_path / "scratch" / "releases" / new)


def test_without_room_for_a_copy_the_release_is_mapped_where_it_lies(live, releases, tmp_path, caplog):
    shutil.rmtree(tmp_path / "scratch")
    (tmp_path / "scratch").touch()
    make_live(releases, new := another_release(releases, 0.01))
    live.check()
    assert live.searcher.release == new
    assert "never overwrite" in caplog.text


def test_a_killed_servers_copies_are_removed_and_a_running_ones_stay(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / f"{copies.PREFIX}killed" / "releases").mkdir(parents=True)
    with copies.scratch_folder() as first, copies.scratch_folder() as second:
        assert set(tmp_path.iterdir()) == {first, second}


def test_a_block_list_that_is_being_overwritten_lets_nothing_out(releases, monkeypatch):
    monkeypatch.setattr(blocking, "CHECK_SECONDS", 60)
    (releases / "blocked.txt").write_text("mug7\n")
    block_list = blocking.BlockList(releases)
    (releases / "blocked.txt").write_text("")
    block_list._due = 0
    assert block_list.ids() == {"mug7"}


def test_a_remembered_checksum_spares_reading_and_misses_no_change(releases, tmp_path, monkeypatch):
    monkeypatch.setattr(checksums, "user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.setattr(checksums, "MIN_BYTES", 0)
    monkeypatch.setattr(checksums, "SETTLE_SECONDS", 0)
    name = Searcher.open(releases).release
    with monkeypatch.context() as patch:
        patch.delattr(checksums, "checksum")
        assert Searcher.open(releases).release == name
    index = releases / name / INDEX
    shutil.copystat(index, tmp_path)
    index.write_bytes(index.read_bytes()[::-1])
    shutil.copystat(tmp_path, index)
    with pytest.raises(ReleaseError, match=INDEX):
        Searcher.open(releases)


def test_two_workers_on_a_replica_fail_no_request(releases, tmp_path):
    source = shutil.copytree(releases, tmp_path / "source")
    first, second = Registry(source).live(), another_release(source, 0.01)
    stop, statuses = threading.Event(), []

    def ask(path):  # a new connection may reach either worker
        return client.get(path, headers={"Connection": "close"})

    def shop():
        while not stop.wait(0.02):
            statuses.append(ask("search?q=mug").status_code)

    def indexes():
        workers = psutil.Process(client.process.pid).children()
        return [path for worker in workers for path in mapped(worker, tmp_path) if INDEX in path]

    def all_serve(name):
        paths = indexes()
        return len(paths) == 2 and paths[0] == paths[1] and paths[0].endswith(f"{name}/{INDEX}")

    with serving(releases.parent, "--workers", "2", token=TOKEN) as client, ThreadPoolExecutor() as pool:
        shopping = pool.submit(shop)
        try:
            blocking.change_blocked(source, add=["mug7"])
            for name in (first, second, first):
                make_live(source, name)
                shutil.copytree(source, releases, dirs_exist_ok=True)  # overwrites in place, as `cp -r` does
                eventually(lambda name=name: all_serve(name))
            (releases / first / INDEX).write_bytes(b"")
            shutil.rmtree(releases / first / "wording")
            eventually(lambda: all("mug7" not in ask("search?q=mug+7").text for _ in range(8)))
            assert ask("search?q=mug").json()["results"] == Searcher.open(source).search("mug")
            assert "mug7" not in ids(Searcher.open(source).search("mug 7"))
            assert (
                client.post("vectors", json={"queries": ["mug"], "release": second}).json()["release"]
                == second
            )
        finally:
            stop.set()
        shopping.result()
        assert set(statuses) == {200}

        for _ in range(20):
            assert (
                client.get(
                    "about", headers={"Authorization": "Bearer guess", "Connection": "close"}
                ).status_code
                == 401
            )
        assert 'clicktower_requests_total{path="/about",status="401"} 20.0' in ask("metrics").text
        assert client.get("health", headers={"Authorization": ""}).json()["release"] == first
        assert client.post("label", json={"q": "mug", "item_id": "mug1", "verdict": "bad"}).status_code == 403
    assert client.process.returncode == 0
    assert not list(client.scratch.iterdir())
    assert "Traceback" not in client.log.read_text()
