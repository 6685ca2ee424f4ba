"""How far one convolution looks."""

from itertools import product

import numpy as np
import torch
from scipy import sparse
from torch import nn

from meshconv.domains import Domain, Mesh
from meshconv.domains.part import Part
from meshconv.nn.chebyshev import ChebyshevConv
from meshconv.nn.graph import GraphConv
from meshconv.nn.kernel import KernelConv
from meshconv.nn.layer import Layer, PixelLayer
from meshconv.nn.message import MessageConv

_PROBES_AT_ONCE = 64
# Keeps a site at exactly the reach within it when distances are taken in single precision.
_ROUNDING = 1 + 1e-5


def layer_reach(layer: nn.Module, domain: Domain, channels: int) -> float:
    """The greatest distance between an output and an input that it reads, on a single domain.

    A layer of your own may state it as `reach(domain)`. Otherwise it is probed site by site.
    """
    if callable(stated := getattr(layer, "reach", None)):
        return float(stated(domain))
    if isinstance(layer, Layer):
        layer.check(torch.empty(0, channels, *domain.shape), domain)
    part = domain.parts[0]
    if isinstance(layer, PixelLayer):
        return _across_window(part, layer.kernel_size // 2) * _ROUNDING
    if isinstance(domain, Mesh) and isinstance(layer, KernelConv | MessageConv):
        window = part.window
        return _longest(
            part, window.shares if window.sources is None else window.shares @ window.sources
        )
    if isinstance(domain, Mesh) and isinstance(layer, ChebyshevConv):
        return layer.order * _longest(part, abs(part.stiffness))
    if isinstance(domain, Mesh) and isinstance(layer, GraphConv):
        return _longest(part, part.adjacency)
    return _longest(part, _probed(layer, domain, channels))


def _longest(part: Part, links: sparse.sparray) -> float:
    sites, sources = links.nonzero()
    spans = np.linalg.norm(part.positions[sites] - part.positions[sources], axis=1)
    return float(spans.max(initial=0)) * _ROUNDING


def _across_window(part: Part, radius: int) -> float:
    positions, longest = part.positions.reshape(*part.shape, -1), 0.0
    for offset in product(range(-radius, radius + 1), repeat=len(part.shape)):
        here, there = (
            tuple(slice(max(sign * o, 0), min(sign * o, 0) or None) for o in offset)
            for sign in (1, -1)
        )
        spans = np.linalg.norm(positions[here] - positions[there], axis=-1)
        longest = max(longest, spans.max(initial=0))
    return float(longest)


def _probed(layer: nn.Module, domain: Domain, channels: int) -> sparse.sparray:
    """Which inputs each output has a gradient for, about a random field."""
    generator, rows = torch.Generator().manual_seed(0), []
    with torch.inference_mode(False), torch.enable_grad():
        for sites in torch.arange(domain.weights.numel()).split(_PROBES_AT_ONCE):
            x = torch.randn(len(sites), channels, *domain.shape, generator=generator)
            x = x.to(domain.weights).requires_grad_()
            outputs = layer(x, domain).flatten(2)[torch.arange(len(sites)), :, sites]
            (gradient,) = torch.autograd.grad(outputs.sin().sum(), x)
            rows.append(sparse.csr_array((gradient != 0).any(1).flatten(1).cpu().numpy()))
    return sparse.vstack(rows)
