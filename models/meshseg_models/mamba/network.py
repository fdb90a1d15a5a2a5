"""MambaMeshSeg-Net."""

import torch
from torch import Tensor, nn

from meshseg_kernels import segment_mean
from meshseg_models.layers import Linear
from meshseg_models.mamba.blocks import MambaMeshBlock, ResidualMLP, RMSNorm, Upsampling
from meshseg_models.mamba.inputs import MambaInputs
from meshseg_models.mamba.settings import MambaSettings
from meshseg_models.mamba.stride import LearnedStride
from meshseg_models.neighbours import NeighbourMixing
from meshseg_models.texture import TextureAttention


class MambaMeshSegNet(nn.Module):
    """A U of three blocks: on tokens, on their octree cells, and on those cells' parents.

    Args:
        features: numbers for each token.
        channels: numbers for each texel, which only a network with texture heads reads.
        classes: logits for each token.
    """

    def __init__(
        self, settings: MambaSettings, *, features: int, channels: int, classes: int
    ) -> None:
        super().__init__()
        self.settings = settings
        token_width, cell_width, parent_width = settings.widths
        self.texture = None
        if settings.texture_heads:
            self.texture = TextureAttention(
                channels, settings.texture_width, settings.texture_heads
            )
            features += settings.texture_width
        mixing = settings.neighbour_mixing

        self.embedding = Linear(features, token_width)
        self.first_mixing = NeighbourMixing(token_width) if mixing else None
        self.token_block = MambaMeshBlock(token_width, settings)
        self.cell_down = Linear(token_width, cell_width)
        self.cell_block = MambaMeshBlock(cell_width, settings)
        self.parent_down = Linear(cell_width, parent_width)
        self.parent_block = MambaMeshBlock(parent_width, settings)
        self.cell_up = Upsampling(parent_width, cell_width, settings)
        self.cell_mlp = ResidualMLP(cell_width, settings)
        self.token_up = Upsampling(cell_width, token_width, settings)
        self.last_mixing = NeighbourMixing(token_width) if mixing else None
        self.token_mlp = ResidualMLP(token_width, settings)
        self.head = nn.Sequential(RMSNorm(token_width), Linear(token_width, classes))
        # Even first predictions: undoing random ones would swamp the strides' early gradients.
        for parameter in self.head[1].parameters():
            nn.init.normal_(parameter, std=0.01)

    def forward(self, inputs: MambaInputs) -> Tensor:
        """Logits [T, classes], in the order of the tokens."""
        tokens = _mixed(self.first_mixing, self._embed(inputs), inputs)
        tokens = self.token_block(tokens, inputs.offsets)
        cells = self.cell_down(segment_mean(tokens, inputs.cell_children))
        cells = self.cell_block(cells, inputs.cell_offsets)
        parents = self.parent_down(segment_mean(cells, inputs.parent_children))
        parents = self.parent_block(parents, inputs.parent_offsets)

        cells = self.cell_mlp(self.cell_up(parents, cells, inputs.parent_children))
        tokens = self.token_up(cells, tokens, inputs.cell_children)
        return self.head(self.token_mlp(_mixed(self.last_mixing, tokens, inputs)))

    def set_progress(self, fraction: float) -> None:
        """Say how much of training is done. From `stride_search` on, the strides stay fixed."""
        for module in self.modules():
            if isinstance(module, LearnedStride):
                module.set_progress(fraction / self.settings.stride_search)

    def learned_strides(self) -> list[int]:
        """The stride that each block evaluates with, or none if strides are not learned."""
        return [int(m.likeliest) for m in self.modules() if isinstance(m, LearnedStride)]

    def _embed(self, inputs: MambaInputs) -> Tensor:
        if self.texture is None:
            return self.embedding(inputs.features)
        if inputs.texels is None or inputs.texel_offsets is None:
            raise ValueError("a network with texture_heads needs texels and texel_offsets")
        texture = self.texture(inputs.texels, inputs.texel_offsets)
        return self.embedding(torch.cat([inputs.features, texture], 1))


def _mixed(mixing: NeighbourMixing | None, tokens: Tensor, inputs: MambaInputs) -> Tensor:
    if mixing is None:
        return tokens
    if inputs.neighbours is None:
        raise ValueError("a network with neighbour_mixing needs neighbours")
    return mixing(tokens, inputs.neighbours)
