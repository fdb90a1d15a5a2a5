"""The MambaMesh block, and the steps between the levels of the U."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from meshseg_kernels import depthwise_conv, hybrid_scan, linear, rms_norm, segment_broadcast
from meshseg_models.layers import Linear
from meshseg_models.mamba.settings import MambaSettings
from meshseg_models.mamba.stride import LearnedStride

_STRIDES = {"forward": [1], "backward": [-1], "bidirectional": [1, -1], "hybrid": [1, -1]}
_FIRST_DELTAS = (0.01, 1.0)


def _uniform(*shape: int) -> nn.Parameter:
    """Weights as `nn.Linear` draws them, with the inputs along the last dimension."""
    bound = shape[-1] ** -0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


class MLP(nn.Sequential):
    """Two layers, added to a residual. The kernels apply the GELU, and add if nothing drops out."""

    def __init__(self, width: int, hidden: int, dropout: float) -> None:
        layers = Linear(width, hidden), nn.GELU(), Linear(hidden, width), nn.Dropout(dropout)
        super().__init__(*layers)

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:  # type: ignore[override]
        expand, _, contract, dropout = self
        if self.training and dropout.p:
            return residual + dropout(contract(expand(x, "gelu")))
        return contract(expand(x, "gelu"), residual=residual)


class RMSNorm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.weight)


class HybridScan(nn.Module):
    """Mamba's gated selective scan, with a delta, A, B and C for each order that it scans in."""

    strides: Tensor

    def __init__(self, width: int, settings: MambaSettings) -> None:
        super().__init__()
        inner, rank, state = settings.expansion * width, math.ceil(width / 16), settings.state
        strides, self.learned = _STRIDES[settings.scan], None
        if settings.scan == "hybrid" and settings.stride is None:
            self.learned = LearnedStride(settings.stride_candidates)
        elif settings.scan == "hybrid" and settings.stride is not None:
            strides = [*strides, settings.stride]
        self.register_buffer("strides", torch.tensor(strides), persistent=False)
        orders = len(strides) + (self.learned is not None)

        self.input = Linear(width, inner, bias=False)
        self.gate = Linear(width, inner, bias=False)
        self.output = Linear(inner, width, bias=False)
        self.selected = (rank, state, state)  # delta's low-rank form, B and C
        self.selection_weight = _uniform(orders, sum(self.selected), inner)
        # A fresh scan is then already a moving average, which training finds a use for early.
        starts = torch.zeros(rank), torch.ones(state), torch.full((state,), state**-0.5)
        self.selection_bias = nn.Parameter(torch.cat(starts).repeat(orders, 1))
        self.delta_weight = _uniform(orders, inner, rank)
        deltas = torch.empty(orders, inner).uniform_(*map(math.log, _FIRST_DELTAS)).exp()
        self.delta_bias = nn.Parameter(deltas.expm1().log())  # softplus undoes this
        self.A_log = nn.Parameter(torch.arange(1.0, state + 1).log().repeat(orders, inner, 1))
        self.D = nn.Parameter(torch.ones(inner))

    def forward(self, x: Tensor, offsets: Tensor) -> Tensor:
        strides, weights = self._branches()
        branches = strides.shape[0]

        def by_branch(parameter: Tensor) -> Tensor:
            """Two drawn strides share the strided order's parameters."""
            shared = branches > parameter.shape[0]
            return torch.cat([parameter, parameter[-1:]]) if shared else parameter

        u = F.silu(self.input(x))
        affine = (by_branch(p).flatten(0, 1) for p in (self.selection_weight, self.selection_bias))
        selection = linear(u, *affine)
        low_rank, B, C = selection.unflatten(1, (branches, -1)).split(self.selected, 2)
        delta = low_rank.transpose(0, 1) @ by_branch(self.delta_weight).mT  # [G, T, inner]
        y = hybrid_scan(
            u,
            delta.transpose(0, 1),
            -by_branch(self.A_log).float().exp(),
            B,
            C,
            self.D,
            strides=strides,
            weights=weights,
            offsets=offsets,
            delta_bias=by_branch(self.delta_bias),
            delta_softplus=True,
            gate=self.gate(x),
        )
        return self.output(y)

    def _branches(self) -> tuple[Tensor, Tensor | None]:
        """The stride and the weight of each branch of this step's scan."""
        if self.learned is None:
            return self.strides, None
        strides, weights = self.learned()
        return torch.cat([self.strides, strides]), F.pad(weights, (len(self.strides), 0), value=1)


class SpatialExtractor(nn.Module):
    """RMSNorm, a depthwise convolution along the sequence, and an MLP, added to the input."""

    def __init__(self, width: int, settings: MambaSettings) -> None:
        super().__init__()
        self.norm = RMSNorm(width)
        self.conv_weight = _uniform(width, settings.kernel_size)
        self.conv_bias = nn.Parameter(torch.zeros(width))
        self.mlp = MLP(width, settings.mlp_ratio * width, settings.dropout)

    def forward(self, x: Tensor, offsets: Tensor) -> Tensor:
        return self.mlp(depthwise_conv(self.norm(x), self.conv_weight, self.conv_bias, offsets), x)


class MambaMeshBlock(nn.Module):
    """The hybrid scan, then the spatial extractor, each with a residual."""

    def __init__(self, width: int, settings: MambaSettings) -> None:
        super().__init__()
        self.norm = RMSNorm(width)
        self.scan = HybridScan(width, settings)
        self.dropout = nn.Dropout(settings.dropout)
        self.extractor = SpatialExtractor(width, settings) if settings.spatial_extractor else None

    def forward(self, x: Tensor, offsets: Tensor) -> Tensor:
        """`x` is [T, width], and `offsets` marks its sequences."""
        x = x + self.dropout(self.scan(self.norm(x), offsets))
        return x if self.extractor is None else self.extractor(x, offsets)


def certainty(x: Tensor) -> Tensor:
    """Feature evaluation fusion's weight `1 - u` [T, 1] for the rows of `x` (equations 2 to 4)."""
    mean = x.mean(1, keepdim=True)
    return 1 + mean.sigmoid() * F.logsigmoid(mean)


class Upsampling(nn.Module):
    """Copies each cell to its children, and adds the skip connection."""

    def __init__(self, cell_width: int, width: int, settings: MambaSettings) -> None:
        super().__init__()
        self.fusion = settings.fusion
        self.linear = Linear(cell_width, width)

    def forward(self, cells: Tensor, skip: Tensor, children: Tensor) -> Tensor:
        copies = segment_broadcast(self.linear(cells), children, skip.shape[0])
        return copies.addcmul(skip, certainty(skip)) if self.fusion else copies + skip


class ResidualMLP(nn.Module):
    """The MLP after each up-sampling."""

    def __init__(self, width: int, settings: MambaSettings) -> None:
        super().__init__()
        self.norm = RMSNorm(width)
        self.mlp = MLP(width, width, settings.dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.mlp(self.norm(x), x)
