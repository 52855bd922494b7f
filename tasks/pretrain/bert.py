"""Loading a pretrained model, and keeping the part of it that the towers start from."""

import logging
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import torch
import transformers

from clicktower.errors import InputError
from clicktower.readers import PIECES_FILE, PieceReader
from clicktower.settings import Settings
from clicktower.tasks.devices import pick_device
from clicktower.tasks.pretrain.masked import train_masked
from clicktower.tasks.pretrained import ENCODER, PIECE_VECTORS, model_folder
from clicktower.tasks.snapshot import TEXT_FILE
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)


def _load(loader: Any, workspace: Workspace, name: str, **options: Any) -> Any:
    folder = model_folder(workspace, name)
    try:
        return loader.from_pretrained(
            folder or name, local_files_only=bool(folder), trust_remote_code=False, **options
        )
    except (OSError, ValueError) as error:
        raise InputError(f"pretrain.model {name} cannot be loaded: {str(error).splitlines()[0]}") from None


def pretrain(workspace: Workspace, settings: Settings, name: str) -> None:
    out, further = workspace.stage("pretrain"), settings.pretrain
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.manual_seed(settings.seed)
    loader = transformers.AutoModelForMaskedLM if further.epochs else transformers.AutoModel
    model = _load(loader, workspace, name, dtype=torch.float32)
    tokenizer = _load(transformers.AutoTokenizer, workspace, name)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise InputError(f"pretrain.model {name} has no tokeniser that the tokenizers library can run.")
    tokenizer.backend_tokenizer.enable_padding(pad_id=tokenizer.pad_token_id or 0)
    tokenizer.backend_tokenizer.save(str(out / PIECES_FILE))

    if further.epochs:
        if tokenizer.mask_token_id is None:
            raise InputError(f"pretrain.model {name} has no mask token. Set pretrain.epochs to 0.")
        texts = pq.ParquetFile(workspace.stage("snapshot") / TEXT_FILE).read(["text"])["text"]
        random = np.random.default_rng(settings.seed)
        reader = PieceReader(out, further.max_length)
        pieces = reader.pieces(texts.take(random.permutation(len(texts))[: further.max_texts]).to_pylist())
        model.to(pick_device(settings.train.device))
        train_masked(model, pieces, reader.markers, tokenizer.mask_token_id, further, random)
        model.cpu()

    if settings.model.kind == "transformer":
        model.base_model.save_pretrained(out / ENCODER)
    else:
        np.save(out / PIECE_VECTORS, model.get_input_embeddings().weight.detach().numpy())
    log.info(f"{name}: {model.num_parameters():,} parameters")
