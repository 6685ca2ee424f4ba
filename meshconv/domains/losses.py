"""Losses and scores that use the domain's weights, so that no mesh is favoured for being fine.

Each returns the mean over the batch, or with `reduction="none"` one value per sample.
"""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from meshconv.domains.domain import Domain
from meshconv.ops.precision import widen

Reduction = Literal["mean", "none"]


def cross_entropy(
    prediction: Tensor, target: Tensor, domain: Domain, reduction: Reduction = "mean"
) -> Tensor:
    """The mean over the domain of −Σ target · log softmax(prediction).

    `target` holds class indices, (batch, *shape), or probabilities shaped like the logits. One
    channel of logits means a sigmoid.
    """
    logits = _two_sided(widen(domain.clear_outside(domain.check(prediction))), 0)
    shares = _class_shares(target, logits.shape[1], domain).to(logits.dtype)
    # A class that is ruled out has the logit −∞, and must add nothing where it is absent.
    losses = -(shares * logits.log_softmax(1).where(shares != 0, 0)).sum(1, keepdim=True)
    return _reduce(domain.mean(losses)[:, 0], reduction)


def iou(
    prediction: Tensor,
    target: Tensor,
    domain: Domain,
    reduction: Reduction = "mean",
    classes: Sequence[int] | None = None,
) -> Tensor:
    """Intersection over union, averaged over the `classes` that occur in either field.

    Both hold class indices, or scores per class of which the greatest wins. A single channel holds
    indices if it has whole numbers from 0 up, else a probability within [0, 1], else a logit.
    """
    guess, truth = _labels(prediction, domain), _labels(target, domain)
    chosen = range(int(max(guess.max(), truth.max())) + 1) if classes is None else classes
    names = torch.tensor(chosen, device=guess.device).view(-1, *[1] * len(domain.shape))
    guess, truth = guess == names, truth == names
    dtype = torch.promote_types(widen(prediction).dtype, domain.dtype)
    shared, union = (domain.mean(x.to(dtype)) for x in (guess & truth, guess | truth))
    return _reduce((shared / union).nanmean(1).nan_to_num(1.0), reduction)


def relative_l2(
    prediction: Tensor, target: Tensor, domain: Domain, reduction: Reduction = "mean"
) -> Tensor:
    """‖prediction − target‖ / ‖target‖ over all channels; the plain error if the target is zero."""
    if domain.check(prediction).shape[1] != domain.check(target).shape[1]:
        raise ValueError(
            f"The prediction has {prediction.shape[1]} channels and the target {target.shape[1]}."
        )
    guess, truth = (widen(domain.clear_outside(x)) for x in (prediction, target))
    error, size = (domain.mean(x.square()).sum(1) for x in (guess - truth, truth))
    ratio = error / size.where(size > 0, 1)
    # The root has no slope at zero.
    return _reduce(ratio.where(ratio != 0, 1).sqrt().where(ratio != 0, 0), reduction)


def _reduce(values: Tensor, reduction: Reduction) -> Tensor:
    if reduction not in ("mean", "none"):
        raise ValueError(f"The reduction must be 'mean' or 'none', not {reduction!r}.")
    return values.mean() if reduction == "mean" else values


def _as_field(x: Tensor, domain: Domain) -> Tensor:
    return domain.clear_outside(domain.check(x[:, None] if x.shape[1:] == domain.shape else x))


def _two_sided(scores: Tensor, rest: Tensor | float) -> Tensor:
    """Scores for a single class, with those of the rest put before them."""
    if scores.shape[1] > 1:
        return scores
    return torch.cat([torch.zeros_like(scores) + rest, scores], dim=1)


def _labels(x: Tensor, domain: Domain) -> Tensor:
    field = _as_field(x, domain)
    if field.shape[1] > 1:
        return widen(field).argmax(1, keepdim=True)
    if not field.is_floating_point() or field.ndim > x.ndim:
        return field.round().long() if field.is_floating_point() else field.long()
    if field.min() >= 0 and field.equal(field.round()):
        return field.long()
    return (field > (0.5 if field.min() >= 0 and field.max() <= 1 else 0)).long()


def _class_shares(target: Tensor, count: int, domain: Domain) -> Tensor:
    field = _as_field(target, domain)
    if field.shape[1] == count:
        return field
    if field.shape[1] == 1 and field.min() >= 0 and field.max() <= count - 1:
        if count == 2:
            return _two_sided(widen(field), 1 - widen(field))
        if not field.is_floating_point() or field.equal(field.round()):
            names = torch.arange(count, device=field.device)
            return field == names.view(-1, *[1] * len(domain.shape))
    raise ValueError(
        f"The target must hold class indices from 0 to {count - 1}, or {count} probabilities, but "
        f"has {field.shape[1]} channels with values from {field.min():g} to {field.max():g}."
    )
