"""Priors on what a network predicts."""

from meshconv.priors.centers import estimate_centers
from meshconv.priors.diffusion import DiffusionPrior, ScorePrior
from meshconv.priors.diffusion_guidance import Covariance
from meshconv.priors.diffusion_noise import white_noise
from meshconv.priors.diffusion_textures import random_masks, textures
from meshconv.priors.edges import edge_weights
from meshconv.priors.std import STD

__all__ = [
    "STD",
    "Covariance",
    "DiffusionPrior",
    "ScorePrior",
    "edge_weights",
    "estimate_centers",
    "random_masks",
    "textures",
    "white_noise",
]
