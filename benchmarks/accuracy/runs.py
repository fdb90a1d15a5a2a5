"""One run: train a network or the forest, and score it on the held-out tiles."""

import json
import time
from collections.abc import Callable, Mapping, Sequence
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
    def read(cls, folder: Path) -> "Data":
        found = survey(folder, Settings(), World(torch.device("cpu")))
        scored = {"validate": [tile.path for tile in found.validation]}
        if test := find_splits(folder).get("test"):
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
            outcome[split] = _scores(dict.fromkeys(tiles, label), data.found)
        return outcome
    labellers, trainings = {}, []
    for fold in data.folds:
        label, training = _trained(run, fold, fold.folder.parent)
        labellers |= dict.fromkeys(fold.scored["test"], label)
        trainings.append(training)
    outcome |= {"training": trainings[0], "later_folds": trainings[1:]}
    return outcome | {"held_out": _scores(labellers, data.found)}


def _trained(run: Run, data: Data, out: Path) -> tuple[Labeller, dict[str, Any]]:
    return _forest(run, data) if run.method == "forest" else _network(run, data, out)


def _network(run: Run, data: Data, out: Path) -> tuple[Labeller, dict[str, Any]]:
    folder, device = RunFolder(out / run.name), choose_device()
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


def _scores(labellers: Mapping[Path, Labeller], found: Survey) -> dict[str, Any]:
    confusion, tables = Confusion(), {}
    for path, label in labellers.items():
        mesh = meshseg.read_mesh(path)
        confusion.add(required_labels(mesh), label(mesh), mesh.areas())
        tables[mesh.name] = mesh.classes
    classes = ClassTable.merged(tables)
    scores = confusion.scores(classes, classes.ignored_ids(confusion.ids(), found.ignored))
    return {
        weighting: {key: values[key] for key in ("oa", "miou", "mf1")}
        | {"iou": {row["name"]: row["iou"] for row in values["classes"]}}
        for weighting, values in scores.items()
    }
