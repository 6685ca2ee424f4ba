"""The classical linearised image, in the form of a model."""

from __future__ import annotations

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from meshconv.eit.baselines import thresholded
from meshconv.eit.linearization import Linearization

_FRACTION, _FLOOR = 0.45, 1.0
_NOISE_DRAWS = 16


class LinearModel:
    """Needs no weights. A smaller `regularisation` gives a sharper and noisier image."""

    def __init__(self, regularisation: float = 10.0) -> None:
        self.regularisation = regularisation

    def imager(self, linearization: Linearization) -> LinearImager:
        return LinearImager(linearization, self.regularisation)


class LinearImager:
    """Classes are cut at a fraction of the image's peak, and never below what noise can reach."""

    def __init__(self, linearization: Linearization, regularisation: float) -> None:
        self.domain = linearization.setup.mesh
        self._linearization, self._regularisation = linearization, regularisation
        noise = linearization.noise.sample(_NOISE_DRAWS, np.random.default_rng(0))
        # Both a frame and its reference are noisy.
        frames = linearization.as_recorded(linearization.signed_reference + np.sqrt(2) * noise)
        self._noise_peak = self._image(frames).abs().max()

    def __call__(self, data: ArrayLike) -> Tensor:
        """(frames, 4, nodes): the change in log conductivity, then three logits."""
        image = self._image(data)
        # A further site with a peak of its own sets the least threshold.
        least = (self._noise_peak / _FRACTION).expand(len(image), 1)
        logits = thresholded(torch.cat([image, least], dim=1), _FRACTION, _FLOOR)[..., :-1]
        return torch.cat([image[:, None], logits], dim=1)

    def _image(self, data: ArrayLike) -> Tensor:
        return self._linearization.linear(data, self.domain.points, self._regularisation)
