"""Texture attention against its folded form on padding, which is made beforehand."""

import pytest
import torch
from torch import nn

from benchmarks.measuring import Work
from benchmarks.passes import PASSES
from benchmarks.peers import texture
from benchmarks.peers.compiling import compiled
from benchmarks.racing import Prepared
from meshseg_kernels import texture_attention
from tests.support.padded_texture import pad_texels


@pytest.mark.parametrize("backward", PASSES)
@pytest.mark.parametrize(
    ("heads", "channels", "max_texels"), [(2, 3, 128), (4, 4, 32)], ids=["paper", "small"]
)
def test_texture_attention(race, tile, tiny, device, dtype, heads, channels, max_texels, backward):
    texels, offsets = tile.texels(channels, max_texels, device)
    directions = nn.Parameter(torch.randn(heads, channels, device=device))
    token = nn.Parameter(torch.rand(channels, device=device))
    cotangent = torch.rand(tile.faces, heads, channels, device=device)

    def step(pool, *inputs):
        @torch.set_grad_enabled(backward)
        def run():
            pooled = pool(*inputs, directions, token)
            grads = torch.autograd.grad(pooled, (directions, token), cotangent) if backward else ()
            return pooled, *grads

        return run

    def padded(pool, layout=lambda *inputs: inputs):
        return Prepared(
            lambda: step(pool, *layout(*pad_texels(texels, offsets, max_texels, dtype)))
        )

    peers = {"folded, padded, eager": padded(texture.folded_pooling)}
    if not tiny:
        by_planes = compiled(texture.folded_pooling_by_planes)
        peers["folded, padded, compiled"] = padded(by_planes, texture.planes_of)
    if device.type == "cuda":  # on a CPU, it is several times slower than by planes
        peers["folded, padded, compiled, by products"] = padded(compiled(texture.folded_pooling))
    passes = 2 if backward else 1
    race(
        step(texture_attention, texels, offsets),
        peers,
        check=texture.assert_results_agree,
        work=Work(
            bytes=passes * (texels.nbytes + offsets.nbytes + cotangent.nbytes),
            exponentials=passes * heads * (len(texels) + tile.faces),
        ),
        note=f"{len(texels):,} texels",
    )
