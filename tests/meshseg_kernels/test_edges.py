import math

import pytest
import torch
from torch.nn.functional import normalize

from meshseg_kernels import edge_neighbours

pytestmark = pytest.mark.cuda_source


def test_faces_on_one_edge_follow_each_other_round_it(device):
    faces = torch.tensor([[0, 1, 2], [1, 0, 3], [4, 1, 0]], device=device)
    normals = torch.tensor([[0.0, 0, 1], [0, 1, 0], [0, 0, -1]], device=device)
    neighbours, angles = edge_neighbours(faces, normals, 5)
    assert neighbours.tolist() == [[1, 0, 0], [2, 1, 1], [2, 0, 2]]
    expected = torch.tensor([[0.75, 0, 0], [0.5, 0, 0], [0, 0.75, 0]]) * math.pi
    torch.testing.assert_close(angles.cpu(), expected)


@pytest.mark.parametrize(("count", "vertices"), [(0, 0), (150, 25), (60, 2)])
def test_open_shared_and_crowded_edges_match_the_reference(device, count, vertices):
    faces = torch.randint(max(1, vertices), (3, count), device=device).T
    normals = normalize(torch.randn(count, 3, device=device))
    normals[::7] = 0
    neighbours, angles = edge_neighbours(faces, normals, vertices)
    expected = edge_neighbours(faces, normals.double(), vertices, backend="reference")
    assert torch.equal(neighbours, expected[0])
    torch.testing.assert_close(angles.double(), expected[1], rtol=0, atol=1e-6)


def test_a_vertex_that_does_not_exist_is_refused():
    with pytest.raises(ValueError, match="from 0 to 1"):
        edge_neighbours(torch.tensor([[0, 1, 2]]), torch.ones(1, 3), 2)


def test_opcheck():
    call = (torch.tensor([[0, 1, 2]]), torch.ones(1, 3), 3)
    torch.library.opcheck(torch.ops.meshseg.edge_neighbours, call)
