"""Weighted points joined by edges, and their thinning to a coarser set."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from meshconv.geometry import neighbourhoods

# Irrational, so that the nodes of a symmetric mesh do not tie in their distance to the lattice.
_LATTICE_SHIFT = np.array([np.sqrt(2) - 1.3, np.sqrt(3) - 1.5, np.sqrt(5) - 2.1])


@dataclass(frozen=True)
class Graph:
    """Positions are in units of the spacing, so nothing here depends on the unit of length."""

    points: np.ndarray
    masses: np.ndarray
    adjacency: sparse.csr_array

    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        starts, indices = self.adjacency.indptr, self.adjacency.indices
        return self.points, np.asarray(starts, np.int32), np.asarray(indices, np.int32)

    def thin(
        self, radius: float, lattice: float, snap: float = 0
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Seeds at least `radius` apart, where they stand, and each node's owner (-1 if massless).

        Nodes near the points of a square lattice go first, and within `snap` of one they stand on
        it. The seeds are then evenly spread, and nearly the same on every mesh of one shape,
        whatever its numbering.
        """
        used = np.flatnonzero(self.masses)
        degrees = np.diff(self.adjacency.indptr)[used, None]
        # The pull of the neighbours tells apart the nodes that coincide along a slit.
        pull = (self.adjacency @ self.points)[used] / np.maximum(degrees, 1) - self.points[used]
        dim = self.points.shape[1]
        place = (self.points[used] + 1e-3 * pull) / lattice + _LATTICE_SHIFT[:dim]
        miss = place - np.rint(place)
        # The slope orders the nodes of a regular mesh that miss their lattice points alike.
        priority = np.einsum("ni,ni->n", miss, miss) + 1e-3 * place @ _LATTICE_SHIFT[:dim]
        centres, near = self.points.copy(), np.linalg.norm(miss, axis=1) * lattice < snap
        centres[used[near]] = (np.rint(place[near]) - _LATTICE_SHIFT[:dim]) * lattice
        ranked = used[priority.argsort()]
        seeds, owners = neighbourhoods.thin(self._arrays(), centres, ranked, radius)
        # Seeds keep the order of their nodes, and with it the locality in memory.
        order = seeds.argsort()
        return seeds[order], centres[seeds[order]], np.r_[order.argsort(), -1][owners]

    def balls(
        self, firsts: np.ndarray, centres: np.ndarray, radius: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The nodes around each centre: CSR starts, members, and their offsets from the centre."""
        starts, members = neighbourhoods.balls(self._arrays(), firsts, centres, radius)
        offsets = self.points.take(members, axis=0)
        offsets -= centres.repeat(np.diff(starts), axis=0)
        return starts, members, offsets

    def merge(self, owners: np.ndarray, shares: sparse.csr_array) -> tuple[Graph, sparse.csr_array]:
        """The graph of the seeds among which `shares` divides each node, and the means onto it."""
        weighted = shares.T.tocsr()
        weighted.data = weighted.data * self.masses[weighted.indices]
        means, masses = normalise_rows(weighted), weighted.sum(axis=1)
        first = owners.repeat(np.diff(self.adjacency.indptr))
        second = owners[self.adjacency.indices]
        across = first != second
        ends = (first[across], second[across])
        adjacency = sparse.csr_array((np.ones(len(ends[0]), bool), ends), (len(masses),) * 2)
        return Graph(means @ self.points, masses, adjacency), means


def membership(owners: np.ndarray) -> sparse.csr_array:
    """The (nodes, seeds) matrix that gives each node wholly to its owner."""
    owned = owners >= 0
    arrays = (np.ones(owned.sum()), owners[owned], np.r_[0, owned.cumsum()])
    return sparse.csr_array(arrays, (len(owners), owners.max() + 1))


def normalise_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    """The matrix with each row that is not empty scaled to sum to one."""
    sums = (matrix @ np.ones(matrix.shape[1])).repeat(np.diff(matrix.indptr))
    return sparse.csr_array((matrix.data / sums, matrix.indices, matrix.indptr), matrix.shape)
