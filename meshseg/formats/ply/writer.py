"""A mesh as a PLY file: in SUM's layout, or with labels on its vertices for CloudCompare."""

from pathlib import Path

import numpy as np

from meshseg.atomic import atomic_write
from meshseg.errors import InputError
from meshseg.formats.colors import CHANNELS, color_columns, element_colors, label_colors
from meshseg.formats.ply.encoding import write_elements
from meshseg.formats.ply.reader import POLYGON_UV, is_directive
from meshseg.formats.textures import place_atlas
from meshseg.mesh.extras import Column, Element, number_column
from meshseg.mesh.mesh import Mesh
from meshseg.mesh.splitting import split_by_class, vertex_means


def write_ply(mesh: Mesh, path: Path) -> None:
    """The file's own faces in their order, with labels, colours and texture per face."""
    vertex = _coordinates(mesh, mesh.vertices) | _kept(mesh, "vertex", len(mesh.vertices))
    if mesh.vertex_colors is not None and element_colors(vertex) is None:
        vertex |= color_columns(np.asarray(mesh.vertex_colors, np.uint8))
    face: Element = {"vertex_indices": _outlines(mesh)} | _kept(mesh, "face", mesh.polygon_count)
    elements = {"vertex": vertex, "face": face}
    _add_texture(mesh, elements)
    if mesh.labels is not None:
        labels = mesh.per_polygon(mesh.labels).astype(np.int32, copy=False)
        face |= {"label": labels} | color_columns(label_colors(labels, mesh.classes))
    if mesh.confidence is not None:
        face["confidence"] = mesh.per_polygon(mesh.confidence).astype(np.float32, copy=False)
        face.setdefault("quality", face["confidence"])  # the one number that MeshLab shows
    atlases = [f"comment TextureFile {place_atlas(atlas, path.parent)}" for atlas in mesh.atlases]
    elements |= {key: value for key, value in mesh.extras.elements.items() if key not in elements}
    with atomic_write(path) as file:
        write_elements(file, [*atlases, *_comments(mesh)], elements)


def write_cloudcompare(mesh: Mesh, path: Path) -> None:
    """Triangles whose vertices are split at class borders and carry the labels."""
    assert mesh.labels is not None
    sources, labels, faces = split_by_class(mesh.faces, mesh.labels)
    vertex = _coordinates(mesh, mesh.vertices.take(sources, axis=0))
    kept = _kept(mesh, "vertex", len(mesh.vertices))
    vertex |= {key: c[sources] for key in kept if (c := number_column(kept, key)) is not None}
    vertex |= color_columns(label_colors(labels, mesh.classes))
    vertex["scalar_label"] = labels.astype(np.int32)
    face: Element = {"vertex_indices": faces}
    if mesh.confidence is not None:
        vertex["scalar_confidence"] = vertex_means(faces, mesh.confidence)
        face["confidence"] = mesh.confidence.astype(np.float32, copy=False)
    face["label"] = mesh.labels.astype(np.int32, copy=False)
    kept = _kept(mesh, "face", mesh.polygon_count)
    for key in kept:
        if (column := number_column(kept, key)) is not None and key not in CHANNELS:
            face.setdefault(key, mesh.per_triangle(column))
    with atomic_write(path) as file:
        write_elements(file, _comments(mesh), {"vertex": vertex, "face": face})


def _coordinates(mesh: Mesh, vertices: np.ndarray) -> Element:
    if mesh.extras.single_precision:
        narrow = vertices.astype(np.float32)
        vertices = narrow if np.array_equal(narrow, vertices) else vertices
    return dict(zip("xyz", vertices.T, strict=True))


def _kept(mesh: Mesh, element: str, count: int) -> Element:
    """The element's unknown properties, unless the mesh has changed size since it was read."""
    columns = mesh.extras.elements.get(element, {})
    return {key: column for key, column in columns.items() if len(column) == count}


def _outlines(mesh: Mesh) -> Column:
    if mesh.polygons is None:
        return mesh.faces.astype(np.int32, copy=False)
    if mesh.extras.outlines is None:
        raise InputError(f"{mesh.name}: has `polygons`, but not their outlines to write")
    return mesh.extras.outlines


def _add_texture(mesh: Mesh, elements: dict[str, Element]) -> None:
    if mesh.uv is None or mesh.face_atlas is None:
        return
    outlines, uv = mesh.extras.outlines, mesh.extras.outline_uv
    if mesh.polygons is None or outlines is None or uv is None:
        elements["face"]["texcoord"] = mesh.uv.reshape(-1, 6)
    else:
        # MeshLab refuses polygons that have `texcoord`, but takes UVs on their vertices.
        elements[POLYGON_UV] = {"u": uv[:, 0], "v": uv[:, 1]}
        at_vertices = np.zeros((len(mesh.vertices), 2), np.float32)
        at_vertices[outlines.values] = uv
        if len(mesh.atlases) == 1 and np.array_equal(at_vertices[outlines.values], uv):
            elements["vertex"] |= {"texture_u": at_vertices[:, 0], "texture_v": at_vertices[:, 1]}
    elements["face"]["texnumber"] = mesh.per_polygon(mesh.face_atlas).astype(np.int32, copy=False)


def _comments(mesh: Mesh) -> list[str]:
    names = [f"comment label {entry.id} {entry.name}" for entry in mesh.classes]
    colors = [
        f"comment class_color {entry.id} #{bytes(entry.color).hex()}"
        for entry in mesh.classes
        if entry.color is not None
    ]
    # A note from another format must not turn into a texture or a class here.
    notes = [
        f"comment # {text[8:]}" if is_directive(text) else text for text in mesh.extras.comments
    ]
    return [*notes, *names, *colors]
