"""Weighted isotonic regression on forests: the nearest values that never rise away from a root."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from meshconv.ops.eager import eager
from meshconv.ops.rows import on_cpu, run_rows


class Forest(NamedTuple):
    """One forest per row. Its first `counts[row]` nodes are in use, children before parents."""

    counts: np.ndarray  # (rows,)
    sites: np.ndarray  # (rows, nodes) int32: the column of the values that each node stands for
    parents: np.ndarray  # (rows, nodes) int32: a later node, or -1 for a root
    weights: np.ndarray  # (rows, nodes), positive


@eager
def isotonic_correction(values: Tensor, forest: Forest) -> Tensor:
    """The least weighted change to (rows, sites) values after which none exceeds its parent."""
    return _Correction.apply(values, forest)


@eager
def lower_envelope(values: Tensor, forest: Forest, tolerance: float = 0.0) -> Tensor:
    """Each value, lowered to that of its lowest ancestor if it is higher by over `tolerance`."""
    from meshconv.ops.isotonic_kernels import lowest_ancestors

    sources = torch.empty(values.shape, dtype=torch.int64)
    run_rows(lowest_ancestors, on_cpu(values), forest, tolerance, sources)
    return values.gather(1, sources.to(values.device))


class _Correction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, forest: Forest) -> Tensor:
        from meshconv.ops.isotonic_kernels import regress

        correction = torch.zeros(values.shape, dtype=values.dtype)
        ctx.forest, ctx.blocks = forest, np.empty_like(forest.sites)
        run_rows(regress, on_cpu(values), forest, correction, ctx.blocks)
        return correction.to(values.device)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        from meshconv.ops.isotonic_kernels import regress_backward

        result = torch.zeros(gradient.shape, dtype=gradient.dtype)
        run_rows(regress_backward, on_cpu(gradient), ctx.forest, ctx.blocks, result)
        return result.to(gradient.device), None
