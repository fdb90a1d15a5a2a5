"""`feed_forward` from the ops that it fuses."""

from functools import partial
from typing import NamedTuple

from torch import Tensor

from meshseg_kernels.dispatch import Backend
from meshseg_kernels.linear.op import linear
from meshseg_kernels.residual_norm.op import residual_norm


class FeedForwardWeights(NamedTuple):
    """For a width C and a hidden width H."""

    output: Tensor  # [C, C]
    output_bias: Tensor  # [C]
    first_scale: Tensor  # [C]
    first_shift: Tensor  # [C]
    expand: Tensor  # [H, C]
    expand_bias: Tensor  # [H]
    contract: Tensor  # [C, H]
    contract_bias: Tensor  # [C]
    second_scale: Tensor  # [C]
    second_shift: Tensor  # [C]


def feed_forward(
    x: Tensor, attended: Tensor, w: FeedForwardWeights, dropout: float, eps: float, backend: Backend
) -> Tensor:
    layer = partial(linear, backend=backend)
    norm = partial(residual_norm, dropout=dropout, eps=eps, backend=backend)
    x = norm(x, layer(attended, w.output), w.output_bias, w.first_scale, w.first_shift)
    branch = layer(layer(x, w.expand, w.expand_bias, activation="relu"), w.contract)
    return norm(x, branch, w.contract_bias, w.second_scale, w.second_shift)
