"""Finds the nearest point of a mesh, through a tree of bounding boxes."""

from typing import Any

import numba
import numpy as np
from scipy import sparse

_LEAF_CELLS = 4


class CellTree:
    """Locates points in triangles or tetrahedra, in time and memory linear in the input."""

    def __init__(self, points: np.ndarray, cells: np.ndarray) -> None:
        self._solid = points.shape[1] < cells.shape[1]
        self._points = _in_space(points)
        depth = int(np.ceil(np.log2(max(1, len(cells) / _LEAF_CELLS))))
        order, self._boxes, self._ranges = _build(self._points, cells, depth)
        self._cells = cells[order]

    def interpolation(self, points: np.ndarray, reach: float) -> sparse.csr_array:
        """Linear interpolation at the nearest point of the mesh; empty rows beyond `reach`."""
        tree = (self._points, self._cells, self._boxes, self._ranges)
        found, shares = _locate(*tree, self._solid, _in_space(points), float(reach))
        hit = found >= 0
        starts = np.r_[0, hit.cumsum()] * self._cells.shape[1]
        arrays = (shares[hit].ravel(), self._cells[found[hit]].ravel(), starts)
        matrix = sparse.csr_array(arrays, (len(points), len(self._points)))
        matrix.eliminate_zeros()
        return matrix


def _in_space(points: np.ndarray) -> np.ndarray:
    padded = np.zeros((len(points), 3))
    padded[:, : points.shape[1]] = points
    return padded


@numba.njit(cache=True)
def _build(points: Any, cells: Any, depth: int) -> Any:
    """Halve the cells at the median, again and again. Box b has the children 2b and 2b + 1."""
    lows, highs = np.full((len(cells), 3), np.inf), np.full((len(cells), 3), -np.inf)
    for cell in range(len(cells)):
        for node in cells[cell]:
            for axis in range(3):
                lows[cell, axis] = min(lows[cell, axis], points[node, axis])
                highs[cell, axis] = max(highs[cell, axis], points[node, axis])
    order, keys = np.arange(len(cells)), np.empty(len(cells))
    boxes, ranges = np.zeros((2 << depth, 2, 3)), np.zeros((2 << depth, 2), np.int64)
    ranges[1, 1] = len(cells)
    for box in range(1, 2 << depth):
        start, stop = ranges[box]
        widest, spread = 0, -1.0
        for axis in range(3):
            low, high, first, last = np.inf, -np.inf, np.inf, -np.inf
            for cell in order[start:stop]:
                low, high = min(low, lows[cell, axis]), max(high, highs[cell, axis])
                middle = lows[cell, axis] + highs[cell, axis]
                first, last = min(first, middle), max(last, middle)
            boxes[box, 0, axis], boxes[box, 1, axis] = low, high
            if last - first > spread:
                widest, spread = axis, last - first
        if box < 1 << depth:
            for place in range(start, stop):
                keys[place] = lows[order[place], widest] + highs[order[place], widest]
            half = (start + stop) // 2
            _select(keys, order, start, stop - 1, half)
            ranges[2 * box, 0], ranges[2 * box, 1] = start, half
            ranges[2 * box + 1, 0], ranges[2 * box + 1, 1] = half, stop
    return order, boxes, ranges


@numba.njit(cache=True)
def _select(keys: Any, order: Any, left: int, right: int, rank: int) -> None:
    """Hoare's selection, in place; it stays linear when many keys are equal."""
    while left < right:
        pivot, i, j = keys[rank], left, right
        while i <= j:
            while keys[i] < pivot:
                i += 1
            while pivot < keys[j]:
                j -= 1
            if i <= j:
                keys[i], keys[j], order[i], order[j] = keys[j], keys[i], order[j], order[i]
                i, j = i + 1, j - 1
        if j < rank:
            left = i
        if rank < i:
            right = j


@numba.njit(inline="always")
def _dot(u: Any, v: Any) -> Any:
    return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]


@numba.njit(inline="always")
def _minus(u: Any, v: Any, times: float) -> Any:
    return u[0] - times * v[0], u[1] - times * v[1], u[2] - times * v[2]


@numba.njit(inline="always")
def _project(points: Any, cells: Any, cell: int, face: int, target: Any, shares: Any) -> Any:
    """The squared distance to a face of the cell, or infinity if the foot lies outside that face.

    The bits of `face` name its corners. `shares` receives the foot's barycentric coordinates.
    """
    origin = a = b = c = (0.0, 0.0, 0.0)
    count = 0
    for corner in range(cells.shape[1]):
        if face >> corner & 1:
            node = cells[cell, corner]
            point = (points[node, 0], points[node, 1], points[node, 2])
            if count == 0:
                origin = point
            elif count == 1:
                a = _minus(point, origin, 1.0)
            elif count == 2:
                b = _minus(point, origin, 1.0)
            else:
                c = _minus(point, origin, 1.0)
            count += 1
    # Gram-Schmidt, then back substitution.
    rest = _minus(target, origin, 1.0)
    u = v = w = ab = ac = bc = 0.0
    if count > 1:
        scale = 1 / _dot(a, a)
        u, ab, ac = _dot(a, rest) * scale, _dot(a, b) * scale, _dot(a, c) * scale
        rest, b, c = _minus(rest, a, u), _minus(b, a, ab), _minus(c, a, ac)
    if count > 2:
        scale = 1 / _dot(b, b)
        v, bc = _dot(b, rest) * scale, _dot(b, c) * scale
        rest, c = _minus(rest, b, v), _minus(c, b, bc)
    if count > 3:
        w = _dot(c, rest) / _dot(c, c)
        rest = _minus(rest, c, w)
    v -= bc * w
    u -= ab * v + ac * w
    found = (1 - u - v - w, u, v, w)
    if not min(found) >= -1e-12:
        return np.inf
    count = 0
    for corner in range(cells.shape[1]):
        shares[corner] = max(found[count], 0.0) if face >> corner & 1 else 0.0
        count += face >> corner & 1
    return _dot(rest, rest)


@numba.njit(inline="always")
def _gap(boxes: Any, box: int, target: Any) -> float:
    total = 0.0
    for axis in range(3):
        beyond = max(boxes[box, 0, axis] - target[axis], target[axis] - boxes[box, 1, axis], 0.0)
        total += beyond * beyond
    return total


@numba.njit(cache=True, error_model="numpy")
def _locate(
    points: Any, cells: Any, boxes: Any, ranges: Any, solid: bool, targets: Any, reach: float
) -> Any:
    corners = cells.shape[1]
    whole = (1 << corners) - 1
    found, shares = np.full(len(targets), -1), np.zeros((len(targets), corners))
    trial, pending = np.empty(corners), np.empty(128, np.int64)
    for index in range(len(targets)):
        target = (targets[index, 0], targets[index, 1], targets[index, 2])
        if not np.isfinite(target[0] + target[1] + target[2]):
            continue
        # Most points lie within a cell, and looking for those alone is much quicker.
        for within in (True, False):
            if found[index] >= 0 or (within and not solid):
                continue
            best = 0.0 if within else reach * reach
            pending[0], top = 1, 1
            while top and not (within and found[index] >= 0):
                top -= 1
                box = pending[top]
                if _gap(boxes, box, target) > best:
                    continue
                if 2 * box < len(boxes):
                    swap = _gap(boxes, 2 * box, target) < _gap(boxes, 2 * box + 1, target)
                    pending[top], pending[top + 1] = 2 * box + swap, 2 * box + 1 - swap
                    top += 2
                    continue
                for cell in range(ranges[box, 0], ranges[box, 1]):
                    for face in range(whole if within else 1, whole + 1):
                        distance = _project(points, cells, cell, face, target, trial)
                        if distance < np.inf and (within or distance <= best):
                            found[index], best = cell, distance
                            for corner in range(corners):
                                shares[index, corner] = trial[corner]
    return found, shares
