"""Scoring labelled files, ours or another tool's, against the truth."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from meshseg import output_folder
from meshseg.configuration import label_ids
from meshseg.console import note
from meshseg.errors import InputError
from meshseg.formats import find_meshes, read_mesh
from meshseg.formats.label_files import read_labels_of
from meshseg.mesh.classes import ClassTable
from meshseg.mesh.label_source import LabelSource
from meshseg.mesh.matching import matching_faces
from meshseg.mesh.mesh import Mesh, distinct_ids, required_labels
from meshseg.scores import Confusion

_LABEL_FILES = (".npy", ".txt")


def evaluate(
    predicted: str | Path,
    truth: str | Path,
    *,
    labels: LabelSource | None = None,
    ignore: int | Iterable[int] = (),
    out: str | Path | None = None,
) -> dict[str, Any]:
    """Scores of two files, or of two folders whose files pair up by name.

    Returns `{"area": ..., "faces": ...}`, each with `oa`, `miou` and `mf1` as fractions, `classes`
    and `confusion`; and the `ignored` ids. `labels` says where the truth's labels are. With `out`,
    that folder gets a table of the classes and a picture of the confusion matrix.
    """
    labels = labels or LabelSource()
    confusion, tables = Confusion(), {}
    for guess, reference in _pairs(Path(predicted), Path(truth), labels):
        mesh = read_mesh(reference, labels, textures=False)
        true_labels = mesh.per_polygon(required_labels(mesh))
        areas = mesh.areas() if mesh.polygons is None else np.bincount(mesh.polygons, mesh.areas())
        confusion.add(true_labels, _predicted_labels(guess, mesh, labels), areas)
        tables[mesh.name] = mesh.classes
    classes = ClassTable.merged(tables)
    ignored = classes.ignored_ids(confusion.ids(), label_ids(ignore))
    scores: dict[str, Any] = confusion.scores(classes, ignored) | {"ignored": ignored}
    if not scores["faces"]["classes"]:
        raise InputError(f"{truth}: every face has an ignored label ({ignored}); nothing to score")
    if out is not None:
        write_report(scores, Path(out))
    return scores


def write_report(scores: dict[str, Any], folder: Path) -> None:
    from meshseg.pictures.charts import confusion_picture
    from meshseg.pictures.tables import class_table_csv

    rows = [
        {"weighted_by": weighting, **row}
        for weighting in ("area", "faces")
        for row in scores[weighting]["classes"]
    ]
    class_table_csv(rows, folder / "scores.csv")
    confusion = scores["area"]["confusion"]
    confusion_picture(np.array(confusion["matrix"]), confusion["names"], folder / "confusion.png")


def _predicted_labels(path: Path, truth: Mesh, labels: LabelSource) -> np.ndarray:
    """One id for each face of the truth's file."""
    if path.suffix.lower() in _LABEL_FILES:
        found = read_labels_of(truth, path)
        distinct_ids(found, str(path))
        return found
    ours = path.suffix == ".ply" and output_folder.read_record(path) is not None
    source = LabelSource("property" if ours else "auto", classes=labels.classes)
    mesh = read_mesh(path, source, textures=False)
    if mesh.labels is None:  # another tool may keep them where the truth does
        mesh = read_mesh(path, labels, textures=False)
    return truth.per_polygon(required_labels(mesh)[matching_faces(truth, mesh)])


def _pairs(predicted: Path, truth: Path, labels: LabelSource) -> list[tuple[Path, Path]]:
    for path in (predicted, truth):
        if not path.exists():
            raise InputError(f"{path}: no such file or folder")
    if not predicted.is_dir() and not truth.is_dir():
        return [(predicted, truth)]
    references = find_meshes(truth, labels) if truth.is_dir() else [truth]
    guesses = _label_holders(predicted) if predicted.is_dir() else [predicted]
    by_source: dict[Path, list[Path]] = {}
    by_name: dict[str, list[Path]] = {}
    for guess in guesses:
        if record := output_folder.read_record(guess):
            by_source.setdefault(record.source, []).append(guess)
        by_name.setdefault(guess.stem, []).append(guess)

    pairs = []
    for reference in references:
        place = output_folder.located(reference)
        names = reversed(output_folder.output_names(place))
        matches = by_source.get(place) or next((by_name[n] for n in names if n in by_name), [])
        if len(matches) > 1:
            raise InputError(f"{reference}: {matches[0]} and {matches[1]} both match; keep one")
        if not matches and predicted.is_dir():  # leaving a tile out would flatter the scores
            raise InputError(f"{reference}: has no prediction of that name in {predicted}")
        pairs += [(match, reference) for match in matches]
    if not pairs:
        raise InputError(f"{truth}: holds no mesh that pairs with {predicted}")
    if len(pairs) < len(guesses):
        note(f"{len(guesses) - len(pairs)} files in {predicted} have no truth and are not scored")
    return pairs


def _label_holders(folder: Path) -> list[Path]:
    meshes = find_meshes(folder)
    stems = {mesh.stem for mesh in meshes}
    lists = [
        p
        for p in folder.iterdir()
        if p.suffix.lower() in _LABEL_FILES
        and (p.stem not in stems or output_folder.read_record(p))
    ]
    return meshes + sorted(lists)
