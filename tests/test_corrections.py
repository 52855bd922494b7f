"""Labels, rules, synonyms and the review sheet, from the shop's files to its results."""

import json
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from python_calamine import CalamineWorkbook
from shops import QUICK, contents, ids, run_stages, write_shop, write_table
from test_mine import mined_pairs

from clicktower import Searcher
from clicktower.cli.main import main
from clicktower.corrections import MISSING, Verdicts
from clicktower.errors import InputError
from clicktower.params import write_params
from clicktower.settings import Data, Settings
from clicktower.tasks import fingerprint
from clicktower.tasks.recording import record
from clicktower.tasks.sheet import Doubt, write_sheet
from clicktower.tasks.validate.knowledge import read_knowledge
from clicktower.workspace import Workspace

LONG_ID = "1234567890123456789"
CATALOG = [
    *((f"case{n}", f"手机 手机 套 {n}", "配件/手机壳", "", "") for n in range(400)),
    *((f"phone{n}", f"新款 智能 手机 大屏 旗舰 {n}", "手机", "Acme" if n else "Zed", "") for n in range(12)),
    *((f"mug{n}", f"coffee mug {n}", "kitchen", "", "") for n in range(14)),
    *((f"lamp{size}", f"desk lamp {size}", "light", "", "lamp") for size in "SML"),
    ("007", "red sofa", "seats", "", ""),
    (LONG_ID, "blue sofa", "seats", "", ""),
    ("tomato", "番茄", "food", "", ""),
]
CLICKS = (
    [("coffee mug", "mug0")] * 30 + [("lamp", "lampS")] * 9 + [("手机", "case7")] * 9 + [("=sofa", "007")] * 3
)
LABELS = [
    ("Coffee  MUG", "mug0", 0, "label"),
    ("coffee mug", "tomato", 1, "bad_case"),
    ("coffee mug", "mug1", 1, "label"),
    ("coffee mug", "mug1", 0, "label"),
    ("coffee mug", "mug2", 0, "label"),
    ("coffee mug", "gone", 1, "bad_case"),
    ("lamp", "lampM", 1, "bad_case"),
    ("lamp", "lampL", 1, "bad_case"),
    ("手机", "case3", 1, "bad_case"),
    *(("secretword", f"mug{n}", 1, "bad_case") for n in range(11)),
]
RULES = "query,rule,value\n手机,wrong category,手機殼\n手机,wrong_brand,zed\n手机,right_category,手机\n"
RULES += "西红柿,same,番茄\nmug,wrong_brand,Nobody\n"
DATA = {
    "rules": "rules.csv",
    "synonyms": "synonyms.txt",
    "labels": "theirs.csv",
    "columns": {"labels": {"item_id": "sku"}},
}


@pytest.fixture(scope="module")
def corrected(tmp_path_factory):
    root = tmp_path_factory.mktemp("corrected")
    workspace = write_shop(root, CATALOG, CLICKS, catalog_header="item_id,title,category,brand,group_id")
    write_table(root / "theirs.csv", LABELS, "query,sku,label,source")
    (root / "rules.csv").write_text(RULES, encoding="utf-8")
    (root / "synonyms.txt").write_text("# seats\ncouch, settee => sofa\n")
    write_params(workspace.params, Settings(data=Data(**DATA)))
    record(workspace, Data(**DATA), "coffee-mug", "mug2", "withdraw")
    record(workspace, Data(**DATA), "-lamp", "007", "good")
    return run_stages(workspace, data=DATA, **QUICK)


@pytest.fixture(scope="module")
def search(corrected):
    searcher = Searcher.open(corrected.root)
    return lambda *arguments, **options: ids(searcher.search(*arguments, **options))


@pytest.fixture
def here(corrected, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(corrected.root, tmp_path / "shop"))
    return Workspace.here()


@pytest.mark.parametrize("query", ["coffee mug", "ＣＯＦＦＥＥ mug!", "cofffee mug"])
def test_labels_outrank_clicks_in_any_spelling_until_withdrawn(search, query):
    everything = search(query, 1000, cutoff=False)
    assert {"mug0", "mug1"}.isdisjoint(everything)
    assert "mug2" in everything
    assert search(query)[9] == "tomato"
    assert search(query, 3) == search(query)[:3]


def test_other_queries_and_single_sources_are_left_alone(search):
    assert "mug0" in search("mug", 20)
    assert search("coffee mug", 1, "bm25") == ["mug0"]


def test_a_missing_item_passes_the_cut_off_and_stands_for_its_product(search):
    assert search("lamp")[0] == "lampL"
    assert "007" in search("lamp")
    assert set(search("secretword")) == {f"mug{n}" for n in range(1, 11)}


def test_a_wrong_category_or_brand_is_out_however_many_it_has_unless_labelled(search):
    assert set(search("手机", 12)) == {f"phone{n}" for n in range(1, 12)} | {"case3"}
    assert "case3" in search("手机")
    assert search("手机 套")[0].startswith("case")


def test_synonyms_find_the_other_word_within_a_query(search):
    assert search("blue couches", 2) == [LONG_ID, "007"]
    assert search("西红柿", 1) == search("西红柿", 1, cutoff=False) == ["tomato"]


def test_rules_make_a_bounded_number_of_pairs_of_both_signs(corrected):
    pairs = {pair[:3] for pair in mined_pairs(corrected)}
    assert {("手机", "case7", False), ("手机", "phone0", False), ("手机", "case3", True)} < pairs
    assert {("西红柿", "tomato", True), ("couch", "007", True)} < pairs
    assert 7 <= sum(item.startswith("phone") and relevant for _, item, relevant in pairs) <= 8
    assert 8 <= sum(item.startswith("case") and not relevant for _, item, relevant in pairs) <= 9


def test_what_conflicts_or_cannot_hold_is_listed(corrected):
    assert sorted((corrected.stage("mine") / "problems.txt").read_text("utf-8").splitlines()) == [
        "rules.csv line 6: no item has the brand 'Nobody'",
        "theirs.csv line 10: '手机', item 'case3': holds as an exception to rules.csv line 2",
        "theirs.csv line 11: 'secretword', item 'mug0': "
        "10 items that were reported later fill the first page",
        "theirs.csv line 4: 'coffee mug', item 'mug1': overruled by theirs.csv line 5",
        "theirs.csv line 7: 'coffee mug', item 'gone': not in the catalog",
        "theirs.csv line 8: 'lamp', item 'lampM': "
        "one item of a product is shown, and theirs.csv line 9 names another",
    ]


def test_a_release_holds_no_labelled_query_as_text(corrected):
    assert not any(b"secretword" in content for content in contents(corrected.stage("bundle")).values())


@given(st.permutations(range(30)), st.integers(0, 30), st.sets(st.integers(0, 29), min_size=1, max_size=10))
def test_missing_items_reach_the_page_and_nothing_else_changes_order(products, length, reported):
    items, missing = 2 * np.array(products[:length], int), 2 * np.array(sorted(reported)) + 1
    verdicts = Verdicts(missing, np.full(len(missing), MISSING), [])
    ranked, scores = verdicts.with_missing(items, 1 / np.arange(1, length + 1), np.arange(60) // 2)
    assert set(missing) <= set(ranked[:10])
    assert [item for item in ranked if item not in missing] == [i for i in items if i + 1 not in missing]
    assert len(scores) == len(ranked) == len(set(ranked // 2))
    assert (np.diff(scores) < 0).all()


def test_label_records_any_text_and_refuses_an_unknown_item(here, capsys):
    theirs, path = (here.root / "theirs.csv").read_bytes(), here.corrections / "verdicts.jsonl"
    path.write_bytes(path.read_bytes().strip())
    assert main(["label", "--k\x1b=1", "007", "bad"]) == 0
    assert "\x1b" not in capsys.readouterr().out
    assert main(["label", "sofa", "7", "good"]) == main(["label", "?!", "007", "good"]) == 2
    assert "has no item '7'" in capsys.readouterr().err
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: record(here, Data(), f"={n}\n", "gone", "withdraw"), range(40)))
    queries = [json.loads(line)["query"] for line in path.read_text().splitlines()[2:]]
    assert sorted(queries) == sorted(["--k\x1b=1", *(f"={n}\n" for n in range(40))])
    assert (here.root / "theirs.csv").read_bytes() == theirs


def cells(path):
    return CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()


def test_review_offers_each_unvouched_pair_once_and_overwrites_nothing(here):
    assert main(["review", "--rows", "4"]) == 0
    first = (here.corrections / "review-0001.xlsx").read_bytes()
    assert main(["review"]) == 0
    assert (here.corrections / "review-0001.xlsx").read_bytes() == first
    one, two = (
        [(row[0], row[3]) for row in cells(here.corrections / f"review-000{n}.xlsx")[1:]] for n in (1, 2)
    )
    assert [query for query, _ in one[:3]] == ["coffee mug"] * 3
    assert ("=sofa", LONG_ID) in two
    assert not {*one, ("=sofa", "007"), ("coffee mug", "tomato")} & set(two)


def test_a_sheet_is_all_text_and_is_read_back_as_far_as_it_is_filled_in(here):
    pairs = [("=1+1", "007"), ("@连衣裙", LONG_ID), ("<r>a&b</r>", "007"), *[("later", "mug1")] * 30]
    path = write_sheet(here, [Doubt(1, query, "=cmd()\x07", item, "-") for query, item in pairs])
    assert b"<f>" not in zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")
    rows = cells(path)
    rows[1][2], rows[2][2], rows[3][2] = "Good", "bad", 1
    with xlsxwriter.Workbook(path, {"strings_to_formulas": False}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
    labels = pq.read_table(run_stages(here, last="validate", data=DATA).stage("validate") / "labels.parquet")
    assert [tuple(row.values())[:3] for row in labels.to_pylist()[-4:-1]] == [
        ("=1+1", "007", 1),
        ("@连衣裙", LONG_ID, 0),
        ("<r>a&b</r>", "007", 1),
    ]


def knowledge(root, setting, content):
    (root / "file").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_knowledge(root, Data(**{setting: "file"}))


def test_synonyms_may_be_separated_as_a_spreadsheet_saves_them(tmp_path):
    text = "tv;telly;;\ncouch\tcorner sofa\t\n番茄；西红柿\n土豆、洋芋 => 马铃薯\nq\\;a => faq\n"
    text += "r&amp;b => soul\n"
    assert [f"{rule.query}>{rule.value}" for rule in knowledge(tmp_path, "synonyms", text).rules] == [
        *("tv>telly", "telly>tv", "couch>corner sofa", "corner sofa>couch", "番茄>西红柿", "西红柿>番茄"),
        *("土豆>马铃薯", "洋芋>马铃薯", "q;a>faq", "r&b>soul"),
    ]


def test_synonyms_are_read_as_elasticsearch_reads_them(tmp_path):
    text = "\ufeff# x, y\r\n\r\ntv , telly\r\ni-pod, nano => ipod, mp3,\r\n1\\,000 => kilo\r\n😀, smile\r\n"
    text += "s(100000001,1,'o''clock',n,1,0).\ns(100000001,2,'hour',n,1,0).\n"
    assert [f"{rule.query}>{rule.value}" for rule in knowledge(tmp_path, "synonyms", text).rules] == [
        *("tv>telly", "telly>tv", "i-pod>ipod", "i-pod>mp3", "nano>ipod", "nano>mp3"),
        *("1,000>kilo", "o'clock>hour", "hour>o'clock"),
    ]


@pytest.mark.parametrize(
    ("setting", "content", "message"),
    [
        ("synonyms", "a, b\na => b => c\n", "file line 2: expected"),
        ("synonyms", "a =>\n", "file line 1: expected"),
        ("dictionary", b"a\n" + "连衣裙".encode("gbk"), "file line 2 is not UTF-8"),
        ("rules", "query,rule,value\nmug,wrong_colour,red\n", "file line 2: the rule is 'wrong_colour'"),
        ("rules", "query,rule,value\nmug,same,\n", "file line 2: the value is ''"),
        ("rules", "query,value\nmug,cup\n", "file line 1: no column 'rule'"),
    ],
)
def test_a_bad_line_is_named(tmp_path, setting, content, message):
    with pytest.raises(InputError, match=message):
        knowledge(tmp_path, setting, content)


def test_dvc_sees_a_change_to_synonyms_or_verdicts(here, monkeypatch):
    monkeypatch.setattr(fingerprint, "STAGES", ())
    before = contents(run_stages(here, "fingerprint", "fingerprint", data=DATA).stage("fingerprint"))
    (here.root / "synonyms.txt").write_text("cup, mug\n")
    record(here, Data(), "mug", "mug1", "withdraw")
    after = contents(run_stages(here, "fingerprint", "fingerprint", data=DATA).stage("fingerprint"))
    assert {name for name in after if after[name] != before[name]} == {"inputs.txt", "knowledge.txt"}


def test_a_user_dictionary_tells_a_word_from_a_longer_one(tmp_path):
    """Shoppers choose titles that have the query as a word, and 小米 is not one in 小米豆."""
    words = [
        "苹果",
        "香蕉",
        "桌子",
        "椅子",
        "电脑",
        "手表",
        "衬衫",
        "窗帘",
        "毛巾",
        "茶杯",
        "雨伞",
        "书包",
        "台灯",
        "枕头",
        "地毯",
        "镜子",
        "沙发",
        "冰箱",
    ]
    catalog = [("longer", "小米豆"), ("word", "小米 豆 包")]
    for word in words:
        catalog += [(f"{word}0", f"{word[0]} {word[1]} 豆"), (f"{word}1", f"{word} 豆 包")]
    shop = write_shop(tmp_path, catalog, [(f"{word} {n}", f"{word}1") for word in words for n in range(12)])
    (tmp_path / "words.txt").write_text("\ufeff小米豆 9 nz\nEdu Trust认证 2000\n", encoding="utf-8")
    gaps = []
    for data in ({}, {"dictionary": "words.txt"}):
        untrained = {"model": {"width": 8}, "train": {"warmup_epochs": 0, "epochs": 0}}
        run_stages(shop, last="bundle", data=data, evaluate={"min_searches": 20}, **untrained)
        scores = {found.item_id: found.score for found in Searcher(shop.stage("bundle")).search("小米")}
        gaps.append(scores["word"] / scores["longer"])
    assert gaps[1] > 2 * gaps[0]
    assert gaps[1] > 1
