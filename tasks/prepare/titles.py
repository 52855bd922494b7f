"""The catalog as arrays: its cells, its groups and its tokens."""

import logging
from collections import Counter
from itertools import filterfalse

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clicktower.arrays import Array, offsets_of, rough_order
from clicktower.catalog import Catalog
from clicktower.field_values import is_stock
from clicktower.tasks.lexicon import make_lexicon
from clicktower.tasks.prepare.columns import distinct
from clicktower.tasks.prepare.pieces import PieceUnits, cut_pieces, folded_codes
from clicktower.tasks.tables import IN_BRAND, IN_CATEGORY, IN_FIELDS, LAST_IN_TITLE, Texts, Titles
from clicktower.tasks.threads import in_threads
from clicktower.text import END_OF_TEXT, fold, units
from clicktower.tokens import MAX_WORD_CHARACTERS, Kind, Tokenizer, Tokens, UnitTable, keys_of, text_hash
from clicktower.words import HAN_RUN, WordTokenizer

log = logging.getLogger(__name__)

BLOCK = 3000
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


def _numbered(found: Tokens) -> Titles:
    """With a vocabulary that is only roughly sorted, and may have a key twice."""
    order = rough_order(found.keys)
    keys = found.keys.take(order)
    is_new = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=is_new[1:])
    numbers = np.empty(len(keys), np.int32)
    numbers[order] = is_new.cumsum(dtype=np.int32) - 1
    positions = np.minimum(found.positions, LAST_IN_TITLE).astype(np.uint8)
    return Titles(found.offsets, numbers, positions, keys.compress(is_new))


def _tokenize(tokenizer: Tokenizer | WordTokenizer, user_words: str, texts: pa.Array) -> list[Titles]:
    """Blocks of texts, each with a vocabulary of its own."""
    blocks, lexicon = (
        [texts[start : start + BLOCK] for start in range(0, len(texts), BLOCK)],
        make_lexicon(user_words),
    )
    if isinstance(tokenizer, WordTokenizer):

        def by_words(block: pa.Array) -> Titles:
            titles = block.to_pylist()
            runs = list({run for title in titles for run in HAN_RUN.findall(fold(title))})
            return _numbered(tokenizer(titles, dict(zip(runs, lexicon.split(runs), strict=True)).__getitem__))

        return in_threads(by_words, blocks, "tokenising")

    def read(block: pa.Array) -> tuple[pa.DictionaryArray, tuple[Array, Array]]:
        codes = folded_codes(block.to_pylist())
        starts, lengths, hashes = lexicon.cut(codes)
        short = lengths <= MAX_WORD_CHARACTERS
        owners = np.flatnonzero(codes == ord(END_OF_TEXT)).searchsorted(starts[short])
        return cut_pieces(codes), (owners, hashes[short])

    pieces, words = zip(*in_threads(read, blocks, "reading"), strict=True)
    found = PieceUnits(pieces)
    table = UnitTable(found.distinct)
    return in_threads(
        lambda number: _numbered(tokenizer.of_units(table, found.of_block(number), words[number])),
        range(len(blocks)),
        "tokenising",
    )


def tokenize_catalog(table: pa.Table, tokenizer: Tokenizer | WordTokenizer, user_words: str = "") -> Titles:
    """An item's text is its title, the words of its brand and category, and one token per field."""
    titles = _tokenize(tokenizer, user_words, table["title"])
    fields: list[tuple[list[Titles], Array, int]] = []
    for name in filterfalse(is_stock, table.column_names[3:]):
        values, value_of_item = distinct(table[name])
        if name in NAMED_IN_QUERIES:
            # A numeric code is not what a shopper means by that number.
            names = pa.array(["" if value.isdigit() else value for value in values], pa.large_string())
            words = _tokenize(tokenizer, user_words, names)
            fields.append((words, value_of_item, NAMED_IN_QUERIES[name]))
        hashes = np.array([text_hash(f"{name}={value.casefold()}") for value in values if value], np.uint64)
        offsets = offsets_of(np.array([value != "" for value in values]))
        one_each = Titles(offsets, np.arange(len(hashes)), np.zeros(len(hashes)), keys_of(hashes, Kind.FIELD))
        fields.append(([one_each], value_of_item, IN_FIELDS))

    keys = np.concatenate([block.keys for blocks in (titles, *(f[0] for f in fields)) for block in blocks])
    keys.sort()  # np.unique would hash them, which takes ten times as long
    keys = np.delete(keys, np.flatnonzero(keys[1:] == keys[:-1]))

    def renumber(block: Titles) -> Texts:
        places = keys.searchsorted(block.keys).astype(np.int32)
        return Texts(block.offsets, places.take(block.tokens), block.positions)

    extras = []
    for blocks, value_of_item, position in fields:
        texts = Texts.join([renumber(block) for block in blocks])
        extras.append(
            (
                Texts(texts.offsets, texts.tokens, np.full(len(texts.tokens), position, np.uint8)),
                value_of_item,
            )
        )

    def with_fields(number: int) -> Texts:
        rows, block = slice(number * BLOCK, (number + 1) * BLOCK), renumber(titles[number])
        return (
            Texts.merge([block, *(texts.take(values[rows]) for texts, values in extras)]) if extras else block
        )

    whole = Texts.join(in_threads(with_fields, range(len(titles)), "numbering"))
    return Titles(whole.offsets, whole.tokens, whole.positions, keys)
