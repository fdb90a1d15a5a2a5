"""A glTF scene as one mesh, in Z-up world coordinates."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from meshseg.formats.colors import fractions_to_color, linear_to_srgb
from meshseg.formats.gltf.document import Document, Json
from meshseg.formats.gltf.primitives import TRIANGLES, Primitive
from meshseg.mesh.classes import ClassTable
from meshseg.mesh.extras import Material
from meshseg.mesh.limits import MAX_FACES, MAX_VERTICES
from meshseg.mesh.mesh import Mesh, check_indices

Y_UP_TO_Z_UP = np.array([[1.0, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])


@dataclass
class _Parts:
    """One entry per block of vertices, or per primitive."""

    vertices: list[np.ndarray] = field(default_factory=list)
    colors: list[np.ndarray | None] = field(default_factory=list)
    faces: list[np.ndarray] = field(default_factory=list)
    uv: list[np.ndarray | None] = field(default_factory=list)
    atlas: list[int] = field(default_factory=list)
    material: list[int] = field(default_factory=list)
    own_data: list[Json] = field(default_factory=list)
    images: dict[int, int] = field(default_factory=dict)  # glTF's index to ours
    vertex_count: int = 0


def read_gltf(path: Path, textures: bool) -> Mesh:
    try:
        return _read(Document(path), textures)
    except (KeyError, IndexError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"not valid glTF ({type(error).__name__}: {error})") from error


def _read(document: Document, textures: bool) -> Mesh:
    instances = list(_instances(document))
    _check_size(document, instances)
    parts = _Parts()
    for primitives, matrix in instances:
        _add_instance(document, primitives, matrix, textures, parts)
    if not sum(map(len, parts.faces)):
        raise ValueError("has no faces")

    counts = [len(faces) for faces in parts.faces]
    own = _own_data(document.json["asset"])
    mesh = Mesh(np.concatenate(parts.vertices), np.concatenate(parts.faces), path=document.path)
    mesh.vertices += document.json.get("extensions", {}).get("CESIUM_RTC", {}).get("center", 0)
    mesh.vertices += own.get("offset", 0)
    if parts.images:
        mesh.atlases = [document.atlas(index) for index in parts.images]
        mesh.face_atlas = np.repeat(np.array(parts.atlas, np.int32), counts)
        mesh.uv = _filled(parts.uv, counts, np.zeros((3, 2), np.float32))
    if any(colors is not None for colors in parts.colors):
        white = np.full(3, 255, np.uint8)
        mesh.vertex_colors = _filled(parts.colors, [len(block) for block in parts.vertices], white)
    mesh.extras.materials = tuple(map(_material, document.json.get("materials", [])))
    mesh.extras.face_material = np.repeat(np.array(parts.material, np.int32), counts)
    mesh.extras.comments = tuple(f"comment {text}" for text in _comments(document))
    mesh.classes = ClassTable.from_list(own.get("classes", []))
    _restore_faces(mesh, document, parts.own_data)
    mesh.files = tuple(document.files)
    return mesh


def _instances(document: Document) -> Iterator[tuple[list[Json], np.ndarray]]:
    """The surface primitives of each node in the scene, depth first, with its world matrix."""
    nodes = document.json.get("nodes", [])
    if document.json.get("scenes"):
        roots = document.entry("scenes", document.json.get("scene", 0)).get("nodes", [])
    else:
        children = {child for node in nodes for child in node.get("children", [])}
        roots = [index for index in range(len(nodes)) if index not in children]
    pending = [(index, Y_UP_TO_Z_UP) for index in reversed(roots)]
    seen = set()
    while pending:
        index, parent = pending.pop()
        if index in seen:
            raise ValueError(f"node {index} appears twice in its scene")
        seen.add(index)
        node = document.entry("nodes", index)
        if "EXT_mesh_gpu_instancing" in node.get("extensions", {}):
            raise ValueError("needs EXT_mesh_gpu_instancing, which is not supported")
        matrix = parent @ _local_matrix(node)
        if "mesh" in node:
            primitives = document.entry("meshes", node["mesh"])["primitives"]
            yield [p for p in primitives if p.get("mode", TRIANGLES) >= TRIANGLES], matrix
        pending += [(child, matrix) for child in reversed(node.get("children", []))]


def _local_matrix(node: Json) -> np.ndarray:
    if "matrix" in node:
        return np.array(node["matrix"], np.float64).reshape(4, 4).T
    quaternion = np.array(node.get("rotation", [0, 0, 0, 1]), np.float64)
    x, y, z, w = quaternion / np.linalg.norm(quaternion)
    skew = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    matrix = np.eye(4)
    matrix[:3, :3] = (np.eye(3) + 2 * w * skew + 2 * skew @ skew) * node.get("scale", 1)
    matrix[:3, 3] = node.get("translation", 0)
    return matrix


def _check_size(document: Document, instances: list[tuple[list[Json], np.ndarray]]) -> None:
    """Instances multiply a mesh, so a small file can stand for a huge one."""
    faces = vertices = 0
    for primitives, _ in instances:
        for index in {primitive["attributes"]["POSITION"] for primitive in primitives}:
            vertices += document.entry("accessors", index)["count"]
        for primitive in primitives:
            index = primitive.get("indices", primitive["attributes"]["POSITION"])
            is_list = primitive.get("mode", TRIANGLES) == TRIANGLES
            faces += document.entry("accessors", index)["count"] // (3 if is_list else 1)
    if faces > MAX_FACES or vertices > MAX_VERTICES:
        raise ValueError(
            f"claims {faces} faces and {vertices} vertices, over the limit of {MAX_FACES:,} faces "
            f"or {MAX_VERTICES:,} vertices"
        )


def _add_instance(
    document: Document, primitives: list[Json], matrix: np.ndarray, textures: bool, parts: _Parts
) -> None:
    blocks: dict[tuple, tuple[int, np.ndarray]] = {}
    mirrored = np.linalg.det(matrix[:3, :3]) < 0
    for json in primitives:
        primitive = Primitive(document, json)
        faces = primitive.triangles()[:, :: -1 if mirrored else 1]
        if not len(faces):
            continue
        if primitive.vertex_key not in blocks:
            vertices = primitive.attribute("POSITION") @ matrix[:3, :3].T + matrix[:3, 3]
            blocks[primitive.vertex_key] = parts.vertex_count, vertices
            parts.vertices.append(vertices)
            parts.colors.append(primitive.colors())
            parts.vertex_count += len(vertices)
        first, vertices = blocks[primitive.vertex_key]
        check_indices(str(document.path), faces, len(vertices))
        parts.faces.append(faces.astype(np.int32) + first)
        texture = primitive.texture(faces) if textures else None
        parts.uv.append(texture[1] if texture else None)
        parts.atlas.append(
            parts.images.setdefault(texture[0], len(parts.images)) if texture else -1
        )
        if "material" in json:
            document.entry("materials", json["material"])
        parts.material.append(json.get("material", -1))
        parts.own_data.append(_own_data(json))


def _filled(arrays: list[np.ndarray | None], counts: list[int], row: np.ndarray) -> np.ndarray:
    """`arrays` end to end, with copies of `row` for those that are missing."""
    return np.concatenate(
        [
            np.broadcast_to(row, (count, *row.shape)) if array is None else array
            for array, count in zip(arrays, counts, strict=True)
        ]
    )


def _own_data(entry: Json) -> Json:
    """What our writer records beside a standard entry."""
    extras = entry.get("extras")
    return extras.get("meshseg", {}) if isinstance(extras, dict) else {}


def _material(material: Json) -> Material:
    base = material.get("pbrMetallicRoughness", {})
    linear = None if "baseColorTexture" in base else base.get("baseColorFactor")
    color = None if linear is None else fractions_to_color(linear_to_srgb(np.array(linear[:3])))
    label = _own_data(material).get("label")
    return Material(str(material.get("name", "")), color, None if label is None else int(label))


def _comments(document: Document) -> list[str]:
    asset = document.json["asset"]
    notice = [f"copyright {asset['copyright']}"] if "copyright" in asset else []
    return [*notice, *_own_data(asset).get("comments", [])]


def _restore_faces(mesh: Mesh, document: Document, own_data: list[Json]) -> None:
    """Our writer groups faces by class. Put them back in order, with their confidence."""

    def joined(key: str) -> np.ndarray | None:
        if not all(key in entry for entry in own_data):
            return None
        values = np.concatenate([document.array(entry[key])[:, 0] for entry in own_data])
        return values if len(values) == len(mesh.faces) else None

    numbers, confidence = joined("faceNumbers"), joined("faceConfidence")
    if numbers is not None and mesh.extras.face_material is not None and mesh.uv is None:
        order = np.argsort(numbers)
        mesh.faces, mesh.extras.face_material = mesh.faces[order], mesh.extras.face_material[order]
        mesh.confidence = None if confidence is None else confidence[order]
