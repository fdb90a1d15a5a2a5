"""Torch ops for meshes: each has a plain-torch reference, a GPU kernel and a CPU path."""

from meshseg_kernels.cluster_attention.op import (
    cluster_attention,
    cluster_self_attention,
    padded_cluster_attention,
)
from meshseg_kernels.cluster_attention.work_list import WorkList
from meshseg_kernels.clustering.op import kmeans
from meshseg_kernels.depthwise_conv.op import depthwise_conv
from meshseg_kernels.edges.op import edge_neighbours
from meshseg_kernels.face_texels.op import face_texels
from meshseg_kernels.feed_forward.op import feed_forward
from meshseg_kernels.feed_forward.reference import FeedForwardWeights
from meshseg_kernels.grids.op import CellGrid, pool_blocks
from meshseg_kernels.linear.op import linear
from meshseg_kernels.ordering.op import OctreeLevel, ZOrder, build_octree, z_order, z_order_keys
from meshseg_kernels.residual_norm.op import residual_norm
from meshseg_kernels.rms_norm.op import rms_norm
from meshseg_kernels.rows.index import RowIndex
from meshseg_kernels.rows.op import gather_rows, segment_broadcast, segment_mean
from meshseg_kernels.sampling.op import nearest_points, poisson_disk_samples
from meshseg_kernels.scan.mamba_ssm import selective_scan_fn
from meshseg_kernels.scan.op import hybrid_scan, selective_scan
from meshseg_kernels.segments.op import copy_segments, group_rows, take_segments, texel_moments
from meshseg_kernels.texture_attention.op import texture_attention
from meshseg_kernels.windows.op import bounding_boxes, grow_windows, split_evenly

__all__ = [
    "CellGrid",
    "FeedForwardWeights",
    "OctreeLevel",
    "RowIndex",
    "WorkList",
    "ZOrder",
    "bounding_boxes",
    "build_octree",
    "cluster_attention",
    "cluster_self_attention",
    "copy_segments",
    "depthwise_conv",
    "edge_neighbours",
    "face_texels",
    "feed_forward",
    "gather_rows",
    "group_rows",
    "grow_windows",
    "hybrid_scan",
    "kmeans",
    "linear",
    "nearest_points",
    "padded_cluster_attention",
    "poisson_disk_samples",
    "pool_blocks",
    "residual_norm",
    "rms_norm",
    "segment_broadcast",
    "segment_mean",
    "selective_scan",
    "selective_scan_fn",
    "split_evenly",
    "take_segments",
    "texel_moments",
    "texture_attention",
    "z_order",
    "z_order_keys",
]
