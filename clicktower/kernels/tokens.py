"""Making tokens from units."""

import numpy as np

from clicktower.arrays import Array
from clicktower.kernels import kernel, step
from clicktower.tokens import BASE, END, FIRST_SOUND, KIND_SHIFT, LAST_SOUND, MAX_WORD_CHARACTERS, Kind

CHARACTER, STEM, NUMBER, TRIGRAM, SOUND, PAIR, JOINED, SOUND_PAIR, WORD, _ = map(np.uint64, Kind)
# The columns of a unit's row; see `UnitTable`.
KIND, CODE, WRITTEN, WRITTEN_SHIFT, STEMMED, STEM_SHIFT = range(6)
_BASE, _SOUND_SHIFT, _END = np.uint64(BASE), np.uint64(BASE**7 % 2**64), np.uint64(END)


@step
def _add(out: tuple[Array, Array], count: int, kind: np.uint64, hashed: np.uint64, position: int) -> int:
    out[0][np.uintp(count)] = hashed * _BASE >> np.uint64(64 - KIND_SHIFT) | kind << np.uint64(KIND_SHIFT)
    out[1][np.uintp(count)] = position
    return count + 1


@step
def _is_latin(kind: np.uint64) -> bool:
    return kind in (STEM, NUMBER)


@step
def _written(rows: Array, unit: int, following: int) -> np.uint64:
    """Two numbers in a row are kept apart: 1/2 is not 12."""
    return rows[unit, WRITTEN] + np.uint64((rows[unit, KIND] == rows[following, KIND] == NUMBER) << 40)


@step
def _sound(sounds: Array, code: np.uint64) -> np.uint64:
    return (
        sounds[np.int64(code) - FIRST_SOUND] if FIRST_SOUND <= np.int64(code) <= LAST_SOUND else np.uint64(0)
    )


@kernel
def make_tokens(
    rows: Array, starts: Array, letters: Array, sounds: Array, units: Array, word_offsets: Array, words: Array
) -> tuple[Array, Array, Array]:
    """The arrays of `Tokens`, from units as rows of a `UnitTable`. Each text must end in END_OF_TEXT.

    Text i has the hashes `words[word_offsets[i]:word_offsets[i + 1]]` as its words or, where there are no
    offsets, every short run of its characters.
    """
    most, texts = len(words), 0
    for unit in units:
        most += starts[unit + 1] - starts[unit] + 3 + MAX_WORD_CHARACTERS
        texts += rows[unit, KIND] == _END
    offsets, out = np.zeros(texts + 1, np.int64), (np.empty(most, np.uint64), np.empty(most, np.int16))
    count, text, position = 0, 0, 0
    for place, unit in enumerate(units):
        kind = rows[unit, KIND]
        if kind == _END:
            offsets[text + 1] = count
            text, position = text + 1, 0
            continue
        count = _add(out, count, kind, rows[unit, STEMMED], position)
        for letter in range(starts[unit], starts[unit + 1] - 2):
            trigram = (letters[letter] * _BASE + letters[letter + 1]) * _BASE + letters[letter + 2]
            count = _add(out, count, TRIGRAM, trigram, position)
        second = units[place + 1]
        first, both_latin = _written(rows, unit, second), _is_latin(kind) and _is_latin(rows[second, KIND])
        two = first * rows[second, STEM_SHIFT] + rows[second, STEMMED]
        if rows[second, KIND] != _END and not both_latin:
            count = _add(out, count, PAIR, two, position)
        if kind == STEM:
            count = _add(out, count, JOINED, rows[unit, STEMMED], position)
        if both_latin:
            count = _add(out, count, JOINED, two, position)
            third = units[place + 2]
            if _is_latin(rows[third, KIND]) and NUMBER in (kind, rows[second, KIND], rows[third, KIND]):
                before = first * rows[second, WRITTEN_SHIFT] + _written(rows, second, third)
                count = _add(
                    out, count, JOINED, before * rows[third, STEM_SHIFT] + rows[third, STEMMED], position
                )
        sound, following = _sound(sounds, rows[unit, CODE]), _sound(sounds, rows[second, CODE])
        if sound:
            count = _add(out, count, SOUND, sound, position)
            if following:
                count = _add(out, count, SOUND_PAIR, sound * _SOUND_SHIFT + following, position)
        if len(word_offsets):
            for own in range(word_offsets[text], word_offsets[text + (position == 0)]):
                count = _add(out, count, WORD, words[own], position)
        elif kind == CHARACTER:
            word = rows[unit, CODE]
            for later in range(place + 1, place + MAX_WORD_CHARACTERS):
                if rows[units[later], KIND] != CHARACTER:
                    break
                word = word * _BASE + rows[units[later], CODE]
                count = _add(out, count, WORD, word, position)
        position += 1
    return offsets, out[0][:count], out[1][:count]
