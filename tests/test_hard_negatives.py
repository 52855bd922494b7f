import numpy as np
import pytest
import torch

from clicktower.arrays import offsets_of
from clicktower.settings import Model, Train
from clicktower.settings.kinds import filled
from clicktower.tasks.examples import Examples
from clicktower.tasks.tables import Clicks, Supervision, Texts, Vocabulary
from clicktower.tasks.towers import embed_items, embed_queries, new_towers
from clicktower.tasks.train import hard_negatives
from clicktower.tasks.train.hard_negatives import Guard, Miner
from clicktower.tasks.train.sampler import Sampler
from clicktower.tasks.train.trainer import Trainer

WORDS = np.ones(300, bool)


def texts(*rows):
    tokens = np.concatenate(rows)
    return Texts(offsets_of(np.array([len(row) for row in rows])), tokens, np.zeros(len(tokens), int))


def examples(clicks, groups, query_count):
    queries, items = np.array(clicks).T
    nothing, ones = np.zeros(0, int), np.ones(len(items))
    mined = Supervision(nothing, nothing, nothing > 0, nothing > 0)
    return Examples(Clicks(queries, items, ones, ones), mined, np.array(groups), query_count, 1.0)


@pytest.mark.parametrize("block", [1, 1000])
def test_what_may_be_relevant_is_no_negative(block, monkeypatch):
    monkeypatch.setattr(hard_negatives, "PAIR_BLOCK", block)
    queries = texts([1, 2, 3], [1, 2, 3, 4], [1, 9])
    titles = {
        "clicked": [10, 11, 12, 13, 14],
        "another size of it": [20],
        "nearly its title": [10, 11, 12, 13, 14, 15],
        "clicked for a near query": [30],
        "has every word": [1, 2, 3, 40],
        "clicked for another query": [50],
        "has some words": [1, 2, 10, 11],
    }
    guard = Guard(
        examples([(0, 0), (1, 3), (2, 5)], [0, 0, 2, 3, 4, 5, 6], 3), queries, texts(*titles.values()), WORDS
    )
    assert guard.suspects(np.zeros(7, int), np.arange(7)).tolist() == [True] * 5 + [False] * 2


def test_mining_in_blocks_takes_the_asked_ranks_and_training_uses_them(monkeypatch):
    for name, size in (("QUERY_CHUNK", 4), ("QUERY_BLOCK", 3), ("ITEM_BLOCK", 17)):
        monkeypatch.setattr(hard_negatives, name, size)
    torch.manual_seed(0)
    vocabulary = Vocabulary(None, None, np.zeros(300, np.uint8), np.ones(300, np.float32), WORDS)
    towers = new_towers(vocabulary, Model(width=16, layers=()))
    queries, items = texts(*np.arange(10)[:, None]), texts(*np.arange(100, 200)[:, None])
    clicks = examples([(n, n) for n in range(10)], range(100), 10)
    miner = Miner(clicks, queries, items, WORDS, (21, 26))
    pool = miner.mine(towers, np.random.default_rng(0))
    ranked = (embed_queries(towers, queries)[:, 0] @ embed_items(towers, items).T).argsort(descending=True)
    for query, found in enumerate(np.split(pool.items, pool.offsets[1:-1])):
        assert set(found) == set(ranked[query, 20:26].tolist()) - {query}
    assert not len(
        Miner(clicks, queries, items, WORDS, (101, 500)).mine(towers, np.random.default_rng(0)).items
    )

    sampler = Sampler(clicks, queries, items, filled(Train(hard_negatives=2), "dpsr"), 0)
    sampler.miner = miner
    Trainer(towers, sampler.settings).fit("epoch", sampler, 2)
    assert sampler.click_batch(np.arange(10)).mined.sum(1).tolist() == [2] * 10
