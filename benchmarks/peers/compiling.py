"""`torch.compile` for peers."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch._dynamo import config, maybe_mark_dynamic
from torch._dynamo.utils import counters

config.recompile_limit = 64  # past the limit, a peer would silently run uncompiled


@functools.cache
def compiled(function: Callable) -> Callable:
    """Every shape is fixed on a GPU. On a CPU the rows are free, so all sizes share one compile."""
    inner = torch.compile(function, dynamic=False, fullgraph=True)

    def call(*arguments: object) -> object:
        for x in arguments:
            if isinstance(x, Tensor) and x.is_cpu and not isinstance(x, nn.Parameter):
                maybe_mark_dynamic(x, 0)
        return inner(*arguments)

    return call


def eager(function: Callable) -> Callable:
    return function


def compiled_graphs() -> int:
    """How many graphs this process has compiled so far."""
    return counters["stats"]["unique_graphs"]
