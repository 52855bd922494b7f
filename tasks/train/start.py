"""The towers before training: random, or started from the catalog or the pretrain stage's model."""

import json
import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array

from clicktower.models.dpsr import Dpsr
from clicktower.models.gradients import weighted_sums
from clicktower.models.personal import PersonalTower
from clicktower.models.table import TokenTable
from clicktower.models.towers import Towers
from clicktower.readers import PieceReader
from clicktower.settings import Settings
from clicktower.tasks.allocation import keep_freed_memory
from clicktower.tasks.devices import pick_precision
from clicktower.tasks.pretrained import ENCODER, PIECE_VECTORS
from clicktower.tasks.tables import SPELLINGS_FILE, Split, Texts, Vocabulary, is_personal
from clicktower.tasks.towers import new_towers, new_transformer
from clicktower.users import NO_VALUE, Users
from clicktower.workspace import Workspace

log = logging.getLogger(__name__)

MAX_WORD_PIECES = 16
SAMPLED_TITLES = 100_000
# The rest of a vector stays random, which keeps apart the tokens that always occur together.
CATALOG_SHARE = 0.85
# The table is worked on in parts of this many columns or rows, which stay in the cache.
COLUMNS, ROWS = 64, 2048


@torch.no_grad()
def start_from_catalog(table: TokenTable, items: Texts, seed: int, precision: torch.dtype) -> None:
    """Turn the random vectors towards the main directions of the titles, as latent semantic analysis does.

    Random vectors spend the width on every mix of tokens alike. These spend it on the mixes that titles
    have, so unrelated texts collide less and tokens that keep the same company start close.
    """
    titles = items.take(np.sort(np.random.default_rng(seed).permutation(len(items))[:SAMPLED_TITLES]))
    vectors = table.vectors.detach()
    started = torch.linalg.vector_norm(vectors, dim=1) > 0
    weights = (table.prior * started).numpy()[titles.tokens]
    owners = titles.owners()
    weights /= np.sqrt(np.bincount(owners, weights**2) + 1e-9).astype(np.float32)[owners]
    by_title = csr_array((weights, titles.tokens, titles.offsets), (len(titles), len(started)))
    there, back = (
        [torch.from_numpy(part) for part in (m.indices, m.indptr, m.data)]
        for m in (by_title, by_title.tocsc())
    )
    found = torch.empty_like(vectors)
    for source, target in zip(vectors.split(COLUMNS, 1), found.split(COLUMNS, 1), strict=True):
        target.copy_(weighted_sums(weighted_sums(source.contiguous(), *there), *back))
    # Whitened, or the commonest few directions would drown the rest. NumPy works out only half of
    # this symmetric product.
    mixes = found.numpy()
    spreads, directions = torch.linalg.eigh(torch.from_numpy(mixes.T @ mixes))
    whitening = directions * (spreads.clamp(min=0) + 1e-6 * spreads[-1] + 1e-12).rsqrt() @ directions.T
    whitening = whitening.to(precision)
    for own, mix in zip(vectors.split(ROWS), found.split(ROWS), strict=True):
        mix.copy_(mix.to(precision) @ whitening)
        F.normalize(own.lerp_(F.normalize(mix, dim=1, out=mix), CATALOG_SHARE), dim=1, out=own)


@torch.no_grad()
def start_from_bert(table: TokenTable, rows: dict[str, int], pretrained: Path) -> int:
    """Start each word's row at the mean of BERT's vectors for its pieces, and count the rows started.

    Any word has pieces, so one that is newer than the snapshot is started like the rest. The vectors are
    whitened and cut to the table's width: as they come, a few shared directions make all texts alike.
    """
    reader = PieceReader(pretrained, MAX_WORD_PIECES)
    unknown = {
        number for number, token in reader.tokenizer.get_added_tokens_decoder().items() if token.special
    }
    spelt = {
        row: pieces
        for row, pieces in zip(rows.values(), reader.pieces(list(rows)), strict=True)
        if pieces and unknown.isdisjoint(pieces)
    }
    if not spelt:
        return 0
    vectors = torch.from_numpy(np.load(pretrained / PIECE_VECTORS))
    vectors = vectors - vectors.mean(0)
    spreads, directions = torch.linalg.eigh(vectors.T @ vectors)
    width = table.vectors.shape[1]
    whitening = (directions / spreads.clamp(min=1e-4 * spreads[-1]).sqrt())[:, -width:]
    words = torch.stack([vectors[pieces].mean(0) for pieces in spelt.values()]) @ whitening
    table.vectors[list(spelt)] = F.pad(F.normalize(words, dim=1), (0, width - words.shape[1]))
    return len(spelt)


def start_towers(workspace: Workspace, vocabulary: Vocabulary, settings: Settings) -> Towers:
    prepared, pretrained = workspace.stage("prepare"), workspace.stage("pretrain")
    keep_freed_memory()
    torch.manual_seed(settings.seed)
    towers: Towers
    if settings.model.kind == "transformer":
        towers = new_transformer(pretrained / ENCODER, pretrained, settings.model, weights=True)
    else:
        towers = new_towers(vocabulary, settings.model)
        if isinstance(towers, Dpsr):
            precision = pick_precision(replace(settings.train, device="cpu"))
            start_from_catalog(towers.table, Texts.load(prepared / "item_bags"), settings.seed, precision)
        elif settings.pretrained:
            rows = json.loads((prepared / "vocabulary" / SPELLINGS_FILE).read_text())
            log.info(
                f"{start_from_bert(towers.table, rows, pretrained):,} words start from {settings.pretrained}"
            )
    if is_personal(prepared):
        profiles = Users.load(prepared / "users" / "known" / Split.TRAIN.folder).profiles
        towers.personal = PersonalTower(towers.width, int(profiles.max(initial=NO_VALUE)))
    return towers
