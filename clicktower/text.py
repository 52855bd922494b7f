"""Text to units: Chinese characters, words and numbers, with spelling differences folded away."""

import html
import re
import unicodedata
from collections.abc import Sequence
from functools import cache

import numpy as np
import opencc
import xxhash

# Scripts written without spaces are read a character at a time: kana, Han and Hangul.
CHARACTERS = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff\U00020000-\U000323af"
END_OF_TEXT = "\n"
MAX_CHARACTERS = 1000

_UNIT = re.compile(
    rf"""[{CHARACTERS}\n]
    | [^\W\d_{CHARACTERS}]{{1,40}}
    | (?<![a-z])\d{{1,3}}(?:,\d{{3}}){{0,3}},\d[05]0(?!\d)   # 12,000 and 1,250, but not the list 15,128
    | \d{{1,40}}(?:\.\d{{1,20}})?
    | (?<=[a-z0-9])(?:\+\+?|\#)(?![\w+#]) | (?<=[a-z])\+\+   # c++, c# and s24+, but not a+b
    """,
    re.VERBOSE,
)


# Only with its semicolon: "pens&notes" holds no &not.
_ENTITY = re.compile(r"&(?:#\d{1,7}|#x[\da-fA-F]{1,6}|[a-zA-Z]{2,8});")


@cache
def _simplifier() -> opencc.OpenCC:
    return opencc.OpenCC("t2s")


class _Folding(dict[int, str]):
    """A str.translate table that fills itself.

    One character at a time, so that a word folds the same way in a query and in any title.
    """

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if character in "'’" or category in ("Cf", "Mn"):
            folded = ""
        elif category in ("So", "Cs", "Cc") or character == "，":  # NFKC would glue ™ to its word as "tm"
            folded = " "
        else:
            folded = unicodedata.normalize("NFKC", character).casefold()
            if "\u2044" in folded:  # 1½ is not 11/2
                folded = f" {folded} "
            elif folded < "\u2e80":
                parts = unicodedata.normalize("NFD", folded)
                folded = "".join(part for part in parts if not unicodedata.combining(part))
            else:
                folded = _simplifier().convert(folded)
        self[code] = folded
        return folded


FOLDING = _Folding()


def unescape(text: str) -> str:
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def compose(text: str) -> str:
    """The part of folding that depends on a character's neighbours."""
    text = text[:MAX_CHARACTERS]
    return unicodedata.normalize("NFC", unescape(text) if "&" in text else text)


def fold(text: str) -> str:
    """Lower case, half width, Simplified Chinese, no accents or HTML entities; cut at MAX_CHARACTERS.

    >>> fold("ＲＴＸ Café 蘋果")
    'rtx cafe 苹果'
    """
    return compose(text).translate(FOLDING)


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")


def folded_units(folded: str) -> list[str]:
    return _UNIT.findall(folded)


def units(texts: Sequence[str]) -> list[str]:
    """The units of all texts in one list, each text's followed by END_OF_TEXT.

    >>> units(["显卡RTX3090", "1.5m"])
    ['显', '卡', 'rtx', '3090', '\\n', '1.5', 'm', '\\n']
    """
    return folded_units("".join([fold(text) + END_OF_TEXT for text in texts]))


def unit_matches(folded: str) -> list[re.Match[str]]:
    """The units of one folded text, with their places in it."""
    return list(_UNIT.finditer(folded))


def query_key(query: str) -> int:
    """A 63-bit hash that a query shares with its other spellings; 0 when it has nothing to search for.

    >>> query_key("RTX 3090") == query_key("ｒｔｘ3090!")
    True
    """
    parts = units([query])[:-1]
    return xxhash.xxh3_64_intdigest(" ".join(parts).encode()) >> 1 if parts else 0
