"""Finding a mesh's labels, wherever they are kept."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from meshseg.errors import InputError
from meshseg.formats.colors import element_colors
from meshseg.formats.geometry import read_geometry
from meshseg.formats.label_files import find_label_files, read_labels_of
from meshseg.formats.painted_labels import (
    Painted,
    corner_majority,
    from_face_colors,
    from_materials,
    from_vertex_colors,
)
from meshseg.formats.text import whole_numbers
from meshseg.mesh.classes import ClassTable, load_class_table
from meshseg.mesh.extras import number_column
from meshseg.mesh.label_source import LabelSource
from meshseg.mesh.matching import nearest_faces
from meshseg.mesh.mesh import Mesh, distinct_ids

_PROPERTIES = ("label", "labels", "class", "classification", "label_id", "class_id")
_COMPANION_SUFFIXES = ("_labels", "_label", "_labelled", "_labeled", "_gt")
_Painter = Callable[[Mesh, ClassTable], Painted | None]
_PAINTERS: dict[str, list[_Painter]] = {
    "materials": [from_materials],
    "colors": [from_face_colors, from_vertex_colors, from_materials],
    "auto": [from_face_colors, from_materials, from_vertex_colors],
}


def attach_labels(mesh: Mesh, source: LabelSource) -> None:
    """Set `mesh.labels` and `mesh.classes`. Only `auto` and `none` may leave it without labels."""
    kind = source.labels_from
    if kind not in ("auto", "property", "file", "mesh", "materials", "colors", "none"):
        raise InputError(f"{kind}: not a place to find labels")
    if source.classes is not None:
        mesh.classes = ClassTable([*load_class_table(source.classes), *mesh.classes])
    if kind == "none":
        return
    if kind == "property" or (kind == "auto" and source.label_property is not None):
        mesh.labels = _required_property(mesh, source.label_property)
    elif kind in ("file", "auto"):
        mesh.labels = _stated_labels(mesh, required=kind == "file")
    if mesh.labels is None:
        mesh.labels = _painted_labels(mesh, source)
    if mesh.labels is not None:
        distinct_ids(mesh.labels, mesh.name)
        _adopt_face_colors(mesh)


def find_companion(path: Path, source: LabelSource) -> Path | None:
    """The second mesh whose colours label `path`. By default only OBJ files come in such pairs."""
    if source.label_suffix is None and path.suffix.lower() != ".obj":
        return None
    suffixes = _COMPANION_SUFFIXES if source.label_suffix is None else [source.label_suffix]
    candidates = (path.parent / f"{path.stem}{suffix}{path.suffix}" for suffix in suffixes)
    return next((found for found in candidates if found != path and found.is_file()), None)


def _stated_labels(mesh: Mesh, required: bool) -> np.ndarray | None:
    """The labels in side files and, unless those are `required`, in a property. All must agree."""
    files = [] if mesh.path is None else find_label_files(mesh.path, strict=required)
    if required and not files:
        raise InputError(f"{mesh.name}: has no .npy or .txt file of its name beside it")
    mesh.files += tuple(files)
    found = {path.name: mesh.per_triangle(read_labels_of(mesh, path)) for path in files}
    if not required and (own := _take_property(mesh, _PROPERTIES)) is not None:
        found["the mesh itself"] = own
    labels = next(iter(found.values()), None)
    if labels is not None and not all(np.array_equal(labels, other) for other in found.values()):
        raise InputError(
            f"{mesh.name}: {' and '.join(found)} hold different labels; remove one, "
            "or choose with --labels_from property or file"
        )
    return labels


def _required_property(mesh: Mesh, name: str | None) -> np.ndarray:
    labels = _take_property(mesh, _PROPERTIES if name is None else (name,))
    if labels is None:
        present = ", ".join(mesh.extras.elements.get("face", {})) or "none"
        raise InputError(
            f"{mesh.name}: has no property {name or 'label'!r}; its face properties: {present}"
        )
    return labels


def _take_property(mesh: Mesh, names: tuple[str, ...]) -> np.ndarray | None:
    """The first of `names` on faces, else on vertices, where CloudCompare calls it scalar_NAME."""
    for element in ("face", "vertex"):
        columns = mesh.extras.elements.get(element, {})
        by_name = {key.lower().removeprefix("scalar_"): key for key in reversed(columns)}
        for name in names:
            key = name if name in columns else by_name.get(name.lower(), "")
            if (column := number_column(columns, key)) is None:
                continue
            try:
                ids = whole_numbers(column, np.int32, f"the property {key}")
            except ValueError as error:
                raise InputError(f"{mesh.name}: {error}") from error
            if (element, key) == ("face", "label"):
                del columns[key]  # any other name is carried to the output like an unknown one
            return mesh.per_triangle(ids) if element == "face" else _from_corners(mesh, ids)
    return None


def _from_corners(mesh: Mesh, vertex_ids: np.ndarray) -> np.ndarray:
    return _equal_in_polygons(mesh, corner_majority(vertex_ids[mesh.faces]))


def _equal_in_polygons(mesh: Mesh, labels: np.ndarray) -> np.ndarray:
    return mesh.per_triangle(mesh.per_polygon(labels))


def _painted_labels(mesh: Mesh, source: LabelSource) -> np.ndarray | None:
    kind = source.labels_from
    has_table = source.classes is not None or any(entry.color for entry in mesh.classes)
    if not has_table:
        if kind == "auto":
            return None
        raise InputError(f"{mesh.name}: labels from {kind} need a class table; give --classes")
    if kind in ("mesh", "auto"):
        companion = None if mesh.path is None else find_companion(mesh.path, source)
        if companion is not None:
            return _companion_labels(mesh, companion)
        if kind == "mesh":
            ending = source.label_suffix or _COMPANION_SUFFIXES[0]
            raise InputError(f"{mesh.name}: has no second mesh whose name ends in {ending}")
    painted = _best_paint(mesh, _PAINTERS[kind], mesh.classes)
    if kind == "auto" and (painted is None or not painted.is_plausible):
        return None
    if painted is None:
        raise InputError(f"{mesh.name}: has no {kind} to take labels from")
    if painted.on_vertices:
        mesh.vertex_colors = None  # they are the answer, so they are never an input
    return _equal_in_polygons(mesh, painted.labels(mesh.name))


def _best_paint(mesh: Mesh, painters: list[_Painter], table: ClassTable) -> Painted | None:
    """The first paint that most faces match, or else the first that is there at all."""
    found = [paint for painter in painters if (paint := painter(mesh, table)) is not None]
    return next((paint for paint in found if paint.is_plausible), found[0] if found else None)


def _companion_labels(mesh: Mesh, path: Path) -> np.ndarray:
    """Faces are paired by position, because their order may differ."""
    other = read_geometry(path, textures=False)
    mesh.files += other.files
    if len(other.faces) != len(mesh.faces):
        raise InputError(
            f"{path}: has {len(other.faces)} faces, but {mesh.name} has {len(mesh.faces)}"
        )
    painted = _best_paint(other, _PAINTERS["auto"], mesh.classes)
    if painted is None:
        raise InputError(f"{path}: has no colours or materials to take labels from")
    return _equal_in_polygons(mesh, painted.labels(other.name)[nearest_faces(mesh, other)])


def _adopt_face_colors(mesh: Mesh) -> None:
    """In SUM's layout a face's colour is its class's, so named classes learn theirs from it."""
    if all(entry.color for entry in mesh.classes) or mesh.labels is None:
        return
    colors = element_colors(mesh.extras.elements.get("face", {}))
    if colors is None:
        return
    labels = mesh.per_polygon(mesh.labels)
    ids, first, classes = np.unique(labels, return_index=True, return_inverse=True)
    palette = colors[first]
    if len(np.unique(palette, axis=0)) == len(ids) and np.array_equal(palette[classes], colors):
        found = {i: (r, g, b) for i, (r, g, b) in zip(ids.tolist(), palette.tolist(), strict=True)}
        mesh.classes = ClassTable(
            replace(entry, color=entry.color or found.get(entry.id)) for entry in mesh.classes
        )
