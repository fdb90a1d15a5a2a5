"""Layers that turn each face's texels into one feature vector."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from meshseg_kernels import (
    linear,
    residual_norm,
    segment_broadcast,
    segment_mean,
    texture_attention,
)


class TextureAttention(nn.Module):
    """The texture branch: a transformer block over a face's texels and a token, read at the token.

    `block` only holds the parameters. The token's query is the same for every face, and keys and
    values are affine in the colour, so attention is a pooling of raw texels, and everything from
    there to the MLP's ReLU is one affine map and one scale for each face.
    """

    def __init__(self, channels: int, width: int, heads: int = 2) -> None:
        super().__init__()
        if heads < 1 or width % heads:
            raise ValueError(f"the width ({width}) must be a multiple of the heads ({heads})")
        self.heads = heads
        self.token = nn.Parameter(torch.empty(channels))
        self.embedding = nn.Linear(channels, width)
        self.block = nn.TransformerEncoderLayer(
            width, heads, 2 * width, dropout=0.0, batch_first=True
        )
        attention = self.block.self_attn
        for layer in (self.embedding, attention.out_proj, self.block.linear1, self.block.linear2):
            _glorot(layer)
        for weight in (self.token[None], *attention.in_proj_weight.chunk(3)):
            nn.init.xavier_uniform_(weight.detach())

    def forward(self, texels: Tensor, offsets: Tensor) -> Tensor:
        """texels [N, C] uint8 or floats in [0, 1], offsets [F + 1] -> [F, width]."""
        with torch.autocast(texels.device.type, enabled=False):
            directions, attended = self._fold_attention()
            pooled = texture_attention(texels, offsets, directions, self.token)
            x, normalised = _fold_norm(pooled.flatten(1), attended, self.block.norm1)
            hidden, residual = self._fold_mlp(normalised)
        x = x.to(hidden.dtype)
        second, norm = self.block.linear2, self.block.norm2
        branch = linear(linear(x, hidden.T, activation="relu"), second.weight)
        around = linear(x, residual.T)
        return residual_norm(around, branch, second.bias, norm.weight, norm.bias, eps=norm.eps)

    def _fold_attention(self) -> tuple[Tensor, Tensor]:
        """Directions [H, C], and the map [H·C + 1, width] from (pooled, 1) to the first norm."""
        attention, embedding = self.block.self_attn, self.embedding
        to_query, to_key, to_value = attention.in_proj_weight.chunk(3)
        query_bias, _, value_bias = attention.in_proj_bias.chunk(3)  # softmax ignores the key's
        token = torch.addmv(embedding.bias, embedding.weight, self.token)
        by_head = (self.heads, attention.head_dim, -1)
        query = torch.addmv(query_bias, to_query, token).view(by_head)  # [H, D, 1]
        keys = (to_key @ embedding.weight).view(by_head)  # [H, D, C]
        values = (to_value @ embedding.weight).view(by_head)
        directions = (query * keys).sum(1) * attention.head_dim**-0.5
        mixing = torch.bmm(values.mT, attention.out_proj.weight.T.view(by_head))  # [H, C, width]
        constant = token + attention.out_proj(torch.addmv(value_bias, to_value, embedding.bias))
        return directions, torch.cat([mixing.flatten(0, 1), constant[None]])

    def _fold_mlp(self, normalised: Tensor) -> tuple[Tensor, Tensor]:
        """The maps to the MLP's hidden layer and around it, with the biases in their last rows."""
        first, shift = self.block.linear1, self.block.norm1.bias
        hidden = torch.cat([normalised @ first.weight.T, first(shift[None])])
        return hidden, torch.cat([normalised, shift[None]])


def _fold_norm(pooled: Tensor, affine: Tensor, norm: nn.LayerNorm) -> tuple[Tensor, Tensor]:
    """x and a map such that norm((pooled, 1) @ affine) = x[:, :-1] @ map + norm.bias.

    x ends in a column of ones. The variance is a quadratic form in the few pooled values, so no
    [F, width] tensor is made.
    """
    centred = affine - affine.mean(1, keepdim=True)
    wide = centred.to(torch.promote_types(centred.dtype, torch.float32))
    x = functional.pad(pooled.to(wide.dtype), (0, 1), value=1)
    variance = (linear(x, wide @ wide.T / wide.shape[1]) * x).sum(1, keepdim=True)
    x = x * (variance.clamp(min=0) + norm.eps).rsqrt()
    return functional.pad(x, (0, 1), value=1), centred * norm.weight


class TextureStatistics(nn.Module):
    """The ablation: each channel's mean and standard deviation, through a linear layer."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.linear = _glorot(nn.Linear(2 * channels, width))

    def forward(self, texels: Tensor, offsets: Tensor) -> Tensor:
        """texels [N, C] uint8 or floats in [0, 1], offsets [F + 1] -> [F, width]."""
        dtype = self.linear.weight.dtype
        x = texels.to(torch.promote_types(dtype, torch.float32))
        x = x / 255 if texels.dtype == torch.uint8 else x
        mean = segment_mean(x, offsets)
        variance = segment_mean((x - segment_broadcast(mean, offsets, x.shape[0])) ** 2, offsets)
        deviation = variance.clamp(min=1e-16).sqrt()  # the root has no finite slope at 0
        return self.linear(torch.cat([mean, deviation], dim=1).to(dtype))


def _glorot(layer: nn.Linear) -> nn.Linear:
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
