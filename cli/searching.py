"""The commands that only read releases."""

import json
import re
import sys
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

if TYPE_CHECKING:
    from clicktower.search import Result

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_SPACE = re.compile(r"\s")


def plain(text: str) -> str:
    """A shop's text can neither break the line nor command the terminal."""
    return _CONTROL.sub(" ", text)


def _one_word(text: str) -> str:
    """TREC columns are split at white space, so any inside an id is percent-encoded."""
    return _SPACE.sub(lambda space: quote(space[0]), text)


def format_results(results: "list[Result]") -> str:
    width = max((len(result.item_id) for result in results), default=0)
    return "".join(
        plain(f"{rank:>2}  {result.score:6.3f}  {result.item_id:<{width}}  {result.title}") + "\n"
        for rank, result in enumerate(results, 1)
    )


def format_trec(query_id: str, results: "list[Result]") -> str:
    query_id = _one_word(query_id)
    return "".join(
        f"{query_id} Q0 {_one_word(result['item_id'])} {rank} {result['score']:.9g} clicktower\n"
        for rank, result in enumerate(results, 1)
    )


def search(arguments: Namespace) -> None:
    from clicktower.filters import parse_filters
    from clicktower.search import Searcher

    if arguments.queries:
        from clicktower.tasks.query_file import read_queries

        queries = read_queries(arguments.queries)
    else:
        queries = [("1", arguments.query, None)]
    searcher = Searcher.open(Path.cwd())
    found = searcher.search_many(
        [query for _, query, _ in queries],
        arguments.k,
        arguments.mode,
        [user or arguments.user for _, _, user in queries],
        [arguments.recent] * len(queries),
        cutoff=not arguments.trec if arguments.cutoff is None else arguments.cutoff,
        filters=parse_filters(arguments.filter),
    )
    for (query_id, query, _), results in zip(queries, found, strict=True):
        if arguments.trec:
            sys.stdout.write(format_trec(query_id, results))
        elif arguments.json:
            named = {"query_id": query_id} if arguments.queries else {}
            print(json.dumps({**named, "release": searcher.release, "results": results}, ensure_ascii=False))
        else:
            heading = plain(f"# {query_id}: {query}") + "\n" if arguments.queries else ""
            sys.stdout.write(heading + format_results(results))
            if not results:
                print("No results.", file=sys.stderr)
