"""For each entry of the tuning tables: the settings to try, and the call that they are tried on."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch

from benchmarks.workloads import Tile
from meshseg_kernels import (
    WorkList,
    cluster_self_attention,
    hybrid_scan,
    residual_norm,
    rms_norm,
    texture_attention,
)
from meshseg_kernels.scan.example import random_inputs
from meshseg_kernels.self_test import Example
from meshseg_kernels.tuning import Setting

WIDTH, HEADS = 256, 2  # of both papers' networks


@dataclass(frozen=True)
class Target:
    name: str  # of the entry
    candidates: list[Setting]
    example: Callable[[Tile, torch.device, torch.dtype], Example]
    timed: Literal["forward", "backward", "both"]


def _grid(**choices: tuple[int, ...]) -> list[Setting]:
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


def _leaf(device: torch.device, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, device=device, dtype=dtype, requires_grad=True)


def _attention(head_size: int, tile: Tile, device: torch.device, dtype: torch.dtype) -> Example:
    offsets = tile.cluster_offsets().to(device)
    qkv = _leaf(device, tile.faces, 3, HEADS, head_size, dtype=dtype)
    work = {"work_list": WorkList.build(offsets, tile.faces)}
    return Example("attention", cluster_self_attention, (qkv, offsets), work)


def _attention_candidates(head_size: int) -> list[Setting]:
    """A group of four warps multiplies 64 rows at a time."""
    shapes = [(64, 4), (128, 8), *{64: [(128, 4)], 128: [], 256: [(32, 8), (64, 8)]}[head_size]]
    steps, stages = ((16, 32, 64), (2, 3)) if head_size == 256 else ((32, 64, 128), (2, 3, 4))
    return [
        setting
        for block, warps in shapes
        for setting in _grid(block=(block,), step=steps, warps=(warps,), stages=stages)
    ]


def _scan(tile: Tile, device: torch.device, dtype: torch.dtype) -> Example:
    """The paper's widest scan, with the decays that its training starts from."""
    channels = 2 * WIDTH if device.type == "cuda" else 4
    inputs = random_inputs(tile.faces, channels, 16, 3, device, dtype)
    inputs["A"] = -torch.arange(1.0, 17, device=device).repeat(3, channels, 1)
    steps = inputs["delta_bias"].uniform_(math.log(0.01), 0).exp()
    inputs["delta_bias"] = steps.expm1().log()
    order = {"strides": torch.tensor([1, -1, 5], device=device), "delta_softplus": True}
    leaves = {name: tensor.requires_grad_() for name, tensor in inputs.items()}
    return Example("scan", hybrid_scan, (), leaves | order)


def _scan_candidates(device: torch.device) -> list[Setting]:
    """Whole waves of the forward and of the backward kernel: 16 and about 11 warps at a time."""
    on_gpu = device.type == "cuda"
    units = torch.cuda.get_device_properties(device).multi_processor_count if on_gpu else 1
    warps = tuple(units * count for count in (16, 22, 32, 48, 64))
    return _grid(warps=warps, longest_chunk=(128, 256, 512, 1024))


def _residual_norm(tile: Tile, device: torch.device, dtype: torch.dtype) -> Example:
    def seeded(*inputs: torch.Tensor, **options: str | None) -> torch.Tensor:
        torch.manual_seed(0)
        return residual_norm(*inputs, dropout=0.1, **options)

    rows = [_leaf(device, tile.faces, WIDTH, dtype=dtype) for _ in range(2)]
    return Example("residual_norm", seeded, (*rows, *(_leaf(device, WIDTH) for _ in range(3))))


def _rms_norm(tile: Tile, device: torch.device, dtype: torch.dtype) -> Example:
    inputs = _leaf(device, tile.faces, WIDTH, dtype=dtype), _leaf(device, WIDTH)
    return Example("rms_norm", rms_norm, inputs)


def _texture(tile: Tile, device: torch.device, _: torch.dtype) -> Example:
    offsets = tile.texel_offsets()
    texels = torch.randint(256, (int(offsets[-1]), 3), dtype=torch.uint8, device=device)
    inputs = texels, offsets.to(device), _leaf(device, HEADS, 3), _leaf(device, 3)
    return Example("texture_attention", texture_attention, inputs)


def all_targets(device: torch.device) -> dict[str, Target]:
    """Every entry but those for float32. Those that the papers' networks spend most on lead."""

    def attention(size: int) -> list[Target]:
        candidates, example = _attention_candidates(size), partial(_attention, size)
        kernels = {"forward": "forward", "query_gradient": "backward", "key_gradient": "backward"}
        return [
            Target(f"cluster_attention/{kernel}/half/{size}", candidates, example, timed)
            for kernel, timed in kernels.items()
        ]

    def both(op: str, example: Callable, forward: list, backward: list) -> list[Target]:
        passes = {"forward": forward, "backward": backward}
        return [Target(f"{op}/{name}", tried, example, name) for name, tried in passes.items()]

    norm_grids = (
        _grid(values=(8, 16, 32), warps=(1, 2, 4, 8)),
        _grid(values=(8, 16), warps=(2, 4, 8), stages=(1, 2, 3, 4)),
    )
    texture_grids = _grid(steps=(2, 4, 8)), _grid(steps=(2, 4, 8), groups=(1, 2, 4, 8))
    targets = [
        Target("scan/half", _scan_candidates(device), _scan, "both"),
        *attention(128),
        *both("residual_norm", _residual_norm, *norm_grids),
        *both("rms_norm", _rms_norm, *norm_grids),
        *attention(64),
        *both("texture_attention", _texture, *texture_grids),
        *attention(256),
    ]
    return {target.name: target for target in targets}
