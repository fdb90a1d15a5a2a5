"""The segment ops in plain torch."""

import torch
from torch import Tensor

from meshseg_kernels.ragged import segment_ids
from meshseg_kernels.rows.reference import segment_mean


def group_rows(ids: Tensor, groups: int) -> tuple[Tensor, Tensor]:
    ordered, order = ids.sort(stable=True)
    return order, torch.searchsorted(ordered, torch.arange(groups + 1, device=ids.device))


def copy_segments(
    target: Tensor, target_starts: Tensor, source: Tensor, source_starts: Tensor, lengths: Tensor
) -> None:
    segments = torch.repeat_interleave(lengths)
    places = torch.arange(len(segments), device=lengths.device)
    places -= (lengths.cumsum(0) - lengths)[segments]
    target[target_starts[segments] + places] = source[source_starts[segments] + places]


def texel_moments(texels: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    values, channels = texels / 255, texels.shape[1]
    means = segment_mean(values, offsets)
    centred = values - means[segment_ids(offsets, len(values))]
    products = (centred[:, :, None] * centred[:, None]).flatten(1)
    return means, segment_mean(products, offsets).view(-1, channels, channels)
