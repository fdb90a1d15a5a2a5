"""Writes that leave the old file or the whole new one, whenever the process dies."""

import io
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from meshseg.errors import MeshsegError

_STRETCH_BYTES = 2 << 20


class _EagerFile(io.FileIO):
    """Sends each stretch to the disk while the next is made, so that less is left for `fsync`."""

    _sent = 0

    def write(self, data: Any) -> int:
        written = super().write(memoryview(data).cast("B")[:_STRETCH_BYTES])
        if (waiting := self.tell() - self._sent) >= _STRETCH_BYTES:
            # On this advice, Linux starts to write the dirty pages and keeps them cached.
            with suppress(AttributeError, OSError):  # macOS has no such call
                os.posix_fadvise(self.fileno(), self._sent, waiting, os.POSIX_FADV_DONTNEED)
            self._sent += waiting
        return written


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` once the block has ended without an error."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with io.BufferedWriter(_EagerFile(partial, "x")) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except (OSError, RuntimeError) as error:
        # torch.save follows a failed write with a RuntimeError of its own.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise MeshsegError(f"{path}: cannot write: {cause.strerror or cause}") from error
