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

from clicktower.arrays import Array
from clicktower.errors import InputError
from clicktower.models.dpsr import Dpsr
from clicktower.models.table import ITEM, QUERY, Bags, TokenTable
from clicktower.personal import GRAPH_FILE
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


def item_vectors(towers: Dpsr, items: Texts) -> Array:
    return embed_items(towers, items).cpu().numpy()


@torch.no_grad()
def embed_queries(towers: Dpsr, queries: Texts) -> torch.Tensor:
    return towers.query(towers.table.pool(to_bags(queries, towers), QUERY))


def export_graph(
    module: torch.nn.Module, inputs: dict[str, torch.Tensor], path: Path, ragged: tuple[str, ...] = ()
) -> None:
    """Trace it on those inputs. Their first dimension may vary, and so may the second of the `ragged`."""
    axes = {
        name: {0: "queries"} | ({1: f"{name}_length"} if name in ragged else {})
        for name in (*inputs, "output")
    }
    graph = io.BytesIO()
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but its successor is many seconds slower and records file paths.
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module,
            tuple(inputs.values()),
            graph,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=["output"],
            dynamic_axes=axes,
            dynamo=False,
        )
    path.write_bytes(graph.getvalue())


@torch.no_grad()
def save_towers(towers: Dpsr, vocabulary: Vocabulary, settings: Model, folder: Path) -> None:
    """The table goes apart from the other weights, in half precision, for searching to map into memory."""
    towers = copy.deepcopy(towers).cpu()
    state = {key: value for key, value in towers.state_dict().items() if not key.startswith("personal.")}
    vectors = state.pop("table.vectors").half().numpy()
    QueryTable(vocabulary.keys, vocabulary.rows, vectors, towers.table.weights(QUERY).numpy()).save(
        folder / "table"
    )
    save_file(state, folder / WEIGHTS_FILE)
    (folder / SETTINGS_FILE).write_text(json.dumps(asdict(settings), indent=2) + "\n")
    export_graph(towers.query, {"pooled": torch.ones(2, settings.width)}, folder / "query.onnx")
    if towers.personal:
        inputs = {
            "heads": torch.ones(2, settings.heads, settings.width),
            "profiles": torch.zeros(2, 1, dtype=torch.long),
            "history": torch.ones(2, 3, settings.width),
        }
        export_graph(towers.personal, inputs, folder / GRAPH_FILE, ragged=("profiles", "history"))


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
