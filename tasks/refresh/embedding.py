"""Embedding the fresh items, in a process of its own: it loads torch, and its parent FAISS."""

import gc
import os
import sys
import threading
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from clicktower import release
from clicktower.settings import Train
from clicktower.tasks.tables import Texts
from clicktower.tasks.towers import embed_items, load_towers, placed

BLOCK = 4096


def embed_fresh(base: Path, work: Path, device: str, precision: str) -> None:
    """From `bags/` in `work`, write `vectors.npy` there."""
    items = Texts.load(work / "bags")
    train = TypeAdapter(Train).validate_python({"device": device, "precision": precision})
    towers = placed(load_towers(base / release.TOWERS), train)
    vectors = np.lib.format.open_memmap(work / "vectors.npy", "w+", np.float16, (len(items), towers.width))
    for rows in np.split(np.arange(len(items)), range(BLOCK, len(items), BLOCK)):
        vectors[rows] = embed_items(towers, items.take(rows)).half().cpu().numpy()
    vectors.flush()


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent's end closes, however it died
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    embed_fresh(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
    gc.freeze()  # spares the collection at exit
