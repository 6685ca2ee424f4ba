"""The star-shape constraint: a class's probability never rises along a ray from its centre."""

from __future__ import annotations

import warnings
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from meshconv.domains.domain import Domain, as_array
from meshconv.domains.part import Part
from meshconv.domains.pixels import Pixels
from meshconv.ops.isotonic import Forest, isotonic_correction, lower_envelope
from meshconv.ops.rows import on_cpu, run_rows
from meshconv.priors.arguments import per_class

# A rise this small is rounding. Mending it would put a floor under tiny probabilities.
ROUNDING = {torch.float32: 5e-7, torch.float64: 1e-13}


def checked_centres(centers: Any, logits: Tensor, domain: Domain) -> np.ndarray:
    """(batch, classes, count, dim) centres relative to the domain's own, NaN where free."""
    given = torch.from_numpy(as_array(centers).copy())
    if given.ndim not in (3, 4) or given.shape[-1] != domain.dim or not given.numel():
        raise ValueError(
            f"The centers must have the shape (batch, classes, {domain.dim}) or (batch, classes, "
            f"count, {domain.dim}), but they have {tuple(given.shape)}."
        )
    if given.isinf().any():
        raise ValueError("A centre is infinite. Use NaN for a class without one.")
    centres = per_class(given[:, :, None] if given.ndim == 3 else given, logits, "centers").numpy()
    centres = centres - np.array([part.centre for part in domain.parts])[:, None, None]
    return np.where(np.isnan(centres).any(-1, keepdims=True), np.nan, centres)


def site_sizes(part: Part) -> np.ndarray:
    """The side of a square or cube with each site's weight."""
    return part.cached("site sizes", lambda: part.weights ** (1 / part.rank))


def stretch(part: Part) -> np.ndarray:
    """The factors per axis that make voxels cubes, and keep volumes and straight lines."""
    return (
        part.spacing / np.abs(part.steps) if isinstance(part, Pixels) else np.ones_like(part.centre)
    )


class Stars:
    """The star-shaped classes of a batch, each with its sites ordered along the rays.

    Fields are (batch, classes, sites). `scores` only settles the order of sites that lie side by
    side, and `absent` marks the classes that have no volume.
    """

    def __init__(self, centres: np.ndarray, domain: Domain, scores: Tensor, absent: Tensor) -> None:
        present = ~absent.cpu().numpy()
        starred = np.isfinite(centres[..., 0]).any(-1) & present
        starred &= present.sum(1, keepdims=True) > 1
        self.classes = np.flatnonzero(starred.any(0)).tolist()
        self.forests = {}
        for c in self.classes:
            others = scores.detach()[:, [k for k in range(scores.shape[1]) if k != c]]
            own = np.where(starred[:, c, None, None], centres[:, c], np.nan)
            self.forests[c] = _forest(own, domain, scores[:, c] - _log_sum(others.unbind(1)))
        crowded = np.flatnonzero(~(present & ~starred).any(1))
        if len(crowded):
            starred[crowded, present[crowded].argmax(1)] = False
            warnings.warn(
                "Every class has a centre, so the first must take what the others leave and is "
                "only roughly star-shaped. Give the background NaN for its centre.",
                stacklevel=2,
            )
        self.strict = torch.from_numpy(starred).to(scores.device)
        self.free = torch.from_numpy(present & ~starred).to(scores.device)
        self.corrections: dict[int, Tensor] = {}

    def sweep(self, scores: Tensor, shifts: Tensor | None = None) -> Tensor:
        """The scores after one pass, which makes each class in turn star-shaped against the rest.

        It is a block ascent on the dual, and goes on from the corrections of the last pass. For
        a single class it is exact. `shifts` (batch, classes, 1) count but are not added.
        """
        plain = list(scores.unbind(1))

        def current(c: int, corrected: bool = True) -> Tensor:
            score = plain[c] if shifts is None else plain[c] + shifts[:, c]
            return score + self.corrections[c] if corrected and c in self.corrections else score

        # Running sums over the classes before and after each keep the cost linear in the classes.
        later = list(accumulate(map(current, self.classes[:0:-1]), torch.logaddexp))
        before = [current(c) for c in range(len(plain)) if c not in self.forests]
        for c in self.classes:
            before = [_log_sum(before)] if before else []
            rest = _log_sum(before + later[-1:])
            self.corrections[c] = isotonic_correction(current(c, False) - rest, self.forests[c])
            if later:
                later.pop()
                before.append(current(c))
        for c in self.classes:
            plain[c] = plain[c] + self.corrections[c]
        return torch.stack(plain, dim=1)

    def trim(self, u: Tensor, scores: Tensor) -> Tensor:
        """u with every remaining rise cut off, and what was cut given to the free classes."""
        classes, cut = list(u.unbind(1)), torch.zeros_like(u[:, 0])
        for c in self.classes:
            lowered = lower_envelope(classes[c], self.forests[c], ROUNDING[u.dtype])
            if not self.strict[:, c].all():
                lowered = lowered.where(self.strict[:, c, None], classes[c])
            classes[c], cut = lowered, cut + (classes[c] - lowered)
        shares = self.free[..., None].to(u.dtype)
        if self.free.sum(1).max() > 1:
            shares = (scores + shares.log()).softmax(1)
        return torch.stack(classes, dim=1).addcmul(shares, cut[:, None])


def _log_sum(scores: Any) -> Tensor:
    *_, total = accumulate(scores, torch.logaddexp)
    return total


def _forest(centres: np.ndarray, domain: Domain, preference: Tensor) -> Forest:
    from meshconv.priors.wedge_kernels import grow

    def columns(part: Part) -> np.ndarray:
        return np.column_stack([part.weights, site_sizes(part), part.positions])

    geometry = on_cpu(domain.field("rays", columns, torch.float64).flatten(2).mT)
    parts = domain.parts * (len(centres) // domain.batch)
    frames = np.array([[_frame(p, c) for c in own] for p, own in zip(parts, centres, strict=True)])
    nodes = np.empty((2, *preference.shape), np.int32)
    forest = Forest(np.empty(len(centres), np.int64), *nodes, np.empty(preference.shape))
    run_rows(grow, centres, frames, geometry, on_cpu(preference), parts[0].rank, forest)
    return forest


def _frame(part: Part, centre: np.ndarray) -> np.ndarray:
    """Axes for the directions from a centre. On a surface, the first two are tangent to it."""
    if part.rank == len(centre) or np.isnan(centre).any():
        return np.diag(stretch(part))
    points = part.positions[part.weights > 0]
    near = points[np.argsort(np.square(points - centre).sum(1), kind="stable")[:16]]
    return np.linalg.svd(near - near.mean(0))[2]
