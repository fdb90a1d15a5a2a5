"""The model file: weights in safetensors, and everything else as JSON in its header."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from meshseg.atomic import atomic_write
from meshseg.digest import digest_of, digest_of_arrays
from meshseg.distributed import choose_device
from meshseg.errors import InputError
from meshseg.mesh.classes import ClassTable
from meshseg.migrations import check_format, from_stored, to_stored
from meshseg.model import Model

FILE_NAME = "model.safetensors"


def _description(model: Model) -> dict[str, Any]:
    return {
        **to_stored(model.settings),
        "classes": model.classes.to_list(),
        "face_length": model.face_length,
    }


def fingerprint(model: Model) -> str:
    weights = digest_of_arrays(tensor.cpu().numpy() for tensor in model.state_dict().values())
    return digest_of(_description(model), weights)


def save(model: Model, path: Path) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()}
    with atomic_write(path) as file:
        file.write(safetensors.torch.save(tensors, {"meshseg": json.dumps(_description(model))}))


def load(path: str | Path, device: str | torch.device | None = None) -> Model:
    """Open a model file, or a run folder's, on `device` (default: the GPU, if there is one).

    Nothing in the file is run as code.
    """
    path = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
    if not path.is_file():
        raise InputError(f"{path}: no such model file")
    try:
        with safetensors.safe_open(path, "pt") as file:
            description = json.loads((file.metadata() or {})["meshseg"])
        check_format(path, description["format_version"])
        tensors = safetensors.torch.load_file(path)
        with torch.random.fork_rng(devices=[]):  # the caller's random numbers stay as they were
            model = Model(
                from_stored(description["settings"]),
                ClassTable.from_list(description["classes"]),
                description["face_length"],
                len(tensors["feature_mean"]),
                len(tensors.get("classifier.feature_mean", ())),
            )
        model.load_state_dict(tensors)
    except InputError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path}: is not a whole meshseg model ({cause})") from error
    return model.to(choose_device(device)).eval()
