"""Every kind of towers, through the same stages to a release."""

import json
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from shops import contents, ids, run_stages, write_shop, write_table
from teams import on_ranks

from clicktower import Searcher
from clicktower.cli.main import main
from clicktower.encoder import QueryEncoder
from clicktower.errors import InputError
from clicktower.models.lstm import WordReader
from clicktower.models.table import ITEM
from clicktower.params import read_settings
from clicktower.presets import PRESETS
from clicktower.readers import Markers
from clicktower.settings import Settings
from clicktower.tasks import embed, pretrained, train
from clicktower.tasks.chinese import cut_words, make_dictionary
from clicktower.tasks.editions import Edition, trained_editions
from clicktower.tasks.pretrain.masked import NOT_ASKED, hide_pieces
from clicktower.tasks.tables import Pairs, Searches, Texts
from clicktower.tasks.towers import embed_items, embed_queries, load_towers, to_bags
from clicktower.tasks.train.start import start_towers
from clicktower.token_table import QueryTable
from clicktower.tokens import Tokenizer
from clicktower.workspace import Workspace

# What shoppers type, and the word in the titles that they click: only training connects the two.
MEANS = {"番茄": "西红柿", "长裙": "连衣裙", "couch": "sofa", "cup": "mug"}
COLOURS = ["红色", "蓝色", "green"]
CATALOG = [
    (f"{word}{n}", f"{colour} {word}", "Acme") for word in MEANS.values() for n, colour in enumerate(COLOURS)
]
CLICKS = [
    (f"{colour} {query}"[skip:], f"{word}{n}")
    for query, word in MEANS.items()
    for n, colour in enumerate(COLOURS)
    for skip in (0, len(colour))
]
SHORT = {"warmup_epochs": 1, "epochs": 2, "negatives": 16}


def tiny_bert(folder):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"番茄西红柿长裙连衣色蓝雨伞"]
    pieces += ["couch", "sofa", "cup", "mug", "green", "acme", "a"]
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    model = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=len(pieces), **shape))
    vectors = model.get_input_embeddings().weight.detach()
    vectors[pieces.index("couch")] = vectors[pieces.index("sofa")]
    model.save_pretrained(folder)
    transformers.BertTokenizer({piece: n for n, piece in enumerate(pieces)}).save_pretrained(folder)


KINDS = {
    "dpsr-paper": PRESETS["dpsr-paper"] | {"train": PRESETS["dpsr-paper"]["train"] | {"epochs": 3}},
    "dssm": {"model": {"kind": "dssm"}, "train": SHORT},
    "lstm_dssm": {"model": {"kind": "lstm_dssm", "width": 32, "heads": 2}, "train": SHORT},
    "transformer": {
        "model": {"kind": "transformer"},
        "pretrain": {"model": "bert"},
        "train": {"epochs": 5, "negatives": 16, "learning_rate": 0.003},
    },
}


def small_shop(root, clicks=CLICKS, bert=True, **headers):
    if bert:
        tiny_bert(root / "bert")
    return write_shop(root, CATALOG, clicks, catalog_header="item_id,title,brand", **headers)


def copied(workspace, root):
    return Workspace(shutil.copytree(workspace.root, root))


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    root = tmp_path_factory.mktemp("kinds")
    validated = run_stages(small_shop(root / "validated"), last="validate")
    return {kind: run_stages(copied(validated, root / kind), "snapshot", **KINDS[kind]) for kind in KINDS}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_learns_what_shoppers_mean(shops, kind):
    searcher = Searcher.open(shops[kind].root)
    for query, word in MEANS.items():
        assert set(ids(searcher.search(query, 3, "dense"))) == {f"{word}{n}" for n in range(3)}
    assert list(searcher.search_many(["", " ！", "\ud800"])) == [[], [], []]
    assert ids(searcher.search("sofa " * 500, 1))[0].startswith("sofa")


@pytest.mark.parametrize("kind", KINDS)
def test_searching_gives_the_vectors_that_training_did(shops, kind):
    prepared, towers = shops[kind].stage("prepare"), Edition.FINAL.towers(shops[kind])
    texts = pq.read_table(prepared / "queries.parquet")["text"].to_pylist()
    trained = embed_queries(load_towers(towers).float(), Texts.load(prepared / "query_bags"))
    encoder, tokenizer = QueryEncoder(towers), Tokenizer.load(prepared / "tokenizer")
    np.testing.assert_allclose(encoder.encode(texts, tokenizer(texts)), trained, atol=1e-4)
    np.testing.assert_allclose(encoder.encode(texts[:1], tokenizer(texts[:1])), trained[:1], atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_rerun_elsewhere_gives_the_same_bytes(shops, kind, tmp_path):
    again = run_stages(copied(shops[kind], tmp_path / "b"), "pretrain", "bundle", **KINDS[kind])
    assert contents(again.stage("bundle")) == contents(shops[kind].stage("bundle"))


@pytest.mark.parametrize("kind", KINDS)
def test_two_ranks_learn_and_embed_what_one_process_does(shops, kind, tmp_path, monkeypatch):
    settings, vectors, one_at_a_time = Settings(**KINDS[kind]), [], threading.Lock()
    settings = replace(
        settings, train=replace(settings.train, epochs=1, catch_up_epochs=0, precision="float32")
    )

    def start(*arguments):
        with one_at_a_time:  # these ranks share torch's random numbers, so there is no dropout either
            towers = start_towers(*arguments)
        for layer in towers.modules():
            if isinstance(layer, torch.nn.Dropout):
                layer.p = 0.0
        return towers

    monkeypatch.setattr(train, "start_towers", start)
    for size in (1, 2):
        shop = copied(shops[kind], tmp_path / str(size))
        for stage in (train, embed):
            shutil.rmtree(shop.stage(stage.__name__.rpartition(".")[2]))
            on_ranks(size, partial(stage.work, shop, settings))
        vectors.append(np.load(Edition.FINAL.vectors(shop)))
    np.testing.assert_allclose(*vectors, atol=0.02)


def test_the_transformer_runs_in_mixed_precision(shops):
    shop = shops["transformer"]
    towers, items = load_towers(Edition.FINAL.towers(shop)), Texts.load(shop.stage("prepare") / "item_bags")
    exact, towers.precision = embed_items(towers, items), torch.bfloat16
    mixed = towers.embed(to_bags(items, towers), ITEM)
    assert mixed.dtype == torch.float32 and 0 < (mixed - exact).abs().max() < 0.02
    mixed[:, 0].sum().backward()
    assert {part.grad.dtype for part in towers.parameters() if part.grad is not None} == {torch.float32}


def test_no_kind_needs_torch_transformers_or_jieba_to_search(shops):
    script = """if True:
        import sys, clicktower
        assert all(clicktower.Searcher.open(root).search("红色番茄", mode="dense") for root in sys.argv[1:])
        assert not {"torch", "transformers", "jieba"} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script, *(shop.root for shop in shops.values())], check=True)


@pytest.fixture(scope="module")
def dictionary():
    return make_dictionary()


@given(
    parts=st.lists(
        st.sampled_from(["连衣裙", "南京市", "长江", "大桥", "苹果", "手机壳", "的", "鿕", "长"]), min_size=2
    )
)
def test_searching_cuts_words_as_jieba_does(dictionary, parts):
    assert dictionary.cut("".join(parts)) == list(cut_words("".join(parts)))


def test_the_lstm_reads_order_and_stops_at_the_last_real_word():
    torch.manual_seed(0)
    reader, words = WordReader(4), torch.randn(6, 4)
    for part in reader.parameters():
        part.detach().normal_()
    found = reader.ragged(words, torch.tensor([0, 3, 3, 4, 0]), torch.tensor([3, 0, 1, 2, 2]))
    alone = [
        reader(text[None], torch.tensor([len(text)]))[0] for text in (words[:3], words[4:], words[4:].flip(0))
    ]
    assert torch.allclose(found[[0, 3]], torch.stack(alone[:2]), atol=1e-5)
    assert not torch.allclose(alone[1], alone[2], atol=1e-2)
    assert not found[1].any()


@given(st.lists(st.lists(st.integers(5, 20), min_size=1, max_size=9), min_size=1, max_size=5))
def test_masking_asks_for_some_of_each_texts_own_pieces_and_changes_no_other(texts):
    markers = Markers([2], [3], 0)
    pieces = markers.wrap(texts)[0]
    shown, _, answers = hide_pieces(texts, markers, 4, np.random.default_rng(0))
    asked = answers != NOT_ASKED
    assert asked.any(1).all() and (answers[asked] >= 5).all()
    assert np.array_equal(np.where(asked, answers, shown), pieces)


FURTHER = {
    "model": {"kind": "lstm_dssm", "width": 16},
    "pretrain": {"model": "bert", "epochs": 1},
    "train": {"warmup_epochs": 0, "epochs": 0},
}


@pytest.mark.parametrize("timed", [True, False])
def test_the_snapshot_is_frozen_and_shares_no_search_with_the_held_out_ones(tmp_path, timed):
    rows = [(1_770_000_000 + 60 * n, f"cup {n}", "mug0") for n in range(400)]
    shop = small_shop(tmp_path, rows, header=f"{'timestamp' if timed else 'note'},query,item_id")
    run_stages(shop, last="snapshot", **FURTHER)
    frozen = contents(shop.stage("snapshot"))
    seen = set(pq.read_table(tmp_path / "data/raw/snapshot.parquet")["text"].to_pylist())
    assert len(seen) == 200 + len(CATALOG)

    # Another seed and larger shares would hold out searches that the snapshot has.
    other = {"seed": 1, "prepare": {"test_share": 0.3, "validation_share": 0.6}}
    run_stages(shop, "snapshot", "snapshot", **FURTHER, **other)
    assert contents(shop.stage("snapshot")) == frozen
    prepared = run_stages(shop, "prepare", "prepare", **other).stage("prepare")
    texts = pq.read_table(prepared / "queries.parquet")["text"]
    held_out = np.concatenate(
        [Searches.load(prepared / "searches" / s).queries for s in ("validation", "test")]
    )
    assert len(held_out) == 200
    assert not seen & set(texts.take(held_out).to_pylist())

    run_stages(
        shop,
        "snapshot",
        "snapshot",
        **FURTHER | {"pretrain": FURTHER["pretrain"] | {"snapshot": "new.parquet"}},
        **other,
    )
    assert contents(shop.stage("snapshot")) != frozen


def test_words_start_from_the_further_trained_bert_even_if_newer_than_the_snapshot(tmp_path):
    shop = run_stages(small_shop(tmp_path, [("cup", "mug0")]), last="pretrain", **FURTHER)
    original = (
        transformers.AutoModel.from_pretrained(tmp_path / "bert").get_input_embeddings().weight.detach()
    )
    assert 0 < np.abs(np.load(shop.stage("pretrain") / "piece_vectors.npy") - original.numpy()).max() < 0.01
    write_table(tmp_path / "data/raw/clicks/later.csv", [("couch", "mug0")], "query,item_id")
    run_stages(shop, last="snapshot", **FURTHER)
    run_stages(shop, "prepare", "train", **FURTHER)
    rows = json.loads((shop.stage("prepare") / "vocabulary/spellings.json").read_text())
    vectors = QueryTable.load(Edition.FINAL.towers(shop) / "table").vectors.astype(float)
    couch, sofa, mug = (vectors[rows[word]] for word in ("couch", "sofa", "mug"))
    assert couch @ sofa > 0.99 > 0.7 > couch @ mug


def test_a_missing_extra_or_folder_is_named_before_any_work(tmp_path, monkeypatch):
    def check(name):
        settings = Settings(model={"kind": "transformer"}, pretrain={"model": name})
        return pretrained.model_files(Workspace(tmp_path), settings)

    with pytest.raises(InputError, match="not a model's folder"):
        check("./typo")
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"\.\[transformer\]"):
        check("./typo")


def test_unclicked_results_are_negatives_and_without_catching_up_there_is_one_edition(tmp_path):
    shown = [("mug0", 1), ("mug1", 0), ("mug2", 0)]
    rows = [(1_770_000_000 + n, "cup", item, clicked) for n in range(200) for item, clicked in shown]
    rows += [(1_770_000_000, "cup", "mug2", 1), (1_780_000_000, "cup", "sofa0", 0)]
    shop = small_shop(tmp_path, rows, bert=False, header="timestamp,query,item_id,clicked")
    scores = []
    for count in (0, 1):
        # Each other negative is an in-batch click on the same query, and so does not count.
        short = SHORT | {"unclicked_negatives": count, "catch_up_epochs": 0, "alpha": 0.0, "temperature": 0.5}
        run_stages(shop, "prepare" if count else "validate", model={"kind": "dssm"}, train=short)
        scores.append({r.item_id: r.score for r in Searcher.open(shop.root).search("cup", 12, "dense")})
    assert scores[1]["mug0"] - scores[1]["mug1"] > scores[0].get("mug0", 0) - scores[0].get("mug1", 0) + 0.3
    assert len(Pairs.load(shop.stage("prepare") / "clicks/unclicked/train").items) == 1
    assert trained_editions(shop) == [Edition.FINAL]


def test_init_writes_a_preset_and_refuses_an_unknown_one(tmp_path, capsys):
    raw = write_shop(tmp_path, [("a", "mug")], [("cup", "a")]).root / "data/raw"
    tables = ["--catalog", str(raw / "catalog.csv"), "--clicks", str(raw / "clicks")]
    for name in PRESETS:
        assert main(["init", str(tmp_path / name), *tables, "--preset", name]) == 0
    paper = read_settings(tmp_path / "dpsr-paper/params.yaml")
    assert (paper.model.width, paper.train.loss, paper.train.margin, paper.train.batch_size) == (
        64,
        "hinge",
        0.1,
        64,
    )
    assert read_settings(tmp_path / "dssm/params.yaml").filled().model.layers == (300, 300)
    assert main(["init", str(tmp_path / "other"), *tables, "--preset", "dsm"]) == 2
    assert "lstm-dssm" in capsys.readouterr().err
    assert not (tmp_path / "other").exists()
