"""Loops of isotonic regression on forests. Each row of a batch has its own forest."""

import numpy as np
from numba import njit, prange

from meshconv.ops.isotonic import Forest


@njit(cache=True, inline="always")
def _merge(a: int, b: int, mean: np.ndarray, left: np.ndarray, right: np.ndarray) -> int:
    """Join two skew heaps of blocks, each with its largest mean on top; -1 is the empty heap."""
    if a < 0:
        return b
    if b < 0:
        return a
    if mean[a] < mean[b]:
        a, b = b, a
    top = a
    while True:
        below = right[a]
        right[a] = left[a]
        if below < 0:
            left[a] = b
            return top
        if mean[below] < mean[b]:
            below, b = b, below
        left[a] = below
        a = below


@njit(cache=True, error_model="numpy")
def _regress_row(
    values: np.ndarray,
    sites: np.ndarray,
    parents: np.ndarray,
    weights: np.ndarray,
    correction: np.ndarray,
    blocks: np.ndarray,
) -> None:
    count = len(sites)
    mean, mass = np.empty(count), np.empty(count)
    left = np.full(count, -1, np.int32)
    right = np.full(count, -1, np.int32)
    for i in range(count):
        mean[i] = values[sites[i]]
    # From the leaves in, each node absorbs the highest block below it for as long as that is higher.
    for i in range(count):
        weight = weights[i]
        total = weight * mean[i]
        blocks[i] = i
        top = left[i]
        if top >= 0 and mean[top] > mean[i]:
            while True:
                total += mass[top] * mean[top]
                weight += mass[top]
                blocks[top] = i
                top = _merge(left[top], right[top], mean, left, right)
                if top < 0 or mean[top] * weight <= total:
                    break
            mean[i] = total / weight
            left[i] = top
        mass[i] = weight
        if parents[i] >= 0:
            left[parents[i]] = _merge(left[parents[i]], i, mean, left, right)
    for i in range(count - 1, -1, -1):
        blocks[i] = blocks[blocks[i]]
        correction[sites[i]] = mean[blocks[i]] - values[sites[i]]


@njit(cache=True, error_model="numpy")
def _backward_row(
    gradient: np.ndarray,
    sites: np.ndarray,
    weights: np.ndarray,
    blocks: np.ndarray,
    result: np.ndarray,
) -> None:
    total, mass = np.zeros(len(sites)), np.zeros(len(sites))
    for i, site in enumerate(sites):
        total[blocks[i]] += gradient[site]
        mass[blocks[i]] += weights[i]
    for i, site in enumerate(sites):
        result[site] = weights[i] / mass[blocks[i]] * total[blocks[i]] - gradient[site]


@njit(cache=True)
def _ancestors_row(
    values: np.ndarray, sites: np.ndarray, parents: np.ndarray, tolerance: float, result: np.ndarray
) -> None:
    for site in range(len(values)):
        result[site] = site
    lowest = np.empty(len(sites), np.int32)
    for i in range(len(sites) - 1, -1, -1):
        site = sites[i]
        above = lowest[parents[i]] if parents[i] >= 0 else site
        rise = values[site] - values[above]
        lowest[i] = above if rise > 0 else site
        result[site] = above if rise > tolerance else site


@njit(cache=True, parallel=True)
def regress(values: np.ndarray, forest: Forest, result: np.ndarray, blocks: np.ndarray) -> None:
    """Write fit − values per site, and per node the node that heads its pooled block."""
    counts, sites, parents, weights = forest
    for r in prange(len(values)):
        _regress_row(values[r], sites[r, : counts[r]], parents[r], weights[r], result[r], blocks[r])


@njit(cache=True, parallel=True)
def regress_backward(
    gradient: np.ndarray, forest: Forest, blocks: np.ndarray, result: np.ndarray
) -> None:
    """Apply the transpose of (mean over each block − identity)."""
    counts, sites, _, weights = forest
    for r in prange(len(gradient)):
        _backward_row(gradient[r], sites[r, : counts[r]], weights[r], blocks[r], result[r])


@njit(cache=True, parallel=True)
def lowest_ancestors(
    values: np.ndarray, forest: Forest, tolerance: float, result: np.ndarray
) -> None:
    """Write per site its lowest ancestor, if that is lower by over `tolerance`, or else itself."""
    counts, sites, parents, _ = forest
    for r in prange(len(values)):
        _ancestors_row(values[r], sites[r, : counts[r]], parents[r], tolerance, result[r])
