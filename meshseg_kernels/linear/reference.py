"""`linear` in plain torch."""

from typing import Literal

from torch import Tensor
from torch.nn import functional

Activation = Literal["relu", "gelu"] | None
ACTIVATIONS = (None, "relu", "gelu")


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None, activation: Activation, residual: Tensor | None
) -> Tensor:
    y = functional.linear(x, weight, bias)
    if activation is not None:
        y = y.relu_() if activation == "relu" else functional.gelu(y)
    return y if residual is None else residual + y
