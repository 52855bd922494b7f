"""The sentence-transformers peers. This module runs in their own environment and imports no clicktower.

python -m benchmarks.evidence.peers DATA RESULTS SET/PEER...
"""

import logging
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import StaticEmbedding
from transformers import AutoTokenizer, get_linear_schedule_with_warmup

from benchmarks.evidence import results
from benchmarks.evidence.runs import CHINESE_BERT, ENGLISH_MINILM, MULTILINGUAL_MINILM
from benchmarks.evidence.sets import DataSet, normal, query_hash, ranks_of, read_set

log = logging.getLogger("peers")
Pair = tuple[str, str]  # a query and the title clicked for it


@dataclass(frozen=True)
class Recipe:
    learning_rate: float
    epochs: int
    batch_size: int
    # Texts in one forward pass. Passing a batch in order of length saves padding and changes no loss.
    chunk: int


TRANSFORMER = Recipe(5e-5, 1, 64, 22)
STATIC_CHOICES = (Recipe(0.05, 6, 1024, 1024), Recipe(0.2, 4, 1024, 1024), Recipe(0.2, 12, 1024, 1024))
STATIC_WIDTH = 512
SCALE = 20  # the default of MultipleNegativesRankingLoss
MAX_TOKENS = 64
VALIDATION_PAIRS = 1500
NATIVE_BFLOAT16 = any(torch.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16"))

ENGLISH = {"static": "google-bert/bert-base-uncased", "minilm": ENGLISH_MINILM}
CHINESE = {"static": CHINESE_BERT, "minilm": MULTILINGUAL_MINILM, "bert-base": CHINESE_BERT}
MODELS = {"taobao": CHINESE, "homedepot": ENGLISH, "bestbuy": ENGLISH}


def embed(model: SentenceTransformer, texts: Sequence[str], chunk: int) -> torch.Tensor:
    """Unit vectors in the order of the texts, with gradients."""
    order = np.argsort([len(text) for text in texts], kind="stable")
    with torch.autocast("cpu", torch.bfloat16, enabled=NATIVE_BFLOAT16):
        parts = [
            model(model.preprocess([texts[row] for row in rows]))["sentence_embedding"].float()
            for rows in np.array_split(order, math.ceil(len(texts) / chunk))
        ]
    return torch.nn.functional.normalize(torch.cat(parts)[np.argsort(order)])


def in_batch_loss(model: SentenceTransformer, batch: Sequence[Pair], chunk: int) -> torch.Tensor:
    """MultipleNegativesRankingLoss, except that no title paired with a query in the batch is its negative.

    Clicks repeat queries and titles so often that the plain loss would weaken the peer.
    """
    queries, query_rows = np.unique([query for query, _ in batch], return_inverse=True)
    titles, title_rows = np.unique([title for _, title in batch], return_inverse=True)
    scores = SCALE * embed(model, queries.tolist(), chunk) @ embed(model, titles.tolist(), chunk).T
    paired = torch.zeros_like(scores, dtype=torch.bool)
    paired[query_rows, title_rows] = True
    others = paired[query_rows]
    others[np.arange(len(batch)), title_rows] = False
    return torch.nn.functional.cross_entropy(
        scores[query_rows].masked_fill(others, -math.inf), torch.from_numpy(title_rows)
    )


def train(model: SentenceTransformer, pairs: Sequence[Pair], recipe: Recipe) -> SentenceTransformer:
    rng, per_epoch = np.random.default_rng(0), math.ceil(len(pairs) / recipe.batch_size)
    batches = [
        rows for _ in range(recipe.epochs) for rows in np.array_split(rng.permutation(len(pairs)), per_epoch)
    ]
    optimizer = torch.optim.AdamW(model.parameters(), recipe.learning_rate, weight_decay=0, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    model.train()
    # Each chunk would otherwise fill a gradient the size of the whole vocabulary.
    for table in (module for module in model.modules() if isinstance(module, torch.nn.Embedding)):
        table.sparse, table.weight.grad = True, torch.zeros_like(table.weight)
    for step, rows in enumerate(batches):
        loss = in_batch_loss(model, [pairs[row] for row in rows], recipe.chunk)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad(set_to_none=False)
        if step % 50 == 0:
            log.info("step %d of %d: loss %.3f", step, len(batches), loss.item())
    return model.eval()


@torch.no_grad()
def nearest(queries: torch.Tensor, items: torch.Tensor, depth: int) -> Iterator[list[int]]:
    for block in queries.split(256):
        yield from (block @ items.T).topk(min(depth, len(items))).indices.tolist()


def new_static(tokenizer: str) -> SentenceTransformer:
    torch.manual_seed(0)
    table = StaticEmbedding(
        AutoTokenizer.from_pretrained(tokenizer, do_lower_case=True), embedding_dim=STATIC_WIDTH
    )
    return SentenceTransformer(modules=[table], device="cpu")


def choose_static_recipe(tokenizer: str, pairs: Sequence[Pair], titles: list[str]) -> Recipe:
    """The best by nDCG@10 on a tenth of the training queries."""
    kept = [pair for pair in pairs if query_hash(pair[0]) // 10 % 10]
    held = [pair for pair in pairs if not query_hash(pair[0]) // 10 % 10]
    held = held[:: math.ceil(len(held) / VALIDATION_PAIRS)]

    def quality(recipe: Recipe) -> float:
        model = train(new_static(tokenizer), kept, recipe)
        with torch.no_grad():
            queries = embed(model, [query for query, _ in held], recipe.chunk)
            pages = nearest(queries, embed(model, titles, recipe.chunk), 10)
        gain = sum(
            1 / math.log2(place + 2)
            for (_, title), page in zip(held, pages, strict=True)
            for place, row in enumerate(page)
            if titles[row] == title
        )
        log.info("%s: %.4f on validation", recipe, gain / len(held))
        return gain

    return max(STATIC_CHOICES, key=quality)


def measure(data: DataSet, peer: str, name: str) -> dict[str, ArrayLike]:
    """The cost counts one training and embedding the catalog; not downloads, nor choosing the recipe."""
    title_of = {row["item_id"]: row["title"] for row in data.catalog}
    ids, titles = list(title_of), list(title_of.values())
    pairs = [
        (normal(row["query"]), title_of[row["item_id"]]) for row in data.clicks if row["item_id"] in title_of
    ]
    if peer == "static":
        recipe, model = choose_static_recipe(name, pairs, list(dict.fromkeys(titles))), new_static(name)
    else:
        torch.manual_seed(0)
        recipe, model = TRANSFORMER, SentenceTransformer(name, device="cpu")
        model.max_seq_length = MAX_TOKENS
    start = results.cpu_seconds()
    train(model, pairs, recipe)
    with torch.no_grad():
        items = embed(model, titles, recipe.chunk)
        seconds = results.cpu_seconds() - start
        queries = embed(model, [normal(search.query) for search in data.searches], recipe.chunk)
    rankings = ([ids[row] for row in page] for page in nearest(queries, items, results.DEPTH))
    return {
        "checksum": data.checksum,
        "cpu_seconds": seconds,
        "dense": ranks_of(data.searches, rankings),
        "learning_rate": recipe.learning_rate,
        "epochs": recipe.epochs,
    }


def main(data: str, folder: str, *keys: str) -> int:
    logging.basicConfig(format="%(asctime)s %(message)s")
    log.setLevel(logging.INFO)
    status = 0
    for key in keys:
        set_name, peer = key.split("/")
        try:
            numbers = measure(read_set(Path(data) / set_name), peer, MODELS[set_name][peer])
            results.save(results.path_of(Path(folder), key), numbers)
            log.info("%s: done in %.0f CPU seconds", key, numbers["cpu_seconds"])
        except Exception:
            log.exception("%s failed", key)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
