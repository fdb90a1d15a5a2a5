"""What happens between steps: progress, validation, saving and stopping."""

import math
import signal
import statistics
import threading
from collections.abc import Sequence
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from rich.progress import Progress

from meshseg import model_file
from meshseg.console import note
from meshseg.errors import MeshsegError
from meshseg.preparation.tile import Tile
from meshseg.training.learner import Learner
from meshseg.training.run_folder import RunFolder
from meshseg.training.validation import selection_score, validate

_SECONDS_BETWEEN_CHECKPOINTS = 120


class Monitor(Callback):
    def __init__(
        self,
        learner: Learner,
        run: RunFolder,
        tiles: Sequence[Tile],
        ignored: Sequence[int],
        progress: Progress,
    ) -> None:
        self.learner, self.run, self.tiles, self.ignored = learner, run, tiles, ignored
        self.world, self.bar = learner.world, progress
        self.task = progress.add_task("Training", total=1)
        self.saved_at = 0.0  # seconds
        self.marks_passed = 0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        status = self.learner.status
        self.saved_at, self.marks_passed = status.seconds, self._marks()
        if threading.current_thread() is threading.main_thread():
            # In place of Lightning's handlers, which save nothing. It restores the caller's after.
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, self._on_signal)
        if status.step and self.world.is_first:
            note(f"Resuming at step {status.step}.")

    def _on_signal(self, number: int, frame: object) -> None:
        """Save and stop after the next step; at a second signal, die at once."""
        self.learner.signalled = True
        signal.signal(number, signal.SIG_DFL)

    def on_train_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        learner, status = self.learner, self.learner.status
        self.bar.update(self.task, completed=learner.progress, description=f"Step {status.step}")
        due, self.marks_passed = self._marks() > self.marks_passed, self._marks()
        overdue = status.seconds > self.saved_at + _SECONDS_BETWEEN_CHECKPOINTS
        if not (due or overdue or learner.terminated):
            return
        if not all(parameter.isfinite().all() for parameter in learner.parameters()):
            raise learner.divergence()
        if due and learner.progress < 0.5 and status.step < learner.recipe.unvalidated_steps:
            self.world.once(self._record_unvalidated)
            status.losses = []
        elif due:
            self._validate()
        if learner.progress >= 1:
            self.world.once(self.run.finish)
            trainer.should_stop = True
            return
        self.world.gather(lambda: self.run.save_checkpoint(trainer))
        self.saved_at = status.seconds
        if learner.terminated:
            raise MeshsegError(f"stopped at step {status.step}; run the same command to resume")

    def _marks(self) -> int:
        return math.floor(self.learner.progress * self.learner.recipe.validations)

    def _record_unvalidated(self) -> None:
        """The first validation replaces this model, whatever it scores."""
        learner, status = self.learner, self.learner.status
        model_file.save(learner.kept, self.run.model)
        loss = statistics.fmean(status.losses or [0])
        note(f"{learner.progress:4.0%}  step {status.step}  loss {loss:.3f}")

    def _validate(self) -> None:
        learner, status = self.learner, self.learner.status
        scores = validate(learner.kept, self.tiles, self.ignored, self.world)
        row = {
            "step": status.step,
            "progress": learner.progress,
            "seconds": status.seconds,
            "waiting_seconds": status.waiting_seconds,
            "loss": statistics.fmean(status.losses or [0]),
            "faces": sum(entry["support"] for entry in scores["faces"]["classes"]),
            **{name: scores["area"][name] for name in ("oa", "miou", "mf1")},
            "score": selection_score(scores, learner.recipe),
        }
        best = all(row["score"] >= earlier["score"] for earlier in status.history)
        status.history.append(row)
        status.losses = []
        self.world.once(lambda: self._record(row, best))

    def _record(self, row: dict[str, float], best: bool) -> None:
        if best or not self.run.model.exists():
            model_file.save(self.learner.kept, self.run.model)
        self.run.write_history(self.learner.status.history)
        kept = "  (kept)" if best else ""
        note(
            f"{row['progress']:4.0%}  step {row['step']}  loss {row['loss']:.3f}  validation by "
            f"area: OA {row['oa']:.1%}  mIoU {row['miou']:.1%}  mF1 {row['mf1']:.1%}{kept}"
        )
