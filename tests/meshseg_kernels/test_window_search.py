import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from meshseg_kernels import bounding_boxes, grow_windows, split_evenly, z_order

pytestmark = pytest.mark.cuda_source


def lattice_points(count, side, device="cpu"):
    """Along a Z-order curve, with many ties and both signs."""
    points = torch.randint(-side, side, (count, 3), generator=torch.Generator().manual_seed(count))
    points = 0.3 * points.float()
    return points[z_order(points, 10, backend="reference").order].T.to(device)


def check_against_reference(points, parts, size, windows):
    order, offsets = split_evenly(points, parts)
    torch.testing.assert_close((order, offsets), split_evenly(points, parts, backend="reference"))
    offsets = offsets[: windows + 1]
    call = (points, bounding_boxes(points), order[: offsets[-1]], offsets, size)
    expected = grow_windows(*call, backend="reference")
    torch.testing.assert_close(grow_windows(*call), expected, rtol=0, atol=0)


def test_a_line_is_cut_into_equal_stretches(device):
    points = torch.zeros(3, 9, device=device)
    points[1] = torch.tensor([8, 0, 4, 7, 1, 5, 2, 3, 6])
    order, offsets = split_evenly(points, 3)
    assert order.tolist() == [1, 4, 6, 2, 5, 7, 0, 3, 8]
    assert offsets.tolist() == [0, 3, 6, 9]


def test_a_window_holds_its_core_and_the_points_nearest_to_it(device):
    points = torch.zeros(3, 5000, device=device)
    points[0] = torch.arange(5000)
    cores, offsets = torch.tensor([4095, 4097, 4999]), torch.tensor([0, 2, 3])
    members, gaps = grow_windows(
        points, bounding_boxes(points), cores.to(device), offsets.to(device), 5
    )
    assert members.tolist() == [list(range(4094, 4099)), list(range(4995, 5000))]
    assert gaps.tolist() == [[1, 0, 0, 0, 1], [16, 9, 4, 1, 0]]


def test_kernels_break_ties_as_the_reference_does(device):
    check_against_reference(lattice_points(1700, 4, device), 5, 400, 2)


def test_a_core_in_many_runs_is_kept_whole(device):
    points = torch.zeros(3, 60_000, device=device)
    cores = torch.arange(59_999, 0, -2000, device=device).flip(0)
    offsets = torch.tensor([0, 30], device=device)
    members, _ = grow_windows(points, bounding_boxes(points), cores, offsets, 32)
    assert members.tolist() == [[0, 1, *cores.tolist()]]


@given(st.integers(1, 9000), st.integers(1, 40), st.sampled_from([1, 3, 1000]), st.floats(1, 4))
def test_any_sizes_match_the_reference(count, parts, side, growth):
    parts = min(parts, count)
    size = min(count, int(-(-count // parts) * growth) + 1)
    check_against_reference(lattice_points(count, side), parts, size, min(parts, 3))


def test_a_core_out_of_order_gives_points_that_exist(device):
    points = lattice_points(3001, 50, device)
    cores, offsets = torch.randperm(3001)[:40].to(device), torch.tensor([0, 40], device=device)
    members, _ = grow_windows(points, bounding_boxes(points), cores, offsets, 40)
    assert 0 <= members.min() <= members.max() < 3001


def test_bad_arguments_are_named():
    points, offsets = torch.zeros(3, 10), torch.tensor([0, 1])
    with pytest.raises(ValueError, match="parts must be from 1 to 10"):
        split_evenly(points, 11)
    with pytest.raises(ValueError, match="cores must be from 0 to 9"):
        grow_windows(points, bounding_boxes(points), torch.tensor([10]), offsets, 4)
    with pytest.raises(ValueError, match="boxes must have shape"):
        grow_windows(points, bounding_boxes(torch.zeros(3, 99)), torch.tensor([1]), offsets, 4)


def test_opcheck():
    points, offsets = lattice_points(100, 9), torch.tensor([0, 1])
    torch.library.opcheck(torch.ops.meshseg.split_evenly, (points, 3))
    call = (points, *bounding_boxes(points), torch.tensor([7]), offsets, 9)
    torch.library.opcheck(torch.ops.meshseg.grow_windows, call)
