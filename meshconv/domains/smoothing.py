"""Gaussian smoothing of scattered sites.

Mass is spread onto a regular lattice by quadratic B-splines S, blurred there by K, and read back
the same way: M⁻¹·Sᵀ·K·S is self-adjoint and positive semidefinite under the weights M. The splines
add a fixed variance, which K leaves out, so the length enters through K alone and the cost does not
grow with it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from meshconv.domains.part import Part, padded_sites
from meshconv.ops.smoothing import gaussian_blur
from meshconv.ops.sparse import SparseOperator
from meshconv.ops.stencil import Stencil

if TYPE_CHECKING:
    from meshconv.domains.domain import Domain

MAX_LATTICE_POINTS = 2**27


class _Lattice(NamedTuple):
    shape: tuple[int, ...]
    step: float
    spread: Stencil
    gather: Stencil


def lattice_smoother(domain: Domain, lengths: Tensor) -> Callable[[Tensor], Tensor]:
    """Smoothing by (1 or batch, 1 or channels) `lengths`."""
    if domain.batch == 1 < len(lengths):
        domain = domain.with_parts(domain.parts * len(lengths))
    shortest = lengths.detach().amin(1).expand(domain.batch).tolist()
    levels = tuple(map(_level, domain.parts, shortest))
    shape, steps, spread, gather = domain.cached(
        ("lattice", levels), lambda: _operators(domain, levels)
    )
    # In lattice steps. Each spline adds the variance ¼.
    widths = (lengths / steps).clamp(min=1)
    blur = gaussian_blur((widths**2 - 0.5).sqrt()[..., None].expand(-1, -1, len(shape)), shape)
    # On a surface, the Gaussian of the space around it is scaled to unit mass in a plane.
    scale = (math.sqrt(2 * math.pi) * widths[..., None]) ** (domain.dim - domain.parts[0].rank)

    def smooth(x: Tensor) -> Tensor:
        blurred = blur(spread(x.flatten(2)).unflatten(2, shape)).flatten(2)
        return gather(blurred * scale).unflatten(2, domain.shape)

    return smooth


def _step(part: Part, level: int) -> float:
    # The odd factor keeps round lengths away from the switch between two lattices.
    return 0.93 * part.spacing * 2 ** (level / 2)


def _level(part: Part, length: float) -> int:
    """The lattice whose step is 0.5 to 0.7 lengths, but not far below what the sites resolve."""
    site = part.cached("site size", lambda: np.median(part.weights[part.weights > 0]))
    finest = min(part.spacing, site ** (1 / part.rank)) / part.rank
    return math.floor(2 * math.log2(max(length, finest) / _step(part, 1)))


def _operators(
    domain: Domain, levels: tuple[int, ...]
) -> tuple[tuple[int, ...], Tensor, SparseOperator, SparseOperator]:
    lattices = [_lattice(part, level) for part, level in zip(domain.parts, levels, strict=True)]
    shape = tuple(map(max, zip(*(lattice.shape for lattice in lattices), strict=True)))
    spreads, gathers = [], []
    for part, lattice in zip(domain.parts, lattices, strict=True):
        points, sites = padded_sites(lattice.shape, shape), padded_sites(part.shape, domain.shape)
        spreads.append(lattice.spread.embedded(points, sites))
        gathers.append(lattice.gather.embedded(sites, points))
    size = (math.prod(shape), math.prod(domain.shape))
    steps = torch.tensor([[lattice.step] for lattice in lattices], dtype=domain.dtype)
    operators = SparseOperator(spreads, size), SparseOperator(gathers, size[::-1])
    return shape, steps.to(domain.device), *operators


def _lattice(part: Part, level: int) -> _Lattice:
    def build() -> _Lattice:
        step = _step(part, level)
        extent = np.ptp(part.positions[part.weights > 0], axis=0)
        if np.prod(extent / step + 3) > MAX_LATTICE_POINTS:
            raise ValueError(
                f"Smoothing a domain {extent.max():.3g} wide at a length of about {2 * step:.3g} "
                f"needs over {MAX_LATTICE_POINTS:,} lattice points. Use a greater length."
            )
        points, carried = part.quadrature(2.5 * step)
        splines, shape = _splines(points / step)
        shared = carried.T.tocsr() @ splines
        inverse = np.divide(1, part.weights, np.zeros_like(part.weights), where=part.weights > 0)
        gather = sparse.diags_array(inverse) @ shared
        return _Lattice(shape, step, Stencil.of(shared.T / step**part.rank), Stencil.of(gather))

    return part.cached(("lattice", level), build)


def _splines(points: np.ndarray) -> tuple[sparse.csr_array, tuple[int, ...]]:
    """The (points, lattice) matrix of quadratic B-splines on the unit lattice, and its shape."""
    nearest = np.rint(points)
    first = (nearest - nearest.min(0)).astype(np.int64)
    shape = tuple((first.max(0) + 3).tolist())
    values, columns = np.ones((len(points), 1)), np.zeros((len(points), 1), np.int64)
    for t, start, length in zip((points - nearest).T, first.T, shape, strict=True):
        taps = np.stack([(0.5 - t) ** 2 / 2, 0.75 - t**2, (0.5 + t) ** 2 / 2], axis=1)
        values = (values[:, :, None] * taps[:, None]).reshape(len(points), -1)
        columns = (columns * length + start[:, None])[:, :, None] + np.arange(3)
        columns = columns.reshape(len(points), -1)
    starts = np.arange(0, values.size + 1, values.shape[1])
    arrays = (values.ravel(), columns.ravel(), starts)
    return sparse.csr_array(arrays, (len(points), math.prod(shape))), shape
