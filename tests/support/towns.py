"""Small synthetic data, and settings that train on it in a second or two."""

from meshseg import write_mesh
from meshseg.town import generate_town

TINY = {
    "inputs": {"window_faces": 512},
    "augmentation": {"feature_noise": 0.1, "recaptures": 2},
    "recipe": {"validations": 2, "batch_windows": 4, "learning_rate": 0.01},
    "transformer": {"width": 32, "depth": 2, "branch_width": 16},
    "mamba": {"widths": [32, 16, 16], "texture_width": 16},
}


def tiny(**sections):
    """`TINY` with more changes."""
    return {name: TINY.get(name, {}) | sections.get(name, {}) for name in TINY | sections}


def town(seed=0):
    return generate_town(seed, blocks=2)


def write_towns(folder, change=lambda mesh: mesh, splits=(("train", (0, 1)), ("validate", (2, 3)))):
    for split, seeds in splits:
        for seed in seeds:
            write_mesh(change(town(seed)), folder / split / f"town{seed}.ply")
    return folder
