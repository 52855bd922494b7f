"""Why an item ranks where it does. Every figure comes from the code that ranks."""

from dataclasses import replace
from typing import Any

import numpy as np

from clicktower.arrays import Array, find
from clicktower.blend import CLICKS, FEATURES, Candidates
from clicktower.catalog import Catalog
from clicktower.corrections import MISSING, RIGHT, WRONG
from clicktower.lexical import SIGNALS
from clicktower.ranker import Proposal, Ranker
from clicktower.selection import Selection, allowed
from clicktower.text import query_key, units
from clicktower.tokens import Kind, is_term, kinds_of

LABELS = {WRONG: "bad", RIGHT: "good", MISSING: "good"}


def _rank(item: Array, ranked: Array) -> int | None:
    places = np.flatnonzero(ranked == item)
    return int(places[0]) + 1 if len(places) else None


def _tokens(ranker: Ranker, text: str, item: Array) -> dict[str, Any]:
    """Each term by name. The other tokens exist only as hashes, so they are counted."""
    tokens = ranker.tokenizer([text])
    kinds, postings = kinds_of(tokens.keys), list(map(ranker.wording.lexical.postings, tokens.keys))
    held = np.array([find(items, item.astype(items.dtype))[1][0] for items in postings], bool)
    words = units([text])
    terms = [
        {
            "term": words[tokens.positions[token]],
            "kind": Kind(kinds[token]).name.lower(),
            "items": len(postings[token]),
            "in_item": bool(held[token]),
        }
        for token in np.flatnonzero(is_term(tokens.keys))
    ]
    counts = {
        name: {"in_query": int(own.sum()), "in_item": int(held[own].sum())}
        for name, (members, _) in SIGNALS.items()
        if (own := np.isin(kinds, members)).any()
    }
    return {"terms": terms, "tokens": counts}


def _sources(ranker: Ranker, reading: Proposal, item: Array, clicks: Array) -> dict[str, Any]:
    heads = reading.heads if reading.personal_heads is None else reading.personal_heads
    cosines = heads @ ranker.vectors.reconstruct(item)[0]
    near = reading.near[np.argsort(-ranker.vectors.score(heads, reading.near), kind="stable")]
    _, bm25 = reading.match.search(1, Selection.of(item, len(ranker.groups)))
    remembered, _ = ranker.memory.recall(query_key(reading.text), reading.depth, reading.among)
    return {
        "towers": {
            "score": float(cosines.max()),
            "rank": _rank(item, near),
            "head": int(cosines.argmax()) + 1 if heads.any() else None,
            "heads": cosines.tolist(),
            "personal_lift": float(ranker.lifts(reading, item)[0]) if reading.shopper else None,
        },
        "bm25": {"score": float(bm25.sum()), "rank": _rank(item, reading.matched)},
        "memory": {**dict(zip(CLICKS, clicks.tolist(), strict=True)), "rank": _rank(item, remembered)},
    }


def _blend(ranker: Ranker, found: Candidates, place: int) -> dict[str, Any]:
    """A feature's effect is what it adds to the item's logit, beyond the average candidate's."""
    values, weights = found.features[place], ranker.blend.feature_weights
    effects = (values - found.features.mean(0)) * weights
    names, relevance = list(FEATURES), float(found.relevance[place])
    return {
        "score": float(ranker.blend.score(found)[place]),
        "candidates": len(found.items),
        "features": [
            {
                "name": names[n],
                "value": float(values[n]),
                "weight": float(weights[n]),
                "effect": float(effects[n]),
            }
            for n in np.argsort(-np.abs(effects), kind="stable")
        ],
        "relevance": relevance if np.isfinite(relevance) else None,
        "cutoff": ranker.cutoff,
        "exact": bool(found.exact[place]),
        "near_miss": bool(found.near_miss[place]),
    }


def explain(
    ranker: Ranker, catalog: Catalog, proposal: Proposal, k: int, item: Array, blocked: bool
) -> dict[str, Any]:
    """`item` is an array of one. If no source proposed it, the blend is shown as if one had."""
    proposal, ranked, scores = ranker.ranking(proposal, k, "hybrid")
    readings = [proposal, *ranker.other_readings(proposal)]
    proposed = [bool((ranker.candidates(reading).items == item).any()) for reading in readings]
    judged = [ranker.candidates(replace(reading, offered=item)) for reading in readings]
    places = [int(found.items.searchsorted(item)[0]) for found in judged]
    best = max(range(len(readings)), key=lambda n: (proposed[n], judged[n].relevance[places[n]]))
    reading, found, place = readings[best], judged[best], places[best]

    rank, verdicts = _rank(item, ranked), ranker.verdicts(proposal)
    labels = verdicts.verdicts[verdicts.items == item].tolist() if verdicts else []
    sibling = ranked[(ranker.groups[ranked] == ranker.groups[item]) & (ranked != item)]
    outcomes = {
        "ranked": rank is not None,
        "blocked": blocked,
        "filtered": not allowed(proposal.among, item)[0],
        "corrected": verdicts and verdicts.forbidden(item)[0],
        "grouped": len(sibling),
        "not_proposed": not proposed[best],
        "cut_off": True,
    }
    cells = {name: catalog.cells(item, column)[0] for column, name in enumerate(catalog.columns.tolist())}
    return {
        "query": proposal.text,
        "item_id": cells.pop("item_id"),
        "title": cells.pop("title"),
        "fields": {name: cell for name, cell in cells.items() if cell},
        "outcome": next(outcome for outcome, holds in outcomes.items() if holds),
        "rank": rank,
        "score": None if rank is None else float(scores[rank - 1]),
        "shown_instead": catalog.cells(sibling, 0)[0] if len(sibling) else None,
        "label": LABELS[labels[0]] if labels else None,
        "read_as": reading.corrected,
        **_tokens(ranker, reading.corrected, item),
        "sources": _sources(ranker, reading, item, found.clicks[place]),
        "blend": _blend(ranker, found, place),
    }
