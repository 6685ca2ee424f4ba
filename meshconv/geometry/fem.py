"""Matrices of linear finite elements."""

from typing import Any

import numpy as np
import skfem
from scipy import sparse
from skfem.models import poisson

from meshconv.geometry import simplices


def basis(points: np.ndarray, cells: np.ndarray) -> Any:
    """scikit-fem's linear basis on plane triangles or tetrahedra, in the caller's numbering."""
    kind = skfem.MeshTri if cells.shape[1] == 3 else skfem.MeshTet
    mesh = kind(np.ascontiguousarray(points.T), np.ascontiguousarray(cells.T), sort_t=False)
    return skfem.Basis(mesh, mesh.elem(), intorder=2)


def mass(points: np.ndarray, cells: np.ndarray) -> sparse.csr_array:
    """M_ij = ∫ φ_i φ_j."""
    return _assemble(poisson.mass, points, cells)


def stiffness(points: np.ndarray, cells: np.ndarray) -> sparse.csr_array:
    """K_ij = ∫ ∇φ_i · ∇φ_j."""
    return _assemble(poisson.laplace, points, cells)


def _assemble(form: Any, points: np.ndarray, cells: np.ndarray) -> sparse.csr_array:
    nodes = len(points)
    if points.shape[1] < cells.shape[1]:
        matrix = sparse.csr_array(form.assemble(basis(points, cells)))
        matrix.resize(nodes, nodes)  # scikit-fem stops at the last node in use.
        return matrix
    # scikit-fem has no surfaces: lay each triangle flat on its own, then join the corners again.
    spans = points[cells[:, 1:]] - points[cells[:, :1]]
    flat = np.zeros((len(cells), 3, 2))
    flat[:, 1:] = np.linalg.qr(spans.mT).R.mT
    apart = _assemble(form, flat.reshape(-1, 2), np.arange(cells.size).reshape(cells.shape))
    join = simplices.incidence(cells.reshape(-1, 1), nodes)
    return (join.T @ apart @ join).tocsr()
