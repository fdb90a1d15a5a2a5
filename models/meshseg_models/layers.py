"""`nn.Linear`, on the kernel that also applies an activation or adds a residual."""

from torch import Tensor, nn

from meshseg_kernels import linear
from meshseg_kernels.linear.reference import Activation


class Linear(nn.Linear):
    def forward(
        self, x: Tensor, activation: Activation = None, residual: Tensor | None = None
    ) -> Tensor:
        """[T, inputs] to [T, outputs]."""
        return linear(x, self.weight, self.bias, activation=activation, residual=residual)
