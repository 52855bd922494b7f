"""How each kind of towers turns queries into the inputs of its exported graph."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, Protocol

import numpy as np

from clicktower.arrays import Array
from clicktower.errors import InputError
from clicktower.text import fold
from clicktower.token_table import QueryTable
from clicktower.tokens import Tokenizer, Tokens
from clicktower.words import Dictionary, WordTokenizer

Reading = Literal["sum", "mean", "words", "pieces"]

# The parts of a folder of towers.
SETTINGS_FILE, QUERY_GRAPH, TABLE, READER = "towers.json", "query.onnx", "table", "reader"
PERSONAL_GRAPH = "personal.onnx"
# The parts of its READER folder, which the prepare stage writes.
SOUNDS, DICTIONARY, PIECES_FILE = "sounds", "dictionary", "tokenizer.json"


class Reader(Protocol):
    def __call__(self, texts: Sequence[str], tokens: Tokens) -> tuple[dict[str, Array], Array]:
        """The graph's inputs, and whether each query holds anything that the towers know."""


class BagReader:
    def __init__(self, towers: Path, mean: bool) -> None:
        self.table, self.mean = QueryTable.load(towers / TABLE), mean

    def __call__(self, texts: Sequence[str], tokens: Tokens) -> tuple[dict[str, Array], Array]:
        pooled = self.table.pool(tokens, self.mean)
        return {"pooled": pooled}, np.asarray(pooled.any(1))


class WordReader:
    def __init__(self, towers: Path, max_words: int) -> None:
        self.table = QueryTable.load(towers / TABLE)
        self.dictionary = Dictionary.load(towers / READER / DICTIONARY)
        self.tokenizer = WordTokenizer(Tokenizer.load(towers / READER / SOUNDS), max_words)

    def __call__(self, texts: Sequence[str], tokens: Tokens) -> tuple[dict[str, Array], Array]:
        words, lengths = self.table.pool_words(self.tokenizer(texts, self.dictionary.cut))
        return {"words": words, "lengths": lengths}, np.asarray(words.any((1, 2)))


@dataclass(frozen=True)
class Markers:
    """The special pieces that an encoder expects around a text."""

    before: list[int]
    after: list[int]
    padding: int

    def wrap(self, texts: Sequence[Sequence[int]]) -> tuple[Array, Array]:
        """The marked and padded pieces, and their mask, both of shape (texts, longest)."""
        rows = [[*self.before, *text, *self.after] for text in texts]
        lengths = np.array([len(row) for row in rows])
        mask = np.arange(lengths.max(initial=1)) < lengths[:, None]
        pieces = np.full(mask.shape, self.padding, np.int64)
        pieces[mask] = [piece for row in rows for piece in row]
        return pieces, mask.astype(np.int64)


class PieceReader:
    """A pretrained model's own tokeniser."""

    def __init__(self, folder: Path, max_pieces: int) -> None:
        try:
            import tokenizers
        except ImportError:
            raise InputError(
                "Transformer towers need the tokenizers library: pip install tokenizers"
            ) from None
        self.tokenizer, self.max_pieces = (
            tokenizers.Tokenizer.from_file(str(folder / PIECES_FILE)),
            max_pieces,
        )
        padding = (self.tokenizer.padding or {}).get("pad_id", 0)
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        probe = self.tokenizer.encode("a")
        own = [place for place, text in enumerate(probe.sequence_ids) if text is not None]
        self.markers = Markers(probe.ids[: own[0]], probe.ids[own[-1] + 1 :], padding)

    def pieces(self, texts: Sequence[str]) -> list[list[int]]:
        encode = partial(self.tokenizer.encode, add_special_tokens=False)
        return [encode(fold(text)).ids[: self.max_pieces] for text in texts]

    def __call__(self, texts: Sequence[str], tokens: Tokens) -> tuple[dict[str, Array], Array]:
        pieces, mask = self.markers.wrap(self.pieces(texts))
        return {"pieces": pieces, "mask": mask}, np.diff(tokens.offsets) > 0


def open_reader(towers: Path) -> Reader:
    settings = json.loads((towers / SETTINGS_FILE).read_text())
    reading = settings.get("reading", "sum")
    if reading == "words":
        return WordReader(towers, settings["max_length"])
    if reading == "pieces":
        return PieceReader(towers / READER, settings["max_length"])
    return BagReader(towers, mean=reading == "mean")
