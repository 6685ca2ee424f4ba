"""Nodes along an outline, a given size apart, that keep its corners."""

from collections.abc import Callable

import numpy as np
import shapely
from numpy.typing import NDArray

from meshconv.geometry.outline import Points

Lengths = NDArray[np.float64]
Size = Callable[[Points], Lengths]

CORNER = np.radians(33)
# Even a hole smaller than a cell stays round.
FEWEST_EDGES = 16


class Ring:
    """A closed polyline, addressed by arc length from its first vertex."""

    def __init__(self, vertices: Points):
        self.vertices = vertices
        self.closed = np.vstack([vertices, vertices[:1]])
        self.edge_lengths = np.linalg.norm(np.diff(self.closed, axis=0), axis=1)
        self.arcs = np.r_[0, np.cumsum(self.edge_lengths)]
        self.length = float(self.arcs[-1])

    def at(self, arcs: Lengths) -> Points:
        """The points at these arc lengths, which may go round more than once."""
        return np.column_stack([np.interp(arcs % self.length, self.arcs, x) for x in self.closed.T])

    def turns(self) -> Lengths:
        """The angle by which the ring turns left at each vertex."""
        edges = np.diff(self.closed, axis=0) @ [1, 1j]
        return np.angle(edges / np.roll(edges, 1))

    def salient(self, tolerance: float) -> NDArray[np.intp]:
        """The vertices that the ring needs to stay within the tolerance (Douglas and Peucker)."""
        numbered = shapely.linestrings(*self.closed.T, np.arange(len(self.closed)))
        simple = shapely.simplify(numbered, tolerance, preserve_topology=False)
        return np.unique(shapely.get_coordinates(simple, include_z=True)[:-1, 2]).astype(np.intp)


def boundary_nodes(rings: list[Ring], size: Size, fixed: Points) -> list[Points]:
    """The nodes of each ring, in order. They include the fixed points' projections."""
    lines = np.array([shapely.LineString(ring.closed) for ring in rings])
    marks = shapely.points(fixed)
    owners = shapely.distance(lines[:, None], marks).argmin(axis=0)
    arcs = [
        _place(ring, size, shapely.line_locate_point(line, marks[owners == index]))
        for index, (ring, line) in enumerate(zip(rings, lines, strict=True))
    ]
    return _untangle(rings, arcs)


def _place(ring: Ring, size: Size, fixed: Lengths) -> Lengths:
    """Arc lengths of nodes, evenly spread between the corners and the fixed points."""
    bends = ring.salient(1e-7 * ring.length)
    bent = Ring(ring.vertices[bends])
    sizes = size(bent.vertices)
    sparse = len(bends) <= FEWEST_EDGES or np.median(bent.edge_lengths / sizes) > 0.81
    largest = np.inf if sparse else ring.length / FEWEST_EDGES
    sizes = np.minimum(sizes, largest)
    corners = _polygon_corners(bent, sizes) if sparse else _curve_corners(bent, sizes)
    if len(fixed):
        corners = corners[~_crowded(ring.arcs[bends], bent, sizes, fixed, ring.length)[corners]]
    breaks = np.unique(np.r_[ring.arcs[bends[corners]], fixed % ring.length])
    breaks = breaks if len(breaks) else np.zeros(1)
    breaks = np.r_[breaks, breaks[0] + ring.length]
    breaks = breaks[np.r_[np.diff(breaks) > 1e-8 * ring.length, True]]
    breaks[-1] = breaks[0] + ring.length

    table, cells = _count_cells(ring, lambda points: np.minimum(size(points), largest), breaks)
    at_breaks = np.interp(breaks, table, cells)
    spans = np.diff(at_breaks)
    # Rounding off the half keeps round inputs, such as 2.5 cells, from being a tie.
    counts = np.maximum(1, np.floor(spans + 0.5731)).astype(int)
    at_nodes = np.interp(np.arange(counts.sum()), np.r_[0, np.cumsum(counts)], at_breaks)
    return np.interp(at_nodes, cells, table)


def _polygon_corners(ring: Ring, sizes: Lengths) -> NDArray[np.intp]:
    """Every vertex, but for those of short edges that hardly alter the shape."""
    roomy = np.minimum(ring.edge_lengths, np.roll(ring.edge_lengths, 1)) > 0.31 * sizes
    tolerance = min(0.02 * sizes.min(), 1e-3 * ring.length)
    return np.union1d(np.flatnonzero(roomy), ring.salient(tolerance))


def _curve_corners(ring: Ring, sizes: Lengths) -> NDArray[np.intp]:
    """The vertices that are still sharp when detail much smaller than a cell is ignored."""
    salient = ring.salient(0.27 * sizes.min())
    return salient[np.abs(Ring(ring.vertices[salient]).turns()) > CORNER]


def _crowded(
    arcs: Lengths, ring: Ring, sizes: Lengths, fixed: Lengths, length: float
) -> NDArray[np.bool_]:
    """The vertices so near a fixed point that it can stand in for them."""
    around = np.sort(np.r_[fixed - length, fixed, fixed + length])
    after = np.searchsorted(around, arcs)
    gaps = np.minimum(around[after] - arcs, arcs - around[after - 1]) / sizes
    return (gaps < 0.31) & (gaps * np.abs(ring.turns()) < 0.02)


def _count_cells(ring: Ring, size: Size, breaks: Lengths) -> tuple[Lengths, Lengths]:
    """A table of arc lengths, and the number of cells up to each: the integral of 1 / size."""
    table = np.union1d(breaks, np.linspace(breaks[0], breaks[-1], 65))
    while True:
        sizes = size(ring.at(table))
        steps = np.diff(table)
        coarse = steps > 0.53 * np.minimum(sizes[1:], sizes[:-1])
        if not coarse.any():
            break
        table = np.sort(np.r_[table, (table[:-1] + steps / 2)[coarse]])
    # Chords, not arcs: a staircase of pixels is longer than the edges that will span it.
    chords = np.linalg.norm(np.diff(ring.at(table), axis=0), axis=1)
    cells = np.maximum(chords, steps / 2) * (1 / sizes[1:] + 1 / sizes[:-1]) / 2
    return table, np.r_[0, np.cumsum(cells)]


def _untangle(rings: list[Ring], arcs: list[Lengths]) -> list[Points]:
    """Split the edges that cut across a narrow slit or neck until none does."""
    for _ in range(40):
        nodes = [ring.at(along) for ring, along in zip(rings, arcs, strict=True)]
        if shapely.Polygon(nodes[0], nodes[1:]).is_valid:
            return nodes
        ends = np.vstack([np.stack([ring, np.roll(ring, -1, axis=0)], axis=1) for ring in nodes])
        edges = shapely.linestrings(ends)
        # An edge meets itself and its two neighbours.
        met = np.bincount(shapely.STRtree(edges).query(edges, predicate="intersects")[0])
        # Without a crossing, a small hole has been left wholly outside an edge.
        tangled = met > 3 if met.max() > 3 else met > 0
        if len(edges) > 100_000 and tangled.all():
            break
        splits = np.split(tangled, np.cumsum([len(ring) for ring in nodes])[:-1])
        for index, (ring, along, split) in enumerate(zip(rings, arcs, splits, strict=True)):
            middles = (along + np.r_[along[1:], along[0] + ring.length]) / 2
            arcs[index] = np.sort(np.r_[along, middles[split]])
    raise ValueError(
        "The outline touches itself, so it cannot be meshed. Widen its narrowest gap or neck, "
        "for example with outline.buffer."
    )
