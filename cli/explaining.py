"""`clicktower explain`: an explanation as text."""

import json
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clicktower.cli.searching import plain
from clicktower.filters import parse_filters
from clicktower.search import Searcher

FEATURES_SHOWN = 8
OUTCOMES = {
    "ranked": "Rank {rank}, with score {score:.3g}.",
    "blocked": "Not returned: it is on the block list.",
    "filtered": "Not returned: a filter leaves it out.",
    "corrected": "Not returned: a label or a rule calls it wrong for this query.",
    "grouped": "Not returned: {shown_instead} stands for its group.",
    "not_proposed": "Not returned: no source proposed it. The blend below is as if one had.",
    "cut_off": "Not returned: its relevance is below the cut-off.",
}


def _place(source: dict[str, Any]) -> str:
    return f"rank {source['rank']}" if source["rank"] else "not proposed"


def _lines(why: dict[str, Any]) -> Iterator[str]:
    yield f"{why['item_id']}  {why['title']}"
    yield OUTCOMES[why["outcome"]].format(**why) + (f" Labelled {why['label']}." if why["label"] else "")
    yield ""
    yield "Tokens" + (f" of the query, read as: {why['read_as']}" if why["read_as"] != why["query"] else "")
    for term in why["terms"]:
        mark = "in the item" if term["in_item"] else "lacking"
        yield f"  {mark:<12} {term['term']}  ({term['kind']}, in {term['items']:,} items)"
    counts = (f"{name} {n['in_item']}/{n['in_query']}" for name, n in why["tokens"].items())
    yield f"  {'matched':<12} {', '.join(counts) or 'none'}"

    towers, bm25, memory = (why["sources"][name] for name in ("towers", "bm25", "memory"))
    yield ""
    yield "Sources"
    head = f"head {towers['head']} of {len(towers['heads'])}" if towers["head"] else "no known token"
    lift = "" if towers["personal_lift"] is None else f", {towers['personal_lift']:+.3f} for this shopper"
    yield f"  towers       {towers['score']:7.3f}  {_place(towers):<12}  {head}{lift}"
    yield f"  BM25         {bm25['score']:7.3f}  {_place(bm25)}"
    recent = f"{memory['recent_clicks']:.3f} recent"
    yield f"  click memory {memory['clicks']:7.3f}  {_place(memory):<12}  {recent}"

    blend = why["blend"]
    yield ""
    yield f"Blend: {blend['score']:.3g} of the clicks on {blend['candidates']:,} candidates"
    yield f"  {'feature':<20} {'value':>7} {'weight':>7} {'effect':>7}"
    for feature in blend["features"][:FEATURES_SHOWN]:
        yield "  {name:<20} {value:7.3f} {weight:7.3f} {effect:+7.3f}".format(**feature)
    if blend["relevance"] is None:
        yield "  Shoppers chose it for this query, so the cut-off spares it."
    else:
        yield f"  Relevance is {blend['relevance']:.3f}, and the cut-off {blend['cutoff']:.3f}."
    if blend["exact"]:
        yield "  It has every term, so no near miss of a number or brand ranks above it."
    if blend["near_miss"]:
        yield "  It has another number or brand than was asked for, so exact items rank above it."


def explain(arguments: Namespace) -> None:
    why = Searcher.open(Path.cwd()).explain(
        arguments.query,
        arguments.item_id,
        arguments.k,
        arguments.user,
        arguments.recent,
        arguments.cutoff is not False,
        parse_filters(arguments.filter),
    )
    if arguments.json:
        print(json.dumps(why, ensure_ascii=False, indent=2).encode(errors="replace").decode())
    else:
        print(*map(plain, _lines(why)), sep="\n")
