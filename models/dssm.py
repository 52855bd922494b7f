"""DSSM (Huang et al., CIKM 2013): a bag of letter trigrams and characters, through tanh layers."""

from itertools import pairwise

from torch import Tensor, nn

from clicktower.models.dpsr import QueryTower, Tower
from clicktower.models.table import TokenTable
from clicktower.models.towers import TableTowers
from clicktower.settings import Model

# The size of the first layer's inputs to tanh: small enough to be nearly linear.
ACTIVATION = 0.3


class TanhLayers(nn.Module):
    """What follows the first layer's weights, which are the token table.

    Both towers share the layers, which start as rotations. So the untrained model already matches tokens.
    """

    def __init__(self, widths: tuple[int, ...]) -> None:
        super().__init__()
        self.scale = ACTIVATION * widths[0] ** 0.5
        self.layers = nn.Sequential(nn.Tanh())
        for inputs, outputs in pairwise(widths):
            layer = nn.Linear(inputs, outputs)
            nn.init.orthogonal_(layer.weight)
            nn.init.normal_(layer.bias, std=0.003)
            self.layers.extend([layer, nn.Tanh()])

    def forward(self, pooled: Tensor) -> Tensor:
        # Tokens that only queries have start at zero, where plain normalising has no finite gradient.
        return self.layers(pooled * self.scale / (pooled.square().sum(-1, keepdim=True) + 0.1).sqrt())


class Dssm(TableTowers):
    LAYER_RATE = 0.005

    def __init__(self, table: TokenTable, settings: Model) -> None:
        shared, width = TanhLayers((*settings.layers, settings.width)), settings.width
        query = nn.Sequential(shared, QueryTower(width, settings.heads))
        super().__init__(table, query, nn.Sequential(shared, Tower(width)), width, settings.beta)
