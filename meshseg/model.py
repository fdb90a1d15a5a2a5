"""A trained network with all that it needs to label a mesh of any size."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import numpy as np
import torch
from torch import Tensor, nn

from meshseg.color_vote import ColorVote
from meshseg.errors import InputError
from meshseg.face_classifier import FaceClassifier, softmax
from meshseg.formats import read_mesh
from meshseg.mesh.classes import ClassTable
from meshseg.mesh.decoding import decoding_ahead
from meshseg.mesh.label_source import LabelSource
from meshseg.mesh.mesh import Mesh
from meshseg.mesh.texels import has_appearance
from meshseg.preparation import geometry
from meshseg.preparation.batch import Batch, make_batch
from meshseg.preparation.features import standardised
from meshseg.preparation.orientation import expected_up
from meshseg.preparation.tile import Tile, TileSettings, prepare_tile
from meshseg.preparation.windows import Windows, covering_windows, cut_windows
from meshseg.settings import Settings, Up, require_positive
from meshseg_kernels.dispatch import has_kernels
from meshseg_kernels.ragged import segment_ids
from meshseg_models.mamba.network import MambaMeshSegNet
from meshseg_models.transformer.network import TextureTransformer

if TYPE_CHECKING:
    import trimesh

UNLABELLED = LabelSource(labels_from="none")
_BYTES_PER_FACE_AND_WIDTH = 64  # 16 float32 rows alive at once
_CPU_MEMORY = 0.07  # GB; larger batches only fall out of the caches
_GPU_MEMORY = 8.0


@dataclass(frozen=True)
class Prediction:
    """For each triangle of the mesh, in its order. Triangles of one polygon agree."""

    probabilities: np.ndarray  # float32 [F, classes], columns in the order of `classes`
    classes: ClassTable

    @property
    def labels(self) -> np.ndarray:
        """[F], in the ids of the training data."""
        return np.array(self.classes.ids)[self.probabilities.argmax(axis=1)]

    @property
    def confidence(self) -> np.ndarray:
        """[F], the probability of each label."""
        return np.ascontiguousarray(self.probabilities.T).max(axis=0)  # short rows are slow


class Model(nn.Module):
    """A network, its settings and classes, and the scales measured on its training data.

    With `classifier_features`, it also has a face classifier that reads so many.
    """

    feature_mean: Tensor
    feature_scale: Tensor
    vote_strength: Tensor | None

    def __init__(
        self,
        settings: Settings,
        classes: ClassTable,
        face_length: float,
        features: int,
        classifier_features: int = 0,
    ) -> None:
        super().__init__()
        self.settings, self.classes, self.face_length = settings, classes, face_length
        channels = settings.inputs.channels + settings.inputs.texel_gradient
        sizes = {"features": features, "channels": channels, "classes": len(classes)}
        self.network: TextureTransformer | MambaMeshSegNet
        if settings.model == "transformer":
            self.network = TextureTransformer(settings.transformer, **sizes)
        else:
            self.network = MambaMeshSegNet(settings.mamba, **sizes)
        self.register_buffer("feature_mean", torch.zeros(features))
        self.register_buffer("feature_scale", torch.ones(features))
        strength = settings.recipe.color_vote
        self.register_buffer("vote_strength", torch.tensor(float(strength)) if strength else None)
        self.classifier = None
        if classifier_features:
            share = settings.recipe.classifier_share or 0.0
            self.classifier = FaceClassifier(classifier_features, len(classes), share)

    @property
    def device(self) -> torch.device:
        return self.feature_mean.device

    @property
    def preparing_device(self) -> torch.device:
        """Where tiles and batches are made. That takes kernels, and float64."""
        return self.device if has_kernels(self.device) else torch.device("cpu")

    def batch(self, windows: Windows, seed: int = 0) -> Batch:
        with torch.autocast(self.device.type, enabled=False):  # positions need all their bits
            return make_batch(windows, self.settings, self.face_length, seed)

    def forward(self, batch: Batch, noise: Tensor | None = None) -> Tensor:
        """Logits [T, classes] of the batch's tokens. `noise` is from `feature_noise`."""
        inputs = batch.inputs
        if inputs.features.device != self.device:
            inputs = inputs.to(self.device)
        features = standardised(inputs.features, self.feature_mean, self.feature_scale)
        if noise is not None:
            windows = segment_ids(batch.window_rows, len(features))
            gain, offset = noise.to(features.device).index_select(0, windows).unbind(1)
            features = torch.addcmul(offset, features, gain)
        return self.network(inputs._replace(features=features))

    def predict(
        self,
        mesh: "Mesh | trimesh.Trimesh | str | Path",
        *,
        scale: float | None = None,
        up: Up | None = None,
        memory: float | None = None,
    ) -> Prediction:
        """Label every face. The same mesh, settings and device give the same bits.

        Args:
            scale: Factor on the mesh's coordinates, if it is not the training data's.
            up: The axis that points up, if it is not the training data's.
            memory: Gigabytes that the network may use; it always takes at least one window.
        """
        mesh = self.decoding_ahead(read_mesh(mesh, UNLABELLED))
        settings = self._tile_settings(mesh, scale, up)
        with torch.inference_mode(), torch.autocast(self.device.type, enabled=False):
            tile = prepare_tile(mesh, settings, device=self.preparing_device)
            blended, order = self.predict_tile(tile, memory), tile.order
            del tile
            probabilities = torch.empty_like(blended).index_copy_(0, order.long(), blended)
        return Prediction(_pooled_over_polygons(mesh, probabilities.cpu().numpy()), self.classes)

    def decoding_ahead(self, mesh: Mesh) -> Mesh:
        """`mesh`, while threads decode the atlases that `predict` will ask it for."""
        inputs = self.settings.inputs
        return decoding_ahead(mesh, inputs.channels) if inputs.appearance else mesh

    def _tile_settings(self, mesh: Mesh, scale: float | None, up: Up | None) -> TileSettings:
        require_positive(scale=scale)
        settings = TileSettings.of(self.settings, self.face_length)
        if settings.appearance and not has_appearance(mesh):
            raise InputError(f"{mesh.name}: has no texture or colours, which this model needs")
        if up not in (None, *get_args(Up)):
            raise InputError(f"up must be one of {', '.join(get_args(Up))}, not {up!r}")
        if settings.up != "none":
            if up == "none":
                raise InputError("this model was trained on upright meshes, so --up needs an axis")
            settings = replace(settings, up=up or expected_up(mesh, settings.up))
        settings = replace(settings, scale=scale or settings.scale)
        if not settings.unit_area:
            length = geometry.face_length(mesh)
            geometry.check_scale(mesh.name, length, self.face_length, settings.scale)
        return settings

    @torch.inference_mode()
    def predict_tile(self, tile: Tile, memory: float | None = None) -> Tensor:
        """Probabilities [F, classes] in the tile's order."""
        tile = tile.to(self.preparing_device)
        probabilities = self.network_probabilities(tile, memory)
        if self.classifier is not None:
            self.classifier.blend_(probabilities, tile, self.settings.inputs)
        if not self.vote_strength:
            return probabilities
        return ColorVote(tile, self.face_length)(probabilities, float(self.vote_strength))

    @torch.inference_mode()
    def network_probabilities(self, tile: Tile, memory: float | None = None) -> Tensor:
        """The network's alone, over overlapping windows. `tile` is on `preparing_device`."""
        self.eval()
        size = self.settings.inputs.window_faces or len(tile)
        blended = tile.positions.new_zeros(len(tile), len(self.classes))
        overlap, at_once = self.settings.inputs.overlap, self._at_once(tile, size, memory)
        for faces, weights in covering_windows(tile, size, overlap, at_once):
            batch = self.batch(cut_windows(tile, faces))
            with torch.autocast("cuda", torch.bfloat16, enabled=self.device.type == "cuda"):
                logits = self(batch).to(blended.device)
            # A window that holds no sample has only this floor to say.
            probabilities = batch.to_faces(softmax(logits.float())).clamp_(min=1e-20)
            _add_rows(blended, faces.flatten(), probabilities.mul_(weights.view(-1, 1)))
        return blended.div_(blended.sum(dim=1, keepdim=True))

    def _at_once(self, tile: Tile, size: int, memory: float | None) -> int:
        """How many windows of `size` faces fit in `memory`."""
        require_positive(memory=memory)
        settings = self.settings
        width = (
            settings.mamba.widths[0] if settings.model == "mamba" else settings.transformer.width
        )
        tokens = size * (1 if tile.barycentric is None else len(tile.barycentric) / len(tile))
        budget = 1e9 * (memory or (_GPU_MEMORY if self.device.type == "cuda" else _CPU_MEMORY))
        return max(1, int(budget / (tokens * width * _BYTES_PER_FACE_AND_WIDTH)))


def _add_rows(total: Tensor, rows: Tensor, values: Tensor) -> None:
    """`rows` may repeat. Each of these two adds in a fixed order on its own device only."""
    if total.is_cuda:
        total.index_put_((rows,), values, accumulate=True)
    else:
        total.index_add_(0, rows, values)


def _pooled_over_polygons(mesh: Mesh, probabilities: np.ndarray) -> np.ndarray:
    if mesh.polygons is None:
        return probabilities
    starts = mesh.per_polygon(np.arange(len(mesh.faces)))
    weights = np.maximum(mesh.areas(), np.finfo(np.float32).tiny)[:, None]
    means = np.add.reduceat(probabilities * weights, starts) / np.add.reduceat(weights, starts)
    return mesh.per_triangle(means.astype(np.float32))
