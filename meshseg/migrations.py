"""The versions of saved models and runs, and how the earlier ones are read."""

import functools
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from meshseg.errors import InputError
from meshseg.settings import PresetName, Settings, overridden

FORMAT_VERSION = 5
# For each earlier version, latest first: the settings that the next one added, with the values that
# it behaves by.
_MISSING: dict[int, dict[str, dict[str, Any]]] = {
    4: {"recipe": {"color_vote": 0.0}},
    3: {"recipe": {"classifier_share": 0.0}},
    2: {"augmentation": {"recaptures": 0}, "recipe": {"rare_class_power": 0.0}},
    1: {
        "inputs": {"color_spread": False, "object_parts": False, "overlap": 1.5},
        "recipe": {"unvalidated_steps": 0, "averaged_share": 0.1},
    },
}
# And the other values in which its presets differ from the next version's.
_PRESETS: dict[tuple[int, PresetName], dict[str, Any]] = {
    (2, "small"): {"recipe": {"weight_decay": 0.2}, "transformer": {"branch_width": 32}},
    (2, "base"): {"recipe": {"learning_rate": 1e-3, "weight_decay": 0.05, "averaged_share": 0.1}},
    (1, "small"): {
        "inputs": {"window_faces": 512},
        "augmentation": {"texture_dropout": 0.05},
        "recipe": {"batch_windows": 8, "weight_decay": 0.05},
    },
    (1, "base"): {"augmentation": {"texture_dropout": 0.05}},
}


def check_format(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{path}: has format {version}, from a newer meshseg; upgrade to open it")


def to_stored(settings: Settings) -> dict[str, Any]:
    """The settings in the earliest version that holds them: an old model keeps its fingerprint."""
    stored, version = asdict(settings), FORMAT_VERSION
    for earlier, missing in _MISSING.items():
        if overridden(settings, missing) != settings:
            break
        version = earlier
        for section, names in missing.items():
            stored[section] = {k: v for k, v in stored[section].items() if k not in names}
    return {"format_version": version, "settings": stored}


def from_stored(stored: Mapping[str, Any]) -> Settings:
    """The `settings` of a file of any version."""
    return functools.reduce(overridden, [*_MISSING.values(), stored], Settings())


def preset_of_version(preset: Settings, version: int) -> Settings:
    """`preset` as it was when runs had this version, so that their commands still resume them."""
    for earlier, missing in _MISSING.items():
        if version <= earlier:
            changed = _PRESETS.get((earlier, preset.preset), {})
            preset = overridden(overridden(preset, missing), changed)
    return preset
