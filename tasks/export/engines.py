"""Elasticsearch and OpenSearch: one index for each release, behind an alias."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from clicktower.arrays import Array
from clicktower.tasks.export.folders import write_json, write_template
from clicktower.tasks.export.source import ANY_NAME, Source

# Both refuse a request over 100 MB, and some hosted ones over 10 MB.
MAX_BULK_BYTES = 9_000_000
MAX_ID_BYTES = 512
# Far more neighbours than results, since the sizes and colours of a product collapse into one.
RESULTS, NEIGHBOURS = 10, 150


def _field(name: str) -> str:
    """A dot would make it a path."""
    return name.replace(".", "_")


def _mapping(source: Source, engine: str) -> dict[str, Any]:
    # Inner product, as dense search scores. `dot_product` would refuse vectors that were rounded to 8 bits.
    vector: dict[str, Any] = {
        "type": "dense_vector",
        "dims": source.width,
        "index": True,
        "similarity": "max_inner_product",
        "index_options": {"type": "int8_hnsw"},  # newer versions would keep one bit a number
    }
    settings: dict[str, Any] = {"number_of_shards": 1}
    if engine == "opensearch":
        method = {"name": "hnsw", "engine": "lucene", "space_type": "innerproduct"}
        vector, settings["knn"] = {"type": "knn_vector", "dimension": source.width, "method": method}, True
    keyword = {"type": "keyword"}
    properties = {
        "item_id": keyword,
        "title": {"type": "text"},
        "group_key": keyword,
        "fields": {"properties": {_field(name): keyword for name in source.fields}},
        source.vector_field: vector,
    }
    mappings = {"dynamic": "strict", "_meta": {"release": source.release}, "properties": properties}
    return {"settings": {"index": settings}, "mappings": mappings}


def knn_query(source: Source, engine: str, heads: Array) -> dict[str, Any]:
    """`dis_max` gives an item its best head's score. Several top-level `knn` searches would be added up."""
    field = source.vector_field
    searches = [
        {field: {"vector": head, "k": NEIGHBOURS}}
        if engine == "opensearch"
        else {"field": field, "query_vector": head, "k": NEIGHBOURS, "num_candidates": 2 * NEIGHBOURS}
        for head in heads.astype(float).round(6).tolist()
    ]
    return {
        "size": RESULTS,
        "_source": ["item_id", "title"],
        "collapse": {"field": "group_key"},
        "query": {"dis_max": {"queries": [{"knn": search} for search in searches]}},
    }


def _actions(source: Source) -> Iterator[bytes]:
    """The two lines that index each item."""
    dump = TypeAdapter(dict[str, Any]).dump_json  # several times quicker with numbers than json is
    for block in source.blocks():
        for document in block.documents(source.vector_field):
            name = document["item_id"]
            if len(name.encode()) > MAX_ID_BYTES:
                name = hashlib.sha256(name.encode()).hexdigest()
            document["fields"] = {_field(field): cell for field, cell in document["fields"].items()}
            document[source.vector_field] = document[source.vector_field].astype(float).round(6).tolist()
            yield b"%b\n%b\n" % (dump({"index": {"_id": name}}), dump(document))


def _requests(source: Source) -> Iterator[bytearray]:
    request = bytearray()
    for action in _actions(source):
        if request and len(request) + len(action) > MAX_BULK_BYTES:
            yield request
            request = bytearray()
        request += action
    yield request


def write_index(source: Source, folder: Path, engine: str, alias: str) -> None:
    index = f"{alias}-{source.name}"
    write_json(folder / "mapping.json", _mapping(source, engine))
    write_json(folder / "query.json", knn_query(source, engine, source.encode(source.titles(1)[0])))
    # One request, so that no search finds the alias on both indexes or on neither.
    switch = [
        {"remove": {"index": f"{alias}-*", "alias": alias, "must_exist": False}},
        {"add": {"index": index, "alias": alias}},
    ]
    write_json(folder / "alias.json", {"actions": switch})
    write_template(folder / "load.sh", index=index, alias=alias, items=len(source.items), any_id=ANY_NAME)
    (folder / "bulk").mkdir()
    for number, request in enumerate(_requests(source), 1):
        (folder / "bulk" / f"{index}-{number:05}.ndjson").write_bytes(request)
