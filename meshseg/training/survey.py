"""One read of every tile, for what training must know before it starts."""

import math
import statistics
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from meshseg.dataset import find_splits, hold_out
from meshseg.digest import digest_of, digest_of_arrays, digest_of_files
from meshseg.distributed import World
from meshseg.errors import InputError
from meshseg.formats import read_mesh
from meshseg.mesh.classes import ClassTable
from meshseg.mesh.leakage import colors_spell_labels
from meshseg.mesh.mesh import distinct_ids, required_labels
from meshseg.mesh.texels import has_appearance
from meshseg.preparation import geometry
from meshseg.preparation.orientation import up_axis
from meshseg.settings import Settings


@dataclass(frozen=True)
class TileFacts:
    path: Path
    digest: str  # of its files and of the labels as they were read
    label_counts: Counter[int]
    classes: ClassTable
    face_length: float
    area: float
    has_appearance: bool
    up: str


@dataclass(frozen=True)
class Survey:
    training: list[TileFacts]
    validation: list[TileFacts]
    held_out: bool  # whether the validation tiles were chosen here
    classes: ClassTable  # those that the model will tell apart
    ignored: list[int]

    @property
    def digest(self) -> str:
        splits = [[tile.digest for tile in tiles] for tiles in (self.training, self.validation)]
        return digest_of(splits, self.classes.ids)

    def labelled_faces(self, tile: TileFacts) -> int:
        return sum(tile.label_counts[class_id] for class_id in self.classes.ids)

    def class_counts(self) -> list[int]:
        return [sum(tile.label_counts[i] for tile in self.training) for i in self.classes.ids]

    def face_length(self, settings: Settings) -> float:
        """The usual length of a training face, in which all other lengths are measured."""

        def scaled(tile: TileFacts) -> float:
            factor = geometry.scale_of(tile.area, settings.scale, settings.unit_area)
            return tile.face_length * factor

        median = statistics.median_high(scaled(tile) for tile in self.training if tile.face_length)
        # Rounded, so that a tile more or less seldom changes it and the cache stays valid.
        length = 2 ** (round(4 * math.log2(median)) / 4)
        for tile in self.training + self.validation:
            if not settings.unit_area and geometry.units_differ(scaled(tile), length):
                raise InputError(
                    f"{tile.path}: its faces are {scaled(tile) / length:.3g} times as long as the "
                    "other tiles'; convert all to the same units, or pass --unit_area true"
                )
        return length

    def describe(self) -> str:
        def size(tiles: list[TileFacts]) -> str:
            return f"{len(tiles)} tiles ({sum(t.label_counts.total() for t in tiles):,} faces)"

        names = ", ".join(f"{entry.id} {entry.name}" for entry in self.classes)
        lines = [f"Training on {size(self.training)}, validating on {size(self.validation)}."]
        if self.training == self.validation:
            lines.append("With one tile, validation sees the training faces and scores too high.")
        elif self.held_out:
            for split, tiles in (("Training", self.training), ("Validation", self.validation)):
                lines.append(f"{split} tiles: {', '.join(tile.path.name for tile in tiles)}")
        lines.append(
            f"Classes: {names}. Ignored ids: {', '.join(map(str, self.ignored)) or 'none'}."
        )
        return "\n".join(lines)


def survey(data: Path, settings: Settings, world: World) -> Survey:
    splits = find_splits(data, settings.labels)
    paths = splits.get("train") or splits.get("all")
    if not paths:
        raise InputError(f"{data}: has no meshes in train/")
    held_out = "validate" not in splits
    train_paths, validation_paths = hold_out(paths) if held_out else (paths, splits["validate"])
    tiles = world.map(lambda path: _facts(path, settings), train_paths + validation_paths)
    training, validation = tiles[: len(train_paths)], tiles[len(train_paths) :]

    table = ClassTable.merged({str(tile.path): tile.classes for tile in tiles})
    present = {class_id for tile in tiles for class_id in tile.label_counts}
    ignored = table.ignored_ids(present, settings.ignore)
    for split, members in (("training", training), ("validation", validation)):
        if all(tile.label_counts.keys() <= set(ignored) for tile in members):
            raise InputError(f"{data}: every {split} face has an ignored label ({ignored})")

    if not any(tile.face_length for tile in training):
        raise InputError(f"{data}: no training face has an area")
    classes = table.covering(present - set(ignored))
    return Survey(training, validation, held_out, classes, ignored)


def _facts(path: Path, settings: Settings) -> TileFacts:
    mesh = read_mesh(path, settings.labels, textures=settings.inputs.appearance)
    labels = required_labels(mesh)
    if settings.inputs.appearance and colors_spell_labels(mesh):
        raise InputError(
            f"{path}: its vertex colours only spell its labels, so a model would learn nothing "
            "else; export it with its real colours, or pass --inputs.appearance false"
        )
    ids = distinct_ids(labels, mesh.name)
    counts = np.bincount(np.searchsorted(ids, labels))
    return TileFacts(
        path,
        digest_of(digest_of_files(mesh.files), digest_of_arrays([labels])),
        Counter(dict(zip(ids, counts.tolist(), strict=True))),
        mesh.classes,
        geometry.face_length(mesh),
        float(mesh.areas().sum()),
        has_appearance(mesh),
        up_axis(mesh),
    )
