"""When a fused kernel stands in for torch's own operators, and how it keeps second derivatives."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

# Every other device runs on torch's own operators.
KERNEL_DEVICES = {"cpu"}


def can_fuse(*tensors: Tensor | None) -> bool:
    """Whether the float32 kernels apply. Under autocast, torch's operators choose the dtypes."""
    return not torch.is_autocast_enabled("cpu") and all(
        tensor is None or (tensor.dtype == torch.float32 and tensor.device.type in KERNEL_DEVICES)
        for tensor in tensors
    )


def channels_last(x: Tensor) -> Tensor:
    """The field with its channels last in memory, and no gaps."""
    moved = x.movedim(1, -1)
    return x if moved.is_contiguous() else moved.contiguous().movedim(-1, 1)


def differentiate_plainly(
    plain: Callable[..., Tensor], inputs: Sequence[Any], needed: Sequence[bool], gradient: Tensor
) -> tuple[Tensor | None, ...]:
    """The backward pass of `plain(*inputs)`, as a graph that can be differentiated again."""
    # Fresh views keep autograd from following one input's history into another.
    inputs = [x.view_as(x) if need else x for x, need in zip(inputs, needed, strict=True)]
    wanted = [x for x, need in zip(inputs, needed, strict=True) if need]
    y = plain(*inputs)
    found = iter(torch.autograd.grad(y, wanted, gradient.to(y.dtype), create_graph=True))
    return tuple(next(found) if need else None for need in needed)
