"""Texture attention from torch's own ops, padded and packed, and what its benchmarks share."""

import torch
from torch.nn import functional

PADDED_LENGTH = 128


def assert_results_agree(ours, theirs):
    """Outputs and gradients are within a share of their norm that suits the device's precision."""
    share = 0.05 if ours[0].is_cuda else 0.002
    for a, b in zip(ours, theirs, strict=True):
        assert (a.float() - b.float()).norm() <= share * b.float().norm()


def folded_pooling(colours, padding, directions, token):
    """`texture_attention` on colours [F, S, C], by matrix products."""
    x = torch.cat([colours, token.to(colours.dtype).expand(len(colours), 1, -1)], dim=1)
    logits = directions.to(x.dtype) @ x.mT  # [F, H, S + 1]
    return logits.masked_fill(functional.pad(padding, (0, 1))[:, None], -torch.inf).softmax(-1) @ x


def folded_pooling_by_planes(planes, padding, directions, token):
    """The same on planes [F, C, S], in the pointwise steps and sums that a compiler fuses."""
    logits = sum(directions[:, c, None] * planes[:, c, None] for c in range(len(token)))
    logits = logits.masked_fill(padding[:, None], -torch.inf)  # [F, H, S]
    token_logit = (directions * token).sum(1)
    top = torch.maximum(logits.amax(-1), token_logit).detach()
    weights, token_weight = (logits - top[..., None]).exp(), (token_logit - top).exp()
    sums = torch.stack([(weights * plane[:, None]).sum(-1) for plane in planes.unbind(1)], dim=-1)
    return (sums + token_weight[..., None] * token) / (weights.sum(-1) + token_weight)[..., None]


def planes_of(colours, padding):
    return colours.mT.contiguous(), padding


def _finish_block(block, token, attended):
    x = block.norm1(token + attended)
    return block.norm2(x + block.linear2(block.linear1(x).relu()))


def single_query_block(padded, colours, padding):
    """A `PaddedTexture`'s output, with only the token as a query."""
    rows, padding = padded.embed(colours, padding)
    token = rows[:, -1:]
    attended, _ = padded.block.self_attn(token, rows, rows, padding, need_weights=False)
    return _finish_block(padded.block, token, attended)[:, 0]


def folded_block(padded, planes, padding):
    """A `PaddedTexture`'s output, with keys and values folded into a pooling of the colours."""
    attention, embedding = padded.block.self_attn, padded.embedding
    by_head = (3, attention.num_heads, attention.head_dim, -1)
    weight, bias = attention.in_proj_weight.view(by_head), attention.in_proj_bias.view(by_head)
    token = embedding(padded.token)
    query = weight[0] @ token[:, None] + bias[0]
    directions = (query * (weight[1] @ embedding.weight)).sum(1) / attention.head_dim**0.5
    pooled = folded_pooling_by_planes(planes, padding, directions, padded.token)
    values = torch.einsum("fhc,hdc->fhd", pooled, weight[2] @ embedding.weight)
    values = values + weight[2] @ embedding.bias + bias[2, ..., 0]
    return _finish_block(padded.block, token, attention.out_proj(values.flatten(1)))


def packed_single_query(layer, texels, faces, token_rows):
    """A `TextureAttention`'s output, from a key and a value for each texel and no padding.

    `faces` [N] is each texel's face, and `token_rows` [F] is zeros.
    """
    attention, embedding = layer.block.self_attn, layer.embedding
    weight, bias, width = attention.in_proj_weight, attention.in_proj_bias, attention.embed_dim
    by_head = (attention.num_heads, attention.head_dim)
    token = embedding(layer.token)
    query, token_key, token_value = functional.linear(token, weight, bias).view(3, *by_head)
    query = query * attention.head_dim**-0.5
    # The embedding and the projections are both affine, so they run as one layer.
    to_pairs = weight[width:] @ embedding.weight, weight[width:] @ embedding.bias + bias[width:]
    keys, values = functional.linear(texels / 255, *to_pairs).view(-1, 2, *by_head).unbind(1)

    logits = (keys * query).sum(2).float()  # [N, H]
    token_logits = token_rows[:, None] + (token_key * query).sum(1)  # [F, H]
    owners = faces[:, None].expand_as(logits)
    top = token_logits.detach().scatter_reduce(0, owners, logits.detach(), "amax")
    weights, token_weights = (logits - top[faces]).exp(), (token_logits - top).exp()
    sums = (token_weights[..., None] * token_value).index_add(0, faces, weights[..., None] * values)
    attended = sums / token_weights.index_add(0, faces, weights)[..., None]
    return _finish_block(layer.block, token, attention.out_proj(attended.flatten(1)))


def packed_arguments(texels, offsets):
    """Those of `packed_single_query` after the layer."""
    counts = offsets.diff()
    return texels, torch.repeat_interleave(counts), torch.zeros_like(counts, dtype=torch.float32)
