"""Build a new network from the ops, and train it: python examples/new_network.py

It pools each face's texels, scans the faces along the Z-order curve, and lets the faces of each
octree cell attend to one another.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from town_faces import CLASS_COUNT, FEATURES, Faces
from training_loop import train_and_score

import meshseg_kernels as ops

KEY_DEPTH, CELL_LEVEL = 10, 3


class Inputs(NamedTuple):
    features: Tensor  # [F, FEATURES], in Z-order
    texels: Tensor  # [N, 3]
    texel_offsets: Tensor  # [F + 1]
    cell_offsets: Tensor  # [cells + 1], into the faces


def prepare(faces: Faces) -> tuple[Inputs, Tensor]:
    """Whatever takes its size from the data is worked out here, outside the network."""
    keys, order, _ = ops.z_order(faces.centres, KEY_DEPTH)
    (cells,) = ops.build_octree(keys, KEY_DEPTH, levels=[CELL_LEVEL])
    texels, texel_offsets = ops.face_texels(faces.atlas, faces.uv[order], max_texels=16)
    inputs = Inputs(faces.features[order], texels, texel_offsets, cells.child_offsets)
    return inputs, faces.labels[order]


class ScanAndAttend(nn.Module):
    def __init__(self, width: int = 32, heads: int = 2, state: int = 4) -> None:
        super().__init__()
        self.heads, self.scan_sizes = heads, (width, state, state)
        self.directions = nn.Parameter(torch.randn(heads, 3))
        self.token = nn.Parameter(torch.full((3,), 0.5))
        self.embedding = nn.Linear(FEATURES + 3 * heads, width)
        self.to_scan = nn.Linear(width, sum(self.scan_sizes))
        self.log_decay = nn.Parameter(torch.zeros(width, state))
        self.to_qkv = nn.Linear(width, 3 * width)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, CLASS_COUNT))

    def forward(self, inputs: Inputs) -> Tensor:
        """Logits [F, classes]."""
        colors = ops.texture_attention(
            inputs.texels, inputs.texel_offsets, self.directions, self.token
        )
        x = self.embedding(torch.cat([inputs.features, 8 * (colors.flatten(1) - 0.5)], 1)).relu()
        delta, B, C = self.to_scan(x).split(self.scan_sizes, dim=1)
        x = x + ops.selective_scan(x, delta, -self.log_decay.exp(), B, C, delta_softplus=True)
        q, k, v = self.to_qkv(x).view(len(x), 3, self.heads, -1).unbind(1)
        x = x + ops.cluster_attention(q, k, v, inputs.cell_offsets).flatten(1)
        return self.head(x)


if __name__ == "__main__":
    torch.manual_seed(0)
    train_and_score(ScanAndAttend(), prepare, learning_rate=1e-2)
