"""`face_texels`: checks, registration and the public function."""

import operator

import torch
from torch import Tensor

from meshseg_kernels.dispatch import Backend, use_reference
from meshseg_kernels.face_texels import native, reference
from meshseg_kernels.face_texels.limits import FARTHEST_TEXEL, MOST_TEXELS
from meshseg_kernels.operators import registered
from meshseg_kernels.validation import FLOATS, check_dtype, check_same_device, check_shape

_face_texels = registered("face_texels")(native.face_texels)


@_face_texels.register_fake
def _(
    atlas: Tensor, uv: Tensor, max_texels: int, gradient: bool, barycentric: bool
) -> tuple[Tensor, Tensor, Tensor]:
    total = torch.library.get_ctx().new_dynamic_size()
    return (
        atlas.new_empty(total, atlas.shape[2] + gradient),
        atlas.new_empty(uv.shape[0] + 1, dtype=torch.int64),
        atlas.new_empty(total if barycentric else 0, 3, dtype=torch.float32),
    )


def face_texels(
    atlas: Tensor,
    uv: Tensor,
    max_texels: int | None = None,
    *,
    barycentric: bool = False,
    gradient: bool = False,
    backend: Backend = None,
) -> tuple[Tensor, ...]:
    """Collect the texels whose centres lie in each face's UV triangle, in reading order.

    A centre on a shared edge goes to one face, and a face that covers no centre gets the texel
    under its centroid. The output's size depends on the data, so this waits on the host once.

    Args:
        atlas: [H, W, C] uint8, with row 0 at the top.
        uv: [F, 3, 2] floats, with v up. The atlas repeats outside [0, 1].
        max_texels: a face that covers more keeps this many, evenly spread.
        barycentric: also return each texel's position in its face.
        gradient: append a channel, the local contrast of brightness.

    Returns:
        texels [N, C + gradient] uint8, offsets [F + 1] int64 and, if asked for, the corners'
        weights [N, 3] float32.
    """
    check_shape("atlas", atlas, "H", "W", "C")
    check_dtype("atlas", atlas, torch.uint8)
    check_shape("uv", uv, "F", 3, 2)
    check_dtype("uv", uv, torch.float64, *FLOATS)
    check_same_device(atlas=atlas, uv=uv)
    if not all(1 <= size <= FARTHEST_TEXEL for size in atlas.shape):
        raise ValueError(f"atlas sizes must be 1 to {FARTHEST_TEXEL:,}, not {list(atlas.shape)}")
    cap = MOST_TEXELS + 1
    if max_texels is not None:
        if operator.index(max_texels) < 1:
            raise ValueError(f"max_texels must be at least 1, or None, not {max_texels}")
        cap = min(cap, max_texels)
    if use_reference(backend, atlas.device):
        # Devices without kernels may have no float64 either.
        home = atlas.device if atlas.is_cuda else torch.device("cpu")
        found = reference.face_texels(atlas.to(home), uv.detach().to(home), cap, gradient)
        outputs = tuple(tensor.to(atlas.device) for tensor in found)
    else:
        outputs = _face_texels(atlas, uv.detach(), cap, gradient, barycentric)
    return outputs if barycentric else outputs[:2]
