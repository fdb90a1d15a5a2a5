"""Cuts clusters into the tiles of rows that GPU programs work on."""

from typing import NamedTuple

import torch
from torch import Tensor

from meshseg_kernels import validation
from meshseg_kernels.operators import registered

TILE_ROWS = 128
MAX_ROWS = 2**31 - 2**10  # row numbers are int32, with room for a block past the end

Tables = tuple[Tensor, Tensor, Tensor]


class WorkList(NamedTuple):
    """What attention needs to know about a set of clusters, worked out once for many calls.

    Each table is int32 [n, 4]: a first row, the rows from there to the cluster's end, and the
    start and length of the rows on the other side (keys for queries, queries for keys). Sizes
    follow from shapes alone, so building never waits on the host; spare entries have no rows.
    """

    segments: Tensor  # the clusters' queries, in order
    query_tiles: Tensor  # longest clusters first
    key_tiles: Tensor
    rows: int
    kv_rows: int

    @staticmethod
    def build(
        offsets: Tensor, rows: int, kv_offsets: Tensor | None = None, kv_rows: int | None = None
    ) -> "WorkList":
        """For `rows` queries cut at `offsets`, and `kv_rows` keys cut at `kv_offsets` if given."""
        kv_rows = rows if kv_rows is None else kv_rows
        validation.check_offsets_shape("offsets", offsets)
        validation.check_same_device(offsets=offsets, kv_offsets=kv_offsets)
        if kv_offsets is not None:
            validation.check_offsets_shape("kv_offsets", kv_offsets)
            validation.check_shape("kv_offsets", kv_offsets, offsets.shape[0])
        elif kv_rows != rows:
            raise ValueError(f"without kv_offsets, k must have q's {rows} rows, not {kv_rows}")
        tables: Tables = _packed_tables(offsets, rows, kv_offsets, kv_rows)
        return WorkList(*tables, rows, kv_rows)

    @staticmethod
    def padded(lengths: Tensor, size: int) -> "WorkList":
        """For clusters that start every `size` rows."""
        rows = lengths.shape[0] * size
        tables: Tables = _padded_tables(lengths, size)
        return WorkList(*tables, rows, rows)


@registered("cluster_work_list")
def _packed_tables(offsets: Tensor, rows: int, kv_offsets: Tensor | None, kv_rows: int) -> Tables:
    queries = _spans(validation.checked_offsets("offsets", offsets, rows))
    if kv_offsets is None:
        return _self_tables(torch.cat([queries, queries], 1), rows)
    keys = _spans(validation.checked_offsets("kv_offsets", kv_offsets, kv_rows))
    segments = torch.cat([queries, keys], 1)
    return segments, _tiles(segments, rows), _tiles(torch.cat([keys, queries], 1), kv_rows)


@_packed_tables.register_fake
def _(offsets: Tensor, rows: int, kv_offsets: Tensor | None, kv_rows: int) -> Tables:
    return _empty_tables(offsets, offsets.shape[0], rows, kv_rows)


@registered("padded_cluster_work_list")
def _padded_tables(lengths: Tensor, size: int) -> Tables:
    validation.check_range("lengths", lengths, size + 1)
    clusters = lengths.shape[0]
    offsets = torch.arange(2 * clusters + 1, device=lengths.device) // 2 * size
    offsets[1::2] += lengths
    segments = _spans(offsets).repeat(1, 2)
    segments[1::2, 3] = 0  # padding is a cluster that attends to nothing, so it is never read
    return _self_tables(segments, clusters * size)


@_padded_tables.register_fake
def _(lengths: Tensor, size: int) -> Tables:
    clusters = lengths.shape[0]
    return _empty_tables(lengths, 2 * clusters + 1, clusters * size, clusters * size)


def _empty_tables(like: Tensor, segments: int, rows: int, kv_rows: int) -> Tables:
    def table(entries: int) -> Tensor:
        return like.new_empty(entries + segments, 4, dtype=torch.int32)

    return table(0), table(rows // TILE_ROWS), table(kv_rows // TILE_ROWS)


def _spans(offsets: Tensor) -> Tensor:
    """[S + 1, 2] starts and lengths. An empty last one keeps `torch.compile` from seeing S = 1."""
    return torch.stack([offsets, offsets.diff(append=offsets[-1:])], 1).int()


def _self_tables(segments: Tensor, rows: int) -> Tables:
    tiles = _tiles(segments, rows)
    return segments, tiles, tiles.clone()


def _tiles(segments: Tensor, rows: int) -> Tensor:
    if rows > MAX_ROWS:
        raise ValueError(f"cluster attention takes at most {MAX_ROWS} rows, not {rows}")
    segments = segments[segments[:, 3].argsort(descending=True, stable=True)]
    covered = (segments[:, 1] + TILE_ROWS - 1) & -TILE_ROWS
    starts = covered.cumsum(0) - covered
    entries = rows // TILE_ROWS + segments.shape[0]
    positions = torch.arange(0, entries * TILE_ROWS, TILE_ROWS, device=segments.device)
    owners = torch.searchsorted(starts[1:], positions, right=True)
    skipped = positions - starts[owners]
    tiles = segments[owners]
    tiles[:, 0] += skipped
    tiles[:, 1] -= skipped
    return tiles
