"""A `MambaMeshSegNet` on the best public parts. It reads the network's weights, not its code.

The layers between scans are compiled as regions, since mamba-ssm's kernel cannot be traced.
"""

import torch
import torch.nn.functional as F

from benchmarks.peers.compiling import eager
from benchmarks.peers.scans import Reorder, scan_orders
from benchmarks.peers.texture import packed_arguments, packed_single_query
from benchmarks.peers.transformer import mix_neighbours
from tests.support.plain_mamba import mlp, norm

_FORGETTING_DELTA = 128.0  # exp(delta * A) is then 0 in float32, for A near -1 or below


def _before_scan(block, x, order, inverse, starts):
    """u, the gate, and the arguments of `loop_scan`."""
    layer, x = block.scan, norm(block.norm, x)
    u = F.silu(layer.input(x))
    selection = F.linear(u, layer.selection_weight.flatten(0, 1), layer.selection_bias.flatten())
    rank, state = layer.delta_weight.shape[2], layer.A_log.shape[2]
    low_rank, B, C = selection.unflatten(1, (order.shape[1], -1)).split([rank, state, state], 2)
    delta = F.softplus(
        torch.einsum("tgr,gdr->tgd", low_rank, layer.delta_weight) + layer.delta_bias
    )
    # The kernel cannot restart at each chain of a stride. This forgets, and keeps delta * u.
    scaled = u[:, None] * torch.where(starts[..., None], delta / _FORGETTING_DELTA, 1)
    delta = torch.where(starts[..., None], _FORGETTING_DELTA, delta)
    scaled, delta, B, C = (
        Reorder.apply(rows.to(u.dtype).permute(1, 2, 0)[None], order, inverse).contiguous()
        for rows in (scaled, delta, B, C)
    )
    A = -layer.A_log.exp().flatten(0, 1)
    return u, layer.gate(x), (scaled.flatten(1, 2), delta.flatten(1, 2), A, B, C)


def _after_scan(block, x, u, gate, scanned, order, inverse):
    """`scanned` is [T, G·Dm], each branch in its own order."""
    branches = Reorder.apply(scanned.T.unflatten(0, (1, order.shape[1], -1)), inverse, order)
    y = branches[0].sum(0).T + block.scan.D * u
    x = x + block.scan.output(y * F.silu(gate))
    layer = block.extractor
    image = norm(layer.norm, x)[None, None].permute(0, 3, 1, 2)  # channels last
    weight = layer.conv_weight[:, None, None]
    image = F.conv2d(image, weight, layer.conv_bias, 1, (0, weight.shape[3] // 2), 1, len(weight))
    return x + mlp(layer.mlp, image[0, :, 0].T)


def _pool(linear, x, parents, counts):
    sums = counts.new_zeros(len(counts), x.shape[1]).index_add(0, parents, x.float())
    return linear(sums / counts[:, None])


def _unpool(layer, cells, skip, parents):
    mean = skip.mean(1, keepdim=True)
    weight = 1 + mean.sigmoid() * F.logsigmoid(mean)
    return layer.linear(cells).index_select(0, parents) + skip * weight


def _refine(layer, x):
    return x + mlp(layer.mlp, norm(layer.norm, x))


def _head(network, x):
    return network.head[1](norm(network.head[0], _refine(network.token_mlp, x)))


class PublicBlock:
    """A `MambaMeshBlock` with a fixed stride, on one sequence of `length` rows."""

    def __init__(self, block, length, stride, scan, compiler):
        self.block, self.scan = block, scan
        strides = torch.tensor([1, -1, stride], device=block.norm.weight.device)
        self.orders = scan_orders(length, strides.tolist(), strides.device)
        self.starts = torch.arange(length, device=strides.device)[:, None] < strides
        self.before, self.after = compiler(_before_scan), compiler(_after_scan)

    def __call__(self, x):
        u, gate, arguments = self.before(self.block, x, *self.orders, self.starts)
        return self.after(self.block, x, u, gate, self.scan(*arguments, None)[0].T, *self.orders)


class PublicMamba:
    """For one sequence of `MambaInputs`, whose tokens lie in `cells` [T, 3] of the octree.

    On a CPU, compiling the two coarse levels would take a minute and change little.
    """

    def __init__(self, network, inputs, cells, scan, compiler):
        from ocnn.octree import xyz2key

        self.network, self.inputs = network, inputs
        self.fine, self.coarse = compiler, compiler if cells.is_cuda else eager
        keys, self.levels = xyz2key(*cells.unbind(1)), []
        for _ in range(2):
            keys, parents, counts = keys.unique_consecutive(return_inverse=True, return_counts=True)
            self.levels.append((parents, counts.float()))
            keys = keys >> 3
        self.blocks = [
            PublicBlock(block, len(rows), network.settings.stride, scan, way)
            for block, rows, way in (
                (network.token_block, cells, self.fine),
                (network.cell_block, self.levels[0][1], self.coarse),
                (network.parent_block, self.levels[1][1], self.coarse),
            )
        ]
        if network.texture is not None:
            self.texels = packed_arguments(inputs.texels, inputs.texel_offsets)

    def __call__(self):
        net, fine, coarse, x = self.network, self.fine, self.coarse, self.inputs.features
        (to_cell, _), (to_parent, _) = to_cells, to_parents = self.levels
        if net.texture is not None:
            x = torch.cat([x, fine(packed_single_query)(net.texture, *self.texels)], 1)
        tokens = self.blocks[0](self._mixed(net.first_mixing, net.embedding(x)))
        cells = self.blocks[1](coarse(_pool)(net.cell_down, tokens, *to_cells))
        parents = self.blocks[2](coarse(_pool)(net.parent_down, cells, *to_parents))
        cells = coarse(_refine)(
            net.cell_mlp, coarse(_unpool)(net.cell_up, parents, cells, to_parent)
        )
        tokens = fine(_unpool)(net.token_up, cells, tokens, to_cell)
        return fine(_head)(net, self._mixed(net.last_mixing, tokens))

    def _mixed(self, layer, x):
        if layer is None:
            return x
        return self.fine(mix_neighbours)(layer, x, self.inputs.neighbours.sources)
