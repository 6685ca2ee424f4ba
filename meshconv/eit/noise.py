"""A device's noise, estimated from the inconsistencies within one reference frame."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from meshconv.eit.protocol import Protocol

FLOOR = 1e-3
"""Noise assumed on every value, as a fraction of the reference's typical size."""
PROPORTIONAL = 2e-3
"""Noise assumed on each value, as a fraction of that value."""
FAULTY = 10
"""An electrode is discounted when its variance is this many times that of the others."""


@dataclass(frozen=True)
class Noise:
    """Gaussian noise, independent from one current pattern to the next.

    Within a pattern its covariance is `shared`, (channels, channels), plus the diagonal `own`,
    (measurements,). `source` is "redundancy", "reciprocity" or "default".
    """

    pairs: np.ndarray
    shared: np.ndarray
    own: np.ndarray
    source: str

    @property
    def deviations(self) -> np.ndarray:
        """The standard deviation of each measurement."""
        return np.sqrt(self.shared.diagonal()[self.pairs[:, 1]] + self.own)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, measurements)."""
        noise = rng.standard_normal((count, len(self.pairs)))
        for rows, root in self._roots(np.ones(len(self.pairs), bool)):
            noise[:, rows] = noise[:, rows] @ root.T
        return noise

    def whiten(self, x: np.ndarray, present: np.ndarray, transpose: bool = False) -> np.ndarray:
        """W x or Wᵀx, for (measurements, n). W makes the noise white and drops missing values."""
        result = np.zeros_like(x)
        for rows, root in self._roots(present):
            inverse = np.linalg.inv(root)
            result[rows] = (inverse.T if transpose else inverse) @ x[rows]
        return result

    def _roots(self, present: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        patterns, channels = self.pairs.T
        for pattern in np.unique(patterns[present]):
            rows = np.flatnonzero(present & (patterns == pattern))
            covariance = self.shared[np.ix_(channels[rows], channels[rows])]
            yield rows, np.linalg.cholesky(covariance + np.diag(self.own[rows]))


def estimate_noise(protocol: Protocol, reference: np.ndarray) -> Noise:
    """From redundant current patterns if there are enough, else from reciprocity, else a default.

    `reference` is real and signed, with NaN for missing values. No body is assumed, only Ohm's
    law. The default is a lower bound in every case.
    """
    noise = default_noise(protocol, reference)
    if (shared := _from_redundancy(protocol, reference)) is not None:
        return replace(noise, shared=shared, source="redundancy")
    if (excess := _from_reciprocity(protocol, reference, noise.own)) is not None:
        return replace(noise, own=noise.own + excess, source="reciprocity")
    return noise


def default_noise(protocol: Protocol, reference: np.ndarray) -> Noise:
    """That of a good device: `FLOOR` and `PROPORTIONAL`, independent from value to value."""
    sizes = np.abs(np.nan_to_num(reference))
    own = (FLOOR * sizes.sum() / np.isfinite(reference).sum()) ** 2 + (PROPORTIONAL * sizes) ** 2
    return Noise(protocol.pairs, np.zeros((len(protocol.probes),) * 2), own, "default")


def _from_redundancy(protocol: Protocol, reference: np.ndarray) -> np.ndarray | None:
    """Voltages are linear in the currents, so U − I I⁺U is noise alone."""
    table = np.full((len(protocol.currents), len(protocol.probes)), np.nan)
    table[tuple(protocol.pairs.T)] = reference
    channels = np.isfinite(table).any(0)
    patterns = np.isfinite(table[:, channels]).all(1)
    if patterns.sum() < channels.sum() / 2:
        return None
    residuals = linalg.null_space(protocol.currents[patterns].T).T @ table[patterns][:, channels]
    if len(residuals) < channels.sum() / 2:
        return None
    shared = np.zeros((len(channels),) * 2)
    shared[np.ix_(channels, channels)] = residuals.T @ residuals / len(residuals)
    return shared


def _from_reciprocity(
    protocol: Protocol, reference: np.ndarray, least: np.ndarray
) -> np.ndarray | None:
    """The extra variance of the measurements that use a faulty electrode.

    Any body has a symmetric resistance matrix; what no such matrix explains is noise.
    """
    currents, probes = (
        protocol.currents[protocol.pairs[:, 0]],
        protocol.probes[protocol.pairs[:, 1]],
    )
    present = np.isfinite(reference)
    drives, reads = currents[present], probes[present]
    gram = (drives @ drives.T) * (reads @ reads.T) + (drives @ reads.T) * (reads @ drives.T)
    # Pivoting finds the independent measurements; the others follow from them.
    root, order, rank, _ = linalg.lapack.dpstrf(gram, tol=1e-10 * gram.max(), lower=True)
    if len(gram) - rank < protocol.electrode_count:
        return None
    span = np.linalg.qr(np.tril(root)[np.argsort(order), :rank])[0]
    residuals = reference[present] - span @ (span.T @ reference[present])
    # Errors grow with the reading, and unscaled the large readings would hide the rest.
    squares = residuals**2 / least[present]
    uses = np.maximum(_shares(currents), _shares(probes)) > 0.25
    excess, healthy = np.zeros(len(reference)), np.ones(len(squares), bool)
    for _ in range(protocol.electrode_count // 4):
        # An electrode shares measurements with all the others, so the worst is set aside first.
        groups = uses[present].T & healthy
        variances = [np.median(squares[group]) if group.any() else 0 for group in groups]
        worst = np.argmax(variances)
        healthy &= ~groups[worst]
        ratio = variances[worst] / max(np.median(squares[healthy]), 0.1) if healthy.any() else 0
        if ratio < FAULTY:
            break
        excess += ratio * least * uses[:, worst]
    return excess


def _shares(rows: np.ndarray) -> np.ndarray:
    return rows**2 / (rows**2).sum(1, keepdims=True)
