"""The fresh items' tokens, for BM25 and for the towers."""

import json
from pathlib import Path

import pyarrow as pa

from clicktower import release
from clicktower.readers import READER, SETTINGS_FILE, TABLE
from clicktower.settings import Model, Settings
from clicktower.tasks.prepare.readings import ShopText, read_pieces
from clicktower.tasks.prepare.titles import tokenize_catalog
from clicktower.tasks.prepare.vocabulary import distinct_rows, rows_of
from clicktower.tasks.tables import Texts, Titles
from clicktower.token_table import QueryTable
from clicktower.tokens import Tokenizer
from clicktower.words import WordTokenizer


def read_items(base: Path, items: pa.Table, user_words: str, work: Path) -> tuple[Titles, Texts]:
    """The towers read with their own vocabulary. A token that it lacks is left out, as from a query."""
    tokenizer, towers = Tokenizer.load(base / release.TOKENIZER), base / release.TOWERS
    titles = read = tokenize_catalog(items, tokenizer, user_words)
    described = json.loads((towers / SETTINGS_FILE).read_text())
    if described["reading"] == "pieces":
        shop = ShopText(items, titles, [], 0, tokenizer, user_words)
        settings = Settings(model=Model(max_length=described["max_length"]))
        return titles, read_pieces(shop, settings, towers / READER, work)[1]
    if described["reading"] == "words":
        read = tokenize_catalog(items, WordTokenizer(tokenizer, described["max_length"]), user_words)
    table = QueryTable.load(towers / TABLE)
    return titles, distinct_rows(read, rows_of(read.keys, table.keys, table.rows))
