"""Orders the sites of a domain along the rays from a centre.

The directions are halved, again and again, at the distance where each half is one site wide. That
makes a tree of wedges, one to two sites wide, in which every site lies in exactly one wedge. Within
a wedge, each site's parent is the one before it by distance, so its ancestors are the sites that
line its own ray.
"""

import numpy as np
from numba import njit, prange

from meshconv.ops.isotonic import Forest

# Two sites lie side by side, and so in no fixed order, if the step between them is more than
# 24° off the ray. A pixel always has a neighbour within 22.5°.
BESIDE = 0.83  # cos² of that angle
TIE = 1e-3  # preferences this close are rounding


@njit(cache=True)
def _by_distance(radii: np.ndarray) -> np.ndarray:
    """A radix sort of the radii in 22 bits, several times as fast as `argsort`."""
    low = radii.min()
    keys = ((radii - low) * ((2**22 - 1) / (radii.max() - low + 1e-300))).astype(np.int32)
    order, other = np.arange(len(radii)), np.empty(len(radii), np.int64)
    for shift in (0, 11):
        starts = np.zeros(2049, np.int64)
        for key in keys:
            starts[((key >> shift) & 2047) + 1] += 1
        for digit in range(2048):
            starts[digit + 1] += starts[digit]
        for i in order:
            digit = (keys[i] >> shift) & 2047
            other[starts[digit]] = i
            starts[digit] += 1
        order, other = other, order
    return order


@njit(cache=True, inline="always", error_model="numpy")
def _direction(x: float, y: float, z: float, rank: int) -> tuple[float, float, float]:
    """Two coordinates of a direction, and the length of one unit of them at this point.

    In a plane the first is the angle, in eighths of a turn. In space they are the place on the
    faces of a cube, laid side by side, whose wedges never slip between two rows of voxels.
    """
    if rank == 2:
        return np.arctan2(y, x) * (4 / np.pi) % 8, 0.0, np.sqrt(x * x + y * y) * (np.pi / 4)
    face = 0
    if abs(z) > max(abs(x), abs(y)):
        x, y, z, face = z, x, y, 4
    elif abs(y) > abs(x):
        x, y, z, face = y, z, x, 2
    depth = abs(x) * (1 + 1e-9) + 1e-300
    return 2 * (face + (x < 0)) + 1 + y / depth, 1 + z / depth, depth


@njit(cache=True, inline="always")
def _beside(offsets: np.ndarray, outer: int, inner: int) -> bool:
    along = step = radius = 0.0
    for axis in range(3):
        x = offsets[outer, axis]
        along += x * (x - offsets[inner, axis])
        step += (x - offsets[inner, axis]) ** 2
        radius += x * x
    return along * along < BESIDE * step * radius


@njit(cache=True, error_model="numpy")
def _link(offsets: np.ndarray, sizes: np.ndarray, preference: np.ndarray, rank: int) -> np.ndarray:
    """The parent of each site, or -1. Sites come sorted by distance."""
    count = len(sizes)
    places, reach = np.empty((2, count)), np.empty(count)
    for i in range(count):
        x, y, z = offsets[i, 0], offsets[i, 1], offsets[i, 2]
        places[0, i], places[1, i], unit = _direction(x, y, z, rank)
        reach[i] = sizes[i] / unit * (1 - 1e-6)  # the width of the site, in those coordinates
    parents, members = np.full(count, -1, np.int32), np.arange(count, dtype=np.int32)
    spare = np.empty(count, np.int32)
    # A wedge: its range of members, the site at its start, its corner and its sides.
    wedges = [(0, count, -1, 0.0, 0.0, 8.0 if rank == 2 else 16.0, 0.0 if rank == 2 else 2.0)]
    while wedges:
        start, stop, tail, u, v, du, dv = wedges.pop()
        axis, half = (0, du / 2) if du >= dv else (1, dv / 2)
        # Only beyond the last site that is wider than a half does the wedge split.
        split = stop
        while split > start and reach[members[split - 1]] <= half and half > 1e-12:
            split -= 1
        for site in members[start:split]:
            # Passing lower sites beside it leaves a field that is star-shaped as it is.
            below, above = -1, tail
            while (
                above >= 0
                and preference[site] > preference[above] + TIE
                and _beside(offsets, site, above)
            ):
                below, above = above, parents[above]
            parents[site] = above
            if below < 0:
                tail = site
            else:
                parents[below] = site
        middle, first, second = (v if axis else u) + half, split, 0
        for k in range(split, stop):
            site = members[k]
            members[first], spare[second] = site, site
            lower = places[axis, site] < middle
            first, second = first + lower, second + 1 - lower
        for k in range(second):
            members[first + k] = spare[k]
        du, dv = (du, half) if axis else (half, dv)
        if first > split:
            wedges.append((split, first, tail, u, v, du, dv))
        if second:
            wedges.append((first, stop, tail, u + half * (1 - axis), v + half * axis, du, dv))
    return parents


@njit(cache=True)
def _children_first(parents: np.ndarray) -> np.ndarray:
    """An order in which each site follows its children, and runs of a wedge stay together."""
    waiting, order, done = np.zeros(len(parents), np.int32), np.empty_like(parents), 0
    for parent in parents:
        if parent >= 0:
            waiting[parent] += 1
    for leaf in np.flatnonzero(waiting == 0):
        site = np.int32(leaf)
        while True:
            order[done], site, done = site, parents[site], done + 1
            if site < 0:
                break
            waiting[site] -= 1
            if waiting[site]:
                break
    return order


@njit(cache=True, error_model="numpy")
def _grow_row(
    geometry: np.ndarray,
    centres: np.ndarray,
    frames: np.ndarray,
    preference: np.ndarray,
    rank: int,
    sites: np.ndarray,
    parents: np.ndarray,
    weights: np.ndarray,
) -> int:
    count, dim = len(geometry), centres.shape[1]
    owner, nearest = np.full(count, -1), np.full(count, np.inf)
    for c in range(len(centres)):
        for i in range(count):
            distance = 0.0
            for axis in range(dim):
                distance += (geometry[i, 2 + axis] - centres[c, axis]) ** 2
            if geometry[i, 0] > 0 and distance < nearest[i]:  # never true of a NaN centre
                owner[i], nearest[i] = c, distance
    done = 0
    for c in range(len(centres)):
        own = np.flatnonzero(owner == c)
        if not len(own):
            continue
        offsets, radii = np.zeros((len(own), 3)), np.empty(len(own))
        for k, i in enumerate(own):
            for row in range(rank):
                for axis in range(dim):
                    offsets[k, row] += frames[c, row, axis] * (
                        geometry[i, 2 + axis] - centres[c, axis]
                    )
            radii[k] = np.sqrt(offsets[k, 0] ** 2 + offsets[k, 1] ** 2 + offsets[k, 2] ** 2)
            if rank < dim:  # a surface is unrolled: the direction in the plane, the true distance
                flat, radii[k] = max(radii[k], 1e-300), np.sqrt(nearest[i])
                for row in range(rank):
                    offsets[k, row] *= radii[k] / flat
        order = _by_distance(radii)
        ordered, sizes, values = np.empty_like(offsets), np.empty(len(own)), np.empty(len(own))
        own = own[order]
        for k, i in enumerate(own):
            sizes[k], values[k] = geometry[i, 1], preference[i]
            for row in range(3):
                ordered[k, row] = offsets[order[k], row]
        links = _link(ordered, sizes, values, rank)
        sequence, nodes = _children_first(links), np.empty(len(own), np.int32)
        for node in range(len(own) - 1, -1, -1):
            k = sequence[node]
            nodes[k] = done + node
            sites[nodes[k]], weights[nodes[k]] = own[k], geometry[own[k], 0]
            parents[nodes[k]] = nodes[links[k]] if links[k] >= 0 else -1
        done += len(own)
    return done


@njit(cache=True, parallel=True)
def grow(
    preference: np.ndarray,
    centres: np.ndarray,
    frames: np.ndarray,
    geometry: np.ndarray,
    rank: int,
    forest: Forest,
) -> None:
    """Fill each row of the forest with a tree of wedges for the sites nearest to each centre.

    `geometry` is (domains, sites, 2 + dim): weight, size and position, each for a run of rows.
    `frames` takes offsets from a centre to the `rank` axes in which directions are measured.
    """
    counts, sites, parents, weights = forest
    for r in prange(len(centres)):
        shared = geometry[np.int64(r) * len(geometry) // len(centres)]
        counts[r] = _grow_row(
            shared, centres[r], frames[r], preference[r], rank, sites[r], parents[r], weights[r]
        )
