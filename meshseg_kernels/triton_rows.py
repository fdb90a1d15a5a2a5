"""What the norms' Triton kernels share: a program takes a run of whole rows, ROWS at a time."""

from typing import Any

import torch
import triton
import triton.language as tl

from meshseg_kernels import tuning


def launch(
    kernel: Any, entry: str, rows: int, columns: int, run: int | None, *arguments: Any
) -> None:
    """`entry` names the launch setting. With no `run`, a program takes one tile."""
    setting = tuning.setting(entry, arguments[0].device)
    width, per_warp = triton.next_power_of_2(columns), 32 * setting["values"]
    warps = min(16, max(setting["warps"], width // per_warp))
    block = max(1, warps * per_warp // width)
    options = {"C": columns, "WIDTH": width, "ROWS": block}
    if run is not None:
        # Tiles in flight wait in shared memory, which very wide rows would overflow.
        stages = setting["stages"] if width <= 1024 else 1
        options |= {"ROWS": min(block, run), "RUN": run, "STAGES": stages}
    with torch.cuda.device_of(arguments[0]):
        kernel[(triton.cdiv(rows, run or block),)](
            *arguments, rows, **options, num_warps=warps, enable_fp_fusion=True
        )


@triton.jit
def load_vector(pointer, C: tl.constexpr, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    """[C] in every row of a tile. As one row, it would be spread over the threads in another way
    than the tile, and pass through shared memory to meet it.
    """
    column = tl.broadcast_to(tl.arange(0, WIDTH)[None, :], ROWS, WIDTH)
    return tl.load(pointer + column, column < C, other=0.0)
