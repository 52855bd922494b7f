"""Everything that judges by the words themselves, rather than by the towers."""

from dataclasses import dataclass
from pathlib import Path

from clicktower.lexical import LexicalIndex
from clicktower.matcher import Matcher
from clicktower.spelling import Dictionary, Speller
from clicktower.terms import Habits, Terms

LEXICAL, TERMS, DICTIONARY, MATCHER = "lexical", "terms", "dictionary", "matcher"


@dataclass(frozen=True)
class Wording:
    lexical: LexicalIndex
    terms: Terms
    habits: Habits
    speller: Speller
    matcher: Matcher | None  # absent where there were too few clicks to learn from

    @classmethod
    def load(cls, folder: Path, habits_folder: Path) -> "Wording":
        lexical, habits = LexicalIndex.load(folder / LEXICAL), Habits.load(habits_folder)
        speller = Speller(Dictionary.load(folder / DICTIONARY), lexical, habits.as_typed)
        matcher = Matcher.load(folder / MATCHER) if (folder / MATCHER).is_dir() else None
        return cls(lexical, Terms.load(folder / TERMS), habits, speller, matcher)
