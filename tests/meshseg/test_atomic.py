import os

import numpy as np
import pytest

from meshseg.atomic import atomic_write


@pytest.mark.parametrize("takes_advice", [True, False])
def test_a_large_file_is_whole_however_its_parts_are_written(tmp_path, monkeypatch, takes_advice):
    if not takes_advice:
        monkeypatch.delattr(os, "posix_fadvise", raising=False)
    values = np.arange(1_500_003, dtype=np.int32).reshape(-1, 3)
    with atomic_write(tmp_path / "file") as file:
        file.write(b"????")
        file.write(values.data)
        values.tofile(file)
        file.write(b"end")
        file.seek(0)
        file.write(b"head")
    assert (tmp_path / "file").read_bytes() == b"head" + 2 * values.tobytes() + b"end"
