"""A `TextureTransformer` on the best public parts. It reads the network's weights, not its code.

The layers between attentions are compiled as regions, which all blocks share.
"""

import torch
import torch.nn.functional as F

from benchmarks.peers.attention import packed_attention
from benchmarks.peers.texture import packed_arguments, packed_single_query


def _linear(layer, x):
    return F.linear(x, layer.weight, layer.bias)


def _embed(layer, dropout, features, *texels):
    branches = _linear(layer.geometry, features), packed_single_query(layer.texture, *texels)
    hidden = _linear(layer.expand, torch.cat(branches, 1)).relu()
    return _linear(layer.output, F.dropout(hidden, dropout))


def _update(block, dropout, x, attended):
    def add_and_norm(x, branch, norm):
        return norm(x + F.dropout(branch, dropout)).to(branch.dtype)  # autocast would widen it

    x = add_and_norm(x, _linear(block.output, attended), block.attention_norm)
    hidden = _linear(block.expand, x).relu()
    return add_and_norm(x, _linear(block.contract, hidden), block.mlp_norm)


def mix_neighbours(layer, x, neighbours):
    return x + _linear(layer.linear, x[neighbours].mean(1))


class PublicTransformer:
    """For one batch of `TransformerInputs`. `compiler` is `compiled` or `eager`."""

    def __init__(self, network, inputs, compiler):
        self.network, self.inputs = network, inputs
        self.texels = packed_arguments(inputs.texels, inputs.texel_offsets)
        self.within = packed_attention(inputs.within_clusters.offsets)
        self.between = packed_attention(inputs.between_tokens.offsets)
        self.embed, self.update, self.mix = map(compiler, (_embed, _update, mix_neighbours))

    @property
    def dropout(self):
        return self.network.settings.dropout if self.network.training else 0.0

    def __call__(self):
        network, inputs = self.network, self.inputs
        x = self.embed(network.embedding, self.dropout, inputs.features, *self.texels)
        tokens = network.cluster_token.to(x.dtype).expand(len(inputs.token_rows), -1)
        x = x.index_copy_(0, inputs.token_rows, tokens)
        for block in network.blocks:
            x = self.two_stages(block, x)
        return _linear(network.head, x).index_select(0, inputs.face_rows)

    def two_stages(self, block, x):
        rows = self.inputs.token_rows
        if block.neighbours is not None:
            x = self.mix(block.neighbours, x, self.inputs.neighbours.sources)
        x = self._stage(block.local, x, self.within)
        if block.between is None:
            return x
        return x.index_copy_(0, rows, self._stage(block.between, x[rows], self.between))

    def _stage(self, block, x, attention):
        qkv = _linear(block.qkv, x).unflatten(1, (3, self.network.settings.heads, -1))
        return self.update(block, self.dropout, x, attention(*qkv.unbind(1)).flatten(1))
