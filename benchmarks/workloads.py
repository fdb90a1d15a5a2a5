"""The synthetic shapes that benchmarks time."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from meshseg_kernels.ragged import offsets_from_lengths


@dataclass(frozen=True)
class Tile:
    name: str
    faces: int
    faces_per_cluster: int
    median_texels: float
    texel_sigma: float

    @property
    def clusters(self) -> int:
        return max(1, round(self.faces / self.faces_per_cluster))

    def cluster_offsets(self, sigma: float = 0.5) -> Tensor:
        """[clusters + 1], with log-normal sizes; a `sigma` of 0 makes them equal."""
        ends = _log_normal(self.clusters, sigma).cumsum(0)
        return torch.nn.functional.pad((ends / ends[-1] * self.faces).round().long(), (1, 0))

    def texel_counts(self) -> Tensor:
        """[faces], log-normal and at least 1."""
        counts = self.median_texels * _log_normal(self.faces, self.texel_sigma)
        return counts.round().clamp(min=1).long()

    def texel_offsets(self, max_texels: int = 128) -> Tensor:
        return offsets_from_lengths(self.texel_counts().clamp(max=max_texels))

    def texels(self, channels: int, max_texels: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """Random uint8 [N, channels], and their offsets."""
        offsets = self.texel_offsets(max_texels).to(device)
        shape = (int(offsets[-1]), channels)
        return torch.randint(256, shape, dtype=torch.uint8, device=device), offsets

    def neighbours(self, device: torch.device) -> Tensor:
        """[faces, 3], each near its face's row."""
        rows = torch.arange(self.faces)[:, None] + torch.randint(-200, 200, (self.faces, 3))
        return (rows % self.faces).to(device)


def random_rows(rows: int, *shape: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Normal values [rows, *shape]. They repeat, as drawing them all takes longer than most ops."""
    block = torch.randn(min(rows, 4099), *shape, device=device, dtype=dtype)
    return block.index_select(0, torch.arange(rows, device=device) % len(block))


def _log_normal(count: int, sigma: float) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return (sigma * torch.randn(count, generator=generator, dtype=torch.float64)).exp()


# A real SUM crop has a median of 26 texels a face and a mean of 41.
_SUM_SIGMA = math.sqrt(2 * math.log(41 / 26))

TILES = {
    tile.name: tile
    for tile in (
        Tile("tiny", 400, 133, 22, 0.5),  # only shows that the benchmarks run
        Tile("object", 2_000, 133, 22, 0.5),
        Tile("odd", 12_347, 291, 13, 0.8),  # tune nothing on this one
        Tile("heritage", 40_000, 133, 22, 0.5),
        Tile("sum", 300_000, 1_000, 26, _SUM_SIGMA),
        Tile("city", 3_000_000, 1_000, 26, _SUM_SIGMA),
    )
}
SIZES = [tile for tile in TILES.values() if tile.name != "tiny"]
