"""The query encoder as ONNX, with its tokeniser's specification, tables and test vectors."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import Stemmer

from clicktower.readers import DICTIONARY, PIECES_FILE, READER, PieceReader, Reader, WordReader, open_reader
from clicktower.tasks.export.characters import character_tables
from clicktower.tasks.export.folders import write_json, write_template
from clicktower.tasks.export.graph import write_graph
from clicktower.tasks.export.source import Source
from clicktower.text import fold, units
from clicktower.tokens import FIRST_SOUND

# Between them they take every branch of the specification.
HARD_TEXTS = (
    "",
    " ！？",
    "Running Dresses",
    "显卡RTX3090",
    "ＲＴＸ　３０９０ Ti",
    "蘋果手機殼，红色 连衣裙",
    "研究生命起源",
    "SK-II 5W-30 1.5米",
    "Cafe\u0301 Straße men’s Acme™",
    "1/2 in. 3 4 5 x 1½ two 12,000 btu 15,128",
    "c++ c# s24+ a+b snake_case",
    "AT&amp;T pens&notes &notes; &zzz; &#233;&#x4e2d;&#128;&#1;&#xD800;",
    "スマホケース 운동화 ❶ ٣ 𠮷野家 😀",
    "x" * 45 + " " + "7" * 45,
    "." * 997 + "sofa",
)
TITLES = 10


def _inputs(source: Source, reader: Reader, text: str) -> dict[str, list[Any]]:
    """Keys are written as text, since many JSON readers round large numbers."""
    if isinstance(reader, PieceReader):
        return {"ids": reader.markers.wrap(reader.pieces([text]))[0][0].tolist()}
    if isinstance(reader, WordReader):
        tokens = reader.tokenizer([text], reader.dictionary.cut)
        pairs = sorted(set(zip(tokens.positions.tolist(), tokens.keys.view(np.int64).tolist(), strict=True)))
        return {"keys": [str(key) for _, key in pairs], "positions": [position for position, _ in pairs]}
    return {"keys": list(map(str, np.unique(source.tokenizer([text]).keys.view(np.int64))))}


def _write_tables(source: Source, reader: Reader, folder: Path) -> dict[str, Any]:
    """Write what this kind's tokeniser looks up, and return its settings."""
    tables = character_tables()
    if isinstance(reader, PieceReader):
        write_json(folder / "tables.json", tables, indent=None)
        shutil.copyfile(source.towers / READER / PIECES_FILE, folder / PIECES_FILE)
        return {
            "max_length": reader.max_pieces,
            "before": reader.markers.before,
            "after": reader.markers.after,
        }
    sounds = enumerate(source.tokenizer.sounds.tolist(), FIRST_SOUND)
    tables = tables | {"sounds": {code: str(sound) for code, sound in sounds if sound}}
    write_json(folder / "tables.json", tables, indent=None)
    settings: dict[str, Any] = {"stemmer": f"Snowball English, as in PyStemmer {Stemmer.version()}"}
    if isinstance(reader, WordReader):
        *chances, unknown = reader.dictionary.log_chances.tolist()
        with (folder / f"{DICTIONARY}.tsv").open("w", newline="\n") as file:
            entries = zip(reader.dictionary.keys.tolist(), chances, strict=True)
            file.writelines(f"{key:016x}\t{chance!r}\n" for key, chance in entries)
        settings |= {"max_length": reader.tokenizer.max_words, "unknown_score": unknown}
    return settings


def write_encoder(source: Source, folder: Path) -> None:
    reader, graph = open_reader(source.towers), f"query-{source.release}.onnx"
    write_graph(source, folder / graph)
    about = {
        "release": source.release,
        "graph": graph,
        "input": {"words": "words", "pieces": "pieces"}.get(source.model["reading"], "tokens"),
        "heads": source.model["heads"],
        "width": source.width,
    } | _write_tables(source, reader, folder)
    write_json(folder / "encoder.json", about)
    write_template(folder / "SPEC.md", **about)
    cases = [
        {
            "text": text,
            "folded": fold(text),
            "units": units([text])[:-1],
            "inputs": _inputs(source, reader, text),
            "vectors": source.encode(text).astype(float).round(6).tolist(),
        }
        for text in (*HARD_TEXTS, *source.titles(TITLES))
    ]
    write_json(folder / "test_vectors.json", cases, indent=None)
