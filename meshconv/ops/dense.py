"""Convolutions on pixels, with the work on their masks done in place around torch's own."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from meshconv.ops.eager import eager
from meshconv.ops.fusion import can_fuse, channels_last, differentiate_plainly
from meshconv.ops.masking import scale_into


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The ordinary convolution that keeps the size, with channels last in memory."""
    function = functional.conv2d if x.ndim == 4 else functional.conv3d
    weight, bias = weight.to(x.dtype), bias if bias is None else bias.to(x.dtype)
    return function(channels_last(x), weight, bias, padding=weight.shape[-1] // 2)


def _convolve_backward(
    gradient: Tensor, x: Tensor, weight: Tensor, needed: tuple[bool, ...]
) -> tuple[Any, Any]:
    ones, padding = [1] * (x.ndim - 2), [weight.shape[-1] // 2] * (x.ndim - 2)
    settings = (ones, padding, ones, False, [0] * len(ones), 1, [*needed[:2], False])
    return torch.ops.aten.convolution_backward(gradient, x, weight, None, *settings)[:2]


@eager
def convolve_partially(
    x: Tensor, weight: Tensor, bias: Tensor | None, mask: Tensor, ratio: Tensor
) -> Tensor:
    """(weight * (x·mask))·ratio + bias, and zero where the ratio is.

    `mask` and `ratio` are constant, contiguous (1 or batch, 1, *shape) fields.
    """
    fused = can_fuse(x, weight, bias, mask, ratio) and len(mask) in (1, len(x))
    return (_Partial.apply if fused else _partial)(x, weight, bias, mask, ratio)


def _partial(x: Tensor, weight: Tensor, bias: Tensor | None, mask: Tensor, ratio: Tensor) -> Tensor:
    y = convolve(x.where(mask != 0, 0), weight)
    y = y * ratio.to(y.dtype)
    if bias is not None:
        y = y + bias.to(y.dtype).view(-1, *[1] * (y.ndim - 2))
    return y.where(ratio != 0, 0)


class _Partial(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, mask: Tensor, ratio: Tensor
    ) -> Tensor:
        source = channels_last(x)
        masked = torch.empty_like(source) if source is x else source
        scale_into(source, masked, mask)
        ctx.save_for_backward(x, weight, bias, mask, ratio, masked)
        y = channels_last(convolve(masked, weight))
        scale_into(y, y, ratio, bias)
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (*inputs, masked), needed = ctx.saved_tensors, ctx.needs_input_grad
        if torch.is_grad_enabled():
            return differentiate_plainly(_partial, inputs, needed, gradient)
        _, weight, _, mask, ratio = inputs
        given = channels_last(gradient)
        scaled = torch.empty_like(given) if given is gradient else given
        for_bias = scale_into(given, scaled, ratio)
        for_x, for_weight = _convolve_backward(scaled, masked, weight, needed)
        if needed[0]:
            for_x = channels_last(for_x)
            scale_into(for_x, for_x, mask)
        return for_x, for_weight, for_bias if needed[2] else None, None, None


@eager
def convolve_with_mask(x: Tensor, weight: Tensor, bias: Tensor | None, taps: Tensor) -> Tensor:
    """weight * [x, mask] + bias, without joining the two.

    `taps` is a constant field with channels last: the mask at each place of the window, then 1.
    """
    fused = can_fuse(x, weight, bias, taps) and len(taps) in (1, len(x))
    return (_WithMask.apply if fused else _with_mask)(channels_last(x), weight, bias, taps)


def _tap_weights(weight: Tensor, bias: Tensor | None) -> Tensor:
    last = weight.new_zeros(len(weight)) if bias is None else bias
    return torch.cat([weight[:, -1].flatten(1).T, last[None]])


def _with_mask(x: Tensor, weight: Tensor, bias: Tensor | None, taps: Tensor) -> Tensor:
    seen = taps.movedim(1, -1) @ _tap_weights(weight, bias).to(taps.dtype)
    return convolve(x, weight[:, :-1]) + seen.movedim(-1, 1)


class _WithMask(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, taps: Tensor) -> Tensor:
        from meshconv.ops import sitewise_cpu as kernels

        ctx.save_for_backward(x, weight, bias, taps)
        ctx.of_field = channels_last(weight[:, :-1])
        y = channels_last(convolve(x, ctx.of_field))
        kernels.run(kernels.ADD_TAPS, y, y, taps, _tap_weights(weight, bias))
        return y

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        from meshconv.ops import sitewise_cpu as kernels

        (x, weight, _, taps), needed = ctx.saved_tensors, ctx.needs_input_grad
        if torch.is_grad_enabled():
            return differentiate_plainly(_with_mask, ctx.saved_tensors, needed, gradient)
        given = channels_last(gradient)
        for_x, for_weight = _convolve_backward(given, x, ctx.of_field, needed)
        sums = kernels.run(kernels.SUM_TAPS, given, None, taps, weight, sums=taps.shape[1])
        if needed[1]:
            for_weight = torch.cat([for_weight, sums[:-1].T.reshape(weight[:, -1:].shape)], dim=1)
        return for_x, for_weight, sums[-1] if needed[2] else None, None
