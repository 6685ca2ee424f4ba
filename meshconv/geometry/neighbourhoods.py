"""Neighbourhoods that are round in space but reached along edges, so that none crosses a gap."""

from typing import Any

import numba
import numpy as np


@numba.njit(inline="always")
def _distance(points: Any, node: int, centres: Any, centre: int) -> float:
    total = 0.0
    for axis in range(points.shape[1]):
        total += (points[node, axis] - centres[centre, axis]) ** 2
    return np.sqrt(total)


@numba.njit(inline="always")
def _flood(
    graph: Any, first: int, centres: Any, centre: int, radius: float, seen: Any, queue: Any
) -> int:
    """Put in `queue` the node `first`, its neighbours, and all they reach within the ball."""
    points, starts, indices = graph
    queue[0], seen[first] = first, centre
    head, tail = 0, 1
    while head < tail:
        node = queue[head]
        head += 1
        if node != first and _distance(points, node, centres, centre) >= radius:
            continue
        for entry in range(starts[node], starts[node + 1]):
            other = indices[entry]
            if seen[other] != centre:
                seen[other] = centre
                if node == first or _distance(points, other, centres, centre) < radius:
                    queue[tail] = other
                    tail += 1
    return tail


@numba.njit(cache=True)
def thin(graph: Any, centres: Any, order: Any, radius: float) -> Any:
    """Poisson-disk thinning: the seeds, taken in `order`, and the nearest seed of each node.

    `graph` is (points, CSR starts, CSR indices). Nodes that are not in `order` have the owner -1.
    As a seed, a node stands at its entry in `centres`.
    """
    points = graph[0]
    seen, queue = np.full(len(points), -1, np.int32), np.empty(len(points), np.int32)
    owners, nearest = np.full(len(points), -1), np.full(len(points), radius)
    seeds, count = np.empty(len(points), np.int64), 0
    for seed in order:
        if owners[seed] >= 0 and _distance(centres, seed, centres, seeds[owners[seed]]) < radius:
            continue
        for node in queue[: _flood(graph, seed, centres, seed, radius, seen, queue)]:
            distance = _distance(points, node, centres, seed)
            # The margin gives a tie to the earlier seed, whatever the rounding.
            if distance < nearest[node] - 1e-3 * radius:
                owners[node], nearest[node] = count, distance
        seeds[count], owners[seed], nearest[seed] = seed, count, 0
        count += 1
    return seeds[:count], owners


@numba.njit(cache=True)
def balls(graph: Any, firsts: Any, centres: Any, radius: float) -> Any:
    """For each centre, in CSR form, the nodes that `_flood` reaches from its first node."""
    seen, queue = np.full(len(graph[0]), -1, np.int32), np.empty(len(graph[0]), np.int32)
    starts, members = np.zeros(len(centres) + 1, np.int64), np.empty(16 * len(centres), np.int32)
    for centre, first in enumerate(firsts):
        count = _flood(graph, first, centres, centre, radius, seen, queue) if first >= 0 else 0
        start = starts[centre]
        while start + count > len(members):
            members = np.concatenate((members, members))
        for place in range(count):
            members[start + place] = queue[place]
        starts[centre + 1] = start + count
    return starts, members[: starts[-1]].copy()


@numba.njit(inline="always")
def _solve(matrix: Any, ridge: float, u: Any) -> Any:
    """(matrix + ridge·I)⁻¹·u for a symmetric 3 × 3 matrix."""
    a, d, f = matrix[0, 0] + ridge, matrix[1, 1] + ridge, matrix[2, 2] + ridge
    b, c, e = matrix[0, 1], matrix[0, 2], matrix[1, 2]
    xx, xy, xz = d * f - e * e, c * e - b * f, b * e - c * d
    yy, yz, zz = a * f - c * c, b * c - a * e, a * d - b * b
    scale = 1 / (a * xx + b * xy + c * xz)
    return (
        (xx * u[0] + xy * u[1] + xz * u[2]) * scale,
        (xy * u[0] + yy * u[1] + yz * u[2]) * scale,
        (xz * u[0] + yz * u[1] + zz * u[2]) * scale,
    )


@numba.njit(cache=True, error_model="numpy")
def fit_slopes(starts: Any, shares: Any, offsets: Any, ridge: float) -> Any:
    """Per entry (C + ridge·tr(C)·I)⁻¹·share·offset, and per row tr(C); C = Σ share·offset·offsetᵀ.

    Summed against the values of a row, the first result is their least-squares slope.
    """
    dim = offsets.shape[1]
    slopes, traces = np.zeros_like(offsets), np.zeros(len(starts) - 1)
    moments, offset = np.empty((3, 3)), np.zeros(3)
    for row in range(len(traces)):
        moments[:] = 0
        for entry in range(starts[row], starts[row + 1]):
            for a in range(dim):
                for b in range(a, dim):
                    moments[a, b] += shares[entry] * offsets[entry, a] * offsets[entry, b]
        traces[row] = moments[0, 0] + moments[1, 1] + moments[2, 2]
        if traces[row] < 1e-12:
            continue
        for entry in range(starts[row], starts[row + 1]):
            for a in range(dim):
                offset[a] = shares[entry] * offsets[entry, a]
            slope = _solve(moments, ridge * traces[row], offset)
            for a in range(dim):
                slopes[entry, a] = slope[a]
    return slopes, traces
