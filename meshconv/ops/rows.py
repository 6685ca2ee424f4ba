"""Runs numba kernels that treat each row of a batch alone, on the threads that torch is given."""

from typing import Any

import torch
from torch import Tensor


def run_rows(kernel: Any, *arguments: Any) -> None:
    """Call a parallel kernel that is one `prange` over a serial one. Tensors must be on the CPU."""
    import numba

    arrays = [a.detach().numpy() if isinstance(a, Tensor) else a for a in arguments]
    given = torch.get_num_threads()
    threads = min(given, len(arrays[0]), numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    if threads <= 1:  # forked DataLoader workers have one thread, and must stay out of OpenMP
        kernel.py_func(*arrays)
        return
    before = numba.get_num_threads()
    numba.set_num_threads(threads)
    try:
        kernel(*arrays)
    finally:
        numba.set_num_threads(before)
        if torch.get_num_threads() != given:  # numba's first launch resets the shared OpenMP pool
            torch.set_num_threads(given)


def on_cpu(x: Tensor) -> Tensor:
    """x as the kernels take it."""
    return x.detach().cpu().contiguous()
