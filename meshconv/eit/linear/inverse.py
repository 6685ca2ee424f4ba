"""The regularised inverse of a Jacobian, for every regularisation at once."""

from __future__ import annotations

import numpy as np
from scipy import linalg
from scipy.optimize import brentq

from meshconv.eit.devices.protocol import Protocol
from meshconv.eit.linear.noise import Noise

STRONG = 1000.0
FREEDOM = 12
"""The degrees of freedom left by a regularisation of `STRONG`.

Fixing them sets the unit of regularisation, so that a weight gives about the same resolution on
every set-up, whatever its units, number of measurements and level of noise.
"""


class Inverse:
    """x = modes @ (analysis @ Δv / (strengths + λ)) minimises |J x − Δv|²_noise + λ|x|².

    Values that are not `present` are ignored, and so is whatever drifting contacts can explain.
    The noise in analysis @ Δv is independent from mode to mode, with variance strengths / unit.
    """

    def __init__(
        self, jacobian: np.ndarray, protocol: Protocol, noise: Noise, present: np.ndarray
    ) -> None:
        whitened = noise.whiten(jacobian, present)
        # A drifting contact adds its own current times an unknown to what reads that electrode.
        contacts = protocol.currents[protocol.pairs[:, 0]] * protocol.probes[protocol.pairs[:, 1]]
        drifts = linalg.orth(noise.whiten(contacts, present))
        if present.sum() <= drifts.shape[1]:
            raise ValueError(
                f"A frame has only {present.sum()} values that are present in the reference too, "
                "too few for an image. Leave such frames out."
            )
        whitened -= drifts @ (drifts.T @ whitened)
        strengths, modes = np.linalg.eigh(whitened.T @ whitened)
        kept = strengths > 1e-11 * strengths[-1]
        unit = _weight_for(strengths[kept], min(FREEDOM, kept.sum() / 3)) / STRONG
        self.present, self.modes, self.strengths = present, modes[:, kept], strengths[kept] / unit
        self.noise, self.unit, self.drifts = noise, float(unit), drifts
        self.analysis = noise.whiten(whitened @ self.modes, present, transpose=True).T / unit


def _weight_for(strengths: np.ndarray, freedom: float) -> float:
    """The regularisation that leaves so many degrees of freedom."""
    logs = np.log(strengths)

    def excess(log_weight: float) -> float:
        return np.sum(1 / (1 + np.exp(log_weight - logs))) - freedom

    return np.exp(brentq(excess, logs[0] - 5, logs[-1] + 10))
