"""The versions of saved models and runs, and how the earlier ones are read."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from meshseg.errors import InputError
from meshseg.settings import Settings, overridden

FORMAT_VERSION = 2
# Settings that version 1 does not store, with the values that it behaves by.
_ADDED_IN_2: dict[str, dict[str, Any]] = {
    "inputs": {"color_spread": False, "object_parts": False, "overlap": 1.5},
    "recipe": {"unvalidated_steps": 0, "averaged_share": 0.1},
}
_BOTH_PRESETS_OF_1: dict[str, Any] = {"augmentation": {"texture_dropout": 0.05}}
_PRESETS_OF_1: dict[str, dict[str, Any]] = {
    "small": _BOTH_PRESETS_OF_1
    | {"inputs": {"window_faces": 512}, "recipe": {"batch_windows": 8, "weight_decay": 0.05}},
    "base": _BOTH_PRESETS_OF_1,
    "paper": {},
}


def check_format(path: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{path}: has format {version}, from a newer meshseg; upgrade to open it")


def to_stored(settings: Settings) -> dict[str, Any]:
    """The settings in the earliest version that holds them: an old model keeps its fingerprint."""
    stored = asdict(settings)
    if overridden(settings, _ADDED_IN_2) != settings:
        return {"format_version": FORMAT_VERSION, "settings": stored}
    for section, added in _ADDED_IN_2.items():
        stored[section] = {k: v for k, v in stored[section].items() if k not in added}
    return {"format_version": 1, "settings": stored}


def from_stored(stored: Mapping[str, Any]) -> Settings:
    """The `settings` of a file of any version."""
    return overridden(overridden(Settings(), _ADDED_IN_2), stored)


def preset_of_version(preset: Settings, version: int) -> Settings:
    """`preset` as it was when runs had this version, so that their commands still resume them."""
    if version > 1:
        return preset
    return overridden(overridden(preset, _ADDED_IN_2), _PRESETS_OF_1[preset.preset])
