"""The folder of one training run. It belongs to one configuration and one set of tiles for good."""

import json
import pickle
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from filelock import FileLock, Timeout
from lightning.pytorch import Trainer
from lightning.pytorch.plugins import CheckpointIO

from meshseg import model_file
from meshseg.atomic import atomic_write
from meshseg.errors import InputError, MeshsegError
from meshseg.migrations import FORMAT_VERSION, check_format, from_stored
from meshseg.settings import Settings

_CHANGED = {"data": "the tiles have changed", "from": "--from is another model"}


class _Run(NamedTuple):
    format_version: int
    identity: dict[str, Any]


class SafeCheckpoints(CheckpointIO):
    """Written atomically, and read as tensors and plain values only."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        with atomic_write(Path(path)) as file:
            torch.save(checkpoint, file)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        try:
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
            version = checkpoint["meshseg"]["format_version"]
        except (pickle.UnpicklingError, RuntimeError, OSError, EOFError, LookupError) as error:
            raise InputError(
                f"{path}: is damaged, or not a meshseg checkpoint; delete it to start the run again"
            ) from error
        check_format(path, version)
        return checkpoint

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / model_file.FILE_NAME

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.ckpt"

    @property
    def history(self) -> Path:
        return self.path / "history.json"

    @property
    def curves(self) -> Path:
        return self.path / "curves.png"

    @property
    def _identity(self) -> Path:
        return self.path / "run.json"

    @property
    def _finished(self) -> Path:
        return self.path / ".finished"

    def lock(self) -> FileLock:
        """A lock, not yet held, that keeps a second command out. It dies with its process."""
        return FileLock(self.path / ".lock", timeout=0)

    def claim(self, lock: FileLock, settings: Settings, facts: dict[str, Any]) -> bool:
        """Take the folder for these settings and `facts`. Returns whether that run has finished."""
        try:
            lock.acquire()
        except Timeout as error:
            raise InputError(f"{self.path}: another command is training here") from error
        except OSError as error:
            raise MeshsegError(f"{self.path}: cannot write: {error.strerror}") from error
        identity = facts | asdict(settings)
        results, earlier = self._results(), self._earlier()
        if results and earlier is None:
            raise InputError(f"{results[0]}: is not from this run; choose another --out")
        if results and earlier is not None:
            self._check_same(earlier.identity, identity)
        else:  # an attempt that saved nothing has no claim
            self._finished.unlink(missing_ok=True)
            stored = {"format_version": FORMAT_VERSION, "settings": asdict(settings)}
            _write_json(self._identity, stored | {"facts": facts})
        for leftover in self.path.glob(".*.partial"):
            leftover.unlink()
        return self._finished.exists() and self.model.exists()

    def format_version(self) -> int:
        """That of the run that is here, or else today's."""
        earlier = self._earlier() if self._results() else None
        return FORMAT_VERSION if earlier is None else earlier.format_version

    def _results(self) -> list[Path]:
        return [p for p in (self.model, self.checkpoint, self.history, self.curves) if p.exists()]

    def _earlier(self) -> _Run | None:
        if not self._identity.exists():
            return None
        try:
            stored = json.loads(self._identity.read_bytes())
            identity = stored["facts"] | asdict(from_stored(stored["settings"]))
            return _Run(int(stored.get("format_version", 1)), identity)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(
                f"{self._identity}: is not meshseg's, or is a newer one's; choose another --out"
            ) from error

    def _check_same(self, earlier: dict[str, Any], identity: dict[str, Any]) -> None:
        if differences := list(_differences(earlier, identity)):
            raise InputError(
                f"{self.path}: holds a run with a different configuration "
                f"({'; '.join(differences[:3])}); choose another --out, "
                "and add --from to go on from this run's model"
            )

    def save_checkpoint(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.checkpoint, weights_only=False)  # with the optimiser

    def write_history(self, history: list[dict[str, float]]) -> None:
        from meshseg.pictures.charts import training_curves

        _write_json(self.history, history)
        training_curves(history, self.curves)

    def finish(self) -> None:
        _write_json(self._finished, True)


def _write_json(path: Path, value: object) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(value, indent=1).encode())


def _differences(old: dict[str, Any], new: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in new.items():
        if isinstance(value, dict):
            yield from _differences(old[name], value, f"{prefix}{name}.")
        elif old.get(name) != value:
            yield _CHANGED.get(prefix + name, f"{prefix}{name} was {old.get(name)}, now {value}")
