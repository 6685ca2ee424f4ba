"""The iteration without constraints, with a backward pass that keeps few of its iterates."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from meshconv.priors.energy import Energy

KEEP_EVERY = 3


def plain_scores(energy: Energy, steps: int) -> Tensor:
    """The scores whose softmax is the result of `steps` steps."""
    scores = energy.start()
    if steps and scores.requires_grad and not energy.learnt:
        return _Recomputed.apply(scores.softmax(1), energy.offset, energy, steps)
    for _ in range(steps):
        scores = energy.scores(scores.softmax(1))
    return scores


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, u: Tensor, offset: Tensor, energy: Energy, steps: int) -> Tensor:
        kept = [u]
        for step in range(1, steps):
            u = energy.scores(u).softmax(1)
            if step % KEEP_EVERY == 0:
                kept.append(u)
        ctx.save_for_backward(offset, *kept)
        ctx.energy, ctx.steps = energy, steps
        return energy.scores(u)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        energy, (_, *kept) = ctx.energy, ctx.saved_tensors
        weights = energy.domain.weights.flatten(2)
        weights = weights / weights.max()
        # Divided by the weights, a gradient passes through the smoothing as any field does.
        by_scores = gradient / weights.where(weights > 0, 1)
        by_offset, run = by_scores.clone(), []
        for step in reversed(range(ctx.steps)):
            by_u = 2 * energy.gain * energy.attraction(by_scores)
            if step:
                run = run or [kept[step // KEEP_EVERY]]
                while len(run) <= step % KEEP_EVERY:
                    run.append(energy.scores(run[-1]).softmax(1))
                by_scores = torch.ops.aten._softmax_backward_data(by_u, run.pop(), 1, by_u.dtype)
                by_offset += by_scores
        return by_u * weights, by_offset * weights, None, None
