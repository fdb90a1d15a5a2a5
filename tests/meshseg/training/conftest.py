import pytest
import torch

from meshseg.distributed import World
from meshseg.settings import Settings
from meshseg.training.survey import survey


@pytest.fixture(scope="session")
def found(towns):
    return survey(towns, Settings(), World(torch.device("cpu")))
