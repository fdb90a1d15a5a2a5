from unittest import mock

import pytest

import meshseg
from meshseg.cli import main
from tests.support.towns import TINY, write_towns


@pytest.fixture(scope="session", autouse=True)
def cpu_by_default():
    """Thresholds here are for float32. Tests that take `device` name the GPU themselves."""
    with mock.patch("meshseg.distributed.default_device", return_value="cpu"):
        yield


@pytest.fixture(scope="session")
def towns(tmp_path_factory):
    """A data folder that no test changes."""
    return write_towns(tmp_path_factory.mktemp("towns"))


@pytest.fixture(scope="session")
def model_path(towns, tmp_path_factory):
    run = tmp_path_factory.mktemp("run")
    meshseg.train(towns, run, config=TINY, steps=80)
    return run / "model.safetensors"


@pytest.fixture(scope="session")
def model(model_path):
    return meshseg.load(model_path)


@pytest.fixture
def tuned(towns, tmp_path_factory):
    """Fine-tunes a model for one step, with these changes to its recipe."""

    def tune(source, **recipe):
        run = tmp_path_factory.mktemp("tuned")
        return meshseg.train(towns, run, from_model=source, steps=1, recipe=recipe)

    return tune


@pytest.fixture
def command(capsys):
    """Runs `meshseg ...`, and gives its status, standard output and standard error."""

    def run(*words):
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return run
