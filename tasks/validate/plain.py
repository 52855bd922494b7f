"""The plain lines of a delimited log, cut into cells at the speed of memory.

A line is plain if it has the header's number of cells, and quotes only around whole cells that need none.
Nearly all of a log's lines are. The others are handed on to `read`, which knows what to make of anything.
"""

import codecs
import json
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clicktower.arrays import Array
from clicktower.tasks.validate.files import UNDECODABLE
from clicktower.tasks.validate.headers import Source
from clicktower.tasks.validate.limits import MAX_LINE_CHARACTERS
from clicktower.tasks.validate.parts import coded
from clicktower.tasks.validate.read import SPACE, TAB, quoting

BLOCK_BYTES = 1 << 24
# So much stays in the processor's cache between one pass and the next.
STRIDE_BYTES = 1 << 18
NEWLINE = ord("\n")
# What `File.blocks` would have changed: a line break of another kind, a byte-order mark, a bad byte.
RECODED = f"\r[^\n]|\ufeff|{UNDECODABLE}"
# The other lines wait in memory, so they must be few.
MAX_OTHER_SHARE, FEW_LINES = 0.2, 1000


class NotPlainError(Exception):
    """The file is to be read the general way from its start."""


@dataclass(frozen=True)
class Block:
    """Its lines are counted from 0."""

    lines: int
    plain: pa.RecordBatch
    others: pa.Table
    unfinished: bool
    """Whether it ends inside quotes."""


def blocks(source: Source, detected: bool) -> Iterator[pa.Buffer]:
    """Whole lines, in what `split` has yet to confirm as UTF-8."""
    if not codecs.lookup(source.encoding).name.startswith("utf-8"):
        for text in source.file.blocks(source.encoding, detected, BLOCK_BYTES):
            yield pa.py_buffer(text.encode())
        return
    with source.file.binary() as stream:
        if stream.peek(3).startswith(codecs.BOM_UTF8):
            stream.read(3)
        while stream.peek(1):
            block = pa.allocate_buffer(BLOCK_BYTES + MAX_LINE_CHARACTERS + 2)
            view = memoryview(block).cast("B")
            size = stream.readinto(view[:BLOCK_BYTES])
            rest = stream.readline(MAX_LINE_CHARACTERS + 1)
            if (rest or view[size - 1 : size].tobytes())[-1] != NEWLINE:
                rest += b"\n"
            view[size : size + len(rest)] = rest
            yield block[: size + len(rest)]


def _ends(content: Array, separator: int) -> Array:
    """0, and the place after each separator and newline."""
    found = [np.zeros(1, np.int32)]
    for start in range(0, len(content), STRIDE_BYTES):
        some = content[start : start + STRIDE_BYTES]
        found.append(np.flatnonzero((some == separator) | (some == NEWLINE)).astype(np.int32) + (start + 1))
    return np.concatenate(found)


def _between(offsets: Array, content: pa.Buffer) -> pa.Array:
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), content])


def _matching(texts: pa.Array, pattern: str) -> Array:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def _as_text(pieces: pa.Array) -> tuple[pa.Array, bytes]:
    """Checked, and less the line breaks. Also their bytes, which are quicker to search."""
    try:
        texts = pieces.cast(pa.string())
    except pa.ArrowInvalid:
        raise NotPlainError from None
    content = texts.buffers()[2].to_pybytes() if len(texts) else b""
    suspect = content.count(b"\r") != content.count(b"\r\n") if b"\r" in content else False
    if (suspect or b"\xef" in content) and _matching(texts, RECODED).any():
        raise NotPlainError
    return pc.ascii_rtrim(texts, "\r\n"), content


def _within_quotes(lines: pa.Array, others: Array, source: Source) -> tuple[Array, bool]:
    """The lines that may belong to a row with a line break in a cell, and whether the last is unfinished."""
    patterns, inside = quoting(source), np.zeros(len(lines), bool)
    openings = others[_matching(_as_text(lines.take(others))[0], f"^(?:{patterns.opens})$")]
    if not len(openings):
        return inside, False
    stops = np.flatnonzero(~_matching(_as_text(lines)[0], f"^(?:{patterns.continues})$"))
    lasts = np.append(stops, len(lines))[stops.searchsorted(openings, "right")]
    for first, last in zip(openings, lasts, strict=True):
        inside[first : last + 1] = True
    return inside, lasts[-1] == len(lines)


def split(content: pa.Buffer, skipped: int, source: Source, places: dict[str, int]) -> Block:
    """The block's lines after the first `skipped`. `places` says which cell each column is."""
    separator, numbers = source.separator, np.frombuffer(content, np.uint8)
    ends = _ends(numbers, ord(separator))
    breaks = np.append(0, np.flatnonzero(numbers.take(ends[1:] - 1) == NEWLINE) + 1).astype(np.int32)
    cells, lines = _between(ends, content), _between(ends[breaks], content)
    if np.diff(ends[breaks]).max() > MAX_LINE_CHARACTERS or skipped > len(lines):
        raise NotPlainError
    _as_text(lines.take(np.arange(skipped)))
    rows = np.flatnonzero(np.diff(breaks)[skipped:] == source.width) + skipped
    firsts = breaks[rows]

    # In a TSV whose header has no quotes, they are mostly text.
    simple = '^[^"]*$' if separator == TAB and '"' not in source.header else '^(?:"[^"]*"|[^"]*)$'
    odd, blank = np.zeros(len(rows), bool), np.ones(len(rows), bool)
    columns: list[tuple[Array, pa.Array]] = []
    for place in range(source.width):
        column = cells.take(firsts + place).dictionary_encode()
        codes, (values, found) = column.indices.to_numpy(), _as_text(column.dictionary)
        values = pc.ascii_rtrim(values, separator)
        columns.append((codes, values))
        unusual = ~_matching(values, simple) if b'"' in found else np.zeros(len(values), bool)
        if place == 0:
            unusual |= pc.equal(values, source.header.split(separator)[0]).to_numpy(zero_copy_only=False)
        if place > source.header.count(separator):
            unusual |= pc.binary_length(values).to_numpy() > 0
        if unusual.any():
            odd |= unusual.take(codes)
        if blank.any():
            blank &= _tidy(values).is_null().to_numpy(zero_copy_only=False).take(codes)

    plain = np.zeros(len(lines), bool)
    plain[rows] = ~(odd | blank)
    inside, unfinished = _within_quotes(lines, np.flatnonzero(~plain[skipped:]) + skipped, source)
    plain &= ~inside
    others = np.flatnonzero(~plain[skipped:]) + skipped
    if len(others) > max(FEW_LINES, MAX_OTHER_SHARE * len(lines)):
        raise NotPlainError
    if not (kept := plain[rows]).all():
        columns = [(codes[kept], values) for codes, values in columns]
    return Block(
        len(lines),
        _named(rows[kept], columns, places, separator),
        pa.table({"line": others, "text": _as_text(lines.take(others))[0]}),
        unfinished,
    )


def _tidy(values: pa.Array) -> pa.Array:
    """What `read` makes of a plain line's cells."""
    values = pc.utf8_trim(values, SPACE + '"')
    return pc.if_else(pc.equal(pc.binary_length(values), 0), None, values)


def _named(
    lines: Array, columns: list[tuple[Array, pa.Array]], places: dict[str, int], separator: str
) -> pa.RecordBatch:
    """A part. Cells are also kept as they were typed, unless a column of ours has them so already."""
    named = {name: coded(columns[at][0], _tidy(columns[at][1])) for name, at in places.items()}
    same = {
        at: name for name, at in places.items() if named[name].dictionary.fill_null("").equals(columns[at][1])
    }
    typed = {f"#{at}": coded(*column) for at, column in enumerate(columns) if at not in same}
    pieces = [same.get(at, f"#{at}") for at in range(len(columns))]
    notes = {"pieces": json.dumps(pieces), "separator": separator}
    return pa.record_batch({"line": lines} | named | typed, metadata=notes)
