import csv
import shutil
from dataclasses import fields

import faiss
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter
from shops import QUICK, contents, ids, run_stages, write_shop, write_table

from clicktower import Searcher, release
from clicktower.catalog import Catalog
from clicktower.cli.main import main
from clicktower.errors import InputError
from clicktower.params import write_params
from clicktower.registry import Registry
from clicktower.settings import Settings
from clicktower.tasks.refresh import refresh, rewriting
from clicktower.tasks.refresh.changes import GONE, Changes
from clicktower.tasks.refresh.embedding import embed_fresh
from clicktower.tasks.refresh.vectors import arrange
from clicktower.tasks.releasing.switching import rollback
from clicktower.terms import HABITS
from clicktower.users import Users, id_keys
from clicktower.vectors import VectorIndex
from clicktower.wording import Wording
from clicktower.workspace import Workspace

SETTINGS = TypeAdapter(Settings).validate_python({"data": {"synonyms": "synonyms.txt"}})
TEAPOT = ["aaa", "Zorblax enamel teapot 茶壶", "Unseen", "", "red", "TRUE"]
APART = rewriting.embed_apart


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    """Spares each test the import of torch."""
    monkeypatch.setattr(rewriting, "embed_apart", lambda *given: lambda: embed_fresh(*given))


@pytest.fixture
def shop(mug_shop, tmp_path):
    return Workspace(shutil.copytree(mug_shop.root, tmp_path / "shop"))


def edit(shop, drop=(), add=(), cells=()):
    path = shop.root / "data/raw/catalog.csv"
    header, *rows = csv.reader(path.read_text().splitlines())
    for item_id, column, value in cells:
        next(row for row in rows if row[0] == item_id)[column] = value
    write_table(path, [*(row for row in rows if row[0] not in drop), *add], ",".join(header))


def live(shop):
    return shop.releases / Registry(shop.releases).live()


def item_ids(folder, items=None):
    catalog = Catalog.load(folder / release.CATALOG)
    return catalog.cells(np.arange(len(catalog)) if items is None else items, 0)


def vectors(folder):
    index = VectorIndex.load(folder / release.VECTORS)
    return dict(zip(item_ids(folder), index.reconstruct(np.arange(index.index.ntotal)), strict=True))


def test_a_new_word_is_not_taken_for_an_old_one_with_some_of_its_letters(shop):
    edit(shop, add=[["new", "Lampeter enamel teapot", "", "", "red", "TRUE"]])
    refresh(shop, SETTINGS)
    searcher = Searcher.open(shop.root)
    near = searcher.search("lampeter", mode="dense")
    assert any(result.item_id.startswith("lamp") and result.score > 0.5 for result in near)
    assert ids(searcher.search("lampeter")) == ["new"]


def test_the_command_needs_no_log_and_exits_0_0_and_2(shop, monkeypatch, capsys):
    monkeypatch.setattr(rewriting, "embed_apart", APART)
    monkeypatch.setattr("clicktower.cli.releasing._show_progress", lambda command: None)
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.chdir(shop.root)
    write_params(shop.params, SETTINGS)
    shutil.rmtree(shop.root / "data/raw/clicks")
    edit(shop, add=[TEAPOT])
    assert main(["refresh"]) == 0
    before = contents(shop.releases)
    assert main(["refresh"]) == 0
    assert "unchanged" in capsys.readouterr().out.splitlines()[1]
    (shop.root / "data/raw/catalog.csv").write_text("item_id,title\n" + "1,\n" * 50)
    assert main(["refresh"]) == 2
    assert "missing title" in capsys.readouterr().err
    assert contents(shop.releases) == before
    assert ids(Searcher.open(shop.root).search("zorblax teapot"))[0] == "aaa"


def test_everything_indexed_by_row_follows_its_item(shop):
    base = live(shop)
    edit(shop, ["lamp2", "mug3"], [TEAPOT], [("mug4", 1, "walnut coaster"), ("lamp5", 3, "twins")])
    assert refresh(shop, SETTINGS) == live(shop).name != base.name
    old, new = Searcher(base), Searcher.open(shop.root)
    assert release.read_manifest(live(shop))["files"].keys() == release.read_manifest(base)["files"].keys()

    # The click memory, which a retitled item keeps, and the bad cases.
    clicked = {f"mug{n}" for n in range(1, 13)} - {"mug3", "mug9"}
    assert set(ids(new.search("mug", 11))) == clicked | {"lamp1"}
    for mode in ("hybrid", "dense", "bm25"):
        assert not {"mug3", "lamp2"} & set(ids(new.search("mug 3 lamp 2", 1000, mode)))
    assert ids(new.search("walnut coaster", 1, "bm25")) == ["mug4"]
    assert ids(new.search("zorblix", 1)) == ids(new.search("茶壶", 1)) == ["aaa"]
    assert len({"lamp5", "lamp20", "lamp21"} & set(ids(new.search("lamp", 100)))) == 1
    assert ids(new.search("cup", 3)) == ids(new.search("cup", 3, cutoff=False)) != []
    assert ids(new.search("teapot", filters={"brand": "Unseen"})) == ["aaa"]

    histories = [
        item_ids(folder, Users.load(folder / release.USERS).shopper(id_keys(["u2"]).item()).history)
        for folder in (base, live(shop))
    ]
    assert "mug3" in histories[0]
    assert histories[1] == [item for item in histories[0] if item != "mug3"]
    before, after = vectors(base), vectors(live(shop))
    assert [item for item in after if not np.array_equal(after[item], before.get(item))] == ["aaa", "mug4"]
    assert old.search("mug 77", 3, "dense") == new.search("mug 77", 3, "dense")


def test_the_wording_is_what_building_anew_gives(shop):
    edit(shop, ["lamp2", "mug30"], [TEAPOT], [("mug40", 1, "mug mug stoneware mug with lid")])
    refresh(shop, SETTINGS)
    run_stages(shop, last="match", data={"synonyms": "synonyms.txt"})
    ours = Wording.load(live(shop) / release.WORDING, live(shop) / release.HABITS)
    anew = Wording.load(shop.stage("match") / release.WORDING, shop.stage("match") / release.HABITS / "test")
    for field in fields(ours.lexical):
        mine, theirs = (getattr(side.lexical, field.name) for side in (ours, anew))
        assert mine.dtype == theirs.dtype
        np.testing.assert_allclose(mine, theirs, rtol=2e-3 if mine.dtype.kind == "f" else 0)
    np.testing.assert_array_equal(ours.lexical.keys, anew.lexical.keys)
    mine, theirs = ours.terms, anew.terms
    np.testing.assert_array_equal(mine.offsets, theirs.offsets)
    np.testing.assert_array_equal(mine.parts, theirs.parts)
    np.testing.assert_array_equal(mine.keys[mine.rows - 2], theirs.keys[theirs.rows - 2])
    drift = np.abs(mine.bonds / 255 - theirs.bonds / 255)
    assert drift.max() < 0.4
    assert drift.mean() < 0.004
    counted = HABITS.index("asked_for")
    tables = ours.habits.table[mine.rows], anew.habits.table[theirs.rows]
    np.testing.assert_allclose(tables[0][..., :counted], tables[1][..., :counted], atol=1e-6)
    np.testing.assert_allclose(tables[0][..., counted:], tables[1][..., counted:], atol=0.1)


@pytest.mark.parametrize("kind", ["dpsr", "lstm_dssm"])
def test_a_new_item_gets_the_vector_that_a_night_would_give_it(tmp_path, kind):
    catalog = [(n, f"{word} 台灯 {n}", "Acme") for n, word in enumerate(["mug", "lamp", "sofa"] * 4)]
    shop = write_shop(tmp_path, catalog, [("mug", 0)], catalog_header="item_id,title,brand")
    run_stages(shop, model={**QUICK["model"], "kind": kind}, train=QUICK["train"])
    edit(shop, add=[("copy", *catalog[4][1:])])
    refresh(shop, Settings())
    found = vectors(live(shop))
    np.testing.assert_allclose(found["copy"], found["4"], atol=2e-3)

    # With most of the catalog new, the index is chosen and built anew.
    edit(shop, add=[(f"more{n}", *catalog[n % 12][1:]) for n in range(24)])
    refresh(shop, Settings())
    np.testing.assert_allclose(vectors(live(shop))["more16"], found["4"], atol=2e-3)


def test_an_item_that_comes_back_has_its_clicks_and_stock_embeds_nothing(shop, monkeypatch):
    base, catalog = live(shop).name, (shop.root / "data/raw/catalog.csv").read_bytes()
    monkeypatch.setattr(rewriting, "embed_apart", None)
    edit(shop, ["mug2"], cells=[("mug1", 5, "TRUE")])
    refresh(shop, SETTINGS)
    assert "mug1" in ids(Searcher.open(shop.root).search("mug", filters={"in_stock": "true"}))
    (shop.root / "data/raw/catalog.csv").write_bytes(catalog)
    assert refresh(shop, SETTINGS) == base


def test_new_labels_hold_and_broken_ones_leave_the_last_in_force(shop):
    labels = shop.root / "data/raw/labels/labels.csv"
    write_table(labels, [("mug", "mug1", 0)], "query,item_id,label")
    refresh(shop, SETTINGS)
    found = ids(Searcher.open(shop.root).search("mug", 20))
    assert "mug9" in found
    assert "mug1" not in found
    labels.write_text("no,such,columns\n1,2,3\n")
    (shop.root / "synonyms.txt").write_text("a => b => c\n")
    edit(shop, ["mug2"], [TEAPOT])
    refresh(shop, SETTINGS)
    assert not {"mug1", "mug2"} & set(ids(Searcher.open(shop.root).search("mug", 1000)))
    assert (live(shop) / release.SYNONYMS).is_dir()


@pytest.mark.parametrize(
    ("gone", "why"), [(range(300, 600), "322 items, and the live one 622"), (range(10), "lacks 9 of the 24")]
)
def test_a_catalog_that_has_lost_much_is_refused_unless_forced(shop, gone, why):
    before = live(shop)
    edit(shop, [f"mug{n}" for n in gone])
    with pytest.raises(InputError, match=why):
        refresh(shop, SETTINGS)
    assert live(shop) == before
    refresh(shop, SETTINGS, force=True)
    assert "forced" in Registry(shop.releases).releases()[0]["verdict"]


def test_after_a_rollback_it_refreshes_the_pinned_model_and_keeps_few_releases(shop):
    first = live(shop)
    run_stages(shop, "train", seed=1, model={**QUICK["model"], "personal": "history"}, train=QUICK["train"])
    second = live(shop)
    rollback(shop)
    for n in range(100, 104):
        edit(shop, [f"mug{n}"])
        refresh(shop, SETTINGS)
    newest, *others = Registry(shop.releases).releases()
    assert (newest["live"], newest["pinned"], newest["model"]) == (True, True, first.name)
    assert [entry["id"] for entry in others[1:]] == [second.name, first.name]
    assert contents(live(shop) / release.TOWERS) == contents(first / release.TOWERS)
    assert {path.name for path in shop.retained.iterdir()} == {entry["id"] for entry in (newest, *others)}


def test_a_full_disk_leaves_the_live_release_and_nothing_else(shop, monkeypatch):
    before = contents(shop.releases)
    edit(shop, ["mug2"])
    with monkeypatch.context() as patch:
        patch.setattr(
            faiss, "write_index", lambda index, path, write=faiss.write_index: write(index, "/dev/full")
        )
        with pytest.raises(OSError, match="No space"):
            refresh(shop, SETTINGS)
    assert contents(shop.releases) == before
    assert refresh(shop, SETTINGS)


@pytest.mark.parametrize(
    "layout", ["Flat", "PQ7x4fs,Refine(SQ8)", "PQ2x4fs,Refine(SQ8)", "IVF3,PQ7x4fs,Refine(SQ8)"]
)
def test_moved_codes_search_as_an_index_built_in_that_order(layout):
    random = np.random.default_rng(0)
    items, queries = np.split(random.normal(size=(720, 14)).astype(np.float32), [700])
    index = faiss.index_factory(14, layout, faiss.METRIC_INNER_PRODUCT)
    index.train(items)
    anew, sources = faiss.deserialize_index(faiss.serialize_index(index)), random.permutation(700)[:555]
    index.add(items)
    # Twice, as when a refresh must start from another.
    arrange(index, sources[:500])
    index.add(items[sources[500:]])
    arrange(index, np.arange(555))
    anew.add(items[sources])
    moved = faiss.deserialize_index(faiss.serialize_index(index))
    assert moved.ntotal == 555
    for ours, theirs in zip(moved.search(queries, 555), anew.search(queries, 555), strict=True):
        np.testing.assert_array_equal(np.sort(ours), np.sort(theirs))
    if "PQ" in layout:
        ours, theirs = (side.base_index.search(queries, 555)[0] for side in (moved, anew))
        np.testing.assert_array_equal(ours, theirs)
    assert (moved.search(queries, 5)[1] == anew.search(queries, 5)[1]).mean() > 0.9


def packed(titles):
    cells = [cell.encode() for row in sorted(titles.items()) for cell in row]
    offsets = np.cumsum([0, *map(len, cells)])
    text = np.frombuffer(b"".join(cells), np.uint8)
    return Catalog(np.array(["item_id", "title"]), offsets, text, np.arange(len(titles)))


CATALOGS = st.dictionaries(st.text("a7茶", min_size=1, max_size=2), st.text("xy", max_size=2), min_size=1)


@given(CATALOGS, CATALOGS)
def test_changes_account_for_every_item(old, new):
    changes, before, after = Changes.between(packed(old), packed(new)), sorted(old), sorted(new)
    assert [after[row] if row != GONE else None for row in changes.moved] == [
        item if item in new else None for item in before
    ]
    assert [after[row] for row in changes.fresh] == [item for item in after if old.get(item) != new[item]]
    joined = [old[item] for item in before] + [new[after[row]] for row in changes.fresh]
    assert [joined[place] for place in changes.sources()] == [new[item] for item in after]
