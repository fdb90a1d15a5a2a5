"""The texture layer at the paper's size. The peers' texels are padded beforehand."""

import functools

import pytest
import torch

from benchmarks.measuring import Work
from benchmarks.passes import PASSES
from benchmarks.peers import texture
from benchmarks.peers.compiling import compiled, eager
from benchmarks.racing import Prepared
from meshseg_models.texture import TextureAttention
from tests.support.padded_texture import PaddedTexture, pad_texels

CHANNELS, WIDTH, HEADS = 3, 64, 2


class Contest:
    """Passes of the layer and of its padded peers on one batch."""

    def __init__(self, tile, device, dtype, backward):
        self.faces, self.dtype, self.backward = tile.faces, dtype, backward
        self.texels = tile.texels(CHANNELS, texture.PADDED_LENGTH, device)
        self.layer = TextureAttention(CHANNELS, WIDTH, HEADS).to(device)
        self.padded = PaddedTexture.from_layer(self.layer)
        self.cotangent = torch.rand(self.faces, WIDTH, device=device)

    def step(self, module, forward, inputs, cotangent):
        autocast = torch.autocast(
            cotangent.device.type, torch.bfloat16, self.dtype == torch.bfloat16
        )
        with autocast, torch.set_grad_enabled(self.backward):
            output = forward(module, *inputs)
        if not self.backward:
            return (output,)
        gradients = torch.autograd.grad(output, list(module.parameters()), cotangent)
        return output.detach(), torch.cat([gradient.flatten() for gradient in gradients])

    def ours(self):
        return self.step(self.layer, TextureAttention.__call__, self.texels, self.cotangent)

    def peer(self, forward, faces_at_once, layout=lambda *inputs: inputs):
        """Takes the faces in parts: a whole tile's activations do not fit in memory."""

        def run(*inputs):
            parts = zip(*(x.split(faces_at_once) for x in (*inputs, self.cotangent)), strict=True)
            steps = [self.step(self.padded, forward, part[:2], part[2]) for part in parts]
            outputs, *gradients = zip(*steps, strict=True)
            return torch.cat(outputs), *map(sum, gradients)

        def build():
            padded = pad_texels(*self.texels, texture.PADDED_LENGTH, self.dtype)
            return functools.partial(run, *layout(*padded))

        return Prepared(build)

    def race(self, race, ours, peers):
        moved = self.texels[0].nbytes + self.faces * WIDTH * self.dtype.itemsize
        flops = self.faces * 2 * (2 * WIDTH * WIDTH)  # the MLP's second layer does not fold
        work = Work(2 * moved, 3 * flops) if self.backward else Work(moved, flops)
        race(ours, peers, check=texture.assert_results_agree, work=work)


def as_cuda_graph(step):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        results = step()

    def replay():
        graph.replay()
        return results

    return replay


@pytest.mark.parametrize("backward", PASSES)
def test_texture_layer(race, tile, tiny, device, dtype, backward):
    contest = Contest(tile, device, dtype, backward)
    at_once = 30_000 if device.type == "cuda" else 64
    way = eager if tiny else compiled
    peers = {
        f"folded, padded, {way.__name__}": contest.peer(
            way(texture.folded_block), tile.faces, texture.planes_of
        ),
        "the paper's padded block": contest.peer(PaddedTexture.attend, at_once),
        "single-query attention": contest.peer(texture.single_query_block, at_once),
    }
    contest.race(race, contest.ours, peers)


def test_texture_layer_as_a_cuda_graph(race, usual_tile, device, dtype):
    if device.type != "cuda":
        pytest.skip("needs a CUDA device")
    contest = Contest(usual_tile, device, dtype, backward=True)
    peers = {"the paper's padded block": contest.peer(PaddedTexture.attend, 30_000)}
    contest.race(race, as_cuda_graph(contest.ours), peers)
