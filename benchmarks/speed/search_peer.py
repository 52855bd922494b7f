"""Static embeddings, FAISS and bm25s with rank fusion, alone or behind FastAPI.

Of clicktower it imports the tokeniser, for BM25. Its FAISS index is the kind that clicktower uses, which is
several times quicker than a graph, and bm25s runs on numba. It scans all the codes, or some lists of them.
"""

import json
import os
from collections import defaultdict
from pathlib import Path
from typing import Any

import bm25s
import faiss
import numpy as np
import pyarrow.parquet as pq
import torch
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from sentence_transformers import SentenceTransformer

from benchmarks.evidence.peers import STATIC_CHOICES, new_static, train
from benchmarks.evidence.runs import CHINESE_BERT
from benchmarks.evidence.sets import read_rows
from benchmarks.speed.million import (
    LISTS,
    RECALL,
    TUNING_QUERIES,
    K,
    Million,
    exact_top,
    recall,
    run,
    time_searches,
)
from clicktower.lexical import K1, B
from clicktower.text import fold
from clicktower.tokens import Tokenizer, Tokens, is_term

BLOCK, FUSION = 20_000, 60


def terms_of(tokens: Tokens) -> list[list[int]]:
    return [keys[is_term(keys)].tolist() for keys in map(tokens.keys.__getitem__, tokens.spans())]


def load_tokenizer(scratch: Path) -> Tokenizer:
    return Tokenizer.load(Million(scratch, scratch).workspace / "data" / "prepare" / "tokenizer")


def build_index(vectors: np.ndarray, queries: np.ndarray, lists: int) -> tuple[faiss.Index, dict[str, Any]]:
    truth = exact_top(vectors, queries)
    for span in (8, 4, 2):
        layout = f"IVF{lists}," * bool(lists) + f"PQ{vectors.shape[1] // span}x4fs,Refine(SQ8)"
        index = faiss.index_factory(vectors.shape[1], layout, faiss.METRIC_INNER_PRODUCT)
        index.train(vectors[:: len(vectors) // 20_000].astype(np.float32))
        if lists:
            faiss.extract_index_ivf(index).nprobe = lists
        for start in range(0, len(vectors), BLOCK):
            index.add(vectors[start : start + BLOCK].astype(np.float32))
        for index.k_factor in (2, 3, 4, 6, 8, 12, 16, 24, 32):
            if (found := recall(index.search(queries, K)[1], truth)) >= RECALL:
                return index, {"layout": layout, "k_factor": index.k_factor, "recall@100": found}
    raise RuntimeError(f"no index reaches a recall of {RECALL}")


def build(million: Million, out: Path) -> None:
    """Titles are folded to Simplified Chinese, in which the clicks are."""
    catalog = pq.read_table(million.catalog).to_pydict()
    titles = list(map(fold, catalog["title"]))
    title_of, clicks = (
        dict(zip(catalog["item_id"], titles, strict=True)),
        million.data / "taobao" / "clicks.csv",
    )
    pairs = [(fold(row["query"]), title_of[row["item_id"]]) for row in read_rows(clicks)]
    model = train(new_static(CHINESE_BERT), pairs, STATIC_CHOICES[1])
    model.save(str(out / "model"))

    def encode(texts: list[str]) -> np.ndarray:
        return model.encode(texts, batch_size=2048, normalize_embeddings=True)

    blocks = [titles[start : start + BLOCK] for start in range(0, len(titles), BLOCK)]
    vectors = np.concatenate([encode(block).astype(np.float16) for block in blocks])
    probes, tuning = encode(million.training_queries()[:TUNING_QUERIES]), {}
    for name, lists in (("whole", 0), ("lists", LISTS)):
        index, tuning[name] = build_index(vectors, probes, lists)
        faiss.write_index(index, str(out / f"{name}.faiss"))

    tokenizer, numbers = load_tokenizer(million.scratch), defaultdict(lambda: len(numbers))
    ids = [[numbers[key] for key in text] for block in blocks for text in terms_of(tokenizer(block))]
    bm25 = bm25s.BM25(k1=K1, b=B, backend="numba")
    bm25.index((ids, {str(key): number for key, number in numbers.items()}), show_progress=False)
    bm25.save(str(out / "bm25"))
    settings = {"width": vectors.shape[1], "index": tuning, "bm25s": "numba", "fusion": f"RRF at {FUSION}"}
    (out / "settings.json").write_text(json.dumps(settings))


class Stack:
    def __init__(self, scratch: Path, lists: int) -> None:
        torch.set_num_threads(1)
        faiss.omp_set_num_threads(1)
        folder, self.tokenizer = scratch / "stack", load_tokenizer(scratch)
        self.model = SentenceTransformer(str(folder / "model"), device="cpu")
        self.index = faiss.read_index(str(folder / ("lists.faiss" if lists < LISTS else "whole.faiss")))
        if lists < LISTS:
            faiss.extract_index_ivf(self.index).nprobe = lists
            self.index.k_factor *= (lists / LISTS) ** 0.5  # fewer items need a shorter shortlist
        self.bm25 = bm25s.BM25.load(str(folder / "bm25"))
        self.catalog = pq.read_table(Million(scratch, scratch).catalog).to_pydict()
        self.search("热身")  # numba compiles

    def search(self, query: str, k: int = K) -> list[dict[str, Any]]:
        vector = self.model.encode([fold(query)], normalize_embeddings=True)
        terms = [str(key) for key in terms_of(self.tokenizer([query]))[0]] or [""]
        matched = self.bm25.retrieve([terms], k=k, show_progress=False).documents[0]
        scores: dict[int, float] = defaultdict(float)
        for ranking in (self.index.search(vector, k)[1][0], matched):
            for rank, item in enumerate(ranking.tolist(), 1):
                scores[item] += 1 / (FUSION + rank)
        ids, titles = self.catalog["item_id"], self.catalog["title"]
        best = sorted(scores, key=scores.__getitem__, reverse=True)[:k]
        return [{"item_id": ids[item], "title": titles[item], "score": scores[item]} for item in best]


def app() -> FastAPI:
    """For `uvicorn --factory`. Neither a thread nor a response model slows its one route."""
    stack, api = Stack(Path(os.environ["SCRATCH"]), int(os.environ["LISTS"])), FastAPI()

    @api.get("/search")
    async def search(q: str, k: int = K) -> JSONResponse:
        return JSONResponse({"results": stack.search(q, k), "worker": os.getpid()})

    return api


def measure(million: Million, lists: str = "") -> dict[str, Any]:
    """Without `lists`, it only builds."""
    settings = million.scratch / "stack" / "settings.json"
    if not settings.exists():
        build(million, settings.parent)
    figures = time_searches(million, Stack(million.scratch, int(lists)).search) if lists else {}
    return figures | {"settings": json.loads(settings.read_text()) | {"lists_scanned": int(lists or 0)}}


if __name__ == "__main__":
    run(measure)
