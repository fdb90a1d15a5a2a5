"""Decoding a mesh's atlases in threads, while its geometry is being prepared."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np

from meshseg.mesh.atlas import Atlas
from meshseg.mesh.mesh import Mesh

_MOST_PIXELS = 8192**2  # of all the atlases that are decoded ahead
_THREADS = 4


@dataclass(frozen=True, eq=False)
class _Started(Atlas):
    """It hands over its pixels once, so that their memory is freed after use."""

    by_channels: dict[int, Future[np.ndarray]] = field(repr=False)

    def decode(self, channels: int = 3) -> np.ndarray:
        started = self.by_channels.pop(channels, None)
        return super().decode(channels) if started is None else started.result()


def decoding_ahead(mesh: Mesh, channels: int) -> Mesh:
    """`mesh`, with work begun on as many of the atlases in use as fit in a little memory."""
    if mesh.face_atlas is None or any(isinstance(atlas, _Started) for atlas in mesh.atlases):
        return mesh
    used = np.flatnonzero(np.bincount(mesh.face_atlas[mesh.face_atlas >= 0]))
    pixels = np.cumsum([np.prod(mesh.atlases[index].size) for index in used.tolist()])
    atlases, threads = list(mesh.atlases), ThreadPoolExecutor(_THREADS)
    for index in used[pixels <= _MOST_PIXELS].tolist():
        atlas = atlases[index]
        started = {channels: threads.submit(atlas.decode, channels)}
        atlases[index] = _Started(atlas.name, atlas.source, started)
    threads.shutdown(wait=False)
    return replace(mesh, atlases=atlases)
