import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from meshseg_kernels import copy_segments, group_rows, take_segments, texel_moments

pytestmark = pytest.mark.cuda_source
OFFSETS = [0, 1, 1, 70, 75]


@given(st.lists(st.integers(0, 8), max_size=50))
def test_rows_are_grouped_in_their_order(ids):
    order, offsets = group_rows(torch.tensor(ids, dtype=torch.int32), 9)
    assert order.tolist() == sorted(range(len(ids)), key=ids.__getitem__)
    assert offsets.diff().tolist() == [ids.count(group) for group in range(9)]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
@pytest.mark.parametrize("index", [[3, 2, 1, 0, 2], [1], []])
def test_segments_are_taken_whole(device, dtype, index):
    values = torch.randint(256, (3, 75), device=device).to(dtype).T
    chosen = torch.tensor(index, dtype=torch.int64, device=device)
    taken, offsets = take_segments(values, torch.tensor(OFFSETS, device=device), chosen)
    expected = [values[OFFSETS[i] : OFFSETS[i + 1]].tolist() for i in index]
    assert [part.tolist() for part in taken.tensor_split(offsets.tolist())[1:-1]] == expected


def test_a_copy_stops_at_the_end_of_either_tensor(device):
    source, target = torch.arange(4.0, device=device)[:, None], torch.zeros(6, 1, device=device)
    to, start, lengths = torch.tensor([[0, 5], [2, 1], [9, 9]], device=device)
    copy_segments(target, to, source, start, lengths)
    assert target.flatten().tolist() == [2, 3, 0, 0, 0, 1]


@pytest.mark.parametrize("channels", [3, 5])
def test_moments_are_numpys(device, channels):
    texels = torch.randint(256, (75, channels), dtype=torch.uint8)
    means, covariances = texel_moments(texels.to(device), torch.tensor(OFFSETS, device=device))
    values = texels[1:70].numpy() / 255
    assert np.allclose(means[2].cpu(), values.mean(axis=0))
    assert np.allclose(covariances[2].cpu(), np.cov(values.T, bias=True))
    assert not means[1].any() and not covariances[:2].any()


def test_many_segments_and_rows_past_two_to_the_31():
    values, tail = torch.empty(2**31 + 70_000, 1, dtype=torch.uint8), torch.arange(70_000) % 251
    values[2**31 :, 0] = tail
    offsets = 2**31 + torch.arange(70_001)
    taken, packed = take_segments(values, offsets, torch.arange(70_000).flip(0))
    assert torch.equal(taken[:, 0], tail.flip(0))
    torch.testing.assert_close(texel_moments(taken, packed)[0], taken / 255)


def test_sums_of_one_huge_segment_do_not_overflow():
    texels = torch.tensor([[255], [0]], dtype=torch.uint8).repeat(100_000, 1)
    assert [x.item() for x in texel_moments(texels, torch.tensor([0, 200_000]))] == [0.5, 0.25]


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="ids must be from 0 to 2"):
        group_rows(torch.tensor([3]), 3)
    with pytest.raises(ValueError, match="1 to 5 channels"):
        texel_moments(torch.zeros(1, 6, dtype=torch.uint8), torch.tensor([0, 1]))


def test_opcheck():
    texels, ops = torch.ones(75, 3, dtype=torch.uint8), torch.ops.meshseg
    one = torch.tensor([1])
    torch.library.opcheck(ops.group_rows, (one, 3))
    torch.library.opcheck(ops.copy_segments, (texels * 0, one, texels, one, one))
    torch.library.opcheck(ops.texel_moments, (texels, torch.tensor(OFFSETS)))
