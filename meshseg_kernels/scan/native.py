"""Splits a scan into pieces of work, gives it memory, and calls the C++ or CUDA kernels."""

from collections.abc import Callable
from typing import NamedTuple, cast

import torch
from torch import Tensor

from meshseg_kernels import dispatch, native, tuning

# These match csrc/scan/problem.h and csrc/scan/gpu_values.cuh.
SUMS = 3
_GPU_SLAB, _GPU_STATES, _GPU_TILE, _GPU_CHUNK_UNIT = 64, 16, 8, 32

_CPU_PART_ROWS = 512
_CPU_TASKS = 8  # many sequences make this many tasks with wider slabs

# Unlike min and max, these do not make torch.compile specialise on which is larger.
_min = cast(Callable[[int, int], int], torch.sym_min)
_max = cast(Callable[[int, int], int], torch.sym_max)


class Inputs(NamedTuple):
    """`hybrid_scan`'s arguments: activations of one type, and float32 parameters."""

    u: Tensor
    delta: Tensor
    A: Tensor
    B: Tensor
    C: Tensor
    D: Tensor | None
    weights: Tensor | None
    delta_bias: Tensor | None
    gate: Tensor | None
    strides: Tensor
    offsets: Tensor | None
    delta_softplus: bool


def _ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b


class Plan:
    """How the work is split. It depends on shapes alone, and so do the result's bits.

    Sizes may be symbolic, so nothing here branches on the number of rows.
    """

    def __init__(self, x: Inputs) -> None:
        self.inputs = x
        self.rows = x.u.shape[0]
        self.branches, self.channels, self.states = x.A.shape
        self.on_gpu = dispatch.use_gpu_kernels(x.u.device)
        self.groups = _ceil_div(self.states, _GPU_STATES)
        # Chunks grow with N, so that the states saved for each stay smaller than the input.
        self.chunk = self._gpu_chunk() if self.on_gpu else self._cpu_chunk()
        self.chunks = _ceil_div(self.rows, self.chunk)

    @property
    def slab(self) -> int:
        """Whole cache lines, and enough that each slab's gradient of B and C is no burden."""
        if self.on_gpu:
            return _GPU_SLAB
        wanted = min(64, max(16, self.channels // 4, self.channels * self.parts // _CPU_TASKS))
        needed = self.states * 4 // self.inputs.u.element_size()
        return 16 * _ceil_div(min(max(wanted, needed), self.channels), 16)

    @property
    def slabs(self) -> int:
        return _ceil_div(self.channels, self.slab)

    def _cpu_chunk(self) -> int:
        """Few states leave room in the first cache for the history of more steps."""
        return 32 if self.states <= 4 else _max(16, self.states)

    def _gpu_chunk(self) -> int:
        """The shortest chunk that needs no more than the setting's number of warps."""
        u = self.inputs.u
        tuned = tuning.setting("scan/float32" if u.element_size() == 4 else "scan/half", u.device)
        wanted = _ceil_div(self.rows * self.slabs, tuned["warps"] * _GPU_CHUNK_UNIT)
        return _min(_GPU_CHUNK_UNIT * _max(wanted, self.groups), tuned["longest_chunk"])

    @property
    def sequences(self) -> int:
        return 1 if self.inputs.offsets is None else len(self.inputs.offsets) - 1

    @property
    def parts(self) -> int:
        """The GPU splits the rows anywhere, and the CPU only between sequences."""
        if self.on_gpu:
            return self.chunks
        return min(self.sequences, _ceil_div(self.rows, _CPU_PART_ROWS))

    def scratch(self, *shape: int) -> Tensor:
        return self.inputs.u.new_empty(shape, dtype=torch.float32)

    def new_carries(self) -> Tensor:
        return self.scratch(self.chunks * self.branches * self.states * self.channels)

    def readable(self, tensor: Tensor) -> Tensor:
        """[..., Dm] copied only if it has to be. The GPU reads aligned pairs of channels."""
        tensor, size = _dense(tensor), tensor.element_size()
        starts = (tensor.data_ptr() // size, *tensor.stride()[:-1])
        if self.on_gpu and (any(start % 2 for start in starts) or starts[1] * size >= 2**32):
            return tensor.clone(memory_format=torch.contiguous_format)
        return tensor

    def arguments(self, carries: Tensor | None, result: Tensor) -> list[native.Argument]:
        """The fields of Inputs in csrc/scan/problem.h. The branches add up to `result`."""
        x = self.inputs
        passes = self.branches * (self.groups if self.on_gpu else 1)
        elapsed = total = None
        if self.on_gpu:
            elapsed = self.scratch(self.chunks, self.branches, self.groups, self.channels)
        if result.dtype == torch.float32:
            total = result
        elif passes > 1:
            total = self.scratch(self.rows, self.channels)
        parameters = (x.A, x.D, x.weights, x.delta_bias, x.strides.long(), x.offsets)
        return [
            self.readable(x.u),
            None if x.gate is None else self.readable(x.gate),
            *_branches(self.readable(x.delta), _dense(x.B), _dense(x.C)),
            *(None if tensor is None else tensor.contiguous() for tensor in parameters),
            x.delta_softplus,
            *(self.rows, self.channels, self.states, self.branches, self.sequences),
            *(self.chunk, self.slab, self.parts),
            *(carries, elapsed, total),
        ]


def _dense(tensor: Tensor) -> Tensor:
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


def _branches(*tensors: Tensor) -> list[native.Argument]:
    """Each [L, G, width] as its first branch and the distance to the next."""
    return [argument for x in tensors for argument in (x[:, 0], x.stride(1))]


def new_outputs(plan: Plan, training: bool) -> tuple[Tensor, Tensor, Tensor]:
    """y; then, for the backward pass, dy/dgate and the state before each chunk."""
    u, gated = plan.inputs.u, plan.inputs.gate is not None
    slope = u.new_empty(u.shape if training and gated else (0,))
    return u.new_empty(u.shape), slope, plan.new_carries() if training else plan.scratch(0)


def forward(x: Inputs, training: bool) -> tuple[Tensor, Tensor, Tensor]:
    plan = Plan(x)
    y, slope, saved = new_outputs(plan, training)
    carries = saved if training else plan.new_carries() if plan.on_gpu else None
    if y.numel():
        arguments = plan.arguments(carries, y)
        native.call("scan_forward", y.device, *arguments, y, slope if slope.numel() else None)
    return y, slope, saved


def new_gradients(x: Inputs) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For u, delta, B and C. One that came from a product batched over G goes back as one."""

    def like(tensor: Tensor) -> Tensor:
        by_branch = tensor.transpose(0, 1)
        if by_branch.is_contiguous():
            return tensor.new_empty(by_branch.shape).transpose(0, 1)
        return tensor.new_empty(tensor.shape)

    return x.u.new_empty(x.u.shape), like(x.delta), like(x.B), like(x.C)


def backward(
    x: Inputs, grad_y: Tensor, carries: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The gradients of u, delta, B and C, and the [G, N + 3, Dm] sums for the parameters."""
    plan = Plan(x)
    rows, channels, states = plan.rows, plan.channels, plan.states
    grad_u, *by_branch = gradients = new_gradients(x)
    sums = plan.scratch(plan.parts, plan.branches, states + SUMS, channels)
    checkpoints = total_delta = None
    if plan.on_gpu:  # one branch, and one group of its states, at a time
        width = min(states, _GPU_STATES)
        slab_sums = plan.scratch(plan.slabs, rows, 2, width)
        checkpoints = plan.scratch(_ceil_div(rows, _GPU_TILE), width, channels)
        total_delta = plan.scratch(rows, channels) if plan.groups > 1 else None
    else:
        slab_sums = plan.scratch(plan.slabs, plan.branches, rows, 2, states)
    if rows:
        native.call(
            "scan_backward",
            grad_y.device,
            *plan.arguments(carries, grad_u),
            *(plan.readable(grad_y), grad_u, *_branches(*by_branch)),
            *(sums, slab_sums, checkpoints, total_delta),
        )
    return *gradients, sums.sum(0)
