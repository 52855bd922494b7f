"""The compiled loops, against NumPy and against torch's gradients."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from clicktower.arrays import offsets_of, read_only, top
from clicktower.kernels import kernel
from clicktower.kernels import matcher as net
from clicktower.kernels.codes import products, to_whole
from clicktower.kernels.postings import BLOCK
from clicktower.lexical import LexicalIndex, idf
from clicktower.selection import Selection
from clicktower.tasks.match.training import gradient_of
from clicktower.tasks.numbering import Numbering
from clicktower.terms import HABITS


@given(st.lists(st.lists(st.integers(0, 2**64 - 1) | st.integers(0, 9), max_size=40), max_size=6))
def test_keys_are_numbered_in_the_order_first_seen(blocks):
    numbering, seen = Numbering(), list(dict.fromkeys(key for block in blocks for key in block))
    for block in blocks:
        assert numbering(np.array(block, np.uint64)).tolist() == [seen.index(key) for key in block]
    assert numbering.keys().tolist() == seen


@given(
    st.integers(0, 99),
    st.sampled_from([1, 63, 65, BLOCK, 2 * BLOCK + 17]),
    st.sampled_from([1, 10, 3000]),
    st.booleans(),
)
def test_bm25_finds_what_numpy_finds_ties_included(seed, size, k, filtered):
    random = np.random.default_rng(seed)
    table = random.integers(1, 3, (4, size)) * (random.random((4, size)) < random.random((4, 1)) ** 3)
    table[:, -1] = 1
    postings, keys = csr_array(table.astype(np.float32)), np.arange(4, dtype=np.uint64)
    arrays = (
        keys,
        postings.indptr.astype(int),
        postings.indices,
        postings.data,
        np.ones((size, 2), np.float32),
    )
    match = LexicalIndex(*map(read_only, arrays)).match(keys)
    weights, mask = idf(np.diff(postings.indptr), size), random.random(size) < (0.5 if filtered else 1)
    expected = weights @ table * mask
    items, scores = match.search(k, Selection(mask) if filtered else None)
    assert len(items) == min(k, np.count_nonzero(expected))
    np.testing.assert_allclose(scores, expected[top(expected, k)][: len(items)], rtol=1e-5)
    np.testing.assert_allclose(scores, expected[items], rtol=1e-5)
    assert match.search(size, Selection(mask))[0][:k].tolist() == items.tolist()
    assert (np.diff(items)[np.diff(scores) == 0] > 0).all()
    signals = match.signals(np.arange(size))[0]
    np.testing.assert_allclose(signals[:, 0] * np.sqrt(1 + weights.sum()), weights @ table, rtol=1e-5)


def random_texts(random, lengths):
    count = sum(lengths)
    rows, bonds = random.integers(2, 6, count, np.int32), random.integers(0, 256, (count, 2), np.uint8)
    return offsets_of(np.array(lengths)), rows, bonds, random.integers(0, 3, count, np.uint8)


def shifted(values, by):
    """Each row takes the one `by` places after it, or zeros."""
    return F.pad(values, (0, 0, 1, 1))[1 + by : 1 + by + len(values)]


def described(texts, text, habits):
    span = slice(*texts[0][text : text + 2])
    rows, bonds, parts = (torch.tensor(part[span]) for part in texts[1:])
    place, bonds = torch.arange(len(rows))[:, None], bonds / 255
    columns = [habits[rows], bonds, shifted(bonds, -1), parts[:, None] > 0, (place + 1) / 16]
    return rows, torch.cat([*columns, 1 / (len(rows) - place)], 1)


def logit(weights, query, title, signals):
    def matrix(row):
        return weights[row : row + 16]

    def peak(values):
        return F.pad(values, (0, 0, 0, 1)).max(0).values

    same = (title[0][:, None] == query[0]).float()
    runs = same * shifted(shifted(same, -1).T, -1).T
    in_run, found_in_run = peak(runs.T)[:, None], peak(runs)[:, None]
    asked = query[1] @ matrix(net.QUERY) + weights[net.QUERY_BIAS]
    notes = asked.relu() @ matrix(net.NOTE) + weights[net.NOTE_BIAS]
    marks = in_run * weights[net.IN_RUN] + shifted(in_run, 1) * weights[net.BEFORE_RUN]
    alone = (title[1] @ matrix(net.TITLE) + weights[net.TITLE_BIAS] + same @ notes + marks).relu()
    around = sum(shifted(alone, by) @ matrix(net.HERE + 16 * by) for by in (-1, 0, 1))
    read, counts = alone + (around + weights[net.AROUND_BIAS]).relu(), same.sum(0)[:, None]
    marks = (
        found_in_run * weights[net.FOUND_IN_RUN] + shifted(found_in_run, 1) * weights[net.FOUND_BEFORE_RUN]
    )
    collected = same.T @ read / counts.clamp(min=1) @ matrix(net.COLLECT) + (counts > 0) * weights[net.FOUND]
    found, length = (asked + collected + marks + weights[net.COLLECT_BIAS]).relu(), torch.tensor([len(asked)])
    sums = [found.sum(0) / length.sqrt(), peak(found), read.sum(0) / 10, peak(read)]
    summary = torch.cat([*sums, F.pad(signals, (0, 31 - len(signals))), length.log()])
    hidden = (
        summary @ weights[net.JUDGE : net.VECTORS].reshape(2, 96, 16) + weights[net.JUDGE_BIAS : net.OUTPUT]
    )
    shortcut = summary @ weights[net.SHORTCUT : net.SHORTCUT + 6].flatten()
    return (hidden.relu() * weights[net.OUTPUT : net.SHORTCUT]).sum() + shortcut


@pytest.mark.parametrize("length", [1, 3, 16])
def test_the_matchers_logits_and_gradient_are_those_of_the_same_network_in_torch(length):
    random, items = np.random.default_rng(length), np.array([3, 0, 1, 2])
    query, titles = random_texts(random, [length]), tuple(map(read_only, random_texts(random, [5, 0, 1, 64])))
    weights, habits, signals, slopes = (
        random.normal(0, 0.3, shape).astype(np.float32)
        for shape in ((net.ROWS, 16), (6, len(HABITS)), (4, 18), 4)
    )
    plain, recorded = (
        net.run_matcher(read_only(weights), read_only(habits), query, titles, items, signals, record)
        for record in (False, True)
    )
    traced, habits = torch.tensor(weights, requires_grad=True), torch.tensor(habits)
    asked = described(query, 0, habits)
    logits = torch.stack(
        [
            logit(traced, asked, described(titles, n, habits), torch.tensor(own))
            for n, own in zip(items, signals, strict=True)
        ]
    )
    logits.backward(torch.tensor(slopes))
    for run in (plain, recorded):
        np.testing.assert_allclose(run[0], logits.detach(), rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(gradient_of([recorded], slopes[None]), traced.grad, rtol=1e-3, atol=1e-3)


@given(st.integers(0, 9), st.integers(0, 9), st.sampled_from([1, 31, 32, 70, 768]))
def test_products_of_whole_numbers_are_those_of_the_unit_vectors(lefts, rights, width):
    vectors = np.random.default_rng(width).normal(size=(lefts + rights, width))
    left, right = np.split(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), [lefts])
    np.testing.assert_allclose(products(to_whole(left), to_whole(right)), left @ right.T, atol=2e-4)


def test_a_kernel_follows_its_constants_and_outlives_a_damaged_cache(tmp_path):
    source = tmp_path / "scaling.py"
    source.write_text("def scaled(number):\n    return FACTOR * number\n")

    def run(factor):
        module = {"FACTOR": factor, "__name__": __name__}
        exec(compile(source.read_text(), source, "exec"), module)
        compiled = kernel(module["scaled"])
        return compiled(7), compiled.stats.cache_hits.total()

    assert [run(2), run(2), run(3)] == [(14, 0), (14, 1), (21, 0)]
    for ending in ("nbi", "nbc"):
        for path in tmp_path.rglob(f"*.{ending}"):
            path.write_bytes(b"")
        assert [run(2), run(2)] == [(14, 0), (14, 1)]
