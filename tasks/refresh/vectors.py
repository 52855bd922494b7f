"""A release's FAISS index over a changed catalog. The codes of unchanged items are moved, not made again."""

import shutil
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from clicktower.arrays import Array
from clicktower.vectors import INDEX_FILE, TUNING_FILE

BLOCK = 20_000


def _view(codes: Any, row_bytes: int) -> Array:
    return faiss.rev_swig_ptr(codes.data(), codes.size()).reshape(-1, row_bytes)


def _arrange_packed(index: Any, sources: Array) -> None:
    """A fast scan interleaves the codes of each block of items."""
    packer = index.get_CodePacker()
    blocks = _view(index.codes, packer.block_size)
    codes = np.zeros((len(blocks), packer.nvec, packer.code_size), np.uint8)
    for packed, flat in zip(blocks, codes, strict=True):
        packer.unpack_all(faiss.swig_ptr(packed), faiss.swig_ptr(flat))
    padded = np.pad(codes.reshape(-1, packer.code_size)[sources], ((0, -len(sources) % packer.nvec), (0, 0)))
    index.ntotal2 = len(padded)
    index.codes.resize(len(padded) // packer.nvec * packer.block_size)
    blocks = _view(index.codes, packer.block_size)
    for packed, flat in zip(blocks, padded.reshape(len(blocks), -1), strict=True):
        packer.pack_all(faiss.swig_ptr(flat), faiss.swig_ptr(packed))


def _arrange_listed(index: Any, sources: Array) -> None:
    """Lists keep each code's item beside it, so only those numbers change."""
    rows = np.full(index.ntotal, -1)
    rows[sources] = np.arange(len(sources))
    index.remove_ids(np.flatnonzero(rows < 0))
    packer, lists = index.get_CodePacker(), index.invlists
    blank = np.zeros(packer.code_size, np.uint8)
    for number in range(index.nlist):
        if size := lists.list_size(number):
            items = faiss.rev_swig_ptr(lists.get_ids(number), size)
            items[:] = rows[items]
            # FAISS leaves old codes in the rest of the last block, and would merge later ones into them.
            blocks = (size + packer.nvec - 1) // packer.nvec
            codes = faiss.rev_swig_ptr(lists.get_codes(number), blocks * packer.block_size).reshape(
                blocks, -1
            )
            for place in range(size, blocks * packer.nvec):
                packer.pack_1(blank, place % packer.nvec, codes[-1:])


def arrange(owned: faiss.Index, sources: Array) -> None:
    """In place: item i becomes what item `sources[i]` was, and the rest are dropped."""
    index = faiss.downcast_index(owned)
    if isinstance(index, faiss.IndexRefine):
        arrange(index.base_index, sources)
        arrange(index.refine_index, sources)
    elif isinstance(index, faiss.IndexFlatCodes):
        codes = _view(index.codes, index.code_size)
        codes[: len(sources)] = codes.take(sources, 0)
        index.codes.resize(len(sources) * index.code_size)
    elif isinstance(index, faiss.IndexFastScan):
        _arrange_packed(index, sources)
    elif isinstance(index, faiss.IndexIVFFastScan):
        _arrange_listed(index, sources)
    else:
        raise NotImplementedError(f"refresh cannot renumber the items of a {type(index).__name__}")
    index.ntotal = len(sources)


def refresh_vectors(old: Path, new: Path, fresh: Array, sources: Array) -> None:
    """`sources` gives each item's place among the old items followed by the `fresh` vectors."""
    index = faiss.read_index(str(old / INDEX_FILE))
    for start in range(0, len(fresh), BLOCK):
        index.add(fresh[start : start + BLOCK].astype(np.float32))
    arrange(index, sources)
    new.mkdir()
    try:
        faiss.write_index(index, str(new / INDEX_FILE))
    except RuntimeError as error:  # FAISS's word for a full disk
        raise OSError(f"Cannot write {new / INDEX_FILE}: {error}") from None
    shutil.copyfile(old / TUNING_FILE, new / TUNING_FILE)
