"""Train the texture transformer in a plain PyTorch loop: python examples/train_transformer.py"""

import torch
from torch import Tensor
from torch.nn import functional
from town_faces import CLASS_COUNT, FEATURES, Faces
from training_loop import train_and_score

from meshseg_kernels import face_texels, kmeans
from meshseg_models import TextureTransformer, TransformerInputs, TransformerSettings

CLUSTERS = 64


def prepare(faces: Faces) -> tuple[TransformerInputs, Tensor]:
    """Sort the faces by cluster. The logits come in that order, so the labels do too."""
    clusters, _ = kmeans(faces.centres, CLUSTERS)
    order = clusters.argsort(stable=True)
    cluster_offsets = functional.pad(clusters.bincount(minlength=CLUSTERS).cumsum(0), (1, 0))
    window_offsets = cluster_offsets.new_tensor([0, CLUSTERS])  # the whole town is one window
    texels, texel_offsets = face_texels(faces.atlas, faces.uv[order], max_texels=16)
    inputs = TransformerInputs.pack(
        faces.features[order], texels, texel_offsets, cluster_offsets, window_offsets
    )
    return inputs, faces.labels[order]


if __name__ == "__main__":
    torch.manual_seed(0)
    settings = TransformerSettings(width=32, depth=2, branch_width=16, dropout=0.0)
    network = TextureTransformer(settings, features=FEATURES, channels=3, classes=CLASS_COUNT)
    train_and_score(network, prepare, learning_rate=5e-3)
