"""Everything that a training run can be told. Flags, YAML and the model file derive from these."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, Literal, TypeVar

from meshseg.errors import InputError
from meshseg.mesh.label_source import LabelSource
from meshseg_models.mamba.settings import MambaSettings
from meshseg_models.transformer.settings import TransformerSettings

ModelName = Literal["transformer", "mamba"]
PresetName = Literal["small", "base", "paper"]
Up = Literal["x", "y", "-y", "z", "none"]
Section = TypeVar("Section")


def require_positive(**values: float | None) -> None:
    for name, value in values.items():
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"{name} must be above 0, not {value}")


def _require_within(low: float, high: float, **values: float) -> None:
    for name, value in values.items():
        if not low <= value <= high:
            raise InputError(f"{name} must be from {low} to {high}, not {value}")


@dataclass(frozen=True)
class InputSettings:
    """What the network is shown."""

    features: Literal["local", "paper"] = "local"
    """`local` describes a face and its surroundings; `paper` gives positions in the tile."""
    shape: bool = True
    """Off leaves only colour in the `local` features."""
    appearance: bool = True
    """Use texture or vertex colours. Turned off when no training tile has either."""
    channels: Literal[3, 4] = 3
    """4 reads the atlas's fourth channel as a measurement, such as infrared."""
    texel_gradient: bool = True
    """Give each texel its local contrast as one more channel."""
    color_spread: bool = True
    """Add to the `local` features how colour varies around a face, and with height."""
    whole_objects: bool | None = None
    """One window a mesh, with distances along it. By default, for small meshes with no up."""
    object_parts: bool = True
    """With `whole_objects`, also describe the limb that a face is on, and its place along it."""
    max_texels: int = 32
    """A face with more texels keeps an even spread of this many."""
    window_faces: int | None = 256
    """Faces that the network sees together. null takes whole training tiles."""
    overlap: float = 1.2
    """Windows that a face is predicted in, on average, when a tile needs more than one."""
    faces_per_cluster: int = 64
    """Mean size of the transformer's clusters."""
    clusters: int | None = None
    """A fixed number of clusters in each window, in place of `faces_per_cluster`."""
    cell_length: float | None = 2.0
    """Side of the Mamba network's octree cells, in face lengths. null fits them to the window."""
    sample_spacing: float | None = None
    """Distance between the Mamba network's Poisson-disk samples. null makes faces the tokens."""

    def __post_init__(self) -> None:
        require_positive(
            max_texels=self.max_texels,
            faces_per_cluster=self.faces_per_cluster,
            clusters=self.clusters,
            cell_length=self.cell_length,
            sample_spacing=self.sample_spacing,
        )
        if not self.shape and not (self.appearance and self.features == "local"):
            raise InputError("inputs.shape can be off only with texture and `local` features")
        _require_within(1, 16, overlap=self.overlap)
        _require_within(1, 65_536, clusters=self.clusters or 1)
        if self.window_faces is not None:
            _require_within(16, math.inf, window_faces=self.window_faces)


@dataclass(frozen=True)
class AugmentationSettings:
    """Random changes to the training tiles and to each window."""

    recaptures: int = 16
    """Most copies of each tile to add, with other light, colour and height. Big data gets fewer."""
    tilt: float = 0.0
    """Largest rotation about each of the three axes, in degrees."""
    spin: bool = True
    """Mirror, and turn freely about the up axis, or about any axis when there is no up."""
    zoom: float = 1.2
    """Largest factor by which a window grows or shrinks."""
    noise: float = 0.0
    """Standard deviation of the noise on vertices, in the mesh's units."""
    color_jitter: float = 0.05
    """Strength of changes to brightness, contrast and tint."""
    texture_dropout: float = 0.01
    """Share of windows shown without texture, so that bare faces are labelled from geometry."""
    feature_noise: float | None = None
    """Hides and shifts features over whole windows. By default it falls as tiles get more."""

    def __post_init__(self) -> None:
        _require_within(0, 180, tilt=self.tilt)
        _require_within(1, 100, zoom=self.zoom)
        _require_within(0, math.inf, noise=self.noise, recaptures=self.recaptures)
        _require_within(0, 2, feature_noise=self.feature_noise or 0)
        _require_within(0, 1, color_jitter=self.color_jitter, texture_dropout=self.texture_dropout)


@dataclass(frozen=True)
class RecipeSettings:
    """The optimiser (AdamW), its schedule and the loss."""

    epochs: int = 60
    """Passes over the training faces, when neither --steps nor --minutes is given."""
    min_steps: int = 500
    """Steps taken however few the epochs come to."""
    batch_windows: int = 16
    """Windows a step, in each process."""
    learning_rate: float = 3e-3
    """At its peak."""
    final_learning_rate: float = 3e-5
    """Where the cosine decay ends."""
    warm_up: float = 0.03
    """Share of training over which the learning rate rises."""
    decay_until: float = 1.0
    """Share of training after which the cosine decay has ended."""
    milestones: tuple[float, ...] = ()
    """Shares of training at which the learning rate falls tenfold."""
    weight_decay: float | None = None
    """Decoupled, on weight matrices only. By default it falls as labelled faces get more."""
    gradient_clip: float | None = 1.0
    """Largest norm of the gradient."""
    class_weight_power: float = 0.5
    """A class weighs its frequency to the minus this power."""
    rare_class_power: float = 0.5
    """A face's chance to centre a window is its class's share of the tile to the minus this."""
    focal_gamma: float = 0.0
    """The focal loss's exponent; 0 is cross-entropy."""
    label_smoothing: float = 0.1
    """Share of each target spread over all classes."""
    average_weights: bool = True
    """Validate and save a moving average of the weights."""
    averaged_share: float = 0.4
    """About how far back that average reaches, as a share of the steps so far."""
    classifier_share: float | None = None
    """The face classifier's largest weight in a prediction. By default it falls with more data."""
    color_vote: float | None = None
    """The most that nearby faces of like colour sway a label. By default, on for scenes."""
    select_by: Literal[
        "area.miou", "area.oa", "area.mf1", "faces.miou", "faces.oa", "faces.mf1"
    ] = "area.miou"
    """The validation score that picks the model to keep."""
    validations: int = 20
    """Evenly spaced times at which to validate and to save a checkpoint."""
    unvalidated_steps: int = 3000
    """Validation starts at this step or half way, if sooner: an earlier best would be luck."""

    def __post_init__(self) -> None:
        require_positive(
            epochs=self.epochs,
            batch_windows=self.batch_windows,
            learning_rate=self.learning_rate,
            decay_until=self.decay_until,
            gradient_clip=self.gradient_clip,
            validations=self.validations,
        )
        _require_within(
            0,
            1,
            warm_up=self.warm_up,
            label_smoothing=self.label_smoothing,
            averaged_share=self.averaged_share,
            rare_class_power=self.rare_class_power,
            classifier_share=self.classifier_share or 0,
        )
        _require_within(0, 2, color_vote=self.color_vote or 0)
        _require_within(
            0,
            math.inf,
            final_learning_rate=self.final_learning_rate,
            weight_decay=self.weight_decay or 0,
            focal_gamma=self.focal_gamma,
            unvalidated_steps=self.unvalidated_steps,
        )


@dataclass(frozen=True)
class Settings:
    """A whole run."""

    model: ModelName = "mamba"
    """The network. If it is not given, the transformer's own settings or `paper` choose that."""
    preset: PresetName = "small"
    """Defaults for all other settings: `small` for a laptop, `base` for a GPU, or the `paper`'s."""
    steps: int | None = None
    """Train for this many steps. The result repeats exactly."""
    minutes: float | None = None
    """Train for this long."""
    seed: int = 0
    """Of the initial weights, the windows and their augmentation."""
    ignore: tuple[int, ...] = ()
    """Label ids to leave out, beside negative ids and those named unclassified or unlabelled."""
    up: Literal["auto", Up] = "auto"
    """The axis that points up; `none` for objects in any pose. `auto` reads it off the tiles."""
    scale: float = 1.0
    """Factor on all coordinates, such as 0.001 to read millimetres as metres."""
    unit_area: bool | None = None
    """Scale each mesh to an area of 1. By default, on for objects with no up and mixed sizes."""
    labels: LabelSource = field(default_factory=LabelSource)
    inputs: InputSettings = field(default_factory=InputSettings)
    augmentation: AugmentationSettings = field(default_factory=AugmentationSettings)
    recipe: RecipeSettings = field(default_factory=RecipeSettings)
    transformer: TransformerSettings = field(default_factory=TransformerSettings)
    mamba: MambaSettings = field(default_factory=MambaSettings)

    def __post_init__(self) -> None:
        require_positive(steps=self.steps, minutes=self.minutes, scale=self.scale)
        _require_within(0, 2**32 - 1, seed=self.seed)
        if self.steps is not None and self.minutes is not None:
            raise InputError("give --steps or --minutes, not both")
        if self.inputs.sample_spacing is not None and self.model != "mamba":
            raise InputError("inputs.sample_spacing is a setting of --model mamba")
        for name in ("classifier_share", "color_vote"):
            if getattr(self.recipe, name) and self.inputs.features != "local":
                raise InputError(f"recipe.{name} needs `local` features")


def overridden(settings: Section, changes: Mapping[str, Any]) -> Section:
    """A copy of `settings` with the values in the nested mapping `changes`."""
    assert is_dataclass(settings) and not isinstance(settings, type)
    known = {entry.name for entry in fields(settings)}
    values = {}
    for name, value in changes.items():
        if name not in known:
            raise InputError(f"{name}: no such setting")
        if is_dataclass(current := getattr(settings, name)):
            value = overridden(current, value)
        values[name] = tuple(value) if isinstance(value, list) else value
    try:
        return replace(settings, **values)
    except ValueError as error:
        raise InputError(str(error)) from error
