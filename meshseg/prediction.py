"""Labelling many files: each once, over any number of processes and restarts."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch

from meshseg import __version__, model_file, output_folder
from meshseg.allocator import keep_freed_memory
from meshseg.console import note, progress_bar
from meshseg.digest import digest_of, digest_of_files
from meshseg.distributed import join_world
from meshseg.errors import InputError, MeshsegError
from meshseg.formats import OutputFormat, find_meshes, output_suffix, read_mesh, write_labelled
from meshseg.formats.writing import refuse_to_overwrite
from meshseg.mesh.mesh import Mesh
from meshseg.model import UNLABELLED, Model, Prediction
from meshseg.settings import Up, require_positive

Result = TypeVar("Result")

# A tile past either limit has the memory to itself.
_MOST_OVERLAPPED_FACES = 1_000_000
_MOST_OVERLAPPED_BYTES = 200_000_000  # of a file, whose faces are not yet counted


class FailedTilesError(MeshsegError):
    """Some tiles failed; `failures` gives the cause for each. The others are in `outputs`."""

    def __init__(self, failures: dict[Path, str], outputs: list[Path]) -> None:
        total = len(failures) + len(outputs)
        super().__init__(
            "\n  ".join([f"{len(failures)} of {total} tiles failed:", *failures.values()])
        )
        self.failures, self.outputs = failures, outputs


def predict(
    model: Model | str | Path,
    inputs: str | Path | Iterable[str | Path],
    out: str | Path,
    *,
    format: OutputFormat = "ply",
    scale: float | None = None,
    up: Up | None = None,
    memory: float | None = None,
    device: str | None = None,
) -> list[Path]:
    """Label mesh files, or the meshes in folders, into the folder `out`; returns the outputs.

    Tiles already finished with this model and this input are skipped. A tile that fails does not
    stop the others; `FailedTilesError` lists it at the end. `Model.predict` explains the options.
    """
    require_positive(scale=scale, memory=memory)
    keep_freed_memory()
    world = join_world(device or (model.device if isinstance(model, Model) else None))
    model = (
        model.to(world.device) if isinstance(model, Model) else model_file.load(model, world.device)
    )
    sources = _sources([inputs] if isinstance(inputs, str | Path) else inputs, Path(out))
    suffix = output_suffix(format)
    outputs = world.once(lambda: output_folder.plan_outputs(sources, Path(out), suffix))
    digest = digest_of(__version__, model_file.fingerprint(model), format, scale, up)
    job = _Job(model, digest, sources, format, scale, up, memory)
    tiles = [_Paths(*paths) for paths in zip(sources, outputs, strict=True)]

    with progress_bar(world.is_first) as progress:
        task = progress.add_task("Labelling", total=len(world.share(tiles)))
        shares = world.gather(lambda: job.run(world.share(tiles), lambda: progress.advance(task)))
    causes = {source: cause for share in shares for source, cause in share.items()}
    failures = {source: causes[source] for source in sources if source in causes}
    finished = [output for source, output in tiles if source not in causes]
    if failures:
        raise FailedTilesError(failures, finished)
    return finished


class _Paths(NamedTuple):
    source: Path
    output: Path


class _Input(NamedTuple):
    mesh: Mesh
    decoding: Mesh  # the same, with its atlases on their way
    digest: str


@dataclass(frozen=True)
class _Job:
    model: Model
    digest: str  # of the model and the options
    sources: Sequence[Path]
    format: OutputFormat
    scale: float | None
    up: Up | None
    memory: float | None
    failures: dict[Path, str] = field(default_factory=dict)

    def run(self, tiles: Sequence[_Paths], advance: Callable[[], None]) -> dict[Path, str]:
        """Label each tile while threads read the next and write the last. Returns the failures."""
        reading: Future[_Input | None] | None = None
        writing: Future[None] | None = None
        with ThreadPoolExecutor(2) as threads:
            for paths, following in itertools.zip_longest(tiles, tiles[1:]):
                found = reading.result() if reading else self._attempt(self._read, paths)
                reading = None
                if found and len(found.mesh.faces) > _MOST_OVERLAPPED_FACES:
                    _finish(writing)
                elif following and _is_small(following.source):
                    reading = threads.submit(self._attempt, self._read, following)
                result = self._attempt(self._label, paths, found) if found else None
                _finish(writing)
                if result and reading:
                    writing = threads.submit(self._attempt, self._write, paths, found, result)
                elif result:
                    self._attempt(self._write, paths, found, result)
                del found, result
                advance()
        return self.failures

    def _attempt(self, step: Callable[..., Result], paths: _Paths, *more: Any) -> Result | None:
        try:
            return step(paths, *more)
        except Exception as error:  # whatever one tile does, the others still run
            self.failures[paths.source] = _explained(error, paths.source)
            return None

    def _read(self, paths: _Paths) -> _Input | None:
        source, output = paths
        if output_folder.is_current(output, source, self.digest):
            note(f"{source}: skipped, {output} is up to date")
            return None
        refuse_to_overwrite(output, self.sources)
        output_folder.check_replaceable(output, source)
        mesh = read_mesh(source, UNLABELLED)
        return _Input(mesh, self.model.decoding_ahead(mesh), digest_of_files(mesh.files))

    def _label(self, paths: _Paths, found: _Input) -> Prediction:
        return self.model.predict(found.decoding, scale=self.scale, up=self.up, memory=self.memory)

    def _write(self, paths: _Paths, found: _Input, result: Prediction) -> None:
        (source, output), mesh = paths, found.mesh
        with output_folder.recording(output, mesh.files, found.digest, self.digest):
            write_labelled(
                mesh,
                output,
                result.labels,
                result.confidence,
                result.classes,
                self.format,
                comments=["model-labelled by meshseg"],
            )
        note(f"{source}: {mesh.polygon_count:,} faces labelled in {output}")


def _finish(writing: Future[None] | None) -> None:
    if writing:
        writing.result()


def _is_small(source: Path) -> bool:
    try:
        return source.stat().st_size <= _MOST_OVERLAPPED_BYTES
    except OSError:  # reading it will say why
        return False


def _sources(inputs: Iterable[str | Path], out: Path) -> list[Path]:
    """The files named, and the meshes in the folders named, each once."""
    found: dict[Path, Path] = {}
    for path in map(Path, inputs):
        meshes = find_meshes(path) if path.is_dir() else [path]
        if path.is_dir() and path.resolve() != out.resolve():  # `out` may be a subfolder of it
            meshes = [
                m
                for m in meshes
                if m.parent.resolve() != out.resolve() or not output_folder.read_record(m)
            ]
        if not meshes:
            raise InputError(f"{path}: holds no meshes")
        for mesh in meshes:
            found.setdefault(output_folder.located(mesh), mesh)
    return list(found.values())


def _explained(error: Exception, source: Path) -> str:
    if isinstance(error, MemoryError | torch.OutOfMemoryError):
        return f"{source}: out of memory; lower --memory, or split the tile"
    cause = str(error) if isinstance(error, MeshsegError) else f"{type(error).__name__}: {error}"
    return cause if cause.startswith(str(source)) else f"{source}: {cause}"
