"""Gradients from differences between neighbouring sites."""

import numpy as np
from scipy import sparse


def least_squares_gradient(
    positions: np.ndarray, sites: np.ndarray, neighbours: np.ndarray, rank: int
) -> sparse.csr_array:
    """The (dim · sites, sites) map to the slope that best fits each site's neighbours.

    It is exact for linear functions, and is the central difference on a regular lattice. Only the
    `rank` directions that the neighbours span best are fitted, which keeps it tangent to a surface.
    """
    count, dim = positions.shape
    offsets = positions[neighbours] - positions[sites]
    moments = np.empty((count, dim, dim))
    for a, b in np.ndindex(dim, dim):
        moments[:, a, b] = np.bincount(sites, offsets[:, a] * offsets[:, b], count)
    spreads, axes = np.linalg.eigh(moments)
    fitted = (spreads > 1e-10 * spreads[:, -1:]) & (np.arange(dim) >= dim - rank)
    inverse = np.divide(1, spreads, out=np.zeros_like(spreads), where=fitted)
    slopes = np.einsum("eab,eb->ae", (axes * inverse[:, None] @ axes.mT)[sites], offsets)
    rows = np.tile(sites, 2) + count * np.arange(dim)[:, None]
    columns = np.tile(np.r_[neighbours, sites], dim)
    values = np.concatenate([slopes, -slopes], axis=1)
    return sparse.csr_array((values.ravel(), (rows.ravel(), columns)), (dim * count, count))
