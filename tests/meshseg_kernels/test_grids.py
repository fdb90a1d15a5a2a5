import pytest
import torch

from meshseg_kernels import CellGrid, pool_blocks
from meshseg_kernels.grids.op import LAST_CELL

pytestmark = pytest.mark.cuda_source


@pytest.mark.parametrize("axes", [2, 3])
@pytest.mark.parametrize("backend", [None, "reference"])
def test_each_point_pools_the_points_at_most_one_cell_away(device, axes, backend):
    cells = torch.randint(7, (150, axes), device=device)
    cells = cells.where(cells < 4, LAST_CELL + 4 - cells)  # both ends of every axis
    values = torch.randn(11, 150, device=device).T
    near = ((cells[:, None] - cells).abs().amax(2) <= 1)[..., None]
    grid = CellGrid.build(cells)
    sums = pool_blocks(values, grid, backend=backend)[grid.cell_of]
    torch.testing.assert_close(sums, (near * values.double()).sum(1))
    minima = pool_blocks(values.double(), grid, "min", backend=backend)[grid.cell_of]
    assert torch.equal(minima, values.double().where(near, torch.inf).amin(1))


def test_any_number_of_channels_matches_the_reference(device):
    grid = CellGrid.build(torch.randint(4, (30, 3), device=device))
    for channels in range(1, 19):
        values = torch.randn(30, channels, device=device)
        expected = pool_blocks(values, grid, backend="reference")
        torch.testing.assert_close(pool_blocks(values, grid), expected)


def test_many_cells_match_the_reference():
    grid, values = CellGrid.build(torch.randint(60, (99_000, 3))), torch.randn(99_000, 2)
    expected = pool_blocks(values, grid, backend="reference")
    torch.testing.assert_close(pool_blocks(values, grid), expected)


def test_no_points_give_no_cells(device):
    grid = CellGrid.build(torch.zeros(0, 3, dtype=torch.int64, device=device))
    assert pool_blocks(torch.zeros(0, 4, device=device), grid).shape == (0, 4)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="cells must be from 0"):
        CellGrid.build(torch.tensor([[0, -1]]))
    with pytest.raises(ValueError, match="values must have shape"):
        pool_blocks(torch.zeros(2, 1), CellGrid.build(torch.tensor([[0, 1]])))


def test_opcheck():
    grid = CellGrid.build(torch.randint(4, (20, 3)))
    torch.library.opcheck(torch.ops.meshseg.block_spans, (grid.keys, 9))
    call = (torch.randn(20, 2), grid.members, grid.member_spans, False)
    torch.library.opcheck(torch.ops.meshseg.pool_spans, call)
