"""The catalog as arrays: its cells, its groups and its tokens."""

import logging
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import filterfalse

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clicktower.arrays import Array, offsets_of
from clicktower.catalog import Catalog
from clicktower.field_values import is_stock
from clicktower.tasks.lexicon import make_lexicon
from clicktower.tasks.numbering import Numbering
from clicktower.tasks.pieces import PieceUnits, cut_pieces, folded_codes
from clicktower.tasks.prepare.columns import distinct
from clicktower.tasks.tables import IN_BRAND, IN_CATEGORY, IN_FIELDS, Texts, Titles
from clicktower.tasks.threads import in_threads
from clicktower.text import END_OF_TEXT, fold, units
from clicktower.tokens import MAX_WORD_CHARACTERS, Kind, Tokenizer, UnitTable, key_of, text_hash
from clicktower.words import HAN_RUN, WordTokenizer

log = logging.getLogger(__name__)

BLOCK = 5000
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


def _tokenize(
    tokenizer: Tokenizer | WordTokenizer, user_words: str, numbering: Numbering, texts: pa.Array
) -> list[Texts]:
    """In blocks of BLOCK."""
    blocks = [texts[start : start + BLOCK] for start in range(0, len(texts), BLOCK)]
    if isinstance(tokenizer, WordTokenizer):
        lexicon = make_lexicon(user_words)

        def by_words(block: pa.Array) -> Texts:
            titles = block.to_pylist()
            runs = list({run for title in titles for run in HAN_RUN.findall(fold(title))})
            return numbering.texts(
                tokenizer(titles, dict(zip(runs, lexicon.split(runs), strict=True)).__getitem__)
            )

        return in_threads(by_words, blocks, "tokenising")

    def read(block: pa.Array) -> tuple[Array, pa.DictionaryArray]:
        codes = folded_codes(block.to_pylist())
        return codes, cut_pieces(codes)

    def cut_words(codes: Array) -> tuple[Array, Array]:
        starts, lengths, hashes = make_lexicon(user_words).cut(codes)
        short = lengths <= MAX_WORD_CHARACTERS
        ends = starts[short].searchsorted(np.flatnonzero(codes == ord(END_OF_TEXT)))
        return np.append(0, ends), hashes[short]

    folded, pieces = zip(*in_threads(read, blocks, "reading"), strict=True)
    # Reading the distinct units needs the interpreter, and cutting words hardly does.
    with ThreadPoolExecutor(1) as aside:
        cutting = aside.map(cut_words, folded)
        found = PieceUnits(pieces)
        table, words = UnitTable(found.distinct), list(cutting)
    del folded
    return in_threads(
        lambda number: numbering.texts(tokenizer.of_units(table, found.of_block(number), words[number])),
        range(len(blocks)),
        "tokenising",
    )


def tokenize_catalog(table: pa.Table, tokenizer: Tokenizer | WordTokenizer, user_words: str = "") -> Titles:
    """An item's text is its title, the words of its brand and category, and one token per field."""
    numbering = Numbering()
    titles = _tokenize(tokenizer, user_words, numbering, table["title"])
    # Each with the texts of its distinct values, and each item's value.
    fields: list[tuple[Texts, Array]] = []

    def add_field(offsets: Array, tokens: Array, position: int, value_of_item: Array) -> None:
        fields.append((Texts(offsets, tokens, np.full(len(tokens), position, np.uint8)), value_of_item))

    for name in filterfalse(is_stock, table.column_names[3:]):
        values, value_of_item = distinct(table[name])
        if name in NAMED_IN_QUERIES:
            # A numeric code is not what a shopper means by that number.
            names = pa.array(["" if value.isdigit() else value for value in values], pa.large_string())
            words = Texts.join(_tokenize(tokenizer, user_words, numbering, names))
            add_field(words.offsets, words.tokens, NAMED_IN_QUERIES[name], value_of_item)
        keys = [key_of(text_hash(f"{name}={value.casefold()}"), Kind.FIELD) for value in values if value]
        offsets = offsets_of(np.array([value != "" for value in values]))
        add_field(offsets, numbering(np.array(keys, np.uint64)), IN_FIELDS, value_of_item)

    def with_fields(number: int) -> Texts:
        rows = slice(number * BLOCK, (number + 1) * BLOCK)
        return Texts.merge([titles[number], *(texts.take(values[rows]) for texts, values in fields)])

    return numbering.titles(
        in_threads(with_fields, range(len(titles)), "adding fields") if fields else titles
    )
