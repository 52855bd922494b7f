"""Items and queries as the chosen kind of towers reads them."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from clicktower.arrays import offsets_of
from clicktower.readers import DICTIONARY, PIECES_FILE, READER, SOUNDS, PieceReader
from clicktower.settings import Settings
from clicktower.tasks.chinese import make_cutter, make_dictionary
from clicktower.tasks.prepare.titles import BLOCK, NAMED_IN_QUERIES, tokenize_catalog
from clicktower.tasks.prepare.vocabulary import (
    TOWER_KINDS,
    build_vocabulary,
    query_bags,
    rows_of,
)
from clicktower.tasks.query_tokens import tokenize_queries
from clicktower.tasks.tables import LAST_IN_TITLE, SPELLINGS_FILE, Texts, Titles, Vocabulary
from clicktower.tokens import Kind, Tokenizer, kinds_of
from clicktower.words import Cutter, WordTokenizer, split_words
from clicktower.workspace import Workspace

TOKEN_KINDS = {
    "dpsr": TOWER_KINDS,
    "dssm": (Kind.CHARACTER, Kind.TRIGRAM, Kind.NUMBER),
    "lstm_dssm": (*TOWER_KINDS, Kind.WORD),
}


@dataclass(frozen=True)
class ShopText:
    catalog: pa.Table
    titles: Titles
    queries: list[str]
    training: int  # the first queries, which no held-out search alone has
    tokenizer: Tokenizer
    user_words: str  # a jieba user dictionary


Read = tuple[Vocabulary, Texts, Texts]


def _read_bags(shop: ShopText, settings: Settings) -> Read:
    kinds = TOKEN_KINDS[settings.model.kind]
    tokens = tokenize_queries(shop.queries, shop.tokenizer, kinds)
    vocabulary, items = build_vocabulary(
        shop.titles, tokens, shop.training, settings.prepare.max_vocabulary, kinds
    )
    return vocabulary, items, query_bags(tokens, vocabulary)


def _spellings(
    texts: list[str], tokenizer: WordTokenizer, cut: Cutter, vocabulary: Vocabulary
) -> dict[str, int]:
    """The row of each word of the texts, and of each character of a Chinese word."""
    found = {word for text in texts for word in split_words(text, cut)[: tokenizer.max_words]}
    words = sorted(found | {part for word in found for part in split_words(word, list)})
    tokens = tokenizer.spell(words)
    kinds, rows = kinds_of(tokens.keys), rows_of(tokens.keys, vocabulary.keys, vocabulary.rows)
    owners = np.repeat(np.arange(len(words)), np.diff(tokens.offsets))
    is_single = np.array([len(word) == 1 for word in words], bool)[owners]
    own = np.isin(kinds, (Kind.WORD, Kind.STEM, Kind.NUMBER)) | ((kinds == Kind.CHARACTER) & is_single)
    return {words[owners[token]]: int(rows[token]) for token in np.flatnonzero(own & (rows >= 0))}


def _read_words(shop: ShopText, settings: Settings, out: Path) -> Read:
    tokenizer, cut = WordTokenizer(shop.tokenizer, settings.model.max_length), make_cutter(shop.user_words)
    kinds = TOKEN_KINDS[settings.model.kind]
    tokens = tokenize_queries(shop.queries, lambda texts: tokenizer(texts, cut), kinds)
    titles = tokenize_catalog(shop.catalog, tokenizer, shop.user_words)
    vocabulary, items = build_vocabulary(
        titles, tokens, shop.training, settings.prepare.max_vocabulary, kinds
    )
    shop.tokenizer.save(out / READER / SOUNDS)
    make_dictionary(shop.user_words).save(out / READER / DICTIONARY)
    if settings.pretrained:
        texts = shop.catalog["title"].to_pylist() + shop.queries[: shop.training]
        (out / SPELLINGS_FILE).write_text(json.dumps(_spellings(texts, tokenizer, cut, vocabulary)))
    return vocabulary, items, query_bags(tokens, vocabulary)


def read_pieces(shop: ShopText, settings: Settings, pretrained: Path, out: Path) -> Read:
    (out / READER).mkdir(parents=True)
    shutil.copyfile(pretrained / PIECES_FILE, out / READER / PIECES_FILE)
    reader = PieceReader(pretrained, settings.model.max_length)

    def read(texts: list[str]) -> Texts:
        rows = reader.pieces(texts)
        offsets = offsets_of(np.array([len(row) for row in rows], int))
        positions = np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))
        pieces = np.array([piece for row in rows for piece in row], np.int32)
        return Texts(offsets, pieces, np.minimum(positions, LAST_IN_TITLE).astype(np.uint8))

    named = shop.catalog.select(["title", *(n for n in NAMED_IN_QUERIES if n in shop.catalog.column_names)])
    items = Texts.join(
        [
            read([" ".join(filter(None, row.values())) for row in block.to_pylist()])
            for block in named.to_batches(BLOCK)
        ]
    )
    size = reader.tokenizer.get_vocab_size()
    rows, ones = np.arange(size, dtype=np.int32), np.ones(size, np.float32)
    vocabulary = Vocabulary(rows.astype(np.uint64), rows, np.full(size, Kind.STEM, np.uint8), ones, ones > 0)
    return vocabulary, items, read(shop.queries)


def read_for_towers(shop: ShopText, workspace: Workspace, settings: Settings) -> Read:
    """The vocabulary, the items and the queries. What else the kind needs goes in the vocabulary's folder."""
    out = workspace.stage("prepare") / "vocabulary"
    if settings.model.kind == "transformer":
        return read_pieces(shop, settings, workspace.stage("pretrain"), out)
    if settings.model.kind == "lstm_dssm":
        return _read_words(shop, settings, out)
    return _read_bags(shop, settings)
