"""The three starting points for each network's settings."""

from typing import Any

from meshseg.settings import ModelName, PresetName, Settings, overridden

Changes = dict[str, Any]

_SMALL: Changes = {
    "transformer": {
        "width": 64,
        "depth": 3,
        "heads": 2,
        "branch_width": 64,
        "texture_heads": 4,
        "dropout": 0.0,
        "neighbour_mixing": True,
    },
    "mamba": {
        "widths": (64, 64, 32),
        "state": 4,
        "expansion": 1,
        "mlp_ratio": 2,
        "texture_heads": 4,
        "texture_width": 32,
        "neighbour_mixing": True,
    },
}

_BASE: Changes = {
    "inputs": {"window_faces": 2048, "faces_per_cluster": 128, "max_texels": 64},
    "recipe": {"epochs": 200, "min_steps": 3000},
    "transformer": {"width": 128, "depth": 6, "dropout": 0.1},
    "mamba": {"widths": (128, 128, 64), "state": 16, "expansion": 2, "texture_width": 64},
}

_BASE_OF: dict[ModelName, Changes] = {
    "transformer": {"recipe": {"learning_rate": 1e-3}},  # six blocks do not train at `small`'s rate
    "mamba": {},
}

_EITHER_PAPER: Changes = {
    "inputs": {
        "features": "paper",
        "whole_objects": False,
        "object_parts": False,
        "color_spread": False,
        "texel_gradient": False,
        "max_texels": 128,
        "window_faces": None,
        "overlap": 1.5,
        "clusters": 300,
        "cell_length": None,
    },
    "augmentation": {
        "recaptures": 0,
        "spin": False,
        "zoom": 1.0,
        "color_jitter": 0.0,
        "texture_dropout": 0.0,
        "feature_noise": 0.0,
    },
    "recipe": {
        "min_steps": 0,
        "warm_up": 0.0,
        "gradient_clip": None,
        "rare_class_power": 0.0,
        "classifier_share": 0.0,
        "color_vote": 0.0,
        "label_smoothing": 0.0,
        "average_weights": False,
        "validations": 200,
        "unvalidated_steps": 0,
        "averaged_share": 0.1,
        "weight_decay": 0.05,
    },
}

_PAPERS: dict[ModelName, Changes] = {
    "transformer": {
        "augmentation": {"tilt": 45.0, "zoom": 2.0, "noise": 0.01},
        "recipe": {
            "epochs": 200,
            "batch_windows": 1,
            "learning_rate": 1e-4,
            "final_learning_rate": 1e-6,
            "decay_until": 0.5,
            "weight_decay": 0.01,
            "class_weight_power": 0.0,
            "select_by": "faces.mf1",
        },
    },
    "mamba": {
        "inputs": {"sample_spacing": 0.4},
        "recipe": {
            "epochs": 600,
            "batch_windows": 2,
            "learning_rate": 1.5e-3,
            "final_learning_rate": 1.5e-3,
            "milestones": (360 / 600, 560 / 600),
            "focal_gamma": 2.0,
        },
    },
}


def preset_settings(model: ModelName = Settings.model, preset: PresetName = "small") -> Settings:
    """The settings of `preset`. The networks' own defaults are their papers'."""
    layers = {
        "small": [_SMALL],
        "base": [_SMALL, _BASE, _BASE_OF[model]],
        "paper": [_EITHER_PAPER, _PAPERS[model]],
    }
    settings = Settings(model=model, preset=preset)
    for changes in layers[preset]:
        settings = overridden(settings, changes)
    return settings


def implied_model(changes: Changes) -> ModelName:
    """The network for settings that name none."""
    clusters = {"clusters", "faces_per_cluster"} & changes.get("inputs", {}).keys()
    if clusters or "transformer" in changes or changes.get("preset") == "paper":
        return "transformer"
    return Settings.model
