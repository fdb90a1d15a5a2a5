"""Train MambaMeshSeg-Net in a plain PyTorch loop: python examples/train_mamba.py"""

import torch
from torch import Tensor
from town_faces import CLASS_COUNT, FEATURES, Faces
from training_loop import train_and_score

from meshseg_kernels import face_texels, z_order
from meshseg_models import MambaInputs, MambaMeshSegNet, MambaSettings

KEY_DEPTH = 10
SETTINGS = MambaSettings(
    widths=(32, 16, 16), state=4, expansion=1, depth=4, texture_heads=2, texture_width=16
)


def prepare(faces: Faces) -> tuple[MambaInputs, Tensor]:
    """Sort the faces along the Z-order curve. `logits[inverse]` would undo that."""
    keys, order, _inverse = z_order(faces.centres, KEY_DEPTH)
    offsets = order.new_tensor([0, len(order)])  # the whole town is one sequence
    texels, texel_offsets = face_texels(faces.atlas, faces.uv[order], max_texels=16)
    inputs = MambaInputs.pack(
        faces.features[order], keys, KEY_DEPTH, offsets, SETTINGS.depth, texels, texel_offsets
    )
    return inputs, faces.labels[order]


if __name__ == "__main__":
    torch.manual_seed(0)
    network = MambaMeshSegNet(SETTINGS, features=FEATURES, channels=3, classes=CLASS_COUNT)
    # Told how far training is, each block settles on a stride before the end.
    train_and_score(network, prepare, learning_rate=1e-2, on_progress=network.set_progress)
