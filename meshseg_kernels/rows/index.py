"""An index of rows together with its transpose."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from meshseg_kernels.segments.op import group_rows
from meshseg_kernels.validation import INDICES, check_dtype, check_range


class RowIndex(NamedTuple):
    """Which rows `gather_rows` reads, and who reads each row. Make one with `build`."""

    sources: Tensor  # [R, K]: the rows that each output row averages
    readers: Tensor  # [R * K]: the output rows that read source row 0, then row 1, ...
    reader_offsets: Tensor  # [rows + 1], into readers

    @classmethod
    def build(cls, index: Tensor, rows: int) -> Self:
        """From `index` [R], or [R, K] for the mean of K rows, with values in [0, rows)."""
        check_dtype("index", index, *INDICES)
        sources = (index.unsqueeze(1) if index.dim() == 1 else index).long().contiguous()
        if sources.dim() != 2 or sources.shape[1] == 0:
            raise ValueError(f"index must have shape [R] or [R, K > 0], not {list(index.shape)}")
        check_range("index", sources, rows)
        entries, offsets = group_rows(sources.flatten(), rows)
        return cls(sources, entries // sources.shape[1], offsets)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        return type(self)(*(part.to(device, non_blocking=non_blocking) for part in self))
