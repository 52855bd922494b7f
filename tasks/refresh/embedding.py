"""Tokenising and embedding the fresh items, in a process of its own: it loads torch, and its parent FAISS."""

import gc
import json
import os
import sys
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import TypeAdapter

from clicktower import release
from clicktower.readers import READER, SETTINGS_FILE, TABLE
from clicktower.settings import Model, Settings, Train
from clicktower.tasks.knowledge import KNOWLEDGE_FILE, Knowledge
from clicktower.tasks.prepare.readings import ShopText, _read_pieces
from clicktower.tasks.prepare.titles import tokenize_catalog
from clicktower.tasks.prepare.vocabulary import _bags, rows_of
from clicktower.tasks.tables import Texts, Titles
from clicktower.tasks.towers import embed_items, load_towers, placed
from clicktower.token_table import QueryTable
from clicktower.tokens import Tokenizer
from clicktower.words import WordTokenizer

BLOCK = 4096


def _as_towers_read(shop: ShopText, towers: Path, work: Path) -> Texts:
    """With the model's own vocabulary. A token that it lacks is left out, as it is from a query."""
    described = json.loads((towers / SETTINGS_FILE).read_text())
    reading, titles = described["reading"], shop.titles
    if reading == "pieces":
        settings = Settings(model=Model(max_length=described["max_length"]))
        return _read_pieces(shop, settings, towers / READER, work)[1]
    if reading == "words":
        tokenizer = WordTokenizer(shop.tokenizer, described["max_length"])
        titles = tokenize_catalog(shop.catalog, tokenizer, shop.user_words)
    table = QueryTable.load(towers / TABLE)
    return _bags(titles, rows_of(titles.keys, table.keys, table.rows))


def embed_fresh(base: Path, work: Path, device: str, precision: str) -> None:
    """From `fresh.parquet` and the knowledge in `work`, write `titles/` and `vectors.npy` there."""
    catalog: pa.Table = pq.ParquetFile(work / "fresh.parquet").read()
    tokenizer = Tokenizer.load(base / release.TOKENIZER)
    user_words = "\n".join(Knowledge.load(work / KNOWLEDGE_FILE).words)
    titles: Titles = tokenize_catalog(catalog, tokenizer, user_words)
    titles.save(work / "titles")
    shop = ShopText(catalog, titles, [], 0, tokenizer, user_words)
    items = _as_towers_read(shop, base / release.TOWERS, work)
    train = TypeAdapter(Train).validate_python({"device": device, "precision": precision})
    towers = placed(load_towers(base / release.TOWERS), train)
    vectors = np.lib.format.open_memmap(work / "vectors.npy", "w+", np.float16, (len(items), towers.width))
    for rows in np.split(np.arange(len(items)), range(BLOCK, len(items), BLOCK)):
        vectors[rows] = embed_items(towers, items.take(rows)).half().cpu().numpy()
    vectors.flush()


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent's end closes, however it died
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    embed_fresh(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
    gc.freeze()  # spares the collection at exit
