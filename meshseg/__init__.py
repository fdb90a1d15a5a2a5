"""Label every face of a textured, non-manifold 3D mesh.

Each name is imported on first use, so that the command starts without torch.
"""

import gc
import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from meshseg.checking import check as check
    from meshseg.demonstration import demo as demo
    from meshseg.environment import info as info
    from meshseg.errors import InputError as InputError
    from meshseg.errors import MeshsegError as MeshsegError
    from meshseg.evaluation import evaluate as evaluate
    from meshseg.formats import read_mesh as read_mesh
    from meshseg.formats import write_mesh as write_mesh
    from meshseg.mesh.atlas import Atlas as Atlas
    from meshseg.mesh.label_source import LabelSource as LabelSource
    from meshseg.mesh.mesh import Mesh as Mesh
    from meshseg.model import Model as Model
    from meshseg.model import Prediction as Prediction
    from meshseg.model_file import load as load
    from meshseg.pictures import view as view
    from meshseg.prediction import predict as predict
    from meshseg.reproduction.job import reproduce as reproduce
    from meshseg.training.job import train as train

__version__ = "0.5.0"

_MODULES = {
    "Atlas": "mesh.atlas",
    "InputError": "errors",
    "LabelSource": "mesh.label_source",
    "Mesh": "mesh.mesh",
    "MeshsegError": "errors",
    "Model": "model",
    "Prediction": "model",
    "check": "checking",
    "demo": "demonstration",
    "evaluate": "evaluation",
    "info": "environment",
    "load": "model_file",
    "predict": "prediction",
    "read_mesh": "formats",
    "reproduce": "reproduction.job",
    "train": "training.job",
    "view": "pictures",
    "write_mesh": "formats",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'meshseg' has no attribute {name!r}")
    collecting = gc.isenabled()
    if collecting:  # otherwise another thread may have paused it, and is about to start it again
        gc.disable()  # importing torch makes many objects and no garbage, so searching is time lost
    try:
        return getattr(importlib.import_module(f"meshseg.{_MODULES[name]}"), name)
    finally:
        if collecting:
            gc.enable()


def __dir__() -> list[str]:
    return __all__
