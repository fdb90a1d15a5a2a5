from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention

from meshseg_kernels import (
    WorkList,
    cluster_attention,
    cluster_self_attention,
    dispatch,
    padded_cluster_attention,
    tuning,
)
from meshseg_kernels.ragged import offsets_from_lengths
from tests.support.accuracy import (
    assert_as_accurate_as_torch,
    assert_repeats_exactly,
    outputs_and_gradients,
)
from tests.support.triton_compile import ARCHITECTURES, compile_kernels

pytestmark = pytest.mark.triton


def cut(lengths, device):
    return offsets_from_lengths(torch.tensor(lengths, dtype=torch.long, device=device))


def problem(lengths, device, heads=2, size=16, dtype=torch.float32):
    qkv = torch.randn(3, sum(lengths), heads, size, device=device).to(dtype)
    return [*qkv, cut(lengths, device)]


def assert_accurate(op, inputs, **options):
    reference = partial(op, **options, backend="reference")
    assert_as_accurate_as_torch(partial(op, **options), reference, inputs)


def test_reference_is_attention_under_a_block_diagonal_mask():
    q, k, v, offsets = problem([3, 0, 7, 1], "cpu", dtype=torch.float64)
    mask = torch.block_diag(*(torch.ones(n, n, dtype=torch.bool) for n in (3, 7, 1)))
    expected = scaled_dot_product_attention(*(x.transpose(0, 1) for x in (q, k, v)), mask)
    found = cluster_attention(q, k, v, offsets, backend="reference")
    torch.testing.assert_close(found, expected.transpose(0, 1))


@pytest.mark.parametrize(
    ("size", "dtype", "lengths"),
    [
        (16, torch.float32, [1, 0, 130, 32, 0]),
        (72, torch.float32, [35, 3]),
        (256, torch.float32, [18]),
        (24, torch.float16, [65, 64, 2]),
        (64, torch.float16, [130, 1]),
        (128, torch.float16, [1, 2, 270, 1, 128]),
        (256, torch.float16, [70, 5]),
        (128, torch.bfloat16, [1, 700, 129, 33]),
    ],
)
def test_is_as_accurate_as_torch(device, size, dtype, lengths):
    if dtype == torch.bfloat16 and device.type == "cpu" and dispatch.use_gpu_kernels(device):
        pytest.skip("Triton's interpreter multiplies bfloat16 wrongly")
    assert_accurate(cluster_attention, problem(lengths, device, size=size, dtype=dtype))


def test_portable_launch_settings_are_accurate(device, monkeypatch):
    monkeypatch.setattr(dispatch, "gpu_architecture", lambda _: 80)
    assert_accurate(cluster_attention, problem([135, 2], device, 1, 128, torch.float16))


@pytest.mark.parametrize("sign", [1, -1])
def test_large_scores_do_not_overflow(device, sign):
    q, k, v, offsets = problem([40, 3], device, heads=1)
    inputs = [q + 8, k + 8 * sign, v, offsets]
    ours = outputs_and_gradients(cluster_attention, inputs)
    exact = outputs_and_gradients(partial(cluster_attention, backend="reference"), inputs)
    torch.testing.assert_close(ours, exact, rtol=0, atol=5e-3)


def test_cross_attention_gives_zeros_to_clusters_without_keys(device):
    q, _, _, offsets = problem([40, 5, 0, 1], device)
    _, k, v, kv_offsets = problem([3, 0, 4, 50], device)
    assert_accurate(cluster_attention, [q, k, v, offsets], kv_offsets=kv_offsets)
    assert not cluster_attention(q, k, v, offsets, kv_offsets=kv_offsets)[40:45].any()


def test_one_projection_gives_what_its_three_views_give(device):
    qkv, offsets = torch.randn(75, 3, 2, 64, device=device).half(), cut([70, 5], device)
    whole = outputs_and_gradients(cluster_self_attention, [qkv, offsets])
    views = outputs_and_gradients(lambda x: cluster_attention(*x.unbind(1), offsets), [qkv])
    torch.testing.assert_close(whole, views, rtol=0, atol=0)


@pytest.mark.parametrize(
    "layout",
    [
        lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
        lambda x: x.transpose(0, 2).contiguous().transpose(0, 2),
        lambda x: torch.cat([x, x, x], 2)[..., 64:128],
        lambda x: torch.cat([x, x], 2)[..., 1:65],
        lambda x: x[:, :1].expand(x.shape),
        lambda x: x[:1].expand(x.shape),
    ],
    ids=["head-major", "column-major", "interleaved", "unaligned", "one-head", "one-row"],
)
def test_strides_do_not_change_the_result(device, layout):
    *qkv, offsets = problem([67], device, size=64, dtype=torch.float16)
    qkv = [layout(x) for x in qkv]
    found = outputs_and_gradients(cluster_attention, [*qkv, offsets.int()])
    dense = outputs_and_gradients(cluster_attention, [*(x.contiguous() for x in qkv), offsets])
    torch.testing.assert_close(found, dense, rtol=0, atol=2e-3)


def test_gradient_of_a_sum(device):
    q, k, v, offsets = problem([9, 4], device)
    leaves = [x.requires_grad_() for x in (q, k, v)]
    ours, expected = (
        torch.autograd.grad(cluster_attention(*leaves, offsets, backend=backend).sum(), leaves)
        for backend in (None, "reference")
    )
    torch.testing.assert_close(ours, expected)


def test_padding_is_never_read_and_comes_back_zero(device):
    lengths = torch.tensor([40, 0, 7], device=device)
    padding = torch.arange(40, device=device) >= lengths[:, None]
    qkv = torch.randn(3, 3, 40, 2, 16, device=device)
    qkv[:, padding] = torch.nan
    assert_accurate(padded_cluster_attention, [*qkv, lengths])
    out = padded_cluster_attention(*qkv.requires_grad_(), lengths)
    out.backward(qkv[0].detach())
    assert not out[padding].any()
    assert not qkv.grad[:, padding].any()
    assert qkv.grad.isfinite().all()


@pytest.mark.parametrize("lengths", [[], [0, 0]])
def test_no_rows(device, lengths):
    assert_accurate(cluster_attention, problem(lengths, device))
    empty = torch.zeros(len(lengths), 0, 2, 16, device=device)
    assert_accurate(padded_cluster_attention, [empty, empty, empty, cut(lengths, device)[1:]])


def test_repeats_bit_for_bit(device):
    assert_repeats_exactly(cluster_attention, problem([45, 3], device))


@pytest.mark.too_large_to_simulate
def test_more_clusters_than_a_grid_axis_holds(device):
    q, k, v, offsets = problem([1, 0, 0, 0] * 17_000, device, heads=1)
    torch.testing.assert_close(cluster_attention(q, k, v, offsets), v)


@pytest.mark.parametrize(("lengths", "stride"), [([250, 10], 2**23), ([1, 2], 2**30)])
def test_element_offsets_past_int32(device, lengths, stride):
    q, k, v, offsets = problem(lengths, device, heads=1)
    torch.use_deterministic_algorithms(False)  # leave the pages between the rows untouched
    rows = torch.empty((len(q) - 1) * stride + 48, dtype=torch.float16, device=device)
    far = rows.as_strided((3, *q.shape), (16, stride, 16, 1)).copy_(torch.stack([q, k, v]))
    found = outputs_and_gradients(cluster_attention, [*far, offsets])
    near = outputs_and_gradients(cluster_attention, [*far.contiguous(), offsets])
    torch.testing.assert_close(found, near)


@given(st.lists(st.tuples(st.integers(0, 600), st.integers(0, 600)), max_size=12))
def test_work_list_covers_each_row_once_and_starts_with_the_longest(pairs):
    sides = [[pair[side] for pair in pairs] for side in (0, 1)]
    work = WorkList.build(cut(sides[0], "cpu"), sum(sides[0]), cut(sides[1], "cpu"), sum(sides[1]))
    for tiles, own, other in ((work.query_tiles, *sides), (work.key_tiles, *sides[::-1])):
        expected = [(sum(other[:i]), other[i]) for i, n in enumerate(own) for _ in range(n)]
        found = [
            (row, (start, length))
            for first, left, start, length in tiles.tolist()
            for row in range(first, first + min(left, 128))
        ]
        assert sorted(found) == list(enumerate(expected))
        assert (tiles[:, 3].diff() <= 0).all()


def test_a_prepared_work_list_gives_the_same_bits(device):
    inputs = problem([20, 3], device)
    found = cluster_attention(*inputs, work_list=WorkList.build(inputs[3], 23))
    assert torch.equal(found, cluster_attention(*inputs))
    with pytest.raises(ValueError, match="other clusters"):
        cluster_attention(*inputs, work_list=WorkList.build(cut([20, 2], device), 22))


def test_autocast_runs_in_its_type(device):
    q, k, v, offsets = problem([9], device)
    with torch.autocast(device.type, torch.float16):
        found = cluster_attention(q, k.half(), v, offsets)
    assert torch.equal(found, cluster_attention(q.half(), k.half(), v.half(), offsets))


def test_bad_arguments_are_refused():
    q, k, v, offsets = problem([4, 2], "cpu")
    wide = torch.zeros(6, 1, 257)
    for error, message, arguments in [
        (ValueError, "q must have shape", (q[0], k, v, offsets)),
        (ValueError, "k must have shape", (q, k[:, :1], v, offsets)),
        (ValueError, "v must have shape", (q, k, v[1:], offsets)),
        (ValueError, "without kv_offsets", (q, k[1:], v[1:], offsets)),
        (ValueError, "offsets must start at 0", (q, k, v, offsets - 1)),
        (ValueError, "never fall", (q, k, v, torch.tensor([0, 7, 6]))),
        (ValueError, "head size", (wide, wide, wide, offsets)),
        (TypeError, "offsets must be", (q, k, v, offsets.float())),
        (TypeError, "like q", (q, k.half(), v, offsets)),
        (TypeError, 'backend="reference"', (q.double(), k.double(), v.double(), offsets)),
    ]:
        with pytest.raises(error, match=message):
            cluster_attention(*arguments)
    with pytest.raises(ValueError, match="kv_offsets must have shape"):
        cluster_attention(q, k, v, offsets, kv_offsets=torch.tensor([0, 6]))
    with pytest.raises(ValueError, match="lengths must be from 0 to 6"):
        padded_cluster_attention(q[None], k[None], v[None], torch.tensor([7]))


@pytest.mark.too_large_to_simulate
def test_registrations_pass_opcheck(device):
    *qkv, offsets = problem([5, 2], device)
    ops = torch.ops.meshseg
    torch.library.opcheck(ops.cluster_work_list, (offsets, 7, offsets.clone(), 7))
    torch.library.opcheck(ops.padded_cluster_work_list, (offsets.diff(), 6))
    for inputs in (qkv, [torch.stack(qkv, 1), None, None]):
        leaves = [x if x is None else x.clone().requires_grad_() for x in inputs]
        torch.library.opcheck(ops.cluster_attention, (*leaves, *WorkList.build(offsets, 7)[:3]))


@pytest.mark.too_large_to_simulate
def test_compiles_once_for_all_lengths(device):
    def attend(q, k, v, offsets, padded, lengths):
        packed = cluster_attention(q, k, v, offsets)
        return packed.sum(0) + padded_cluster_attention(padded, padded, padded, lengths).sum((0, 1))

    compiled = torch.compile(attend, backend="aot_eager", fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for lengths in ([5, 9, 3], [150, 1, 0, 20, 7]):
            *qkv, offsets = problem(lengths, device)
            padded = torch.randn(len(lengths), max(lengths), 2, 16, device=device)
            inputs = [*(x.clone() for x in qkv), offsets, padded, offsets.diff()]
            results = [outputs_and_gradients(function, inputs) for function in (compiled, attend)]
            torch.testing.assert_close(*results)


def launch_every_setting():
    for name in tuning.table(90):
        if name.startswith("cluster_attention/forward/"):
            *_, precision, size = name.split("/")
            dtype = torch.float32 if precision == "float32" else torch.bfloat16
            inputs = problem([2], "cpu", size=int(size), dtype=dtype)
            outputs_and_gradients(cluster_attention, inputs)


def test_every_launch_setting_compiles_for_every_architecture():
    kernels = compile_kernels(launch_every_setting)
    assert len(kernels) == len(ARCHITECTURES) * 5 * 3  # settings, kernels
    assert not any(".tf32" in kernel.ptx for kernel in kernels)
    for kernel in (kernel for kernel in kernels if kernel.dtype == "torch.bfloat16"):
        if kernel.options["D"] <= 128:
            assert kernel.spilled_bytes == 0, kernel
        if kernel.architecture == 90:
            assert "cp.async.bulk.tensor" in kernel.ptx, kernel
            assert "wgmma" in kernel.ptx or kernel.options["BLOCK"] < 64, kernel


def launch_with_tf32():
    torch.set_float32_matmul_precision("high")
    for size in (128, 256):
        outputs_and_gradients(cluster_attention, problem([2], "cpu", size=size))


def test_tf32_follows_torchs_setting_and_fits_the_smallest_chip():
    for kernel in compile_kernels(launch_with_tf32, [89]):
        assert ".tf32" in kernel.ptx, kernel
