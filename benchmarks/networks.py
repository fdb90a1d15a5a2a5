"""Each preset's network with a synthetic batch of one tile, and the work that it cannot avoid."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from benchmarks.measuring import Work
from benchmarks.terrain import terrain_points
from benchmarks.workloads import Tile
from meshseg.presets import preset_settings
from meshseg.settings import PresetName
from meshseg_kernels import z_order_keys
from meshseg_models import MambaInputs, MambaMeshSegNet, TextureTransformer, TransformerInputs

CLASSES = 6
STRIDE = 5  # fixed, as in prediction and at the end of training
_KEY_DEPTH = 16  # the most that ocnn takes


@dataclass(frozen=True)
class TransformerCase:
    network: TextureTransformer
    batch: tuple[Tensor, ...]  # the arguments of `TransformerInputs.pack`
    inputs: TransformerInputs

    @staticmethod
    def build(preset: PresetName, tile: Tile, device: torch.device) -> "TransformerCase":
        settings = preset_settings("transformer", preset)
        channels = settings.inputs.channels + settings.inputs.texel_gradient
        batch = (
            torch.randn(tile.faces, 16, device=device),
            *tile.texels(channels, settings.inputs.max_texels, device),
            tile.cluster_offsets().to(device),
            torch.tensor([0, tile.clusters], device=device),
            tile.neighbours(device),
        )
        sizes = {"features": 16, "channels": channels, "classes": CLASSES}
        network = TextureTransformer(settings.transformer, **sizes).to(device)
        return TransformerCase(network, batch, TransformerInputs.pack(*batch))

    def block_flops(self) -> int:
        """Forward: four linear layers and attention's two products."""
        offsets, width = self.inputs.within_clusters.offsets, self.network.settings.width
        return 16 * int(offsets[-1]) * width**2 + 4 * int(offsets.diff().square().sum()) * width

    def work(self, backward: bool) -> Work:
        """The blocks' local stages and the fusion MLP. The rest is left out of the floor."""
        settings, rows = self.network.settings, len(self.inputs.features)
        fusion = 2 * rows * settings.width * (2 * settings.branch_width + settings.width)
        return Work(flops=(3 if backward else 1) * (fusion + settings.depth * self.block_flops()))


@dataclass(frozen=True)
class MambaCase:
    network: MambaMeshSegNet
    inputs: MambaInputs
    cells: Tensor  # [T, 3] at the depth that is pooled at

    @staticmethod
    def build(preset: PresetName, tile: Tile, device: torch.device) -> "MambaCase":
        """With about 20 tokens a cell, or more where the paper's depth gives that."""
        settings = preset_settings("mamba", preset)
        channels = settings.inputs.channels + settings.inputs.texel_gradient
        depth = min(settings.mamba.depth, max(2, round(math.log(tile.faces / 20, 4))))
        points = torch.from_numpy(terrain_points(tile.faces)).to(device)
        points -= points.min()
        grid = (points * ((2**_KEY_DEPTH - 1) / points.max())).long()
        keys, order = z_order_keys(grid, _KEY_DEPTH).sort()
        extras = ()
        if settings.mamba.texture_heads:
            texels = tile.texels(channels, settings.inputs.max_texels, device)
            extras = (*texels, tile.neighbours(device))
        features = torch.randn(tile.faces, 9, device=device)
        offsets = torch.tensor([0, tile.faces], device=device)
        inputs = MambaInputs.pack(features, keys, _KEY_DEPTH, offsets, depth, *extras)
        sizes = {"features": 9, "channels": channels, "classes": CLASSES}
        network = MambaMeshSegNet(replace(settings.mamba, stride=STRIDE), **sizes).to(device)
        return MambaCase(network, inputs, grid[order] >> (_KEY_DEPTH - depth))

    def work(self, backward: bool, *layers: nn.Module) -> Work:
        """The tokens' products and exponentials, in `layers` or in the token block and MLP."""
        network, tokens = self.network, len(self.cells)
        layers = layers or (network.token_block, network.token_mlp)
        weights = sum(
            x.numel()
            for layer in layers
            for name, x in layer.named_parameters()
            if "weight" in name
        )
        states = network.token_block.scan.A_log.numel()
        return Work(flops=(6 if backward else 2) * tokens * weights, exponentials=tokens * states)
