import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from teams import on_ranks

from clicktower.settings import Model, Train
from clicktower.settings.kinds import filled
from clicktower.tasks.ahead import ahead
from clicktower.tasks.examples import Examples
from clicktower.tasks.tables import Clicks, Supervision, Texts, Vocabulary
from clicktower.tasks.team import ALONE
from clicktower.tasks.towers import embed_items, embed_queries, new_towers
from clicktower.tasks.train import sampler as sampler_module
from clicktower.tasks.train.objective import batch_loss
from clicktower.tasks.train.sampler import Sampler
from clicktower.tasks.train.trainer import Trainer

A, B, C, D = range(4)
SIZE = 12
# Query i is token i, and item i is token SIZE + i.
QUERIES, ITEMS = (
    Texts(np.arange(SIZE + 1), np.arange(SIZE) + start, np.zeros(SIZE, int)) for start in (0, SIZE)
)


def sampler_for(clicks, mined=(), groups=None, **settings):
    queries, items = np.array(clicks, np.int32).reshape(-1, 2).T
    mined_queries, mined_items, relevant = np.array(sorted(mined), np.int32).reshape(-1, 3).T
    examples = Examples(
        Clicks(queries, items, np.ones(len(items)), np.ones(len(items))),
        Supervision(mined_queries, mined_items, relevant > 0, np.ones(len(relevant), bool)),
        np.arange(SIZE) if groups is None else np.array(groups),
        SIZE,
        label_weight=3.0,
    )
    return Sampler(examples, QUERIES, ITEMS, filled(Train(**settings), "dpsr"), seed=0)


def whole_batch(sampler):
    return sampler.click_batch(np.arange(len(sampler.examples)))


def negatives(batch):
    """For each query of the batch, the items that count against it."""
    mined = iter(batch.item_rows[len(batch.item_rows) - batch.mined.sum() :])
    return [
        {*batch.item_rows[batch.shared[allowed]], *(next(mined) for _ in range(slots.sum()))}
        for allowed, slots in zip(batch.allowed, batch.mined, strict=True)
    ]


def small_towers(**settings):
    torch.manual_seed(0)
    ones = np.ones(2 * SIZE, np.float32)
    vocabulary = Vocabulary(None, None, np.zeros(2 * SIZE, np.uint8), ones, ones > 0)
    return new_towers(vocabulary, filled(Model(width=16, **settings), "dpsr"))


def cosines(towers):
    return (embed_queries(towers, QUERIES) @ embed_items(towers, ITEMS).T).amax(1).numpy()


def test_an_item_clicked_for_two_queries_is_a_negative_for_neither():
    assert negatives(whole_batch(sampler_for([(0, A), (1, A), (2, C)], alpha=0.0))) == [{C}, {C}, {A}]


def test_a_querys_other_clicks_are_not_its_negatives():
    assert negatives(whole_batch(sampler_for([(0, A), (0, B), (1, B)], alpha=0.0))) == [set(), set(), {A}]


def test_sizes_of_one_product_are_never_each_others_negatives():
    groups = [A, A, *range(2, SIZE)]
    sampler = sampler_for([(0, A), (1, B), (2, C)], mined=[(0, B, 0)], groups=groups, alpha=0.0)
    assert negatives(whole_batch(sampler)) == [{C}, {C}, {A, B}]
    assert negatives(sampler.title_batch(np.array([A, B, C]))) == [{C}, {C}, {A, B}]


@given(
    st.sets(st.tuples(st.integers(0, 3), st.integers(0, SIZE - 1)), min_size=1),
    st.lists(st.integers(0, SIZE - 1), min_size=SIZE, max_size=SIZE),
    st.sampled_from([0.0, 0.3, 1.0]),
)
def test_no_positive_is_ever_a_negative(clicks, groups, alpha):
    clicks = sorted(clicks)
    batch = whole_batch(sampler_for(clicks, groups=groups, alpha=alpha))
    for (query, _), against in zip(clicks, negatives(batch), strict=True):
        assert not {groups[item] for item in against} & {groups[item] for q, item in clicks if q == query}


@pytest.mark.parametrize(
    ("alpha", "uniform", "in_batch"), [(0.0, 0, 8), (0.25, 2, 6), (0.75, 6, 2), (1.0, 8, 0)]
)
def test_alpha_is_the_share_of_uniform_negatives(alpha, uniform, in_batch):
    batch = whole_batch(sampler_for([(i, i) for i in range(10)], alpha=alpha, negatives=8))
    assert ((batch.shared >= 10).sum(), (batch.shared < 10).sum()) == (uniform, in_batch)


def test_a_negative_label_cancels_clicks_and_a_positive_one_adds_an_example():
    examples = sampler_for([(0, A), (0, B)], mined=[(0, B, 0), (1, C, 1)]).examples
    assert list(zip(examples.queries, examples.items, examples.weights, strict=True)) == [
        (0, A, 1),
        (1, C, 3),
    ]
    assert examples.negatives.items.tolist() == [B]


@pytest.mark.parametrize("loss", ["softmax", "hinge"])
def test_a_batchs_loss_is_the_one_worked_out_from_its_cosines(loss, monkeypatch):
    monkeypatch.setattr(sampler_module, "ITEM_DROPOUT", 0)
    sampler = sampler_for(
        [(0, A), (1, B)], mined=[(0, D, 0)], alpha=0.0, loss=loss, margin=2.0, temperature=0.5
    )
    towers = small_towers()
    score = cosines(towers)
    gaps = [score[0, [B, D]] - score[0, A], score[1, [A]] - score[1, B]]
    expected = [(2 + gap).sum() if loss == "hinge" else np.log1p(np.exp(gap / 0.5).sum()) for gap in gaps]
    assert batch_loss(towers, whole_batch(sampler), sampler.settings).item() == pytest.approx(
        np.mean(expected), 1e-5
    )


@pytest.mark.parametrize("clicks", [[(0, A)], []])
def test_a_mined_negative_is_pushed_away_whether_or_not_its_query_has_clicks(clicks):
    sampler, towers = sampler_for(clicks, mined=[(0, D, 0)], alpha=0.0), small_towers()
    with torch.no_grad():
        towers.table.vectors[SIZE + D] = towers.table.vectors[0] + 0.3 * towers.table.vectors[1]
    assert cosines(towers)[0, D] > 0.9
    Trainer(towers, sampler.settings).fit("epoch", sampler, 10)
    assert cosines(towers)[0, D] < 0.3


@pytest.mark.parametrize("loss", ["softmax", "hinge"])
@pytest.mark.parametrize("model", [{}, {"heads": 3, "layers": (8,)}])
def test_training_puts_each_querys_item_first(loss, model):
    sampler, towers = sampler_for([(i, i) for i in range(SIZE)], loss=loss), small_towers(**model)
    Trainer(towers, sampler.settings).fit("epoch", sampler, 10)
    assert cosines(towers).argmax(1).tolist() == list(range(SIZE))


def test_early_stopping_ends_at_the_best_epoch():
    sampler, towers = sampler_for([(i, i) for i in range(SIZE)], patience=2), small_towers()
    scores, snapshots = iter([0.3, 0.5, 0.4, 0.5, 0.9]), []

    def validation(towers):
        snapshots.append(cosines(towers))
        return next(scores)

    curve = Trainer(towers, sampler.settings).fit("epoch", sampler, 8, validation)
    assert [point["epoch"] for point in curve] == [1, 2, 3, 4]
    assert np.array_equal(cosines(towers), snapshots[1])
    assert not np.array_equal(snapshots[1], snapshots[3])


@pytest.mark.parametrize(
    ("clicks", "settings", "model"),
    [
        ([(0, A)], {}, {}),  # fewer queries than ranks
        ([(i % 7, i) for i in range(9)], {}, {}),
        ([(i % 7, i) for i in range(9)], {"loss": "hinge"}, {"heads": 2, "layers": (8,)}),
    ],
)
def test_three_ranks_get_the_loss_and_gradients_of_one_process(clicks, settings, model):
    sampler = sampler_for(
        clicks, mined=[(0, D, 0), (5, A, 0), (5, B, 0), (9, C, 0)][: len(clicks)], **settings
    )
    batch, start = whole_batch(sampler), small_towers(**model)

    def step(team):
        towers = copy.deepcopy(start)
        loss = batch_loss(towers, batch, sampler.settings, team)
        loss.backward()
        team.add_gradients(towers.parameters())
        return [team.add_up(loss.detach()), *(part.grad.to_dense() for part in towers.parameters())]

    for found in on_ranks(3, step):
        torch.testing.assert_close(found, step(ALONE), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("count", [0, 1, 5])
def test_batches_made_ahead_for_a_gpu_are_those_that_a_cpu_gets(count):
    found = [
        list(ahead(np.random.default_rng(0).integers, range(10, 10 + count), torch.device(device)))
        for device in ("cuda", "cpu")
    ]
    assert found[0] == found[1]
    assert len(found[0]) == count
