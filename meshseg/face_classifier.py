"""A small classifier of single faces, whose probabilities are blended with the network's.

It sees only the statistics of a face's surroundings, so it can be fitted on faces drawn from all
over the data, and has less to learn a place by.
"""

import torch
from torch import Tensor, nn

from meshseg.preparation.chunks import chunks
from meshseg.preparation.features import standardised, surroundings_features
from meshseg.preparation.tile import Tile
from meshseg.preparation.windows import Windows
from meshseg.settings import InputSettings
from meshseg_models.layers import Linear

_WIDTH = 128


class FaceClassifier(nn.Module):
    """`share` is its weight in a prediction; the network has the rest."""

    feature_mean: Tensor
    feature_scale: Tensor
    share: Tensor

    def __init__(self, features: int, classes: int, share: float) -> None:
        super().__init__()
        self.first, self.second = Linear(features, _WIDTH), Linear(_WIDTH, _WIDTH)
        self.head = Linear(_WIDTH, classes)
        self.register_buffer("feature_mean", torch.zeros(features))
        self.register_buffer("feature_scale", torch.ones(features))
        self.register_buffer("share", torch.tensor(share))

    def forward(self, features: Tensor) -> Tensor:
        """Logits [F, classes], from standardised features."""
        return self.head(self.second(self.first(features, "gelu"), "gelu"))

    def blend_(self, probabilities: Tensor, tile: Tile, inputs: InputSettings) -> Tensor:
        """Mix its own into the network's `probabilities` [F, classes], in the tile's order."""
        if not self.share:
            return probabilities
        for rows in chunks(probabilities):
            features = face_features(tile, rows, inputs).to(self.share.device)
            logits = self(standardised(features, self.feature_mean, self.feature_scale))
            weights = self.share.to(probabilities.device)
            if tile.color_context is not None:  # only the network is taught faces without texture
                weights = weights * tile.color_context[rows, 0, -1:].float()
            probabilities[rows].lerp_(softmax(logits.float()).to(weights.device), weights)
        return probabilities


def face_features(faces: Tile | Windows, rows: Tensor | slice, inputs: InputSettings) -> Tensor:
    """What the classifier reads, [rows, features]."""
    arrays = (faces.shape_context, faces.color_context, faces.color_spread)
    shape, color, spread = (None if values is None else values[rows] for values in arrays)
    return torch.cat(surroundings_features(shape, color, spread, inputs), dim=1)


def softmax(logits: Tensor) -> Tensor:
    """Along the classes, with the rows innermost: few classes fill no vector register."""
    return logits.T.softmax(dim=0).T
