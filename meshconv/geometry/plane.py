"""Points of the plane as complex numbers, in which turning and mapping are arithmetic."""

import numpy as np
from numpy.typing import NDArray

Complex = NDArray[np.complex128]


def as_complex(points: NDArray[np.float64]) -> Complex:
    return (points @ [1, 1j]).astype(np.complex128, copy=False)


def as_pairs(z: Complex) -> NDArray[np.float64]:
    return np.stack([z.real, z.imag], axis=-1)
