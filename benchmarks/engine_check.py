"""Compare an Elasticsearch or OpenSearch server with dense search, on the live release of this workspace.

It loads an index behind the alias `clicktower_check`, and leaves it there for you to delete.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import httpx
import numpy as np

from clicktower import Searcher
from clicktower.tasks.export.engines import knn_query, write_index
from clicktower.tasks.export.source import Source
from clicktower.workspace import Workspace

ALIAS = "clicktower_check"
# Doc values come sorted, so the stand-in reads each vector from the source.
PRODUCT = """def v = params._source[params.field]; double sum = 1;
    for (int i = 0; i < v.size(); i++) { sum += v[i] * params.head[i] } return Math.max(sum, 0)"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=("elasticsearch", "opensearch"))
    parser.add_argument("url")
    parser.add_argument("--queries", type=int, default=50)
    parser.add_argument("--no-knn", action="store_true", help="use a float field and a script in its place")
    arguments = parser.parse_args()
    source, searcher = Source.open(Workspace.here()), Searcher.open(Path.cwd())

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_index(source, folder, arguments.engine, ALIAS)
        if arguments.no_knn:
            mapping = json.loads((folder / "mapping.json").read_bytes())
            mapping["settings"]["index"].pop("knn", None)
            unindexed = {"type": "float", "index": False, "doc_values": False}
            mapping["mappings"]["properties"][source.vector_field] = unindexed
            (folder / "mapping.json").write_text(json.dumps(mapping))
        subprocess.run(["sh", folder / "load.sh", arguments.url], check=True)

    shared, errors = [], []
    for title in source.titles(arguments.queries):
        heads = source.encode(title)
        body = knn_query(source, arguments.engine, heads)
        if arguments.no_knn:
            scripts = (
                {"source": PRODUCT, "params": {"field": source.vector_field, "head": head}}
                for head in heads.tolist()
            )
            body["query"]["dis_max"]["queries"] = [
                {"script_score": {"query": {"match_all": {}}, "script": script}} for script in scripts
            ]
        reply = httpx.post(f"{arguments.url}/{ALIAS}/_search", json=body, timeout=120).raise_for_status()
        theirs = {hit["_source"]["item_id"]: hit["_score"] - 1 for hit in reply.json()["hits"]["hits"]}
        ours = {result.item_id: result.score for result in searcher.search(title, 10, "dense")}
        shared.append(len(ours.keys() & theirs.keys()) / max(len(ours), 1))
        errors += [abs(ours[item] - theirs[item]) for item in ours.keys() & theirs.keys()]
    print(f"{np.mean(shared):.1%} of dense search's top 10 over {len(shared)} titles as queries")
    print(f"largest difference in score: {max(errors, default=np.nan):.6f}")


if __name__ == "__main__":
    main()
