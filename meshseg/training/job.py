"""`train`, from settings and a data folder to a finished run."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from meshseg import model_file
from meshseg.allocator import keep_freed_memory
from meshseg.configuration import Changes, gathered_changes
from meshseg.console import note, progress_bar
from meshseg.distributed import World, join_world
from meshseg.errors import InputError
from meshseg.migrations import preset_of_version
from meshseg.model import Model
from meshseg.preparation.tile import TileSettings
from meshseg.presets import implied_model, preset_settings
from meshseg.settings import Settings, overridden
from meshseg.training.cache import cached_tiles
from meshseg.training.classifier_fit import fit_classifier
from meshseg.training.fitting import fit
from meshseg.training.learner import Learner
from meshseg.training.monitor import Monitor
from meshseg.training.run_folder import RunFolder
from meshseg.training.sampling import WindowSampler
from meshseg.training.settling import recaptures_of, settled
from meshseg.training.start import adopt_weights, fresh_model
from meshseg.training.survey import Survey, survey

# What describes a run or its data, and so is not inherited when fine-tuning.
_OF_THE_RUN = ("steps", "minutes", "seed", "ignore", "scale", "labels")
_MOST_INHERITED_DECAY = 0.2  # more would erase the given weights within a thousand steps


def train(
    data: str | Path,
    out: str | Path,
    *,
    config: str | Path | Mapping[str, Any] | None = None,
    from_model: Model | str | Path | None = None,
    cache: str | Path | None = None,
    device: str | None = None,
    **settings: Any,
) -> Model:
    """Train on the folder `data`, or resume, and return the best model, `out/model.safetensors`.

    Args:
        config: A YAML file, or a nested mapping, of settings that differ from the preset's.
        from_model: A model, or its file, to fine-tune; the classes may be new.
        cache: A folder for prepared tiles that runs can share. The default is `out/cache`.
        device: Such as `cpu` or `cuda:1`. The default is the GPU, if there is one.
        settings: Fields of `meshseg.settings.Settings`, which outrank `config`: `model="mamba"`,
            `preset="paper"`, `steps=100`, `minutes=5`, `seed=1`, `recipe={"epochs": 10}`.
    """
    keep_freed_memory()
    source = (
        model_file.load(from_model, "cpu") if isinstance(from_model, str | Path) else from_model
    )
    run = RunFolder(Path(out))
    wanted = _resolved(gathered_changes(config, settings), source, run.format_version())
    world = join_world(device)
    found = survey(Path(data), wanted, world)
    facts = {
        "data": found.digest,
        "from": source and model_file.fingerprint(source),
        "processes": world.size,
    }
    chosen, lock = settled(wanted, found), run.lock()
    length = found.face_length(chosen)
    try:
        if world.once(lambda: run.claim(lock, wanted, facts)):
            world.once(lambda: note(f"{run.path}: this run has already finished."))
        else:
            world.once(lambda: note(found.describe() + _choices(chosen, length, world)))
            _train(chosen, found, source, run, Path(cache or run.path / "cache"), world)
            world.once(lambda: note(f"The best model is {run.model}"))
    finally:
        lock.release()
    return model_file.load(run.model, world.device)


def _choices(settings: Settings, face_length: float, world: World) -> str:
    size = ", with each mesh scaled to an area of 1" if settings.unit_area else ""
    return f"\nUp: {settings.up}. Face length: {face_length:.3g}{size}. Device: {world.device}."


def _resolved(changes: Changes, source: Model | None, version: int) -> Settings:
    choice = {name: changes[name] for name in ("model", "preset") if name in changes}
    if source is None:
        choice.setdefault("model", implied_model(changes) if version > 1 else "transformer")
        return overridden(preset_of_version(preset_settings(**choice), version), changes)
    for name, value in choice.items():
        if value != getattr(source.settings, name):
            raise InputError(f"--from keeps its model's --{name}, {getattr(source.settings, name)}")
    defaults = {name: getattr(Settings(), name) for name in _OF_THE_RUN}
    defaults["up"] = "none" if source.settings.up == "none" else "auto"
    inherited = replace(source.settings, **defaults)
    if version > 2 and (source.settings.recipe.weight_decay or 0) > _MOST_INHERITED_DECAY:
        inherited = overridden(inherited, {"recipe": {"weight_decay": _MOST_INHERITED_DECAY}})
    return overridden(inherited, changes)


def _train(
    settings: Settings,
    found: Survey,
    source: Model | None,
    run: RunFolder,
    cache: Path,
    world: World,
) -> None:
    tile_settings = TileSettings.of(settings, found.face_length(settings))
    recaptures = recaptures_of(settings, found, world.size)
    wanted = [(tile, recaptures) for tile in found.training] + [(t, 0) for t in found.validation]
    tiles = cached_tiles(wanted, settings.labels, tile_settings, cache, world)
    training = tiles[: len(found.training)]
    validation = [tile for (tile,) in tiles[len(found.training) :]]
    labelled = [found.labelled_faces(tile) for tile in found.training]
    sampler = WindowSampler(training, labelled, found.classes.ids, settings)
    model = fresh_model(settings, found, sampler)
    if source is not None:
        adopt_weights(model, source)
    seconds = 0.0
    if model.classifier is not None and not world.once(run.checkpoint.exists):
        seconds = fit_classifier(model.classifier, sampler, found, settings, world)
    learner = Learner(model, sampler, found.class_counts(), world)
    learner.status.seconds = seconds  # a checkpoint brings its own
    with progress_bar(world.is_first) as progress:
        fit(learner, Monitor(learner, run, validation, found.ignored, progress), run.checkpoint)
