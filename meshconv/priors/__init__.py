"""Priors on what a network predicts."""

from meshconv.priors.centers import estimate_centers
from meshconv.priors.edges import edge_weights
from meshconv.priors.std import STD

__all__ = ["STD", "edge_weights", "estimate_centers"]
