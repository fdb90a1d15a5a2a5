"""Mixing each face with the faces across its edges."""

from torch import Tensor, nn

from meshseg_kernels import RowIndex, gather_rows
from meshseg_models.layers import Linear


class NeighbourMixing(nn.Module):
    """Adds a linear map of the mean of each face's edge neighbours."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = Linear(width, width)

    def forward(self, x: Tensor, neighbours: RowIndex) -> Tensor:
        """`x` is [T, width]; `neighbours` is built from [T, 3]: the face itself at a border."""
        return self.linear(gather_rows(x, neighbours), residual=x)
