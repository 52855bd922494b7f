"""What the tokeniser knows of characters, as tables, so that a port needs neither Python nor OpenCC."""

import html
import re
from collections.abc import Callable
from functools import cache
from html.entities import html5
from itertools import chain, groupby
from typing import Any

from clicktower.text import CHARACTERS, fold

# Unicode assigns nothing else but private use, which folding leaves alone.
_CODES = (range(0x33480), range(0xE0000, 0xE01F0))


def _ranges(belongs: Callable[[str], object]) -> list[list[int]]:
    """The first and last code point of each run of members."""
    runs = (list(run) for inside, run in groupby(_CODES[0], lambda code: bool(belongs(chr(code)))) if inside)
    return [[run[0], run[-1]] for run in runs]


def _entities() -> dict[str, Any]:
    ends = (plane + end for plane in range(0, 0x110000, 0x10000) for end in (0xFFFE, 0xFFFF))
    unusual = {code: html.unescape(f"&#{code};") for code in chain(range(0xA0), range(0xFDD0, 0xFDF0), ends)}
    return {
        "named": {name: text for name, text in html5.items() if re.fullmatch("[a-zA-Z]{2,8};?", name)},
        "numbered": {code: text for code, text in unusual.items() if text != chr(code)},
    }


@cache
def character_tables() -> dict[str, Any]:
    return {
        "entities": _entities(),
        "folding": {code: text for code in chain(*_CODES) if (text := fold(chr(code))) != chr(code)},
        "classes": {
            "character": _ranges(re.compile(f"[{CHARACTERS}]").match),
            "letter": _ranges(re.compile(rf"[^\W\d_{CHARACTERS}]").match),
            "digit": _ranges(str.isdecimal),
            "numeral": _ranges(str.isdigit),
            "word": _ranges(re.compile(r"\w").match),
        },
    }
