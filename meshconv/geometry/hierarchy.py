"""The next coarser level of a mesh.

A level has no cells. Triangulating thinned nodes would bridge holes, slits and gaps; here nodes are
neighbours only if the material that they own touches.
"""

import numpy as np
from scipy import sparse

from meshconv.geometry.graph import Graph, normalise_rows
from meshconv.geometry.neighbourhoods import fit_slopes

# In fine spacings. Seeds this far apart have one node to a square of twice the spacing.
_SEPARATION = 1.53
_SUPPORT = 2.37


def coarsen(graph: Graph) -> tuple[Graph, sparse.csr_array, sparse.csr_array]:
    """The graph at twice the spacing (in the fine unit), the restriction and the prolongation.

    Prolongation is a convex combination that is nearly exact for linear functions. Restriction is
    its mass-weighted transpose, so both keep constants and integrals.
    """
    seeds, owners = graph.thin(_SEPARATION, lattice=2)
    starts, members, offsets = graph.balls(seeds, graph.points[seeds], _SUPPORT)
    cones = 1 - np.sqrt(np.einsum("ei,ei->e", offsets, offsets)) / _SUPPORT
    by_seed = sparse.csc_array((cones.clip(0), members, starts), (len(owners), len(seeds)))
    by_seed.eliminate_zeros()
    shares = normalise_rows(by_seed.tocsr())

    # Tilt each node's shares so that the mean of its seeds moves onto the node.
    lengths, coarse_points = np.diff(shares.indptr), graph.points[seeds]
    middles = shares @ coarse_points
    offsets = coarse_points.take(shares.indices, axis=0) - middles.repeat(lengths, axis=0)
    slopes, _ = fit_slopes(shares.indptr.astype(np.int64), shares.data, offsets, 0.05)
    tilts = np.einsum("ei,ei->e", slopes, (graph.points - middles).repeat(lengths, axis=0))
    shares.data = np.maximum(shares.data + tilts, 0.01 * shares.data)
    prolongation = normalise_rows(shares)
    return *graph.merge(owners, prolongation), prolongation
