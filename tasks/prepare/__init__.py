"""The prepare stage: split the log, and turn all text into arrays once."""

import json
import logging

import numpy as np
import pyarrow.parquet as pq

from clicktower import release
from clicktower.settings import Settings
from clicktower.tasks.chinese import make_tokenizer
from clicktower.tasks.database import connect
from clicktower.tasks.knowledge import KNOWLEDGE_FILE, Knowledge
from clicktower.tasks.prepare.readings import ShopText, read_for_towers
from clicktower.tasks.prepare.rules import rule_sets
from clicktower.tasks.prepare.split import SplitLog
from clicktower.tasks.prepare.titles import pack_catalog, tokenize_catalog
from clicktower.tasks.prepare.users import prepare_users
from clicktower.tasks.snapshot import TEXT_FILE
from clicktower.tasks.tables import TIMED_FILE, Split
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)


def run(workspace: Workspace, settings: Settings) -> None:
    settings = settings.filled()
    validated, out = workspace.stage("validate"), workspace.output("prepare")
    knowledge = Knowledge.load(validated / KNOWLEDGE_FILE)
    catalog = pq.ParquetFile(validated / "catalog.parquet").read()
    packed, tokenizer, user_words = pack_catalog(catalog), make_tokenizer(), "\n".join(knowledge.words)
    packed.save(out / release.CATALOG)
    tokenizer.save(out / release.TOKENIZER)
    titles = tokenize_catalog(catalog, tokenizer, user_words)
    titles.save(out / "titles")
    rules = rule_sets(
        knowledge.rules, packed, titles, tokenizer, settings.prepare.items_per_rule, settings.seed
    )

    snapshot = workspace.stage("snapshot") / TEXT_FILE
    with connect(workspace) as db:
        clicks = SplitLog(
            db, validated, settings.prepare, settings.seed, snapshot, settings.data.timezone, rules
        )
        queries = clicks.queries()
        clicks.write_evidence(out / "evidence")
        for split in Split:
            clicks.clicks(through=split).save(out / "clicks" / split.folder)
        for split in (Split.TRAIN, Split.TEST) if settings.train.unclicked_negatives else ():
            clicks.unclicked(through=split).save(out / "clicks" / "unclicked" / split.folder)
        prepare_users(clicks, validated / "users.parquet", settings.model, out / "users")
        held_out = {split: clicks.held_out(split) for split in (Split.VALIDATION, Split.TEST)}
    pq.write_table(queries, out / "queries.parquet")
    (out / TIMED_FILE).write_text(json.dumps(clicks.timed))
    for split, searches in held_out.items():
        searches.save(out / "searches" / split.folder)
    validation, test = map(len, held_out.values())
    log.info(
        f"{clicks.searches - validation - test:,} searches train, {validation:,} validate and {test:,} test"
        + (
            f", split by {'time' if clicks.timed else 'query'}"
            if validation + test
            else ": too few to hold any out"
        )
    )

    training = int(np.searchsorted(queries["split"].to_numpy(), Split.VALIDATION))
    shop = ShopText(catalog, titles, queries["text"].to_pylist(), training, tokenizer, user_words)
    vocabulary, items, query_bags = read_for_towers(shop, workspace, settings)
    vocabulary.save(out / "vocabulary")
    items.save(out / "item_bags")
    query_bags.save(out / "query_bags")
    log.info(f"{len(items):,} items and {len(queries):,} queries use {len(vocabulary.keys):,} tower tokens")
