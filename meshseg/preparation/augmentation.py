"""Random changes to training windows, drawn on the host and applied on their device."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from meshseg.preparation.surface import dot
from meshseg.preparation.windows import Windows
from meshseg.settings import AugmentationSettings, Settings
from meshseg_kernels import segment_broadcast, take_segments
from meshseg_kernels.ragged import offsets_from_lengths, segment_ids

_HIDDEN_SHARE = 0.4  # of the features, at a noise of 1
_TINT = 0.25  # of a channel's own gain, against the gain that all share


def augment(windows: Windows, settings: Settings, seeds: Sequence[int]) -> Windows:
    """What happens to a window depends on its own seed alone."""
    changes, width = settings.augmentation, windows.texels.shape[1]
    randoms = [np.random.default_rng(seed) for seed in seeds]
    matrices = [_linear_map(changes, settings.up != "none", random) for random in randoms]
    windows = _moved(windows, np.stack(matrices))
    if changes.noise:
        windows = _shaken(windows, changes.noise, seeds)
    textured = np.array([random.random() >= changes.texture_dropout for random in randoms])
    if changes.color_jitter or not textured.all():
        channels, strength = settings.inputs.channels, changes.color_jitter
        maps = np.stack([_color_map(width, channels, strength, random) for random in randoms])
        windows = _recolored(windows, maps * textured[:, None, None])
    if textured.all():
        return windows
    if (spread := windows.color_spread) is not None:
        shown = windows.per_face(spread.new_tensor(textured))
        windows = windows._replace(color_spread=spread * shown[:, None])
    if windows.barycentric is not None:  # samples stay, and are now black
        return windows
    return _with_texels_only_in(windows, textured)


def feature_noise(strength: float, seeds: Sequence[int], features: int) -> Tensor:
    """[windows, 2, features]: a gain and an offset for each window's standardised features.

    Being the same all over a window, they hide what tells one training tile from another, and keep
    the differences between faces.
    """
    hidden, draws = _HIDDEN_SHARE * strength, []
    for seed in seeds:
        random = np.random.default_rng([seed, 1])
        kept = random.random(features) >= hidden
        draws.append([kept / (1 - hidden), random.normal(0, strength, features)])
    return torch.from_numpy(np.array(draws, np.float32))


def rotation(axis: int, angle: float) -> np.ndarray:
    matrix, a, b = np.eye(3), (axis + 1) % 3, (axis + 2) % 3
    matrix[a, a] = matrix[b, b] = math.cos(angle)
    matrix[a, b], matrix[b, a] = -math.sin(angle), math.sin(angle)
    return matrix


def _linear_map(
    changes: AugmentationSettings, upright: bool, random: np.random.Generator
) -> np.ndarray:
    matrix = np.eye(3) * changes.zoom ** random.uniform(-1, 1)
    if changes.spin and upright:
        matrix[0] *= random.choice([-1, 1])
        matrix = rotation(2, random.uniform(0, 2 * np.pi)) @ matrix
    elif changes.spin:
        q, r = np.linalg.qr(random.normal(size=(3, 3)))
        matrix = q * np.sign(np.diag(r)) @ matrix  # uniform over rotations and reflections
    for axis in range(3):
        matrix = rotation(axis, math.radians(changes.tilt) * random.uniform(-1, 1)) @ matrix
    return matrix


def _moved(windows: Windows, matrices: np.ndarray) -> Windows:
    vertices, faces, barycentric = windows.vertices, windows.faces, windows.barycentric
    vertices = dot(windows.per_vertex(vertices.new_tensor(matrices)), vertices[:, None])
    # A mirror image keeps its normals outside only if its winding turns too.
    mirrored = torch.from_numpy(np.linalg.det(matrices) < 0).to(faces.device)
    turned = windows.per_face(mirrored)[:, None]
    if barycentric is not None:
        owners = segment_ids(windows.texel_offsets, len(barycentric))
        barycentric = barycentric.flip(1).where(turned[owners], barycentric)
    faces = faces.flip(1).where(turned, faces)
    return windows._replace(vertices=vertices, faces=faces, barycentric=barycentric)


def _shaken(windows: Windows, deviation: float, seeds: Sequence[int]) -> Windows:
    noise = torch.empty_like(windows.vertices)
    for part, seed in zip(noise.split(windows.vertex_offsets.diff().tolist()), seeds, strict=True):
        part.normal_(0, deviation, generator=torch.Generator(noise.device).manual_seed(seed))
    return windows._replace(vertices=windows.vertices + noise)


def _color_map(
    width: int, channels: int, strength: float, random: np.random.Generator
) -> np.ndarray:
    """[2, width + 2]: a gain and an offset on each channel. Contrast takes the shared gain."""
    gain = np.full(width + 2, np.exp(strength * random.normal()))
    gain[:channels] *= np.exp(_TINT * strength * random.normal(size=channels))
    gain[-1] = 1  # the context's last column says whether there is texture
    offset = np.zeros(width + 2)
    offset[:channels] = _TINT * strength * random.normal()
    return np.array([gain, offset])


def _recolored(windows: Windows, maps: np.ndarray) -> Windows:
    gains, offsets = windows.vertices.new_tensor(maps).unbind(1)
    (count, width), spans = windows.texels.shape, windows.texel_offsets[windows.face_offsets]
    texels = segment_broadcast(255 * offsets[:, :width] + 0.5, spans, count)
    texels.addcmul_(windows.texels, segment_broadcast(gains[:, :width], spans, count))
    windows = windows._replace(texels=texels.clamp_(0, 255).byte())
    if windows.color_context is None:
        return windows
    context = windows.color_context.float()
    gains, offsets = windows.per_face(gains)[:, None], windows.per_face(offsets)[:, None]
    context = (context * gains + context[..., -1:] * offsets).clamp_(0, 1)
    return windows._replace(color_context=context.half())


def _with_texels_only_in(windows: Windows, textured: np.ndarray) -> Windows:
    offsets = windows.texel_offsets
    kept = offsets.new_tensor(np.flatnonzero(textured))
    texels, _ = take_segments(windows.texels, offsets[windows.face_offsets], kept)
    lengths = offsets.diff() * windows.per_face(offsets.new_tensor(textured))
    return windows._replace(texels=texels, texel_offsets=offsets_from_lengths(lengths))
