"""Keep Elasticsearch or OpenSearch, and let clicktower order the page when it answers in time.

    python examples/elasticsearch_fallback.py "rtx 3090" \\
        --index http://localhost:9200/products --clicktower http://127.0.0.1:8000

It expects each document's `_id` to be the catalog's item_id. Copy `ShopSearch` into your own code, and put
your own query in `_own_hits`.
"""

import argparse
import asyncio
import logging
import os
from dataclasses import dataclass

import httpx

log = logging.getLogger(__name__)

HITS = 100


@dataclass(frozen=True)
class ShopSearch:
    """The clients are long-lived, so that a search opens no connection."""

    index: httpx.AsyncClient
    clicktower: httpx.AsyncClient
    timeout_seconds: float = 0.1

    async def _own_hits(self, query: str) -> list[str]:
        body = {"query": {"match": {"title": query}}, "size": HITS, "_source": False}
        response = (await self.index.post("_search", json=body)).raise_for_status()
        return [hit["_id"] for hit in response.json()["hits"]["hits"]]

    async def search(self, query: str, user: str | None = None, k: int = 10) -> tuple[str, list[str]]:
        """Who ordered the page, for your log, and its item ids."""
        hits = await self._own_hits(query)
        try:
            # One deadline for everything. httpx's own applies to each step, so a slow answer can outlast it.
            async with asyncio.timeout(self.timeout_seconds):
                response = await self.clicktower.post(
                    "rerank", json={"q": query, "hits": hits, "user": user, "k": k}
                )
            results = response.raise_for_status().json()["results"]
            return "clicktower", [result["item_id"] for result in results]
        except (TimeoutError, httpx.HTTPError, ValueError, KeyError, TypeError) as error:
            log.warning("Using Elasticsearch's own order: %r", error)
            return "elasticsearch", hits[:k]


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("query")
    parser.add_argument("--index", required=True, metavar="URL")
    parser.add_argument("--clicktower", required=True, metavar="URL")
    parser.add_argument("--user")
    parser.add_argument("--timeout", type=float, default=ShopSearch.timeout_seconds, metavar="SECONDS")
    arguments = parser.parse_args()
    token = os.environ.get("CLICKTOWER_TOKEN")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with (
        httpx.AsyncClient(base_url=arguments.index, trust_env=False) as index,
        httpx.AsyncClient(base_url=arguments.clicktower, headers=headers, trust_env=False) as clicktower,
    ):
        source, items = await ShopSearch(index, clicktower, arguments.timeout).search(
            arguments.query, arguments.user
        )
    print(f"Ordered by {source}:", *items, sep="\n")


if __name__ == "__main__":
    asyncio.run(main())
