"""Attention within packed clusters, by the best that torch has on each device."""

import torch
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention


def packed_attention(offsets):
    """A function of q, k and v [T, H, D]: `varlen_attn` on a GPU, one call a cluster on a CPU."""
    lengths, starts = offsets.diff().tolist(), offsets.int()
    longest = max(lengths)

    def by_cluster(*qkv):
        clusters = zip(*(x[None].split(lengths, 1) for x in qkv), strict=True)
        outputs = (scaled_dot_product_attention(*(x.transpose(1, 2) for x in c)) for c in clusters)
        return torch.cat([x[0].transpose(0, 1) for x in outputs])

    def at_once(*qkv):
        return varlen_attn(*qkv, starts, starts, longest, longest)

    return at_once if offsets.is_cuda else by_cluster
