"""The gradients that are written out, against autograd's."""

import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from clicktower.models import gradients
from clicktower.models.gradients import Cosines, CrossEntropy, Normalizing, Pooling, weighted_sums
from clicktower.models.optimizer import Adagrad

PRECISIONS = pytest.mark.parametrize(("precision", "error"), [(torch.float32, 1e-4), (torch.bfloat16, 0.02)])


def assert_same(ours, plain, *shapes, error=1e-4):
    """In results, and in the gradients of a random mix of them, to that share of the largest number."""
    found = []
    for function in (ours, plain):
        torch.manual_seed(0)
        inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
        results = function(*inputs)
        results = results if isinstance(results, tuple) else (results,)
        sum((result * torch.randn(result.shape)).sum() for result in results).backward()
        found.append([*results, *(tensor.grad.to_dense() for tensor in inputs)])
    for actual, expected in zip(*found, strict=True):
        scale = max([1.0, *expected.abs().flatten().tolist()])
        torch.testing.assert_close(actual.float(), expected, atol=error * scale, rtol=0)


@given(texts=st.lists(st.lists(st.integers(0, 6), max_size=5), min_size=1, max_size=5))
def test_pooling(texts):
    rows = torch.tensor([row for text in texts for row in text], dtype=torch.long)
    offsets = torch.tensor([0, *map(len, texts)]).cumsum(0)
    assert_same(
        lambda table, weights: Pooling.apply(table, rows, offsets, weights),
        lambda table, weights: weighted_sums(table, rows, offsets, weights),
        (7, 3 * gradients.STRIP),
        (len(rows),),
    )


def test_the_kernels_train_a_table_as_torch_does_and_leave_its_threads_alone(monkeypatch):
    rows, offsets, threads = (
        torch.tensor([4, 1, 4, 0, 6]),
        torch.tensor([0, 2, 2, 5]),
        torch.get_num_threads(),
    )

    def trained(large, threads):
        monkeypatch.setattr(gradients, "LARGE_TABLE", large)
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        table = torch.randn(7, 2 * gradients.STRIP, requires_grad=True)
        optimizer = Adagrad([(table, 0.5)])
        for _ in range(3):
            gradients.trained_sums(table, rows, offsets, torch.rand(5)).sin().sum().backward()
            optimizer.step()
        assert torch.get_num_threads() == threads
        return table

    try:
        alone, several, plain = trained(0, 1), trained(0, 3), trained(10**6, 1)
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(alone, several)
    torch.testing.assert_close(alone, plain)


@PRECISIONS
@pytest.mark.parametrize(("heads", "first", "count"), [(1, 0, 4), (3, 1, 2), (2, 3, 0)])
def test_cosines(precision, error, heads, first, count):
    chosen, shared = slice(first, first + count), torch.tensor([0, 1, 5, 6])
    assert_same(
        lambda queries, items: Cosines.apply(queries, items, chosen, shared, precision, False),
        lambda queries, items: ((queries[:count] * items[chosen, None]).sum(2), queries @ items[shared].T),
        (4, heads, 8),
        (9, 8),
        error=error,
    )


def test_drawn_products_are_close_where_a_softmax_made_the_slopes():
    torch.manual_seed(0)
    left, right, slopes = torch.randn(200, 16), torch.randn(500, 16), (4 * torch.randn(200, 500)).softmax(1)
    slopes[::2] *= -1
    slopes[7] = 0
    found = gradients.drawn_products(slopes, left, right)
    for drawn, exact in zip(found, (slopes @ right, slopes.T @ left), strict=True):
        assert (drawn - exact).norm() < 0.25 * exact.norm()
    assert not found[0][7].any()
    totals = gradients.drawn_products(slopes, left, torch.ones(500, 1))[0]
    torch.testing.assert_close(totals[:, 0], slopes.sum(1))


def test_normalizing_long_short_and_zero_vectors():
    lengths = torch.tensor([[3.0], [0.05], [0.0]])
    assert_same(
        lambda vectors: Normalizing.apply(vectors * lengths, 0.5),
        lambda vectors: F.normalize(vectors * lengths, eps=0.5),
        (3, 8),
    )


def test_cross_entropy():
    rates, barred = torch.rand(3, 5), torch.tensor([0, -torch.inf, 0, 0])

    def plain(positive, negatives):
        logits = torch.cat([positive[:, None], negatives + barred], dim=1) / 0.2 - rates
        return F.cross_entropy(logits, torch.zeros(3, dtype=torch.long))

    assert_same(
        lambda positive, negatives: CrossEntropy.apply(positive, negatives + barred, 0.2, rates),
        plain,
        (3,),
        (3, 4),
    )


def test_kernels_round_alike_when_just_compiled_and_when_loaded(tmp_path):
    program = """if True:
        import torch, xxhash
        from clicktower.models.row_kernels import pooling_gradients
        torch.manual_seed(0)
        table, rows, offsets = torch.randn(50, 128), torch.randint(50, (900,)), torch.arange(31) * 30
        for part in pooling_gradients(table, rows, offsets, torch.rand(900), torch.randn(30, 128)):
            print(xxhash.xxh32_hexdigest(part.numpy().tobytes()))
    """
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (subprocess.check_output([sys.executable, "-c", program], env=environment) for _ in "12")
    assert list(tmp_path.rglob("*.nbc"))
    assert first == second
