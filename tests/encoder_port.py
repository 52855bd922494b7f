"""An exported query encoder, rebuilt from its SPEC.md and its folder alone. It must not import clicktower."""

import json
import re
import unicodedata
from itertools import pairwise

import numpy as np
import onnxruntime
import Stemmer
import xxhash

B, WRAP = 0x9E3779B97F4A7C15, 2**64
NUMBER_WORDS = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
RUN = "[\u4e00-\u9fd5]{2,}"
CHARACTER, WORD, NUMBER = range(3)


def text_hash(text, h=0):
    for c in text:
        h = (h * B + ord(c)) % WRAP
    return h


def units_hash(units):
    h = 0
    for (sort, written, _), (next_sort, _, _) in pairwise(units):
        h = text_hash(written, h) + (2**40 if sort == next_sort == NUMBER else 0)
    return text_hash(units[-1][2], h)


def key(kind, h):
    unsigned = (h * B % WRAP) >> 4 | kind << 60
    return unsigned - WRAP if unsigned >= 2**63 else unsigned


def in_a_row(things, count):
    return [things[start : start + count] for start in range(len(things) - count + 1)]


class Port:
    def __init__(self, folder):
        self.about = json.loads((folder / "encoder.json").read_bytes())
        self.tables = json.loads((folder / "tables.json").read_bytes())
        self.graph = onnxruntime.InferenceSession(folder / self.about["graph"])
        self.classes = {
            name: "[" + "".join(f"\\U{first:08x}-\\U{last:08x}" for first, last in ranges) + "]"
            for name, ranges in self.tables["classes"].items()
        }
        # The regular expressions are taken from the specification's own text.
        spec = (folder / "SPEC.md").read_text(encoding="utf-8")
        self.entity = re.search("each match of `(.*)`", spec)[1]
        pattern = "".join(spec.split("```")[1].split())
        self.unit = re.compile(re.sub(r"<(\w+)>", lambda name: self.classes[name[1]], pattern))
        if self.about["input"] == "words":
            lines = (line.split("\t") for line in (folder / "dictionary.tsv").read_text().splitlines())
            self.dictionary = {name: float(score) for name, score in lines}
        if self.about["input"] == "pieces":
            import tokenizers

            self.pieces = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
            self.pieces.no_padding()
            self.pieces.no_truncation()

    def unescape(self, match):
        name, entities = match[0][1:], self.tables["entities"]
        if name[0] == "#":
            code = int(name[2:-1], 16) if name[1] == "x" else int(name[1:-1])
            invalid = 0xD800 <= code <= 0xDFFF or code > 0x10FFFF
            return entities["numbered"].get(str(code), "\ufffd" if invalid else chr(code))
        for end in range(len(name), 0, -1):
            if name[:end] in entities["named"]:
                return entities["named"][name[:end]] + name[end:]
        return match[0]

    def fold(self, text):
        text = unicodedata.normalize("NFC", re.sub(self.entity, self.unescape, text[:1000]))
        return "".join(self.tables["folding"].get(str(ord(c)), c) for c in text)

    def units(self, text):
        return self.unit.findall(self.fold(text))

    def describe(self, unit):
        if re.match(self.classes["character"], unit):
            return CHARACTER, unit, unit
        if unit in NUMBER_WORDS:
            return NUMBER, *[str(NUMBER_WORDS.index(unit) + 1)] * 2
        if re.match(self.classes["numeral"], unit):
            return NUMBER, *[unit.replace(",", "")] * 2
        return WORD, unit, Stemmer.Stemmer("english").stemWord(unit)

    def keys(self, text):
        units, found = [self.describe(unit) for unit in self.units(text)], []
        for unit in units:
            found.append((unit[0], units_hash([unit])))
            if unit[0] == WORD:
                found.append((6, units_hash([unit])))
                found += [(3, text_hash(three)) for three in in_a_row(f"#{unit[1]}#", 3)]
        sounds = [
            int(self.tables["sounds"].get(str(ord(written)), 0)) if sort == CHARACTER else 0
            for sort, written, _ in units
        ]
        found += [(4, sound) for sound in sounds if sound]
        found += [(7, first * B**7 + second) for first, second in pairwise(sounds) if first and second]
        for count in (2, 3, 4):
            for row in in_a_row(units, count):
                sorts = {sort for sort, _, _ in row}
                if count == 2:
                    found.append((5 if CHARACTER in sorts else 6, units_hash(row)))
                if count == 3 and CHARACTER not in sorts and NUMBER in sorts:
                    found.append((6, units_hash(row)))
                if sorts == {CHARACTER} and self.about["input"] == "tokens":
                    found.append((8, units_hash(row)))
        if self.about["input"] == "words":
            found += [(8, text_hash(run)) for run in re.findall(RUN, self.fold(text)) if len(run) <= 4]
        return sorted({key(kind, h) for kind, h in found})

    def cut(self, run):
        best = {len(run): (0.0, [])}
        for start in reversed(range(len(run))):
            ends = range(min(start + 16, len(run)), start, -1)  # the longest first, to win ties
            scores = {
                end: self.dictionary.get(xxhash.xxh3_64_hexdigest(run[start:end].encode())) for end in ends
            }
            scores = {end: score for end, score in scores.items() if score is not None}
            scores = scores or {start + 1: self.about["unknown_score"]}
            end = max(scores, key=lambda end: scores[end] + best[end][0])
            best[start] = scores[end] + best[end][0], [run[start:end], *best[end][1]]
        return best[0][1]

    def inputs(self, text):
        if self.about["input"] == "tokens":
            return {"keys": self.keys(text)}
        limit = self.about["max_length"]
        if self.about["input"] == "pieces":
            ids = self.pieces.encode(self.fold(text), add_special_tokens=False).ids[:limit]
            return {"ids": self.about["before"] + ids + self.about["after"]}
        words = []
        for place, part in enumerate(re.split(f"({RUN})", self.fold(text))):
            words += self.cut(part) if place % 2 else self.units(part)
        pairs = [(key, position) for position, word in enumerate(words[:limit]) for key in self.keys(word)]
        return {"keys": [key for key, _ in pairs], "positions": [position for _, position in pairs]}

    def __call__(self, text):
        if not self.units(text):
            return np.zeros((self.about["heads"], self.about["width"]), np.float32)
        inputs = {name: np.array(values, np.int64) for name, values in self.inputs(text).items()}
        return self.graph.run(["vectors"], inputs)[0]
