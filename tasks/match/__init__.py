"""The match stage: all that judges by the words themselves. It needs no towers."""

import logging
from itertools import compress

import numpy as np
import pyarrow.parquet as pq

from clicktower import release, wording
from clicktower.arrays import Array
from clicktower.catalog import Catalog
from clicktower.settings import Settings
from clicktower.spelling import Speller
from clicktower.tasks.examples import Examples
from clicktower.tasks.match.habits import count_habits, habit_table, words_to_keep
from clicktower.tasks.match.lexical import build_lexical_index
from clicktower.tasks.match.terms import build_dictionary, build_terms
from clicktower.tasks.match.training import FOLDS, Pools, train_matcher
from clicktower.tasks.query_tokens import tokenize_queries
from clicktower.tasks.tables import Clicks, Split, Supervision, Titles
from clicktower.terms import MAX_QUERY_TERMS, Habits, Terms
from clicktower.tokens import TERMS, Tokenizer
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)

# From fewer queries than this, the matcher learns nothing that BM25 does not know.
MIN_QUERIES = 300


def _query_rows(terms: Terms, tokens: Titles) -> Array:
    """Shape (queries, MAX_QUERY_TERMS), padded."""
    rows = np.zeros((len(tokens.offsets) - 1, MAX_QUERY_TERMS), np.int32)
    tokens_read = tokens.keep(tokens.positions < MAX_QUERY_TERMS)
    rows[tokens_read.owners(), tokens_read.positions] = terms.rows_of(tokens.keys)[tokens_read.tokens]
    return rows


def run(workspace: Workspace, settings: Settings) -> None:
    prepared, out = workspace.stage("prepare"), workspace.output("match") / release.WORDING
    catalog, titles = Catalog.load(prepared / release.CATALOG), Titles.load(prepared / "titles")
    worded = [place for place, name in enumerate(catalog.columns) if name in ("title", "brand", "category")]
    dictionary = build_dictionary(
        cell for column in worded for cell in catalog.cells(np.arange(len(catalog)), column)
    )
    lexical = build_lexical_index(titles).saved(out / wording.LEXICAL)
    dictionary.save(out / wording.DICTIONARY)

    texts = pq.ParquetFile(prepared / "queries.parquet").read(["text"])["text"].to_pylist()
    speller, tokenizer = (
        Speller(dictionary, lexical, np.zeros(0)),
        Tokenizer.load(prepared / release.TOKENIZER),
    )
    edits = [speller.corrections(text) for text in texts]
    corrected = list(map(speller.corrected, texts, edits))
    tokens = tokenize_queries(corrected, tokenizer, TERMS)
    typed = tokenize_queries(list(compress(texts, edits)), tokenizer, TERMS)
    terms = build_terms(titles, np.concatenate([tokens.keys, typed.keys])).saved(out / wording.TERMS)
    query_rows = _query_rows(terms, tokens)

    # Validation and test searches meet the habits of training alone, and the release those of every search.
    for split in (Split.TEST, Split.TRAIN):
        clicks = Clicks.load(prepared / "clicks" / split.folder)
        counts = [
            count_habits(terms, query_rows, clicks, np.flatnonzero(clicks.queries % FOLDS == fold))
            for fold in range(FOLDS)
        ]
        total, kept = np.sum(counts, 0), words_to_keep(speller, texts, edits, clicks)
        table = habit_table(terms, lexical, total, kept)
        habits = Habits(table, kept, np.zeros(len(table), bool))
        habits.save(workspace.stage("match") / release.HABITS / split.folder)
    log.info(
        f"{sum(map(bool, edits)):,} of {len(texts):,} queries look misspelt; clicks clear {len(kept):,} words"
    )

    mined = Supervision.load(workspace.stage("mine") / Split.TRAIN.folder)
    examples = Examples(clicks, mined, catalog.groups, len(texts), settings.train.label_weight)
    random = np.random.default_rng(settings.seed)
    queries = random.permutation(np.unique(examples.queries))[: settings.match.max_queries]
    # Only these need tokens of every kind.
    drawn = set(queries.tolist())
    whole = tokenizer([text if query in drawn else "" for query, text in enumerate(corrected)])
    pools = Pools.collect(lexical, whole, examples, queries if settings.match.epochs else queries[:0])
    if len(pools.queries) < MIN_QUERIES:
        log.info(f"no matcher: it has {len(pools.queries)} queries to learn from, and needs {MIN_QUERIES}")
        return
    # A query is trained on with habits that its own clicks did not shape, as a new query will be.
    tables = np.stack([habit_table(terms, lexical, total - own, kept[:0]) for own in counts])
    train_matcher(pools, terms, query_rows, tables, settings.match.epochs, random).save(out / wording.MATCHER)
