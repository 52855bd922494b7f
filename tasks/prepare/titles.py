"""The catalog as arrays: its cells, its groups and its tokens."""

import logging
import multiprocessing
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import filterfalse

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clicktower.arrays import Array, offsets_of
from clicktower.catalog import Catalog
from clicktower.field_values import is_stock
from clicktower.tasks.chinese import make_cutter
from clicktower.tasks.prepare.columns import distinct
from clicktower.tasks.progress import progress
from clicktower.tasks.tables import IN_BRAND, IN_CATEGORY, IN_FIELDS, LAST_IN_TITLE, Texts, Titles
from clicktower.text import END_OF_TEXT, units
from clicktower.tokens import Kind, Tokenizer, keys_of, text_hash
from clicktower.words import WordTokenizer

log = logging.getLogger(__name__)

BLOCK = 5000
# Each worker first spends seconds on imports and jieba's dictionary.
TITLES_PER_WORKER = 30_000
LARGE_GROUP = 20
NAMED_IN_QUERIES = {"brand": IN_BRAND, "category": IN_CATEGORY}


def _one_product(titles: list[str]) -> bool:
    """Sizes and colours of one product nearly all have some word in common."""
    counts = Counter(unit for title in titles for unit in set(units([title])) - {END_OF_TEXT})
    return max(counts.values(), default=0) >= 0.8 * len(titles)


def _groups(table: pa.Table) -> Array:
    """The first item of each item's group. A `group_id` such as 0 or N/A, on unlike items, is no group."""
    names, group = distinct(table["group_id"])
    members, offsets = np.argsort(group, kind="stable"), offsets_of(np.bincount(group))
    real = np.array([name != "" for name in names])
    titles, unlike = table["title"].combine_chunks(), []
    for large in np.flatnonzero(real & (np.diff(offsets) >= LARGE_GROUP)):
        sample = np.linspace(offsets[large], offsets[large + 1] - 1, LARGE_GROUP).astype(int)
        if not _one_product(titles.take(members[sample]).to_pylist()):
            real[large] = False
            unlike.append(repr(names[large]))
    if unlike:
        log.warning(
            f"group_id {', '.join(unlike[:5])} is on items that are not one product, and counts as empty"
        )
    return np.where(real[group], members[offsets[group]], np.arange(len(table))).astype(np.int32)


def pack_catalog(table: pa.Table) -> Catalog:
    columns = [column.cast(pa.large_string()).fill_null("").combine_chunks() for column in table.columns]
    cells = pa.concat_arrays(columns).take(
        np.arange(len(columns) * len(table)).reshape(-1, len(table)).T.ravel()
    )
    offsets = offsets_of(pc.binary_length(cells).to_numpy())
    text = np.frombuffer(cells.buffers()[2], np.uint8)[: offsets[-1]]
    return Catalog(np.array(table.column_names), offsets, text, _groups(table))


def _tokenize_block(tokenizer: Tokenizer | WordTokenizer, user_words: str, texts: list[str]) -> Titles:
    found = tokenizer(texts, make_cutter(user_words))
    encoded = pa.array(found.keys).dictionary_encode()
    positions = np.minimum(found.positions, LAST_IN_TITLE).astype(np.uint8)
    return Titles(found.offsets, encoded.indices.to_numpy(), positions, encoded.dictionary.to_numpy())


def _tokenize(tokenizer: Tokenizer | WordTokenizer, user_words: str, texts: list[str]) -> list[Titles]:
    """Blocks of texts, each with a vocabulary of its own."""
    blocks = [texts[start : start + BLOCK] for start in range(0, len(texts), BLOCK)]
    work = partial(_tokenize_block, tokenizer, user_words)
    workers = min(pa.cpu_count(), len(texts) // TITLES_PER_WORKER)
    if workers < 2:
        return list(progress(map(work, blocks), "tokenising", len(blocks)))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        return list(progress(pool.map(work, blocks), "tokenising", len(blocks)))


def tokenize_catalog(table: pa.Table, tokenizer: Tokenizer | WordTokenizer, user_words: str = "") -> Titles:
    """An item's text is its title, the words of its brand and category, and one token per field."""
    titles = _tokenize(tokenizer, user_words, table["title"].to_pylist())
    fields: list[tuple[list[Titles], Array, int]] = []
    for name in filterfalse(is_stock, table.column_names[3:]):
        values, value_of_item = distinct(table[name])
        if name in NAMED_IN_QUERIES:
            # A numeric code is not what a shopper means by that number.
            words = _tokenize(tokenizer, user_words, ["" if value.isdigit() else value for value in values])
            fields.append((words, value_of_item, NAMED_IN_QUERIES[name]))
        hashes = np.array([text_hash(f"{name}={value.casefold()}") for value in values if value], np.uint64)
        offsets = offsets_of(np.array([value != "" for value in values]))
        one_each = Titles(offsets, np.arange(len(hashes)), np.zeros(len(hashes)), keys_of(hashes, Kind.FIELD))
        fields.append(([one_each], value_of_item, IN_FIELDS))

    keys = np.unique(
        np.concatenate([block.keys for blocks in (titles, *(f[0] for f in fields)) for block in blocks])
    )

    def renumber(block: Titles) -> Texts:
        return Texts(
            block.offsets, keys.searchsorted(block.keys).astype(np.int32)[block.tokens], block.positions
        )

    extras = []
    for blocks, value_of_item, position in fields:
        texts = Texts.join([renumber(block) for block in blocks])
        extras.append(
            (
                Texts(texts.offsets, texts.tokens, np.full(len(texts.tokens), position, np.uint8)),
                value_of_item,
            )
        )
    merged = []
    for number, block in enumerate(titles):
        rows = slice(number * BLOCK, (number + 1) * BLOCK)
        merged.append(Texts.merge([renumber(block), *(texts.take(values[rows]) for texts, values in extras)]))
    whole = Texts.join(merged)
    return Titles(whole.offsets, whole.tokens, whole.positions, keys)
