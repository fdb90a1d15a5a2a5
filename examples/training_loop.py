"""The examples' training loop, in plain PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from town_faces import Faces, town_faces

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def train_and_score(
    network: nn.Module,
    prepare: Callable[[Faces], tuple[Any, Tensor]],
    learning_rate: float,
    steps: int = 90,
    on_progress: Callable[[float], None] | None = None,
) -> None:
    """Train on three towns and score a fourth. `prepare` gives a town's inputs and labels."""
    *training, (unseen, truth) = (prepare(town_faces(seed, DEVICE)) for seed in range(4))
    network.to(DEVICE)
    optimizer = torch.optim.AdamW(network.parameters(), lr=learning_rate)
    for step in range(steps):
        if on_progress:
            on_progress(step / steps)
        inputs, labels = training[step % len(training)]
        loss = functional.cross_entropy(network(inputs), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        accuracy = (network.eval()(unseen).argmax(1) == truth).float().mean()
    print(f"Accuracy on an unseen town: {accuracy:.1%}")
