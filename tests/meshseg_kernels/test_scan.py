import math
import mmap
from collections import defaultdict

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.measuring import peak_bytes
from meshseg_kernels import dispatch, hybrid_scan, native, selective_scan, tuning
from meshseg_kernels.ragged import offsets_from_lengths
from meshseg_kernels.scan import native as launcher
from meshseg_kernels.scan.example import random_inputs
from tests.support.accuracy import (
    assert_as_accurate_as_torch,
    assert_repeats_exactly,
    outputs_and_gradients,
)

pytestmark = pytest.mark.cuda_source


def problem(device, lengths, channels=5, states=4, strides=(1, -1, 3), dtype=torch.float32, seed=0):
    """The differentiable arguments of `hybrid_scan`, and the others."""
    # Drawn on the CPU, so that every device is tested on the same numbers.
    cpu = torch.device("cpu")
    drawn = random_inputs(sum(lengths), channels, states, len(strides), cpu, dtype, seed)
    inputs = {name: tensor.to(device) for name, tensor in drawn.items()}
    options = {
        "strides": torch.tensor(strides, device=device),
        "offsets": offsets_from_lengths(torch.tensor(lengths, device=device, dtype=torch.int64)),
        "delta_softplus": True,
    }
    return inputs, options


def positional(op, inputs, **options):
    return lambda *tensors: op(**dict(zip(inputs, tensors, strict=True)), **options)


def results(inputs, options, op=hybrid_scan):
    values = outputs_and_gradients(positional(op, inputs, **options), inputs.values())
    return dict(zip(["y", *inputs], values, strict=True))


def assert_matches_float64(inputs, options, op=hybrid_scan, tolerance=1e-5):
    wide = {name: tensor.double() for name, tensor in inputs.items()}
    exact = results(wide, options | {"backend": "reference"}, op)
    for name, ours in results(inputs, options, op).items():
        scale = exact[name].abs().max().item() if ours.numel() else 0
        torch.testing.assert_close(
            ours.double(),
            exact[name],
            rtol=0,
            atol=tolerance * max(scale, 1),
            msg=lambda text, name=name: f"{name}: {text}",
        )


@pytest.mark.parametrize("backend", [None, "reference"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [8, 20, 42, 85, 170.5]),
        ({"reverse": True}, [40, 64, 96, 128, 128]),
        ({"stride": 2}, [8, 16, 36, 72, 146]),
        ({"stride": 3, "reverse": True}, [40, 80, 32, 64, 128]),
        ({"stride": 10**30}, [8, 16, 32, 64, 128]),
        ({"offsets": [0, 2, 2, 5]}, [8, 20, 32, 80, 168]),
    ],
)
def test_a_state_that_halves_at_each_step(device, backend, options, expected):
    if "offsets" in options:
        options = {"offsets": torch.tensor(options["offsets"], device=device, dtype=torch.int32)}
    u = torch.tensor([[8.0], [16], [32], [64], [128]], device=device)
    ones, A = torch.ones_like(u), u.new_full((1, 1), math.log(0.5))
    y = selective_scan(u, ones, A, ones, ones, **options, backend=backend)
    assert y[:, 0].tolist() == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("channels", "states"), [(70, 16), (13, 35), (9, 35), (9, 16)])
def test_is_as_accurate_as_torch(device, dtype, channels, states):
    inputs, options = problem(device, [70, 0, 1, 22], channels, states, dtype=dtype)
    kernel = positional(hybrid_scan, inputs, **options)
    reference = positional(hybrid_scan, inputs, **options, backend="reference")
    assert_as_accurate_as_torch(kernel, reference, list(inputs.values()))


def test_is_as_accurate_as_torch_over_many_seeds(device):
    """Errors are pooled, because on one small problem torch's own can be near 0 by chance."""
    errors = defaultdict(list)
    for seed in range(24):
        inputs, options = problem(device, [40, 0, 1, 12], 9, (16, 35, 4)[seed % 3], seed=seed)
        plain = options | {"backend": "reference"}
        exact = results({name: x.double() for name, x in inputs.items()}, plain)
        both = results(inputs, options), results(inputs, plain)
        for name, x in exact.items():
            errors[name].append([(found[name] - x).abs().max() / x.abs().max() for found in both])
    for name, pairs in errors.items():
        ours, torchs = torch.tensor(pairs).T
        assert ours.mean() <= 2 * torchs.mean(), name
        assert ours.max() <= 2 * torchs.max(), name


def test_the_gate_and_the_step_keep_their_relative_accuracy_far_below_zero(device):
    x = torch.linspace(-60, -5, 512, device=device)[None]
    ones, wide = torch.ones_like(x), x.double()
    A, B = -ones.T, ones[:, :1]
    gated = selective_scan(ones, ones, A, B, B, gate=x)
    step = selective_scan(ones, x, A, B, B, delta_softplus=True)
    bounds = {"rtol": 4 * torch.finfo(x.dtype).eps, "atol": 0}
    torch.testing.assert_close(gated.double(), wide * wide.sigmoid(), **bounds)
    torch.testing.assert_close(step.double(), wide.exp().log1p(), **bounds)


@given(
    lengths=st.lists(st.integers(0, 70), max_size=4),
    channels=st.sampled_from([1, 3, 16, 33, 65]),
    states=st.sampled_from([1, 4, 16, 17]),
    strides=st.lists(st.integers(-9, 40).filter(bool), min_size=1, max_size=2),
    omitted=st.sets(st.sampled_from(["D", "weights", "delta_bias", "gate"])),
    softplus=st.booleans(),
)
def test_any_shape_with_any_options(device, lengths, channels, states, strides, omitted, softplus):
    inputs, options = problem(device, lengths, channels, states, strides)
    if not softplus:
        inputs |= {name: inputs[name].abs() / 20 for name in ("delta", "delta_bias")}
    inputs = {name: tensor for name, tensor in inputs.items() if name not in omitted}
    assert_matches_float64(inputs, options | {"delta_softplus": softplus})


@pytest.mark.parametrize("stride", [7, 8, 41, 2**31, 2**63 - 1, -(2**32) - 1, -(2**63)])
def test_strides_up_to_and_past_the_length(device, stride):
    assert_matches_float64(*problem(device, [41, 8], strides=[stride]))


@pytest.mark.parametrize("rate", [0.003, 30])
def test_long_gpu_chunks_hand_on_their_state(device, rate):
    inputs, options = problem(device, [2130, 13], channels=2, states=3, strides=(1, -3))
    with tuning.trying("scan/float32", {"warps": 1, "longest_chunk": 1024}):
        assert_matches_float64(inputs | {"A": inputs["A"] * rate}, options)


def test_a_nan_stays_in_its_own_sequence(device):
    inputs, options = problem(device, [37, 45, 50], channels=4)
    clean = results(inputs, options)
    for name in ("u", "delta", "B", "C", "gate"):
        inputs[name][37:82] = math.nan
    spoilt = results(inputs, options)
    for name in ("y", "u", "delta", "B", "C", "gate"):
        assert spoilt[name][37:82].isnan().all()
        for others in (slice(37), slice(82, None)):
            torch.testing.assert_close(spoilt[name][others], clean[name][others])


def scan_by_doubling(u, delta, A, B, C):
    """The one-state scan in log2(L) whole-array steps."""
    exponent, h = delta * A[:, 0], delta * u * B
    for reach in (2**level for level in range(len(u).bit_length())):
        h = torch.cat([h[:reach], h[reach:] + exponent[reach:].exp() * h[:-reach]])
        exponent = torch.cat([exponent[:reach], exponent[reach:] + exponent[:-reach]])
    return h * C


def slow_and_fast(rows, device):
    """Two channels: float32 rounds the first one's decay to 1, and the second one's to 0."""
    u, delta, B, C = (torch.rand(rows, width, device=device) + 0.5 for width in (2, 2, 1, 1))
    return [u, delta, torch.tensor([[-1.5e-8], [-500.0]], device=device), B, C]


@pytest.mark.too_large_to_simulate
def test_a_million_steps_of_very_slow_and_very_fast_decay(device):
    inputs = slow_and_fast(1_000_003, device)
    found = []
    for function, dtype in ((selective_scan, torch.float32), (scan_by_doubling, torch.float64)):
        leaves = [x.to(dtype).requires_grad_() for x in inputs]
        y = function(*leaves)
        found.append([y.detach(), *torch.autograd.grad(y.sum(), leaves)])
    for ours, exact in zip(*found, strict=True):
        torch.testing.assert_close(ours.double(), exact, rtol=1e-4, atol=1e-6)


def test_a_decay_that_float32_rounds_to_one_is_not_lost(device):
    inputs = slow_and_fast(20_000, device)  # without the decay, the error would be 1.5e-4
    exact = scan_by_doubling(*(x.double() for x in inputs))
    torch.testing.assert_close(selective_scan(*inputs).double(), exact, rtol=1e-5, atol=0)


def test_seventy_thousand_sequences_most_of_them_empty(device):
    assert_matches_float64(*problem(device, [3] + [0] * 70_000 + [40, 0, 2, 0]))


@pytest.mark.too_large_to_simulate
def test_seventy_thousand_sequences_of_two_rows(device):
    inputs, options = problem(device, [2] * 70_000, channels=2, states=2, strides=[1])

    def in_closed_form(u, delta, A, B, C, D, weights, delta_bias, gate, **_):
        dt = torch.nn.functional.softplus(delta[:, 0] + delta_bias)[..., None]
        first, second = (dt * u[..., None] * B).unflatten(0, (-1, 2)).unbind(1)
        h = torch.stack([first, second + (dt[1::2] * A).exp() * first], 1).flatten(0, 1)
        return (weights * (h * C).sum(-1) + D * u) * torch.nn.functional.silu(gate)

    exact = results({name: x.double() for name, x in inputs.items()}, {}, in_closed_form)
    for name, ours in results(inputs, options).items():
        assert (ours - exact[name]).abs().max() <= 1e-5 * exact[name].abs().max(), name


@pytest.mark.parametrize(("rows", "row_stride"), [(6, 2**29), (2, 2**31 + 2)])
def test_element_offsets_past_two_to_the_31(device, rows, row_stride):
    inputs, options = problem(device, [rows], channels=4, strides=[-1], dtype=torch.bfloat16)
    size = (rows - 1) * row_stride + 64
    if device.type == "cuda":
        memory = torch.empty(size, dtype=torch.bfloat16, device=device)
    else:  # pages that are never touched cost nothing
        memory = torch.frombuffer(mmap.mmap(-1, 2 * size), dtype=torch.bfloat16)
    spread = {
        name: memory.as_strided(x.shape, (row_stride, *x.stride()[1:]), 8 * index).copy_(x)
        for index, (name, x) in enumerate(inputs.items())
        if x.dtype == torch.bfloat16 and index < 7
    }
    expected = results(inputs, options)
    torch.testing.assert_close(results(inputs | spread, options), expected, rtol=0, atol=0)


def test_views_of_one_projection_are_read_in_place(device, monkeypatch):
    inputs, options = problem(device, [30, 9], channels=6)
    expected = results(inputs, options)
    inputs["u"], inputs["gate"] = torch.cat([inputs["u"], inputs["gate"]], 1).chunk(2, 1)
    inputs["B"], inputs["C"] = torch.cat([inputs["B"], inputs["C"]], 2).chunk(2, 2)
    inputs["delta"] = inputs["delta"].transpose(0, 1).contiguous().transpose(0, 1)
    addresses, call = [], native.call

    def record(name, *arguments):
        if "scan" in name:  # on a GPU, a kernel of its own checks the offsets
            addresses.append({x.data_ptr() for x in arguments if isinstance(x, torch.Tensor)})
        return call(name, *arguments)

    monkeypatch.setattr(native, "call", record)
    found = results(inputs, options)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    assert found["delta"].stride() == inputs["delta"].stride()
    assert [seen >= {x.data_ptr() for x in inputs.values()} for seen in addresses] == [True, True]


@pytest.mark.parametrize(
    "scramble",
    [
        lambda x: torch.stack([x, x], -1)[..., 0],
        lambda x: torch.cat([x[..., :1], x], -1)[..., 1:],
        lambda x: torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape),
    ],
    ids=["spaced", "odd rows", "odd address"],
)
def test_any_layout_and_a_gradient_of_stride_zero(device, scramble):
    inputs, options = problem(device, [21, 3], channels=6)
    leaves = [x.requires_grad_() for x in inputs.values()]
    y = hybrid_scan(**inputs, **options)
    expected = torch.autograd.grad(y, leaves, torch.ones_like(y))
    moved = {k: scramble(x) for k, x in (inputs | options).items() if isinstance(x, torch.Tensor)}
    found = hybrid_scan(**moved, delta_softplus=True)
    assert torch.equal(found, y)
    torch.testing.assert_close(torch.autograd.grad(found.sum(), leaves), expected, rtol=0, atol=0)


def test_repeats_exactly(device):
    inputs, options = problem(device, [50, 20], channels=130, strides=(1, -3))
    assert_repeats_exactly(positional(hybrid_scan, inputs, **options), list(inputs.values()))


def test_cpu_threads_change_neither_the_bits_nor_the_floating_point_mode():
    inputs, options = problem(torch.device("cpu"), [3000, 5, 0, 2100, 1500], channels=40)
    threads, found = torch.get_num_threads(), []
    for count in (1, 3):
        torch.set_num_threads(count)
        found.append(results(inputs, options))
        assert (torch.full((1 << 18,), 1e-38) / 4).count_nonzero() == 1 << 18
    torch.set_num_threads(threads)
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_cpu_tasks_that_share_a_chunk(monkeypatch):
    monkeypatch.setattr(launcher, "_CPU_PART_ROWS", 4)
    assert_matches_float64(*problem(torch.device("cpu"), [5, 3, 40, 0, 16, 1, 33], channels=20))


def test_mixed_types_under_autocast_give_the_type_of_u(device):
    inputs, options = problem(device, [20], channels=4, dtype=torch.bfloat16)
    inputs |= {"delta": inputs["delta"].float(), "A": inputs["A"].bfloat16()}
    with torch.autocast(device.type, torch.bfloat16):
        found = results(inputs, options)
    assert found["y"].dtype == torch.bfloat16
    torch.testing.assert_close(
        found, results(inputs, options | {"backend": "reference"}), rtol=0.02, atol=1e-4
    )


@pytest.mark.parametrize("plan", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("branches", "states", "dtype"),
    [(1, 16, torch.float32), (3, 16, torch.bfloat16), (1, 64, torch.bfloat16)],
)
def test_extra_memory_is_at_most_twice_the_inputs_and_outputs(
    monkeypatch, plan, branches, states, dtype
):
    device = torch.device("cuda" if plan == "gpu" and torch.cuda.is_available() else "cpu")
    if plan == "gpu" and device.type == "cpu":  # the launcher allocates all that CUDA kernels use

        def touch(name, device, *arguments):
            for x in arguments:
                if isinstance(x, torch.Tensor) and x.is_floating_point():
                    x.data.zero_()

        monkeypatch.setattr(dispatch, "use_gpu_kernels", lambda _: True)
        monkeypatch.setattr(native, "call", touch)
    results(*problem(device, [4]))  # loads what a first call loads
    inputs, options = problem(device, [8192], 256, states, [1, -1, 5][:branches], dtype)
    del inputs["gate"]
    leaves = [x.requires_grad_() for x in inputs.values()]
    given, grad_y = sum(x.nbytes for x in leaves), torch.ones_like(inputs["u"])

    def both():
        return torch.autograd.grad(hybrid_scan(**inputs, **options), leaves, grad_y)

    forward = peak_bytes(lambda: hybrid_scan(**inputs, **options), device)
    assert forward - grad_y.nbytes <= 2 * (given + grad_y.nbytes)
    assert peak_bytes(both, device) - grad_y.nbytes - given <= 2 * 2 * (given + grad_y.nbytes)


def test_opcheck(device):
    inputs, options = problem(device, [9, 3], channels=4, strides=(1, -2))
    leaves = {name: x.requires_grad_() for name, x in inputs.items()}
    torch.library.opcheck(
        torch.ops.meshseg.hybrid_scan, (True, *launcher.Inputs(**leaves, **options))
    )


def test_compiles_once_for_all_lengths_and_strides(device):
    torch.compiler.reset()
    compiled = torch.compile(hybrid_scan, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for lengths, strides in (([7, 6], (1, -2)), ([40, 3, 0, 31], (-1, 9))):
            inputs, options = problem(device, lengths, channels=6, strides=strides)
            expected = results(inputs, options)
            torch.testing.assert_close(results(inputs, options, compiled), expected)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"u": torch.ones(9)}, ValueError, r"u must have shape \[L, Dm\]"),
        ({"delta": torch.ones(9, 5)}, ValueError, r"delta must have shape \[9, 3, 5\]"),
        ({"A": torch.ones(3, 5, 0)}, ValueError, "A must not be empty"),
        ({"C": torch.ones(9, 3, 5)}, ValueError, r"C must have shape \[9, 3, 4\]"),
        ({"weights": torch.ones(2)}, ValueError, r"weights must have shape \[3\]"),
        ({"gate": torch.ones(9, 5).long()}, TypeError, "gate must be"),
        ({"B": torch.ones(9, 3, 4).double()}, TypeError, 'backend="reference"'),
        ({"D": torch.ones(5, device="meta")}, ValueError, "one device"),
        ({"strides": torch.ones(3)}, TypeError, "strides must be"),
        ({"strides": torch.tensor([1, 0, 2])}, ValueError, "strides must not be 0"),
        ({"offsets": torch.tensor([0, 10])}, ValueError, "offsets must start at 0"),
    ],
)
def test_bad_arguments_are_named(change, error, message):
    inputs, options = problem(torch.device("cpu"), [9])
    with pytest.raises(error, match=message):
        hybrid_scan(**(inputs | options | change))


def test_limits_are_named():
    inputs, options = problem(torch.device("cpu"), [2], states=257)
    with pytest.raises(ValueError, match="at most 256"):
        hybrid_scan(**inputs, **options)
    with pytest.raises(ValueError, match="stride must be at least 1"):
        selective_scan(*slow_and_fast(3, "cpu"), stride=0)
