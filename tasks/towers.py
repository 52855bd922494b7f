"""The towers between stages: built for a kind, saved for a release, and run over many texts."""

import copy
import json
import shutil
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from clicktower.arrays import Array
from clicktower.models.dpsr import Dpsr
from clicktower.models.dssm import Dssm
from clicktower.models.lstm import LstmDssm
from clicktower.models.plain_dpsr import PlainDpsr
from clicktower.models.table import ITEM, QUERY, Bags, TokenTable
from clicktower.models.towers import Export, TableTowers, Towers
from clicktower.models.transformer import Transformer
from clicktower.readers import PERSONAL_GRAPH, QUERY_GRAPH, READER, SETTINGS_FILE, TABLE, PieceReader
from clicktower.settings import Model, Train
from clicktower.tasks.allocation import keep_freed_memory
from clicktower.tasks.devices import pick_device, pick_precision
from clicktower.tasks.graphs import write_graph
from clicktower.tasks.pretrained import require_transformers
from clicktower.tasks.tables import IN_BRAND, POSITIONS, Texts, Vocabulary
from clicktower.tasks.team import ALONE, Team
from clicktower.token_table import QueryTable

WEIGHTS_FILE, CONFIG_FILE = "towers.safetensors", "config.json"


def new_towers(vocabulary: Vocabulary, settings: Model) -> TableTowers:
    """Untrained towers of any kind that has a token table."""
    kinds, idf, in_catalog = map(torch.tensor, (vocabulary.kinds, vocabulary.idf, vocabulary.in_catalog))
    width = settings.layers[0] if settings.kind == "dssm" and settings.layers else settings.width
    table = TokenTable(kinds, idf, in_catalog, width, POSITIONS)
    if settings.kind == "dssm":
        return Dssm(table, settings)
    if settings.kind == "lstm_dssm":
        return LstmDssm(table, settings, IN_BRAND)
    return PlainDpsr(table, settings, IN_BRAND) if settings.plain else Dpsr(table, settings)


def new_transformer(encoder: Path, reader: Path, settings: Model, *, weights: bool) -> Transformer:
    """Towers around the model in the `encoder` folder; without `weights`, only its shape is read."""
    require_transformers()
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    # The fused kinds of attention do not export.
    options = {"attn_implementation": "eager"}
    if weights:
        model = transformers.AutoModel.from_pretrained(encoder, local_files_only=True, **options)
    else:
        config = transformers.AutoConfig.from_pretrained(encoder, local_files_only=True)
        model = transformers.AutoModel.from_config(config, **options)
    return Transformer(model, PieceReader(reader, settings.max_length).markers, settings)


def to_bags(texts: Texts, towers: Towers) -> Bags:
    arrays = (texts.offsets, texts.tokens, texts.positions)
    return Bags(*(torch.tensor(array).to(towers.device, non_blocking=True).long() for array in arrays))


def placed(towers: Towers, settings: Train) -> Towers:
    """The same towers, on the device and in the precision that the settings choose."""
    keep_freed_memory()
    towers.precision = pick_precision(settings)
    return towers.to(pick_device(settings.device))


@torch.no_grad()
def _embed(towers: Towers, texts: Texts, side: int, team: Team) -> torch.Tensor:
    def embed(rows: Array) -> torch.Tensor:
        if len(rows) == len(texts) <= towers.block and team.size == 1:
            return towers.embed(to_bags(texts, towers), side)
        blocks = np.split(rows, range(towers.block, len(rows), towers.block))
        return torch.cat([towers.embed(to_bags(texts.take(block), towers), side) for block in blocks])

    towers.eval()
    return team.map(embed, len(texts))


def embed_items(towers: Towers, items: Texts, team: Team = ALONE) -> torch.Tensor:
    return _embed(towers, items, ITEM, team)


def embed_queries(towers: Towers, queries: Texts, team: Team = ALONE) -> torch.Tensor:
    return _embed(towers, queries, QUERY, team)


def item_vectors(towers: Towers, items: Texts, team: Team = ALONE) -> Array:
    return embed_items(towers, items, team).cpu().numpy()


def _write_graph(export: Export, path: Path) -> None:
    write_graph(export.module, export.inputs, {name: {1: f"{name}_length"} for name in export.ragged}, path)


@torch.no_grad()
def save_towers(
    towers: Towers, vocabulary: Vocabulary, settings: Model, folder: Path, reader: Path | None = None
) -> None:
    """`reader` is the folder of what the kind needs to tokenise a query, if there is one."""
    towers = copy.deepcopy(towers).cpu().eval()
    folder.mkdir(parents=True, exist_ok=True)
    state = {key: value for key, value in towers.state_dict().items() if not key.startswith("personal.")}
    if isinstance(towers, TableTowers):
        # The table goes apart from the other weights, in half precision, for searching to map into memory.
        vectors, weights = state.pop("table.vectors").half().numpy(), towers.table.weights(QUERY).numpy()
        QueryTable(vocabulary.keys, vocabulary.rows, vectors, weights).save(folder / TABLE)
    if isinstance(towers, Transformer):
        towers.query.text.encoder.config.to_json_file(folder / CONFIG_FILE)
    if reader and reader.is_dir():
        shutil.copytree(reader, folder / READER, copy_function=shutil.copyfile)
    # Cloned, since safetensors refuses layers that the two towers share.
    save_file({key: value.clone().contiguous() for key, value in state.items()}, folder / WEIGHTS_FILE)
    described = asdict(settings) | {"reading": towers.reading}
    (folder / SETTINGS_FILE).write_text(json.dumps(described, indent=2) + "\n")
    _write_graph(towers.export(), folder / QUERY_GRAPH)
    if towers.personal:
        inputs = {
            "heads": torch.ones(2, settings.heads, towers.width),
            "profiles": torch.zeros(2, 1, dtype=torch.long),
            "history": torch.ones(2, 3, towers.width),
        }
        _write_graph(Export(towers.personal, inputs, ("profiles", "history")), folder / PERSONAL_GRAPH)


def load_towers(folder: Path) -> Towers:
    """For embedding: without the personal tower, which only searching needs.

    A token table stays in the half precision that it was saved in, as reading it is most of the work.
    """
    described = json.loads((folder / SETTINGS_FILE).read_text())
    del described["reading"]
    settings, state = Model(**described), load_file(folder / WEIGHTS_FILE)
    towers: Towers
    if settings.kind == "transformer":
        towers = new_transformer(folder, folder / READER, settings, weights=False)
    else:
        table, kinds = QueryTable.load(folder / TABLE), state["table.kinds"].numpy()
        blank = np.zeros(len(kinds), np.float32)
        towers = new_towers(Vocabulary(table.keys, table.rows, kinds, blank, blank > 0), settings)
        state["table.vectors"] = torch.tensor(table.vectors)
    towers.load_state_dict(state, assign=True)
    return towers
