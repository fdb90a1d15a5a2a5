"""The examples' data: a synthetic town as tensors. Any labelled mesh with one atlas will do."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from meshseg.town import CLASSES, generate_town

FEATURES, CLASS_COUNT = 4, len(CLASSES)


class Faces(NamedTuple):
    centres: Tensor  # [F, 3]
    features: Tensor  # [F, FEATURES]: the normal and the height
    uv: Tensor  # [F, 3, 2]
    atlas: Tensor  # [H, W, 3] uint8
    labels: Tensor  # [F], from 0


def town_faces(seed: int, device: str) -> Faces:
    mesh = generate_town(seed, blocks=2)  # or meshseg.read_mesh("tile.ply")
    # Map coordinates lose centimetres in float32, so move to the origin first.
    centres = torch.tensor(mesh.centroids() - mesh.vertices.min(axis=0)).float()
    normals = functional.normalize(torch.tensor(mesh.area_vectors()).float())
    features = torch.column_stack([normals, centres[:, 2] / 4])
    labels = torch.searchsorted(torch.tensor(mesh.classes.ids), torch.tensor(mesh.labels))
    tensors = centres, features, torch.tensor(mesh.uv), torch.tensor(mesh.atlases[0].decode())
    return Faces(*(tensor.to(device) for tensor in (*tensors, labels)))
