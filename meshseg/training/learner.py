"""One training step, as a LightningModule."""

import copy
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from meshseg.distributed import World
from meshseg.errors import MeshsegError
from meshseg.migrations import FORMAT_VERSION
from meshseg.model import Model
from meshseg.prefetch import prefetched
from meshseg.preparation.augmentation import augment, feature_noise
from meshseg.preparation.batch import Batch
from meshseg.settings import RecipeSettings
from meshseg.training.sampling import Examples, WindowSampler
from meshseg_models.losses import focal_loss
from meshseg_models.mamba.network import MambaMeshSegNet

_STEPS_CUT_TOGETHER, _FACES_CUT_TOGETHER = 16, 1 << 19  # at most
_RAREST_FREQUENCY = 1e-3  # rarer classes weigh no more than this one would


@dataclass
class Status:
    """How far the run is. It is the same in every process, and is saved in checkpoints."""

    step: int = 0
    seconds: float = 0.0
    waiting_seconds: float = 0.0  # for data, in the first process
    losses: list[float] = field(default_factory=list)  # since the last validation
    history: list[dict[str, float]] = field(default_factory=list)  # a row for each validation


def learning_rate(recipe: RecipeSettings, progress: float) -> float:
    decayed = (1 - math.cos(math.pi * min(1, progress / recipe.decay_until))) / 2
    final = min(recipe.final_learning_rate, recipe.learning_rate)
    rate = recipe.learning_rate + decayed * (final - recipe.learning_rate)
    if progress < recipe.warm_up:
        rate *= 0.1 + 0.9 * progress / recipe.warm_up
    return rate * 0.1 ** sum(progress >= milestone for milestone in recipe.milestones)


def class_weights(counts: Sequence[int], power: float) -> Tensor:
    """Frequency to the minus `power`; 0 for a class with no training face."""
    frequencies = torch.tensor(counts) / sum(counts)
    return frequencies.clamp(min=_RAREST_FREQUENCY).pow(-power) * (frequencies > 0)


def adamw(module: nn.Module, weight_decay: float) -> torch.optim.AdamW:
    """Only weight matrices decay."""
    decayed: dict[bool, list[Tensor]] = {True: [], False: []}
    for name, parameter in module.named_parameters():
        decayed[parameter.dim() > 1 and name.endswith("weight")].append(parameter)
    groups: list[dict[str, Any]] = [
        {"params": decayed[True]},
        {"params": decayed[False], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, weight_decay=weight_decay, fused=True)


class Learner(LightningModule):
    """Trains `model`. `kept` is the one to validate and save: its moving average, or a copy."""

    alpha: Tensor

    def __init__(
        self, model: Model, sampler: WindowSampler, class_counts: Sequence[int], world: World
    ) -> None:
        super().__init__()
        self.model, self.kept = model.train(), copy.deepcopy(model).requires_grad_(False)
        self.sampler, self.world = sampler, world
        self.settings, self.recipe = model.settings, model.settings.recipe
        self.register_buffer("alpha", class_weights(class_counts, self.recipe.class_weight_power))
        self.status = Status()
        self.signalled = False  # this process was asked to stop
        self.terminated = False  # all processes know that one was
        self._started = 0.0

    @property
    def progress(self) -> float:
        """The share of training that is done."""
        if self.settings.minutes is not None:
            return min(1, self.status.seconds / (60 * self.settings.minutes))
        windows = self.recipe.epochs * len(self.sampler.epoch)
        steps = math.ceil(windows / (self.recipe.batch_windows * self.world.size))
        return self.status.step / (self.settings.steps or max(steps, self.recipe.min_steps))

    def window_numbers(self, step: int) -> range:
        first = (step * self.world.size + self.world.rank) * self.recipe.batch_windows
        return range(first, first + self.recipe.batch_windows)

    def train_dataloader(self) -> Iterator[Examples]:
        faces = self.recipe.batch_windows * self.sampler.window_faces
        steps = max(1, min(_STEPS_CUT_TOGETHER, _FACES_CUT_TOGETHER // faces))
        numbers = (
            [self.window_numbers(first + n) for n in range(steps)]
            for first in itertools.count(self.status.step, steps)
        )
        batches = itertools.chain.from_iterable(prefetched(self.sampler.examples, numbers, 1))
        while True:
            asked = time.perf_counter()
            examples = next(batches)
            self.status.waiting_seconds += time.perf_counter() - asked
            yield examples

    def configure_optimizers(self) -> torch.optim.Optimizer:
        assert self.recipe.weight_decay is not None
        return adamw(self.model.network, self.recipe.weight_decay)

    def configure_gradient_clipping(self, *args: Any, **kwargs: Any) -> None:
        # Lightning's own refuses a fused optimiser under mixed precision, even with no scaler.
        if self.recipe.gradient_clip:
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.recipe.gradient_clip)

    def on_train_start(self) -> None:
        self._started = time.monotonic() - self.status.seconds

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        seeds = np.random.SeedSequence([self.settings.seed, self.status.step, self.world.rank])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = learning_rate(self.recipe, self.progress)
        if isinstance(self.model.network, MambaMeshSegNet):
            self.model.network.set_progress(self.progress)

    def training_step(self, examples: Examples, batch_idx: int) -> Tensor:
        batch, targets = self._prepared(examples)
        recipe, seeds = self.recipe, examples.seeds
        strength = self.settings.augmentation.feature_noise
        noise = feature_noise(strength, seeds, len(self.model.feature_mean)) if strength else None
        total = focal_loss(
            self.model(batch, noise),
            targets,
            alpha=self.alpha,
            gamma=recipe.focal_gamma,
            label_smoothing=recipe.label_smoothing,
        ).sum()
        weight = self._agree(total.detach(), (self.alpha[targets] * (targets >= 0)).sum())
        # Gradients are averaged over the processes; this makes them those of the joined batch.
        return total * (self.world.size / weight)

    @torch.no_grad()
    def _prepared(self, examples: Examples) -> tuple[Batch, Tensor]:
        with torch.autocast(self.device.type, enabled=False):
            windows = augment(examples.windows, self.settings, examples.seeds)
        batch = self.model.batch(windows, seed=self.settings.seed + self.status.step)
        return batch, batch.to_tokens(examples.targets)

    def _agree(self, loss: Tensor, weight: Tensor) -> float:
        """Share what all processes must act on alike. Returns the joined batch's weight."""
        clock = (time.monotonic() - self._started) * self.world.is_first
        shared = torch.cat([loss[None], weight[None], loss.new_tensor([clock, self.signalled])])
        total, total_weight, self.status.seconds, signals = self.world.sum(shared).tolist()
        self.terminated = signals > 0
        if not math.isfinite(total):
            raise self.divergence()
        if total_weight > 0:
            self.status.losses.append(total / total_weight)
        return total_weight or 1.0

    def divergence(self) -> MeshsegError:
        return MeshsegError(
            f"the loss is not finite at step {self.status.step + 1}; the last good model, if one "
            "was saved, is untouched. Start a new run with a lower --recipe.learning_rate"
        )

    @torch.no_grad()
    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        with torch.enable_grad():
            super().optimizer_step(*args, **kwargs)
        self.status.step += 1
        share = self.recipe.averaged_share if self.recipe.average_weights else 0
        pull = 1 / (1 + share * (self.status.step - 1))
        kept, trained = self.kept.network, self.model.network
        torch._foreach_lerp_(list(kept.parameters()), list(trained.parameters()), pull)
        torch._foreach_copy_(list(self.kept.buffers()), list(self.model.buffers()))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["meshseg"] = {"format_version": FORMAT_VERSION, "status": asdict(self.status)}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.status = Status(**checkpoint["meshseg"]["status"])
