"""Milvus: one collection for each release, behind an alias."""

import base64
import logging
import re
from typing import Any

from clicktower.errors import ClicktowerError, InputError
from clicktower.tasks.export.source import ANY_NAME, Source

TOKEN_VARIABLE = "MILVUS_TOKEN"
LOADING = "_loading"
MAX_EXACT_ITEMS = 50_000
MAX_TEXT_BYTES = 65_535
CONNECT_SECONDS, CALL_SECONDS, INDEX_SECONDS = 10, 120, 4 * 3600


def _fill(client: Any, source: Source, name: str) -> None:
    from pymilvus import DataType

    schema = client.create_schema(auto_id=False)
    schema.add_field("item_id", DataType.VARCHAR, max_length=MAX_TEXT_BYTES, is_primary=True)
    for column in ("title", "group_key"):
        schema.add_field(column, DataType.VARCHAR, max_length=MAX_TEXT_BYTES)
    schema.add_field("fields", DataType.JSON)
    schema.add_field(source.vector_field, DataType.FLOAT_VECTOR, dim=source.width)
    client.create_collection(name, schema=schema, timeout=CALL_SECONDS)
    for block in source.blocks():
        client.insert(name, list(block.documents(source.vector_field)), timeout=CALL_SECONDS)
    client.flush(name, timeout=INDEX_SECONDS)
    index = client.prepare_index_params()
    # Inner product, as dense search scores: vectors that were rounded to 8 bits are not quite of length 1.
    kind = "FLAT" if len(source.items) <= MAX_EXACT_ITEMS else "AUTOINDEX"
    index.add_index(source.vector_field, index_type=kind, metric_type="IP")
    client.create_index(name, index, timeout=INDEX_SECONDS)


def _is_ours(client: Any, name: str, alias: str) -> bool:
    """Ours have a release's id in their name, and again in that of their vector field."""
    if not re.fullmatch(f"{alias}_{ANY_NAME}({LOADING})?", name):
        return False
    field = "vector_" + name.removeprefix(alias).split("_")[1]
    return any(
        each["name"] == field for each in client.describe_collection(name, timeout=CALL_SECONDS)["fields"]
    )


def _switch(client: Any, source: Source, alias: str) -> str:
    name, present = f"{alias}_{source.name}", client.list_collections(timeout=CALL_SECONDS)
    ours = {each for each in present if _is_ours(client, each, alias)}
    aliases = {each: client.list_aliases(each, timeout=CALL_SECONDS)["aliases"] for each in present}
    previous = next((each for each in present if alias in aliases[each]), None)
    for taken in (alias, name, name + LOADING, previous):
        if taken in present and taken not in ours:
            raise InputError(
                f"Milvus has a collection {taken} that clicktower did not make. Choose another --alias."
            )

    if name not in present:
        if name + LOADING in present:  # of an export that was cut short
            client.drop_collection(name + LOADING, timeout=CALL_SECONDS)
            ours.remove(name + LOADING)
        _fill(client, source, name + LOADING)
        client.rename_collection(name + LOADING, name, timeout=CALL_SECONDS)
    client.load_collection(name, timeout=INDEX_SECONDS)
    counted = client.query(name, output_fields=["count(*)"], consistency_level="Strong", timeout=CALL_SECONDS)
    if (count := counted[0]["count(*)"]) != len(source.items):
        raise ClicktowerError(
            f"Collection {name} has {count:,} items, and should have {len(source.items):,}. "
            "The alias was not moved. Drop the collection and export again."
        )
    if previous != name:
        (client.alter_alias if previous else client.create_alias)(name, alias, timeout=CALL_SECONDS)
        # The previous one stays, for programs that still have its encoder and for a rollback.
        for old in ours - {name, previous}:
            if not aliases[old]:
                client.drop_collection(old, timeout=CALL_SECONDS)
    return name


def load_collection(source: Source, uri: str, alias: str, token: str = "") -> str:
    """Load the release unless it is there, point the alias at it, and return the collection's name."""
    if "@" in uri and not uri.endswith(".db"):
        raise InputError(f"--uri holds a password, where logs would show it. Put it in {TOKEN_VARIABLE}.")
    try:
        import grpc
        from pymilvus import MilvusClient, MilvusException
    except ImportError:
        raise InputError("Exporting to Milvus needs its client: pip install '.[milvus]'") from None
    # It logs each failure with whatever the server said, which may quote the token.
    for logger in ("pymilvus", "pymilvus.milvus_client"):
        logging.getLogger(logger).setLevel(logging.CRITICAL + 1)
    try:
        client = MilvusClient(uri, token=token, timeout=CONNECT_SECONDS)
        try:
            return _switch(client, source, alias)
        finally:
            client.close()
    except (MilvusException, grpc.RpcError) as error:
        said = error.details() if isinstance(error, grpc.Call) else getattr(error, "message", str(error))
        for secret in filter(None, (base64.b64encode(token.encode()).decode(), token)):
            said = said.replace(secret, "***")
        raise ClicktowerError(f"The export to Milvus at {uri} failed: {said}") from None
