"""Difference images with sharp edges: the linearised problem under a total-variation penalty."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.linalg import lapack
from torch import Tensor

from meshconv.domains import Mesh
from meshconv.eit.linear.inverse import Inverse
from meshconv.eit.linear.linearization import Linearization
from meshconv.eit.physics.cholesky import Cholesky, elimination_ranks
from meshconv.geometry import simplices

SMOOTH = 100.0
"""The regularisation of the linear image that gives a frame its size."""
# A combination of measurements this weak, in the unit of regularisation, moves no image.
_NEGLIGIBLE = 1e-8
# These set the speed of the iteration, and not its limit.
_PENALTY, _RELAXATION, _DAMPING = 0.3, 1.8, 1e-5
_STEPS_PER_CHECK, _MOST_CHECKS, _FRAMES_AT_ONCE = 10, 2000, 32


class TotalVariation:
    """Images x of the change in log conductivity that minimise |J x − Δv|²/2 + λ s ∫ w |∇x|.

    x is linear on each cell of the set-up's mesh. The misfit is that of `Linearization.linear`,
    with its noise, its unit, and no regard for missing values or drifting contacts. s is the root
    mean square of the frame's smooth linear image, so twice the change gives twice the image.
    Lengths are in units that give the body a measure of 1.
    """

    def __init__(self, linearization: Linearization) -> None:
        self._linearization, mesh = linearization, linearization.setup.mesh
        self._slopes = _Slopes(mesh)
        jacobian = linearization.cell_jacobian()
        responses = np.linalg.norm(jacobian / linearization.noise.deviations[:, None], axis=0)
        self._sensitivity = responses / mesh.cell_measures
        self._jacobian = jacobian @ self._slopes.means
        self._latest: _Misfit | None = None

    def __call__(
        self,
        data: ArrayLike,
        points: ArrayLike,
        regularisation: float = 30.0,
        weighting: float = 0.5,
        tolerance: float = 5e-3,
    ) -> Tensor:
        """The images at (count, dim) points, (frames, count), for λ = `regularisation`.

        w is the electrodes' sensitivity to the power `weighting`, scaled to a mean of 1. Above 0,
        deep edges cost less. A frame is done when ten steps move it by under `tolerance` times s.
        """
        if not (0 < regularisation < np.inf and tolerance > 0 and 0 <= weighting <= 1):
            raise ValueError(
                "The regularisation and tolerance must be positive and the weighting from 0 to 1, "
                f"not {regularisation}, {tolerance} and {weighting}."
            )
        linearization, mesh = self._linearization, self._linearization.setup.mesh
        smooth = linearization.linear(data, mesh.points, SMOOTH)[:, None].double()
        sizes = mesh.mean(smooth.square()).sqrt().numpy()
        changes = linearization.changes(data)
        scaled = changes / np.where(sizes > 0, sizes, 1)
        costs = self._sensitivity**weighting
        costs /= np.average(costs, weights=mesh.cell_measures)
        images = np.empty((len(changes), len(mesh.points)))
        for group, inverse in linearization.inverses(changes):
            if self._latest is None or self._latest.inverse is not inverse:
                self._latest = _Misfit(inverse, self._jacobian, self._slopes)
            frames = np.arange(len(changes))[group]
            for block in np.split(frames, range(_FRAMES_AT_ONCE, len(frames), _FRAMES_AT_ONCE)):
                images[block] = _minimise(
                    self._latest, self._slopes, scaled[block], regularisation, costs, tolerance
                )
        return mesh.sample(torch.from_numpy(images * sizes).float()[:, None], points)[:, 0]


class _Slopes:
    """G takes node values to scaled gradients on the cells, and K = GᵀG + damping is factored.

    Nodes are renumbered by `ranks`, which keeps the factor sparse.
    """

    def __init__(self, mesh: Mesh) -> None:
        nodes, shares = len(mesh.points), mesh.cell_measures / mesh.measure
        rows, columns = simplices.adjacency(mesh.cells, nodes).nonzero()
        self.ranks = elimination_ranks(rows, columns, nodes)
        cells = self.ranks[mesh.cells]
        self.means = simplices.incidence(cells, nodes, 1 / cells.shape[1])
        # An edge is steeper in a smaller cell. With these scales, all cells converge alike.
        scales = np.sqrt(shares * shares ** (1 / mesh.dim))
        self.weights = shares / scales
        hats = simplices.basis_gradients(mesh.points / mesh.measure ** (1 / mesh.dim), mesh.cells)
        blocks = [simplices.incidence(cells, nodes, (scales * along).T) for along in hats.T]
        self.gradient = sparse.vstack(blocks, format="csr", dtype=np.float32)
        self.transpose = self.gradient.T.tocsr()
        stiffness = self.transpose.astype(float) @ self.gradient
        self.damping = _DAMPING * stiffness.diagonal().mean()
        lower = sparse.tril(stiffness + self.damping * sparse.eye_array(nodes), format="coo")
        self._cholesky = Cholesky(lower.row, lower.col, nodes)
        entries = np.bincount(self._cholesky.places, lower.data, self._cholesky.size)
        self._factor = self._cholesky.factor(entries)

    def solve(self, loads: np.ndarray) -> np.ndarray:
        return self._cholesky.solve(self._factor, loads)


class _Misfit:
    """|A x − b|², in the combinations of measurements that make A K⁻¹Aᵀ diagonal.

    One decomposition thus inverts AᵀA + ρK for every ρ, by Woodbury's identity.
    """

    def __init__(self, inverse: Inverse, jacobian: np.ndarray, slopes: _Slopes) -> None:
        self.inverse = inverse
        whitened = self._whiten(jacobian)
        responses = slopes.solve(whitened.T)
        # Most measurements are redundant, so a pivoted Cholesky factor is thin, and quick to turn.
        root, pivots, rank, _ = lapack.dpstrf(whitened @ responses, tol=_NEGLIGIBLE, lower=True)
        modes, sizes, _ = np.linalg.svd(np.tril(root[:, :rank]), full_matrices=False)
        self.strengths, self._modes = sizes**2, modes[np.argsort(pivots)]
        self.matrix, self.responses = self._modes.T @ whitened, responses @ self._modes

    def targets(self, changes: np.ndarray) -> np.ndarray:
        """b, (modes, frames)."""
        return self._modes.T @ self._whiten(np.nan_to_num(changes).T)

    def _whiten(self, values: np.ndarray) -> np.ndarray:
        white, drifts = self.inverse.noise.whiten(values, self.inverse.present), self.inverse.drifts
        return (white - drifts @ (drifts.T @ white)) / np.sqrt(self.inverse.unit)


def _minimise(
    misfit: _Misfit,
    slopes: _Slopes,
    changes: np.ndarray,
    regularisation: float,
    costs: np.ndarray,
    tolerance: float,
) -> np.ndarray:
    """(frames, nodes), by over-relaxed ADMM on z = G x, with v = z + u for the scaled dual u."""
    penalty = _PENALTY * regularisation
    seen = slice(np.count_nonzero(misfit.strengths > 1e-6 * penalty))
    matrix, targets = misfit.matrix[seen], misfit.targets(changes)[seen]
    corrections = misfit.responses[:, seen] / (misfit.strengths[seen] + penalty)
    limits = (costs * slopes.weights / _PENALTY)[:, None].astype(np.float32)

    images, active = np.empty((len(changes), len(corrections))), np.arange(len(changes))
    x = np.zeros(images.shape[::-1])
    v = np.zeros((slopes.gradient.shape[0] // len(costs), len(costs), len(active)), np.float32)
    for _ in range(_MOST_CHECKS):
        before = x
        for _ in range(_STEPS_PER_CHECK):
            u = v * (limits / np.maximum(np.sqrt(np.einsum("dcf,dcf->cf", v, v)), limits))
            z = v - u
            # The damping pulls towards the last step, so it vanishes at the solution.
            loads = slopes.transpose @ (z - u).reshape(-1, len(active)) + slopes.damping * x
            x = slopes.solve(loads)
            x += corrections @ (targets - matrix @ x)
            v += _RELAXATION * ((slopes.gradient @ x.astype(v.dtype)).reshape(v.shape) - z)
        images[active] = x[slopes.ranks].T
        moving = np.square(x - before).mean(0) > tolerance**2
        if not moving.any():
            return images
        active, x, v, targets = (part.compress(moving, -1) for part in (active, x, v, targets))
    raise ValueError(
        f"Total variation did not converge to {tolerance:g} at a regularisation of "
        f"{regularisation:g}. Raise either."
    )
