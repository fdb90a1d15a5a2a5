"""The two-stage block, and the post-norm transformer block that both of its stages are."""

from functools import partial

from torch import Tensor, nn

from meshseg_kernels import (
    FeedForwardWeights,
    cluster_attention,
    cluster_self_attention,
    feed_forward,
    linear,
)
from meshseg_kernels.row_blocks import map_rows
from meshseg_kernels.rows.update import update_rows_
from meshseg_models.layers import Linear
from meshseg_models.neighbours import NeighbourMixing
from meshseg_models.transformer.inputs import Clusters, TransformerInputs
from meshseg_models.transformer.settings import TransformerSettings


class TransformerBlock(nn.Module):
    """Attention, then an MLP of twice the width; each is added to its input and normalised."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.dropout = dropout
        self.qkv = Linear(width, 3 * width)
        self.output = Linear(width, width)
        self.attention_norm = nn.LayerNorm(width)
        self.expand = Linear(width, 2 * width)
        self.contract = Linear(2 * width, width)
        self.mlp_norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, clusters: Clusters, context: Tensor | None = None) -> Tensor:
        """`x` [T, width] attends to itself within `clusters`, or to `context` if it is given."""
        return map_rows(self._update, x, self._attend(x, clusters, context))

    def _update(self, x: Tensor, attended: Tensor) -> Tensor:
        # In the order of FeedForwardWeights.
        layers = self.output, self.attention_norm, self.expand, self.contract, self.mlp_norm
        weights = FeedForwardWeights(*[p for layer in layers for p in (layer.weight, layer.bias)])
        dropout = self.dropout if self.training else 0.0
        return feed_forward(x, attended, weights, dropout=dropout)

    def _attend(self, x: Tensor, clusters: Clusters, context: Tensor | None) -> Tensor:
        offsets, kv_offsets, work_list = clusters
        if context is None:
            qkv = self.qkv(x).unflatten(1, (3, self.heads, -1))
            return cluster_self_attention(qkv, offsets, work_list=work_list).flatten(1)
        weight, bias, width = self.qkv.weight, self.qkv.bias, self.qkv.in_features
        q = linear(x, weight[:width], bias[:width]).unflatten(1, (self.heads, -1))
        kv = linear(context, weight[width:], bias[width:])
        k, v = kv.unflatten(1, (2, self.heads, -1)).unbind(1)
        out = cluster_attention(q, k, v, offsets, kv_offsets=kv_offsets, work_list=work_list)
        return out.flatten(1)


class TwoStageBlock(nn.Module):
    """Attention within each cluster, then between the clusters of a window through their tokens."""

    def __init__(self, settings: TransformerSettings, *, last: bool = False) -> None:
        super().__init__()
        sizes = settings.width, settings.heads, settings.dropout
        self.faces_read_tokens = settings.cluster_mixing == "cross"
        self.neighbours = NeighbourMixing(settings.width) if settings.neighbour_mixing else None
        self.local = TransformerBlock(*sizes)
        # Nothing reads the tokens that the last block would update.
        self.between = TransformerBlock(*sizes) if self.faces_read_tokens or not last else None

    def forward(self, x: Tensor, inputs: TransformerInputs) -> Tensor:
        """[T, width] to [T, width]."""
        if self.neighbours is not None:
            if inputs.neighbours is None:
                raise ValueError("neighbour_mixing needs inputs that were packed with neighbours")
            x = self.neighbours(x, inputs.neighbours)
        x = self.local(x, inputs.within_clusters)
        if self.between is None:
            return x
        if self.faces_read_tokens:
            return self.between(x, inputs.rows_to_tokens, x.index_select(0, inputs.token_rows))
        between = partial(self.between, clusters=inputs.between_tokens)
        return update_rows_(x, inputs.token_rows, between)
