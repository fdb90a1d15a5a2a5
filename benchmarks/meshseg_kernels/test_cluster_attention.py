"""Cluster attention at the paper's 2 heads of 128. Masks, padding and work lists are not timed."""

import contextlib
import functools

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

from benchmarks.measuring import Work
from benchmarks.passes import PASSES, agree, timed_pass
from benchmarks.peers.attention import packed_attention
from benchmarks.racing import Prepared
from benchmarks.workloads import random_rows
from meshseg_kernels import WorkList, cluster_attention
from meshseg_kernels.ragged import segment_ids

HEADS, HEAD_SIZE = 2, 128


def valid_rows(offsets):
    """[K, S]. On a GPU, S is rounded up to the alignment that its fused kernels prefer."""
    lengths, multiple = offsets.diff(), 64 if offsets.is_cuda else 1
    size = -(-int(lengths.max()) // multiple) * multiple
    return torch.arange(size, device=offsets.device) < lengths[:, None]


def padded_attention(qkv, valid, backward, backend=None):
    """Its result is [K, H, S, D]."""
    leaves = [x.new_zeros(*valid.shape, *x.shape[1:]).index_put((valid,), x.detach()) for x in qkv]
    leaves = [x.transpose(1, 2).contiguous().requires_grad_() for x in leaves]
    mask = None if valid.all() else valid[:, None, None]

    def attend():
        with sdpa_kernel(backend) if backend else contextlib.nullcontext():
            return scaled_dot_product_attention(*leaves, mask)

    return timed_pass(attend, leaves, backward)


def flex(qkv, offsets, backward):
    rows = len(qkv[0])
    ids = torch.nn.functional.pad(segment_ids(offsets, rows).int(), (0, 128), value=-1)
    attention = torch.compile(flex_attention, dynamic=False)

    def same_cluster(_batch, _head, query, key):
        return ids[query] == ids[key]

    build = torch.compile(create_block_mask, dynamic=False)
    blocks = build(same_cluster, None, None, rows, rows, ids.device)

    def attend():
        by_head = (x.transpose(0, 1)[None] for x in qkv)
        return attention(*by_head, block_mask=blocks)[0].transpose(0, 1)

    return timed_pass(attend, qkv, backward)


def peers_of(qkv, offsets, valid, backward):
    padded = functools.partial(padded_attention, qkv, valid, backward)
    packed = timed_pass(functools.partial(packed_attention(offsets), *qkv), qkv, backward)
    on_gpu = {
        "cuDNN on padding": Prepared(lambda: padded(SDPBackend.CUDNN_ATTENTION)),
        "varlen_attn": packed,
        "FlexAttention": Prepared(lambda: flex(qkv, offsets, backward)),
    }
    on_cpu = {"SDPA on each cluster": packed} | dict.fromkeys(on_gpu, "needs a GPU")
    return {"masked SDPA on padding": Prepared(padded)} | (on_gpu if offsets.is_cuda else on_cpu)


def race_attention(race, offsets, backward, dtype, note=""):
    faces, device = int(offsets[-1]), offsets.device
    qkv = [random_rows(faces, HEADS, HEAD_SIZE, device=device, dtype=dtype) for _ in range(3)]
    qkv = [x.requires_grad_() for x in qkv]
    work_list, valid = WorkList.build(offsets, faces), valid_rows(offsets)
    scores = HEADS * offsets.diff().square().sum().item()
    products, tensors = (7, 12) if backward else (2, 4)

    def check(ours, theirs):
        agree(ours, theirs.transpose(1, 2)[valid] if theirs.dim() == 4 else theirs)

    race(
        timed_pass(lambda: cluster_attention(*qkv, offsets, work_list=work_list), qkv, backward),
        peers_of(qkv, offsets, valid, backward),
        check=check,
        work=Work(tensors * qkv[0].nbytes, 2 * products * scores * HEAD_SIZE, scores),
        note=note,
    )


@pytest.mark.parametrize("backward", PASSES)
def test_cluster_attention(race, backward, tile, device, dtype):
    race_attention(race, tile.cluster_offsets().to(device), backward, dtype)


@pytest.mark.parametrize("backward", PASSES)
def test_attention_in_equal_clusters(race, backward, usual_tile, device, dtype):
    offsets = usual_tile.cluster_offsets(sigma=0).to(device)
    race_attention(race, offsets, backward, dtype, f"{usual_tile.faces:,} faces")
