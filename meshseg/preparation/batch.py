"""Windows packed into a network's inputs, on their device, and the way back to their faces."""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor

from meshseg.preparation.features import local_face_features, paper_face_features
from meshseg.preparation.surface import Edges, Surface, sorted_triples
from meshseg.preparation.windows import Windows
from meshseg.settings import InputSettings, Settings
from meshseg_kernels import (
    group_rows,
    kmeans,
    nearest_points,
    segment_mean,
    take_segments,
    z_order,
)
from meshseg_kernels.ragged import segment_ids
from meshseg_models.mamba.inputs import MambaInputs
from meshseg_models.transformer.inputs import TransformerInputs

_KEY_DEPTH = 16


@dataclass(frozen=True)
class Samples:
    """Tokens that are points on faces, in the order of their faces."""

    points: Tensor  # [T,3]
    offsets: Tensor  # [F+1]
    centroids: Tensor  # [F,3]
    window_offsets: list[int]  # into the faces

    def face_means(self, values: Tensor) -> Tensor:
        """[T,C] to [F,C]: the mean over a face's samples, or else the nearest in its window."""
        means = segment_mean(values, self.offsets)
        for start, stop in itertools.pairwise(self.window_offsets):
            bare = start + (self.offsets[start : stop + 1].diff() == 0).nonzero()[:, 0]
            first, last = self.offsets[[start, stop]].tolist()
            if len(bare) and last > first:
                nearest = nearest_points(self.centroids[bare], self.points[first:last])
                means[bare] = values[first + nearest]
        return means


@dataclass(frozen=True)
class Batch:
    inputs: TransformerInputs | MambaInputs
    order: Tensor  # [T]: the face, or the sample, that each token stands for
    window_rows: Tensor  # [W+1]: each window's rows of `inputs.features`
    samples: Samples | None = None

    def to_tokens(self, values: Tensor) -> Tensor:
        """Values of the windows' faces, end to end, as values of the tokens."""
        if self.samples is not None:
            values = values[segment_ids(self.samples.offsets, len(self.order))]
        return values.index_select(0, self.order)

    def to_faces(self, values: Tensor) -> Tensor:
        values = torch.empty_like(values).index_copy_(0, self.order, values)
        return values if self.samples is None else self.samples.face_means(values)


def make_batch(windows: Windows, settings: Settings, face_length: float, seed: int = 0) -> Batch:
    """`seed` is that of the clustering. This may wait on the host; the networks never do."""
    paper = settings.inputs.features == "paper"
    windows = windows._replace(
        vertices=_fitted(windows) if paper else windows.vertices / face_length
    )
    surface = Surface.of(windows.vertices, windows.faces)
    edges = Edges.of(windows.faces, surface.normals, len(windows.vertices))
    if settings.model == "transformer":
        return _transformer_batch(windows, surface, edges, settings, seed)
    return _mamba_batch(windows, surface, edges, settings)


def _fitted(windows: Windows) -> Tensor:
    """The vertices, with each window centred and its longest side from -1 to 1."""
    low, high = windows.bounds()
    radius = (high - low).amax(dim=1, keepdim=True).clamp(min=1e-20) / 2
    return (windows.vertices - windows.per_vertex((low + high) / 2)) / windows.per_vertex(radius)


def _texels_in(order: Tensor, windows: Windows) -> tuple[Tensor, Tensor]:
    return take_segments(windows.texels, windows.texel_offsets, order, len(windows.texels))


def _neighbours_in(order: Tensor, edges: Edges) -> Tensor:
    places = torch.empty_like(order).scatter_(
        0, order, torch.arange(len(order), device=order.device)
    )
    return places.take(edges.neighbours.index_select(0, order))


def _transformer_batch(
    windows: Windows, surface: Surface, edges: Edges, settings: Settings, seed: int
) -> Batch:
    inputs = settings.inputs
    clusters, count = _face_clusters(windows, inputs, seed)
    order, offsets = group_rows(clusters, count)
    if inputs.features == "paper":
        features = paper_face_features(surface, edges)
    elif inputs.shape:
        centres = segment_mean(surface.centroids.contiguous().index_select(0, order), offsets)
        in_cluster = surface.centroids - centres.index_select(0, clusters)
        features = local_face_features(windows, surface, edges, inputs, in_cluster)
    else:
        features = local_face_features(windows, surface, edges, inputs)
    features = features.index_select(0, order)
    offsets = offsets.unique_consecutive()  # a cluster of vertices may have won no face
    texels, texel_offsets = _texels_in(order, windows) if inputs.appearance else (None, None)
    window_offsets = torch.searchsorted(offsets, windows.face_offsets)
    neighbours = _neighbours_in(order, edges) if settings.transformer.neighbour_mixing else None
    packed = TransformerInputs.pack(
        features, texels, texel_offsets, offsets, window_offsets, neighbours
    )
    return Batch(packed, order, packed.rows_to_tokens.offsets)


def _face_clusters(windows: Windows, inputs: InputSettings, seed: int) -> tuple[Tensor, int]:
    """The k-means cluster [F] of most of a face's corners, and the clusters in all windows."""
    counts = [
        inputs.clusters or max(1, round(size / inputs.faces_per_cluster)) for size in windows.sizes
    ]
    labels, first, clusters = [], 0, 0
    for k, group in itertools.groupby(counts):
        last = first + len(list(group))
        points, offsets = windows.vertices, windows.vertex_offsets[first : last + 1]
        if last - first < len(counts):
            points, offsets = points[int(offsets[0]) : int(offsets[-1])], offsets - offsets[0]
        found, _ = kmeans(points, k, offsets=offsets, seed=seed)
        labels.append(found + clusters + k * segment_ids(offsets, len(points)))
        first, clusters = last, clusters + k * (last - first)
    low, middle, high = corners = sorted_triples(torch.cat(labels).take(windows.faces))
    return middle.where((low == middle) | (middle == high), corners[seed % 3]), clusters


def _mamba_batch(windows: Windows, surface: Surface, edges: Edges, settings: Settings) -> Batch:
    inputs, network, offsets = settings.inputs, settings.mamba, windows.face_offsets
    if inputs.features == "paper":
        features = surface.normals
    else:
        features = local_face_features(windows, surface, edges, inputs)
    points, samples = surface.centroids, None
    if windows.barycentric is not None:
        faces = segment_ids(windows.texel_offsets, len(windows.texels))
        points = (windows.barycentric[:, :, None] * surface.corners[faces]).sum(dim=1)
        window_offsets = [0, *itertools.accumulate(windows.sizes)]
        samples = Samples(points, windows.texel_offsets, surface.centroids, window_offsets)
        features, offsets = features[faces], windows.texel_offsets[offsets]
    if inputs.features == "paper":
        colors = windows.texels.float() / 255
        colors = colors if samples else segment_mean(colors, windows.texel_offsets)
        features = torch.cat([points, *[colors] * inputs.appearance, features], dim=1)

    key_depth = max(_KEY_DEPTH, network.depth)
    keys, order, _ = z_order(points, key_depth, offsets, cube=_cubes(windows, settings))
    texels, texel_offsets = _texels_in(order, windows) if network.texture_heads else (None, None)
    packed = MambaInputs.pack(
        features.index_select(0, order),
        keys,
        key_depth,
        offsets,
        network.depth,
        texels=texels,
        texel_offsets=texel_offsets,
        neighbours=_neighbours_in(order, edges) if network.neighbour_mixing else None,
    )
    return Batch(packed, order, offsets, samples)


def _cubes(windows: Windows, settings: Settings) -> tuple[Tensor, Tensor] | None:
    """Each window's octree, sized so that its cells are `cell_length` wide where it fits."""
    if settings.inputs.cell_length is None or settings.inputs.features == "paper":
        return None
    low, high = windows.bounds()
    side = settings.inputs.cell_length * 2**settings.mamba.depth
    return low, (high - low).amax(dim=1).clamp(min=side)
