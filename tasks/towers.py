"""The towers between stages: built from the vocabulary, saved for a release, and run over many texts."""

import copy
import io
import json
import warnings
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from clicktower.errors import InputError
from clicktower.models.dpsr import Dpsr
from clicktower.models.table import ITEM, QUERY, Bags, TokenTable
from clicktower.settings import Model
from clicktower.tasks.tables import POSITIONS, Texts, Vocabulary
from clicktower.token_table import QueryTable

WEIGHTS_FILE, SETTINGS_FILE = "towers.safetensors", "towers.json"


def pick_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("train.device is cuda, but torch finds no CUDA device. Set it to auto or cpu.")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def new_towers(vocabulary: Vocabulary, settings: Model) -> Dpsr:
    kinds, idf, in_catalog = map(torch.tensor, (vocabulary.kinds, vocabulary.idf, vocabulary.in_catalog))
    return Dpsr(TokenTable(kinds, idf, in_catalog, settings.width, POSITIONS), settings)


def to_bags(texts: Texts, towers: Dpsr) -> Bags:
    device = towers.table.vectors.device
    return Bags(
        *(
            torch.from_numpy(a.astype(np.int64)).to(device)
            for a in (texts.offsets, texts.tokens, texts.positions)
        )
    )


@torch.no_grad()
def embed_items(towers: Dpsr, items: Texts) -> torch.Tensor:
    return towers.item(towers.table.pool(to_bags(items, towers), ITEM))


@torch.no_grad()
def embed_queries(towers: Dpsr, queries: Texts) -> torch.Tensor:
    return towers.query(towers.table.pool(to_bags(queries, towers), QUERY))


@torch.no_grad()
def save_towers(towers: Dpsr, vocabulary: Vocabulary, settings: Model, folder: Path) -> None:
    """The table goes apart from the other weights, in half precision, for searching to map into memory."""
    towers = copy.deepcopy(towers).cpu()
    state = towers.state_dict()
    vectors = state.pop("table.vectors").half().numpy()
    QueryTable(vocabulary.keys, vocabulary.rows, vectors, towers.table.weights(QUERY).numpy()).save(
        folder / "table"
    )
    save_file(state, folder / WEIGHTS_FILE)
    (folder / SETTINGS_FILE).write_text(json.dumps(asdict(settings), indent=2) + "\n")
    graph = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but its successor is many seconds slower and records file paths.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            towers.query,
            (torch.ones(2, settings.width),),
            graph,  # type: ignore[arg-type]
            input_names=["pooled"],
            output_names=["heads"],
            dynamic_axes={"pooled": {0: "queries"}, "heads": {0: "queries"}},
            dynamo=False,
        )
    (folder / "query.onnx").write_bytes(graph.getvalue())


def load_towers(folder: Path) -> Dpsr:
    settings = Model(**json.loads((folder / SETTINGS_FILE).read_text()))
    state = load_file(folder / WEIGHTS_FILE)
    kinds = state["table.kinds"]
    blank = torch.zeros(len(kinds))
    towers = Dpsr(TokenTable(kinds, blank, blank.bool(), settings.width, POSITIONS), settings)
    towers.load_state_dict(
        {**state, "table.vectors": torch.tensor(QueryTable.load(folder / "table").vectors)}
    )
    return towers
