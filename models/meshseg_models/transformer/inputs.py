"""A batch in the layout that the network runs on."""

import sys
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from meshseg_kernels import RowIndex, WorkList, validation
from meshseg_kernels.ragged import offsets_from_lengths, segment_ids


class Clusters(NamedTuple):
    """Who attends to whom: the arguments of `cluster_attention` other than q, k and v."""

    offsets: Tensor
    kv_offsets: Tensor | None
    work_list: WorkList

    @staticmethod
    def build(
        offsets: Tensor,
        kv_offsets: Tensor | None = None,
        *,
        rows: int | None = None,
        kv_rows: int | None = None,
    ) -> "Clusters":
        """Passing the last offsets as `rows` and `kv_rows` spares a wait on the host."""
        rows = int(offsets[-1]) if rows is None else rows
        if kv_offsets is not None and kv_rows is None:
            kv_rows = int(kv_offsets[-1])
        work_list = WorkList.build(offsets, rows, kv_offsets, kv_rows)
        return Clusters(offsets, kv_offsets, work_list)


class TransformerInputs(NamedTuple):
    """F faces and K cluster tokens as T = F + K rows, each token in front of its cluster's faces.

    Tokens have rows from the start, with no features and no texels, so the network never has to
    move its wide rows apart. Make one with `pack`.
    """

    features: Tensor  # [T, G]
    texels: Tensor | None  # [N, C]
    texel_offsets: Tensor | None  # [T + 1]
    neighbours: RowIndex | None  # of [T, 3]; a token is its own neighbour
    face_rows: Tensor  # [F]
    token_rows: Tensor  # [K]
    within_clusters: Clusters  # of the T rows
    between_tokens: Clusters  # of the K tokens, by window
    rows_to_tokens: Clusters  # each window's rows, with its tokens as keys

    @staticmethod
    def pack(
        features: Tensor,
        texels: Tensor | None,
        texel_offsets: Tensor | None,
        cluster_offsets: Tensor,
        window_offsets: Tensor,
        neighbours: Tensor | None = None,
    ) -> "TransformerInputs":
        """Lay out faces that are sorted by cluster. Neither this nor the network waits on the host.

        Args:
            features: [F, G] geometric features.
            texels: [N, C], uint8 or float, or None for a network without texture.
            texel_offsets: [F + 1], the texels of each face.
            cluster_offsets: [K + 1], the faces of each cluster.
            window_offsets: [W + 1], the clusters of each window. Windows do not see each other.
            neighbours: [F, 3], the face across each edge, or the face itself at a border.
        """
        validation.check_shape("features", features, "F", "G")
        faces = features.shape[0]
        cluster_offsets = _checked("cluster_offsets", cluster_offsets, faces)
        clusters = cluster_offsets.shape[0] - 1
        window_offsets = _checked("window_offsets", window_offsets, clusters)
        rows = torch.arange(faces + clusters + 1, device=features.device)
        row_offsets = cluster_offsets + rows[: clusters + 1]
        token_rows = row_offsets[:-1].clone()
        face_rows = rows[:faces] + segment_ids(cluster_offsets, faces) + 1
        face_of_row = rows.new_zeros(faces + clusters).scatter_(0, face_rows, rows[:faces])

        def spread(values: Tensor) -> Tensor:
            if not faces:
                return values.new_zeros(clusters, *values.shape[1:])
            return values.index_select(0, face_of_row).index_fill_(0, token_rows, 0)

        if (texels is None) != (texel_offsets is None):
            raise ValueError("texels and texel_offsets must be given together")
        if texels is not None and texel_offsets is not None:
            validation.check_shape("texel_offsets", texel_offsets, faces + 1)
            texel_offsets = _checked("texel_offsets", texel_offsets, texels.shape[0])
            texel_offsets = offsets_from_lengths(spread(texel_offsets.diff()))
        neighbour_rows = None
        if neighbours is not None:
            validation.check_shape("neighbours", neighbours, faces, 3)
            validation.check_range("neighbours", neighbours, faces)
            index = spread(face_rows.take(neighbours.long()))
            index[token_rows] = token_rows[:, None]
            neighbour_rows = RowIndex.build(index, faces + clusters)
        inputs = TransformerInputs(
            spread(features),
            texels,
            texel_offsets,
            neighbour_rows,
            face_rows,
            token_rows,
            Clusters.build(row_offsets, rows=faces + clusters),
            Clusters.build(window_offsets, rows=clusters),
            Clusters.build(
                row_offsets[window_offsets],
                window_offsets.clone(),
                rows=faces + clusters,
                kv_rows=clusters,
            ),
        )
        return _with_free_lengths(inputs)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "TransformerInputs":
        moved = tree_map_only(Tensor, lambda x: x.to(device, non_blocking=non_blocking), self)
        return _with_free_lengths(moved)


def _with_free_lengths(inputs: TransformerInputs) -> TransformerInputs:
    """Keeps `torch.compile` from tying together lengths that are equal only in this batch."""
    if "torch._dynamo" in sys.modules:  # otherwise nothing is compiled, and the import is slow
        for tensor in _tensors_in(inputs):
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
    return inputs


def _tensors_in(fields: tuple) -> Iterator[Tensor]:
    for field in fields:
        if isinstance(field, tuple):
            yield from _tensors_in(field)
        elif isinstance(field, Tensor):
            yield field


def _checked(name: str, offsets: Tensor, rows: int) -> Tensor:
    validation.check_offsets_shape(name, offsets)
    return validation.checked_offsets(name, offsets, rows)
