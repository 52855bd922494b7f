"""Training sentence-transformers' static embeddings. Prints JSON.

python -m benchmarks.speed.train_peer DATA SCRATCH

The loop does what SentenceTransformerTrainer does at each step, without its logging and gradient clipping.
"""

import ctypes
import math
import os
import platform
import time
from pathlib import Path
from typing import Any

# Huge pages, as clicktower asks for. torch reads this at its first tensor.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from sentence_transformers.sentence_transformer.modules import StaticEmbedding
from sentence_transformers.util import batch_to_device
from transformers import AutoTokenizer, get_linear_schedule_with_warmup

from benchmarks.evidence.runs import CHINESE_BERT
from benchmarks.speed.towers_task import BATCH, EPOCHS, WIDTH, ndcg_at_10, read_clicked, run

LEARNING_RATE, TRIAL_STEPS = 0.2, 6
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def new_static(device: str = "cpu") -> SentenceTransformer:
    if platform.libc_ver()[0] == "glibc":  # keep freed memory for the next batch, as clicktower does
        for threshold in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(threshold, 1 << 30)
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(CHINESE_BERT, do_lower_case=True)
    return SentenceTransformer(modules=[StaticEmbedding(tokenizer, embedding_dim=WIDTH)], device=device)


def train(model: SentenceTransformer, batches: list[list[list[str]]], bfloat16: bool) -> tuple[float, float]:
    """The seconds in all, and those of them spent tokenising."""
    loss = MultipleNegativesRankingLoss(model)
    optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=0, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    start, tokenising = time.perf_counter(), 0.0
    for columns in batches:
        before = time.perf_counter()
        features = [batch_to_device(model.preprocess(texts), model.device) for texts in columns]
        tokenising += time.perf_counter() - before
        with torch.autocast(model.device.type, torch.bfloat16, enabled=bfloat16):
            value = loss(features, None)
        value.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    value.item()  # waits for a GPU
    return time.perf_counter() - start, tokenising


def measure(data: Path, scratch: Path, limit: int | None, device: str = "cpu") -> dict[str, Any]:
    shop, random = read_clicked(data, limit), np.random.default_rng(0)
    pairs = shop.training
    batches = [
        [[pairs[row][0] for row in rows], [shop.titles[pairs[row][1]] for row in rows]]
        for _ in range(EPOCHS)
        for rows in np.array_split(random.permutation(len(pairs)), math.ceil(len(pairs) / BATCH))
    ]
    trial = new_static(device)
    train(trial, batches[:1], False)
    bfloat16 = min((False, True), key=lambda choice: train(trial, batches[:TRIAL_STEPS], choice)[0])
    model, cpu = new_static(device), time.process_time()
    seconds, tokenising = train(model, batches, bfloat16)
    cpu = time.process_time() - cpu
    queries, items = (
        model.encode(texts, batch_size=BATCH, normalize_embeddings=True, convert_to_tensor=True)
        for texts in ([query for query, _ in shop.held_out], shop.titles)
    )
    return {
        "value": EPOCHS * len(pairs) / seconds,
        "settings": {
            "pairs": EPOCHS * len(pairs),
            "epochs": EPOCHS,
            "width": WIDTH,
            "batch": BATCH,
            "negatives": BATCH - 1,
            "precision": "bfloat16" if bfloat16 else "float32",
            "optimizer": f"fused AdamW at {LEARNING_RATE}",
            "tokenizer": CHINESE_BERT,
            "threads": torch.get_num_threads(),
        },
        "quality": {"held_out_ndcg@10": ndcg_at_10(queries, items, shop.held_out)},
        "seconds": {"tokenising": tokenising, "steps": seconds - tokenising},
        "cpu_seconds": cpu,
    }


if __name__ == "__main__":
    run(measure)
