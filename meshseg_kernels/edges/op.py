"""`edge_neighbours`."""

import torch
from torch import Tensor

from meshseg_kernels import native, validation
from meshseg_kernels.dispatch import Backend, use_reference
from meshseg_kernels.edges import reference
from meshseg_kernels.operators import registered
from meshseg_kernels.segments.op import group_rows


@registered("edge_neighbours")
def _edge_neighbours(faces: Tensor, normals: Tensor, vertices: int) -> tuple[Tensor, Tensor]:
    low, high = reference.edge_ends(faces)
    by_high, _ = group_rows(high, vertices)
    order = by_high.index_select(0, group_rows(low.index_select(0, by_high), vertices)[0])
    keys = torch.add(high, low, alpha=vertices).index_select(0, order)
    found = _empty_results(faces, normals, vertices)
    native.call("faces_across", faces.device, keys, order, len(keys), normals.contiguous(), *found)
    return found


def _empty_results(faces: Tensor, normals: Tensor, vertices: int) -> tuple[Tensor, Tensor]:
    return faces.new_empty(faces.shape), normals.new_empty(faces.shape)


_edge_neighbours.register_fake(_empty_results)


def edge_neighbours(
    faces: Tensor, normals: Tensor, vertices: int, *, backend: Backend = None
) -> tuple[Tensor, Tensor]:
    """What lies across each edge of `faces` [F, 3]. Edge e runs from corner e to the next.

    Args:
        normals: float32 [F, 3], of length 1 or 0.
        vertices: How many there are.

    Returns:
        The next face on the edge [F, 3], or the face itself at a border; and the angle between the
        normals [F, 3] in radians, as a mean over at most 16 other faces, or 0 at a border.
    """
    validation.check_shape("faces", faces, "F", 3)
    validation.check_dtype("faces", faces, *validation.INDICES)
    validation.check_shape("normals", normals, *faces.shape)
    if use_reference(backend, faces.device):
        return reference.edge_neighbours(faces.long(), normals)
    validation.check_dtype("normals", normals, torch.float32)
    return _edge_neighbours(faces.long(), normals.detach(), vertices)
