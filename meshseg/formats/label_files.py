"""Labels kept in a file of their own: a NumPy array, or text with one id a line."""

import re
from pathlib import Path
from tokenize import TokenError

import numpy as np

from meshseg.errors import InputError
from meshseg.formats.failures import reading
from meshseg.formats.text import line_blocks, parse_rows, whole_numbers
from meshseg.mesh.mesh import Mesh

_SEPARATORS = bytes.maketrans(b';"', b"  ")
_NUMBER_START = rb"""[\s"]*[-+]?\d"""


def read_label_file(path: str | Path) -> np.ndarray:
    """int32 [P], one id for each face of the mesh's file."""
    path = Path(path)
    with reading(path):
        values = _read_array(path) if path.suffix.lower() == ".npy" else _read_text(path)
        return np.array(whole_numbers(values, np.int32, "it"))


def read_labels_of(mesh: Mesh, path: Path) -> np.ndarray:
    """`read_label_file`, refusing a file whose count is not the mesh's."""
    labels = read_label_file(path)
    if len(labels) != mesh.polygon_count:
        raise InputError(
            f"{path}: has {len(labels)} labels, but {mesh.name} has {mesh.polygon_count} faces"
        )
    return labels


def find_label_files(mesh_path: Path, strict: bool) -> list[Path]:
    """The .npy and .txt of the mesh's name. Unless `strict`, a .txt of notes does not count."""
    found = []
    for suffixes in ((".npy", ".NPY"), (".txt", ".TXT")):
        found += [path for path in map(mesh_path.with_suffix, suffixes) if path.is_file()][:1]
    return [path for path in found if strict or path.suffix.lower() == ".npy" or _is_numbers(path)]


def _is_numbers(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            start = file.read(4096).replace(b"\0", b"")  # UTF-16 counts, to be refused by name
    except OSError:
        return True
    lines = [line for line in start.splitlines() if line.strip() and not line.startswith(b"#")]
    return 2 * sum(bool(re.match(_NUMBER_START, line)) for line in lines) > len(lines)


def _read_array(path: Path) -> np.ndarray:
    try:
        values = np.lib.format.open_memmap(path, mode="r")  # checks the size before any allocation
    except (ValueError, SyntaxError, TokenError, OverflowError) as error:
        raise ValueError(f"cut short, or not a NumPy array of numbers ({error})") from error
    if values.dtype.kind not in "biuf" or np.squeeze(values).ndim > 1:
        raise ValueError(f"holds {values.dtype} {list(values.shape)}, not one id a face")
    return values.reshape(-1)


def _read_text(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        text = re.sub(rb"#.*", b"", b"".join(line_blocks(file)))
    first = re.search(rb"(?m)^[ \t\"]*[-+]?\d", text)  # below any title and header
    text = text[first.start() if first else len(text) :]
    rows = parse_rows(text.translate(_SEPARATORS).replace(b",", b" "))
    if len(rows) > 1 and rows.lengths.max() > 1:
        raise ValueError("has several numbers on a line; write one id a line")
    return rows.values
