"""A mesh's arrays as tensors."""

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor


def tensor_of(
    array: np.ndarray, device: torch.device | str, dtype: DTypeLike | None = None
) -> Tensor:
    """`array`, of any layout, on `device`. They may share memory, so neither is to be changed."""
    return torch.from_numpy(np.require(array, dtype, ["C", "W", "A"])).to(device)
