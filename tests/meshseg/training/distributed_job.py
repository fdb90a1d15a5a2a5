"""What each process of test_distributed.py runs, in the folder that it names."""

import os
import sys
from pathlib import Path
from unittest import mock

import torch

import meshseg
from meshseg.training.learner import Learner
from tests.support.towns import tiny

STEPS = 3


def gradients(data, run, windows):
    """Each step's gradients, and how many labelled faces this process had in it."""
    steps, labelled = [], []
    training_step = Learner.training_step

    def counting_step(self, examples, index):
        if self.status.step == 1:  # the second window of the joined batch loses its labels
            place = 1 - self.world.rank * windows
            if place < windows:
                examples.targets.split(examples.windows.sizes)[place].fill_(-1)
        labelled.append(int((examples.targets >= 0).sum()))
        return training_step(self, examples, index)

    def record(self, optimizer):
        steps.append(torch.cat([p.grad.flatten() for p in self.model.network.parameters()]))

    # With a tiny rate the weights stay equal, so every step's gradients can be compared.
    config = tiny(recipe={"batch_windows": windows, "learning_rate": 1e-9})
    with mock.patch.multiple(Learner, training_step=counting_step, on_before_optimizer_step=record):
        meshseg.train(data, run, config=config, steps=STEPS, device="cpu")
    return torch.stack(steps), labelled


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    rank = os.environ.get("RANK") or os.environ["SLURM_PROCID"]
    torch.save(gradients(folder / "data", folder / "run", 1), folder / f"rank{rank}.pt")
    try:
        meshseg.predict(folder / "run", folder / "tiles", folder / "out", device="cpu")
    except meshseg.MeshsegError as error:
        (folder / f"error{rank}.txt").write_text(str(error))
