import math

import numpy as np
import pytest
import torch
from torch.optim.adagrad import adagrad

from clicktower.encoder import QueryEncoder
from clicktower.models.dpsr import soft_score
from clicktower.models.losses import hinge_loss, softmax_loss
from clicktower.models.optimizer import Adagrad
from clicktower.models.table import ITEM, QUERY
from clicktower.settings import Model
from clicktower.settings.kinds import filled
from clicktower.tasks.fingerprint import fingerprint
from clicktower.tasks.tables import Texts, Vocabulary
from clicktower.tasks.towers import embed_items, embed_queries, load_towers, new_towers, save_towers, to_bags
from clicktower.tokens import Kind, Tokens

VOCABULARY = Vocabulary(
    keys=np.arange(10, 16, dtype=np.uint64),
    rows=np.arange(6, dtype=np.int32),
    kinds=np.array([Kind.CHARACTER] * 4 + [Kind.TRIGRAM, Kind.FIELD], np.uint8),
    idf=np.array([1, 4, 9, 1, 4, 1], np.float32),
    in_catalog=np.array([True, True, True, False, True, True]),
)
TEXTS = Texts(np.array([0, 2, 5]), np.array([0, 1, 1, 2, 4]), np.array([0, 1, 0, 1, 2]))


def test_softmax_loss_on_paper():
    # At temperature 0.5 the logits are (2, 1, 0) and (0, 0), as -inf does not count.
    loss = softmax_loss(torch.tensor([1.0, 0.0]), torch.tensor([[0.5, 0.0], [0.0, -math.inf]]), 0.5)
    assert loss.item() == pytest.approx((0.40761 + 0.69315) / 2, abs=1e-5)


def test_logq_correction_on_paper():
    # Equal scores, and a negative sampled 4 times as often: the positive gets 1 / (1 + 1/4).
    loss = softmax_loss(torch.zeros(1), torch.zeros(1, 1), 0.05, torch.tensor([[1.0, 4.0]]).log())
    assert loss.item() == pytest.approx(0.22314, abs=1e-5)


def test_hinge_loss_on_paper():
    # Shortfalls from a margin of 0.1: (0.05, 0.3, 0) and (0.1, none, 0).
    negatives = torch.tensor([[0.45, 0.7, 0.1], [0.2, -math.inf, 0.0]])
    assert hinge_loss(torch.tensor([0.5, 0.2]), negatives, 0.1).item() == pytest.approx((0.35 + 0.1) / 2)


def test_corrected_hinge_loss_on_paper():
    # Sampled 1 and 3 times, the two negatives that count weigh 1.5 and 0.5.
    negatives, rates = torch.tensor([[0.6, 0.8, -math.inf]]), torch.tensor([[9.0, 1.0, 3.0, 1.0]]).log()
    assert hinge_loss(torch.tensor([0.5]), negatives, 0.1, rates).item() == pytest.approx(
        1.5 * 0.2 + 0.5 * 0.4
    )


def test_soft_score_on_paper():
    # softmax((0.8, 0.2) / 0.3) is (0.8808, 0.1192).
    cosines = torch.tensor([[0.8, 0.2]])
    assert soft_score(cosines, 0.3).item() == pytest.approx(0.72848, abs=1e-5)
    assert soft_score(cosines, 0.001).item() == pytest.approx(0.8)


def test_rowwise_adagrad_on_paper():
    table = torch.nn.Parameter(torch.zeros(3, 2))
    optimizer = Adagrad([(table, 0.1)])
    for _ in range(2):
        torch.nn.functional.embedding(torch.tensor([1]), table, sparse=True).backward(
            torch.tensor([[3.0, 4.0]])
        )
        optimizer.step()
    moved = 0.1 / 5 + 0.1 / math.sqrt(50)
    assert table.flatten().tolist() == pytest.approx([0, 0, -3 * moved, -4 * moved, 0, 0])


def test_dense_adagrad_matches_torch():
    ours, theirs = torch.nn.Parameter(torch.tensor([1.0, -2.0])), torch.tensor([1.0, -2.0])
    optimizer, state = Adagrad([(ours, 0.1)]), ([torch.zeros(2)], [torch.zeros(())])
    for _ in range(3):
        ours.grad = 2 * ours.detach()
        optimizer.step()
        # torch.optim.Adagrad runs this, after seconds of imports.
        adagrad([theirs], [2 * theirs], *state, lr=0.1, weight_decay=0, lr_decay=0, eps=1e-10, maximize=False)
    assert torch.allclose(ours, theirs)


def test_pooling_weighs_tokens_by_root_idf_and_kind():
    towers = new_towers(VOCABULARY, Model(width=8, layers=()))
    rows = towers.table.vectors.detach()
    expected = torch.stack([rows[0] + 2 * rows[1], 2 * rows[1] + 3 * rows[2] + 2 * 0.45 * rows[4]])
    for side in (QUERY, ITEM):
        assert torch.allclose(towers.table.pool(to_bags(TEXTS, towers), side), expected, atol=1e-6)
    assert rows.any(1).tolist() == [True, True, True, False, True, False]


def test_the_tables_gradient_is_sparse_with_each_row_once():
    towers = new_towers(VOCABULARY, Model(width=8, layers=()))
    bags = to_bags(TEXTS, towers)
    queries, items = towers.table(bags, bags)
    (queries.sum() + items.sum()).backward()
    gradient = towers.table.vectors.grad
    assert gradient._indices().flatten().tolist() == [0, 1, 2, 4]
    assert gradient._values()[:, 0].tolist() == pytest.approx([2, 8, 6, 1.8])


@pytest.mark.parametrize("settings", [Model(width=8), Model(width=8, heads=3, layers=(6, 5))])
def test_saved_towers_give_the_same_vectors_with_and_without_torch(settings, tmp_path):
    torch.manual_seed(0)
    settings = filled(settings, "dpsr")
    towers = new_towers(VOCABULARY, settings)
    with torch.no_grad():
        for parameter in towers.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    save_towers(towers, VOCABULARY, settings, tmp_path)

    # A repeated token, an unknown one, and a third query with nothing known.
    tokens = Tokens(
        np.array([0, 4, 7, 8]), np.array([10, 11, 11, 99, 11, 12, 14, 99], np.uint64), np.zeros(8)
    )
    served = QueryEncoder(tmp_path).encode(["", "", ""], tokens)
    assert served.shape == (3, settings.heads, 8)
    np.testing.assert_allclose(served[:2], embed_queries(towers, TEXTS), atol=2e-3)
    np.testing.assert_allclose(
        np.linalg.norm(served, axis=2), [[1] * settings.heads] * 2 + [[0] * settings.heads], 1e-5
    )
    np.testing.assert_allclose(
        embed_items(load_towers(tmp_path), TEXTS), embed_items(towers, TEXTS), atol=2e-3
    )


@pytest.mark.parametrize("stage", ["train", "embed"])
def test_the_stages_that_load_torch_do_not_load_faiss(stage):
    assert {"torch", "faiss"} & set(fingerprint(stage)) == {"torch"}
