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
from meshseg.settings import Settings, overridden

_AGREEING_SHARE = 0.7
_SIZE_SPREAD = 4
_TILE_NOISE, _OBJECT_NOISE, _FEW_TILES = 0.5, 0.1, 16
_MOST_RECAPTURED_FACES, _MOST_RECAPTURED_TILES = 6_000_000, 1000
_LARGEST_OBJECT = 8192  # faces
_WHOLE_TILE_MARGIN = 1.5  # tiles this much larger than the largest trained on still go in whole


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

    def recaptures(self, settings: Settings) -> int:
        """Of each training tile. Much data has its own variety, and copies would fill the disk."""
        faces = sum(tile.label_counts.total() for tile in self.training)
        room = min(_MOST_RECAPTURED_FACES // faces, _MOST_RECAPTURED_TILES // len(self.training))
        return min(settings.augmentation.recaptures, room)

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


def settled(settings: Settings, found: Survey) -> Settings:
    """`settings` with all that was left to the data filled in, and unused branches turned off."""
    inputs = settings.inputs
    wanted = settings.model == "mamba" or settings.transformer.texture != "none"
    appearance = inputs.appearance and wanted and any(t.has_appearance for t in found.training)
    largest = max(tile.label_counts.total() for tile in found.training)
    ((up, votes),) = Counter(tile.up for tile in found.training).most_common(1)
    up = up if votes >= _AGREEING_SHARE * len(found.training) else "none"
    up = up if settings.up == "auto" else settings.up
    lengths = [tile.face_length for tile in found.training if tile.face_length]
    mixed_sizes = up == "none" and max(lengths) > _SIZE_SPREAD * min(lengths)
    whole = inputs.whole_objects
    if whole is None:
        whole = up == "none" and largest <= _LARGEST_OBJECT
    window, batch = inputs.window_faces, settings.recipe.batch_windows
    whole_tile = max(16, int(_WHOLE_TILE_MARGIN * largest))
    if whole and window is not None and window < whole_tile:  # a step keeps its size in faces
        window, batch = whole_tile, max(min(batch, 2), batch * window // largest)
    recapturable = inputs.features == "local" and not whole and (appearance or up != "none")
    recaptures = settings.augmentation.recaptures if recapturable else 0
    noise = settings.augmentation.feature_noise
    if noise is None:  # it guards against learning the tiles by heart, which few tiles invite
        most = _OBJECT_NOISE if whole and inputs.object_parts else _TILE_NOISE
        noise = round(most * min(1, math.sqrt(_FEW_TILES / len(found.training))), 3)
    changes: dict = {
        "up": up,
        "unit_area": mixed_sizes if settings.unit_area is None else settings.unit_area,
        "inputs": {
            "appearance": appearance,
            "whole_objects": whole,
            "window_faces": window or whole_tile,
        },
        "augmentation": {"feature_noise": noise, "recaptures": recaptures},
        "recipe": {"batch_windows": batch},
    }
    if not appearance:
        changes |= {"transformer": {"texture": "none"}, "mamba": {"texture_heads": 0}}
    if inputs.sample_spacing is not None:  # a sample has one colour and no edges
        changes["mamba"] = {"texture_heads": 0, "neighbour_mixing": False}
    return overridden(settings, changes)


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
