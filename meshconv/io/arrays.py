"""NumPy files, read without unpickling."""

import os
import zipfile
from pathlib import Path

import numpy as np

from meshconv.io.reading import MAX_BYTES, parsing, reading


def read_arrays(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    """The arrays of an `.npz` file by name, or that of an `.npy` file under the file's stem."""
    with reading(path) as file, parsing("NumPy"):
        if not zipfile.is_zipfile(file):
            # Mapping checks the header against the file's size before anything is allocated.
            return {Path(file).stem: np.array(np.lib.format.open_memmap(file, mode="r"))}
        with np.load(file, allow_pickle=False) as archive:
            if sum(member.file_size for member in archive.zip.infolist()) > MAX_BYTES:
                raise MemoryError
            return {name: np.asarray(archive[name]) for name in archive.files}
