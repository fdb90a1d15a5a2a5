"""One run: train a network or the forest, and score it on the held-out tiles."""

import json
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

import meshseg
from benchmarks.accuracy.folds import write_folds
from meshseg.dataset import find_splits
from meshseg.digest import digest_of, digest_of_files
from meshseg.distributed import World, choose_device
from meshseg.mesh.classes import ClassTable
from meshseg.mesh.mesh import required_labels
from meshseg.migrations import FORMAT_VERSION
from meshseg.presets import preset_settings
from meshseg.scores import Confusion
from meshseg.settings import Settings, overridden
from meshseg.training.run_folder import RunFolder
from meshseg.training.survey import Survey, survey

Inputs = Literal["both", "geometry", "texture"]
Labeller = Callable[[meshseg.Mesh], np.ndarray]
_ABLATIONS: dict[Inputs, dict[str, Any]] = {
    "both": {},
    "geometry": {"inputs": {"appearance": False}},
    "texture": {"inputs": {"shape": False}},
}


@dataclass(frozen=True)
class Data:
    folder: Path
    found: Survey
    scored: dict[str, list[Path]]  # validate, and test if there is one
    digest: str
    folds: tuple["Data", ...] = ()  # if there are any, only their test tiles are scored

    @classmethod
    def read(cls, folder: Path, with_test: bool = True) -> "Data":
        found = survey(folder, Settings(), World(torch.device("cpu")))
        scored = {"validate": [tile.path for tile in found.validation]}
        if test := find_splits(folder).get("test") if with_test else None:
            scored["test"] = test
        digests = [digest_of_files(meshseg.read_mesh(path).files) for path in test or ()]
        return cls(folder, found, scored, digest_of(found.digest, digests))

    def folded(self, count: int, out: Path) -> "Data":
        """For cross-validation over the training and validation tiles."""
        tiles = sorted({tile.path for tile in (*self.found.training, *self.found.validation)})
        folds = tuple(map(Data.read, write_folds(tiles, count, out)))
        return replace(self, folds=folds, digest=digest_of(self.found.digest, count))

    @property
    def textured(self) -> bool:
        return any(tile.has_appearance for tile in self.found.training)


@dataclass(frozen=True)
class Run:
    method: str  # a network, or "forest"
    inputs: Inputs
    seed: int
    minutes: float | None = None
    steps: int | None = None

    @property
    def name(self) -> str:
        return f"{self.method}-{self.inputs}-seed{self.seed}"

    @property
    def changes(self) -> dict[str, Any]:
        """To a network's `small` preset."""
        length = {"minutes": self.minutes, "steps": self.steps}
        return {"model": self.method, "seed": self.seed, **length, **_ABLATIONS[self.inputs]}

    def digest(self, data: Data) -> str:
        """Of what decides the outcome, the preset included."""
        if self.method == "forest":
            return digest_of(data.digest, asdict(self))
        preset = preset_settings(self.changes["model"])
        return digest_of(data.digest, asdict(overridden(preset, self.changes)))


def plan(
    models: Sequence[str], seeds: Sequence[int], ablations: bool, textured: bool, **length: Any
) -> list[Run]:
    """Every run. Ablations take the first seed."""
    whole: Inputs = "both" if textured else "geometry"
    runs = [Run(model, whole, seed, **length) for seed in seeds for model in models]
    runs.append(Run("forest", whole, seeds[0]))
    if ablations and textured:
        for model in models:
            runs += [
                Run(model, "geometry", seeds[0], **length),
                Run(model, "texture", seeds[0], **length),
            ]
        runs += [Run("forest", "geometry", seeds[0]), Run("forest", "texture", seeds[0])]
    return list(dict.fromkeys(runs))


def perform(run: Run, data: Data, out: Path, threads: int) -> dict[str, Any]:
    torch.set_num_threads(threads)
    outcome = {**asdict(run), "threads": torch.get_num_threads()}
    if not data.folds:
        label, outcome["training"] = _trained(run, data, out)
        for split, tiles in data.scored.items():
            outcome[split] = _scores([(label, tiles)], data.found)
        return outcome
    trainings = []

    def of_fold(fold: Data) -> tuple[Labeller, list[Path]]:
        label, training = _trained(run, fold, fold.folder.parent)
        trainings.append(training)
        return label, fold.scored["test"]

    scores = _scores(map(of_fold, data.folds), data.found)
    return outcome | {"training": trainings[0], "later_folds": trainings[1:], "held_out": scores}


def _trained(run: Run, data: Data, out: Path) -> tuple[Labeller, dict[str, Any]]:
    return _forest(run, data) if run.method == "forest" else _network(run, data, out)


def _network(run: Run, data: Data, out: Path) -> tuple[Labeller, dict[str, Any]]:
    folder, device = RunFolder(out / run.name), choose_device()
    if folder.format_version() < FORMAT_VERSION:  # it would resume with that version's defaults
        raise meshseg.InputError(f"{folder.path}: is from an earlier meshseg; give a new --out")
    model = meshseg.train(data.folder, folder.path, cache=out / "cache", **run.changes)
    last = json.loads(folder.history.read_bytes())[-1]
    return lambda mesh: model.predict(mesh).labels, {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "steps": last["step"],
        "seconds": last["seconds"],
        "classifier_share": 0 if model.classifier is None else float(model.classifier.share),
        "vote_strength": float(model.vote_strength or 0),
        "settings": asdict(model.settings),
    }


def _forest(run: Run, data: Data) -> tuple[Labeller, dict[str, Any]]:
    from benchmarks.accuracy.forest import Forest

    started = time.perf_counter()
    forest = Forest(data.found, run.inputs, run.seed, torch.get_num_threads())
    seconds = time.perf_counter() - started
    return forest.label, {"device": "cpu", "seconds": seconds, **forest.facts}


def _scores(parts: Iterable[tuple[Labeller, list[Path]]], found: Survey) -> dict[str, Any]:
    """Pooled over `parts`: each is a labeller and the tiles to give it."""
    confusion, tables = Confusion(), {}
    for label, tiles in parts:
        for mesh in map(meshseg.read_mesh, tiles):
            confusion.add(required_labels(mesh), label(mesh), mesh.areas())
            tables[mesh.name] = mesh.classes
    classes = ClassTable.merged(tables)
    scores = confusion.scores(classes, classes.ignored_ids(confusion.ids(), found.ignored))
    return {
        weighting: {key: values[key] for key in ("oa", "miou", "mf1")}
        | {"iou": {row["name"]: row["iou"] for row in values["classes"]}}
        for weighting, values in scores.items()
    }
