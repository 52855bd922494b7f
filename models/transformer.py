"""A Hugging Face encoder as both towers."""

from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from clicktower.models.dpsr import QueryTower
from clicktower.models.optimizer import AdamW, Optimizer
from clicktower.models.table import QUERY, Bags
from clicktower.models.towers import Export, Towers
from clicktower.readers import Markers, Reading
from clicktower.settings import Model

# On a CPU padding costs as much as text, so texts go through the encoder this many at a time, by length.
CPU_CHUNK = 32


class MeanState(nn.Module):
    """The mean of an encoder's last states over a text's pieces, brought to the towers' width."""

    def __init__(self, encoder: Any, width: int | None) -> None:
        super().__init__()
        self.encoder, hidden = encoder, encoder.config.hidden_size
        self.width: int = width or hidden
        self.resize: nn.Module = nn.Identity()
        if self.width != hidden:
            self.resize = nn.Linear(hidden, self.width, bias=False)
            nn.init.orthogonal_(self.resize.weight)

    def forward(self, pieces: Tensor, mask: Tensor) -> Tensor:
        return self.read(self.encoder.get_input_embeddings()(pieces), mask)

    def read(self, words: Tensor, mask: Tensor) -> Tensor:
        """From the pieces' input vectors."""
        states = self.encoder(inputs_embeds=words, attention_mask=mask)[0]
        return self.resize((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1))


class TransformerQueryTower(nn.Module):
    def __init__(self, encoder: Any, settings: Model) -> None:
        super().__init__()
        self.text = MeanState(encoder, settings.width)
        self.heads = QueryTower(self.text.width, settings.heads)

    def forward(self, pieces: Tensor, mask: Tensor) -> Tensor:
        return self.heads(self.text(pieces, mask))


class Transformer(Towers):
    reading: ClassVar[Reading] = "pieces"
    block: ClassVar[int] = 128

    def __init__(self, encoder: Any, markers: Markers, settings: Model) -> None:
        query = TransformerQueryTower(encoder, settings)
        super().__init__(query.text.width, settings.beta)
        self.query, self.markers = query, markers

    def embed(self, bags: Bags, side: int) -> Tensor:
        texts = [text.tolist() for text in bags.rows.cpu().split(bags.offsets.diff().tolist())]
        pieces, mask = (torch.from_numpy(array).to(self.device) for array in self.markers.wrap(texts))
        lengths, order = mask.sum(1).sort(stable=True)
        # Looked up once, since each lookup fills a gradient the size of the vocabulary.
        words = self.query.text.encoder.get_input_embeddings()(pieces[order])
        size = CPU_CHUNK if self.device.type == "cpu" else len(texts)
        chunks = zip(words.split(size), mask[order].split(size), lengths.split(size), strict=True)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == torch.bfloat16):
            parts = [
                self.query.text.read(own[:, : ends[-1]], shown[:, : ends[-1]]) for own, shown, ends in chunks
            ]
        states = torch.cat(parts).float().index_select(0, order.argsort())
        return self.query.heads(states) if side == QUERY else F.normalize(states, dim=-1)

    def optimizer(self, rate: float) -> Optimizer:
        return AdamW(list(self.query.parameters()), rate)

    def export(self) -> Export:
        # Texts of unlike length, or the trace would leave the mask out.
        pieces, mask = map(torch.from_numpy, self.markers.wrap([[0, 0, 0], [0]]))
        return Export(self.query, {"pieces": pieces, "mask": mask}, ragged=("pieces", "mask"))
