"""A labelled mesh as a GLB file for Blender: recentred, Y up, with a material per class."""

import json
import struct
from pathlib import Path

import numpy as np

from meshseg.atomic import atomic_write
from meshseg.errors import InputError
from meshseg.formats.colors import srgb_to_linear
from meshseg.formats.gltf.document import BINARY_CHUNK, JSON_CHUNK, MAGIC, Json
from meshseg.formats.gltf.reader import Y_UP_TO_Z_UP
from meshseg.mesh.classes import LabelClass
from meshseg.mesh.mesh import Mesh
from meshseg.mesh.splitting import split_by_class, vertex_means

_FLOAT, _UNSIGNED_INT = 5126, 5125
_VERTEX_DATA, _INDEX_DATA = 34962, 34963


class _Buffer:
    """The binary chunk, with the accessors and views that describe it."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self.accessors: list[Json] = []
        self.views: list[Json] = []
        self.size = 0

    def add(self, values: np.ndarray, target: int | None = None) -> int:
        """Store [n] or [n,3] values, and return their accessor's index."""
        is_float = values.dtype.kind == "f"
        values = np.ascontiguousarray(values, "<f4" if is_float else "<u4")
        view = {"buffer": 0, "byteOffset": self.size, "byteLength": values.nbytes}
        accessor = {
            "bufferView": len(self.views),
            "componentType": _FLOAT if is_float else _UNSIGNED_INT,
            "count": len(values),
            "type": "SCALAR" if values.ndim == 1 else "VEC3",
        }
        if values.ndim == 2:
            accessor["min"], accessor["max"] = _bounds(values).tolist()
        self.views.append(view if target is None else view | {"target": target})
        self.accessors.append(accessor)
        self.arrays.append(values)
        self.size += values.nbytes
        return len(self.accessors) - 1


def write_glb(mesh: Mesh, path: Path) -> None:
    """World coordinates are those of the file turned to Z up, plus the recorded `offset`."""
    assert mesh.labels is not None
    sources, labels, faces = split_by_class(mesh.faces, mesh.labels)
    vertices = mesh.vertices.take(sources, axis=0)
    offset = np.round(_bounds(vertices).mean(axis=0))
    positions = (vertices - offset) @ Y_UP_TO_Z_UP[:3, :3]
    confidence = None if mesh.confidence is None else vertex_means(faces, mesh.confidence)

    buffer = _Buffer()
    primitives: list[Json] = []
    materials: list[Json] = []
    for entry in mesh.classes:
        first, last = np.searchsorted(labels, [entry.id, entry.id + 1])
        if first == last:
            continue
        numbers = np.flatnonzero(mesh.labels == entry.id)
        attributes = {"POSITION": buffer.add(positions[first:last], _VERTEX_DATA)}
        per_face = {"faceNumbers": buffer.add(numbers)}
        if mesh.confidence is not None and confidence is not None:
            attributes["_CONFIDENCE"] = buffer.add(confidence[first:last], _VERTEX_DATA)
            per_face["faceConfidence"] = buffer.add(mesh.confidence[numbers].astype(np.float32))
        primitives.append(
            {
                "attributes": attributes,
                "indices": buffer.add(
                    (faces.take(numbers, axis=0) - int(first)).ravel(), _INDEX_DATA
                ),
                "material": len(materials),
                "extras": {"meshseg": per_face},
            }
        )
        materials.append(_material(entry))

    comments = [line.partition(" ")[2] for line in mesh.extras.comments]
    own = {"offset": offset.tolist(), "classes": mesh.classes.to_list(), "comments": comments}
    document = {
        "asset": {"version": "2.0", "generator": "meshseg", "extras": {"meshseg": own}},
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        # Blender shows a node's extras as the object's custom properties.
        "nodes": [{"name": path.stem, "mesh": 0, "extras": {"offset": own["offset"]}}],
        "meshes": [{"name": path.stem, "primitives": primitives}],
        "materials": materials,
        "accessors": buffer.accessors,
        "bufferViews": buffer.views,
        "buffers": [{"byteLength": buffer.size}],
    }
    _write_chunks(path, document, buffer)


def _bounds(points: np.ndarray) -> np.ndarray:
    """[2,3]. NumPy reduces one column at a time many times faster than all three."""
    return np.array([(column.min(), column.max()) for column in points.T]).T


def _material(entry: LabelClass) -> Json:
    color = srgb_to_linear(np.array(entry.color) / 255).tolist()
    return {
        "name": entry.name,
        "doubleSided": True,
        "pbrMetallicRoughness": {"baseColorFactor": [*color, 1], "metallicFactor": 0},
        "extras": {"meshseg": {"label": entry.id}},
    }


def _write_chunks(path: Path, document: Json, buffer: _Buffer) -> None:
    text = json.dumps(document).encode()
    text += b" " * (-len(text) % 4)
    size = 28 + len(text) + buffer.size
    if size >= 1 << 32:
        raise InputError(f"{path}: a GLB file holds at most 4 GB; use the format ply")
    with atomic_write(path) as file:
        file.write(struct.pack("<4s3I4s", MAGIC, 2, size, len(text), JSON_CHUNK) + text)
        file.write(struct.pack("<I4s", buffer.size, BINARY_CHUNK))
        for values in buffer.arrays:
            file.write(values.data)
