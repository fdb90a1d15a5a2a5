"""The texture transformer: a vector for each face, two-stage blocks, and a linear head."""

import torch
from torch import Tensor, nn

from meshseg_models.layers import Linear
from meshseg_models.texture import TextureAttention, TextureStatistics
from meshseg_models.transformer.blocks import TransformerBlock, TwoStageBlock
from meshseg_models.transformer.inputs import TransformerInputs
from meshseg_models.transformer.settings import TransformerSettings


class TextureTransformer(nn.Module):
    """Class scores for faces that have `features` geometric features and texels of `channels`."""

    def __init__(
        self, settings: TransformerSettings, *, features: int, channels: int, classes: int
    ) -> None:
        super().__init__()
        self.settings = settings
        self.embedding = FaceEmbedding(settings, features, channels)
        self.cluster_token = nn.Parameter(torch.empty(1, settings.width))
        self.blocks = nn.ModuleList(
            TwoStageBlock(settings, last=index == settings.depth - 1)
            for index in range(settings.depth)
        )
        self.head = Linear(settings.width, classes)
        self.apply(_initialise)
        nn.init.xavier_uniform_(self.cluster_token)

    def forward(self, inputs: TransformerInputs) -> Tensor:
        """Logits [F, classes], in the order of the faces that were packed."""
        x = self.embedding(inputs)
        tokens = self.cluster_token.to(x.dtype).expand(inputs.token_rows.shape[0], -1)
        x = x.index_copy_(0, inputs.token_rows, tokens)
        for block in self.blocks:
            x = block(x, inputs)
        return self.head(x).index_select(0, inputs.face_rows)


class FaceEmbedding(nn.Module):
    """The geometry and texture branches, fused by an MLP."""

    def __init__(self, settings: TransformerSettings, features: int, channels: int) -> None:
        super().__init__()
        width = settings.branch_width
        self.geometry = Linear(features, width) if settings.geometry else None
        self.texture: nn.Module | None = None
        if settings.texture == "attention":
            self.texture = TextureAttention(channels, width, settings.texture_heads)
        elif settings.texture == "statistics":
            self.texture = TextureStatistics(channels, width)
        branches = (self.geometry is not None) + (self.texture is not None)
        self.expand = Linear(branches * width, settings.width)
        self.dropout = nn.Dropout(settings.dropout)
        self.output = Linear(settings.width, settings.width)

    def forward(self, inputs: TransformerInputs) -> Tensor:
        """[T, width]; the rows of cluster tokens are left for the caller to fill."""
        branches = []
        if self.geometry is not None:
            branches.append(self.geometry(inputs.features))
        if self.texture is not None:
            if inputs.texels is None:
                raise ValueError("this network reads texture, but the inputs have no texels")
            branches.append(self.texture(inputs.texels, inputs.texel_offsets))
        return self.output(self.dropout(self.expand(torch.cat(branches, 1), "relu")))


def _initialise(module: nn.Module) -> None:
    if isinstance(module, nn.Linear):
        nn.init.xavier_uniform_(module.weight)
        if module.bias is not None:
            nn.init.zeros_(module.bias)
    elif isinstance(module, TransformerBlock):
        for projection in module.qkv.weight.detach().chunk(3):
            nn.init.xavier_uniform_(projection)
