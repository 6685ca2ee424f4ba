"""Arrays too long for memory: kept in a temporary file, and written to NPZ in blocks."""

from __future__ import annotations

import math
import os
import tempfile
import weakref
import zipfile
from collections.abc import Iterable
from itertools import chain

import numpy as np


class Spool:
    """float32 rows in a nameless file in `folder`, read and written by slices without a step."""

    def __init__(self, shape: tuple[int, ...], folder: str | os.PathLike[str] | None) -> None:
        self.shape, self._row_bytes = shape, 4 * math.prod(shape[1:])
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return self.shape[0]

    def __setitem__(self, rows: slice, values: np.ndarray) -> None:
        self._seek(rows)
        self._file.write(np.ascontiguousarray(values, np.float32).data)

    def __getitem__(self, rows: slice) -> np.ndarray:
        values = np.empty((self._seek(rows), *self.shape[1:]), np.float32)
        self._file.readinto(values.data)
        return values

    def _seek(self, rows: slice) -> int:
        chosen = range(len(self))[rows]
        self._file.seek(chosen.start * self._row_bytes)
        return len(chosen)


def add_array(archive: zipfile.ZipFile, name: str, shape: tuple, blocks: Iterable) -> None:
    """Add one array to an NPZ archive, from its consecutive blocks."""
    blocks = iter(blocks)
    first = np.asarray(next(blocks))
    # Floats would shrink by a third, at several times the cost of everything else.
    archive.compression = zipfile.ZIP_STORED if first.dtype.kind == "f" else zipfile.ZIP_DEFLATED
    archive.compresslevel = 1
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        header = {"descr": first.dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(member, header)
        for block in chain([first], blocks):
            member.write(np.asarray(block).tobytes())
