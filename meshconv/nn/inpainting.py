"""The partial convolution whose mask grows (Liu et al. 2018, doi:10.1007/978-3-030-01252-6_6)."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from meshconv.nn.layer import uniform_parameter
from meshconv.ops.dense import partial_convolution, rescaling

Size = int | Sequence[int]


class InpaintingConv(nn.Module):
    """y = W * (x·m) · |N| / Σ_N m + b where the window N holds a known pixel, and zero elsewhere.

    Called as `y, mask = layer(x, mask)`; the new mask marks where y is known. The arguments,
    `weight` and `bias` are those of `torch.nn.Conv2d`, but the default padding keeps the size.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size = 3,
        stride: Size = 1,
        padding: Size | None = None,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        dim: int = 2,
    ) -> None:
        super().__init__()
        if (
            min(in_channels, out_channels, groups) < 1
            or in_channels % groups
            or out_channels % groups
        ):
            raise ValueError(
                f"Cannot split {in_channels} channels in and {out_channels} out into {groups} "
                "groups. Give positive multiples of the groups."
            )
        if dim not in (2, 3):
            raise ValueError(f"InpaintingConv needs dim=2 or 3, not {dim}.")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = _per_axis("kernel size", kernel_size, dim, 1)
        gaps = _per_axis("dilation", dilation, dim, 1)
        if padding is None:
            padding = [
                gap * (size - 1) // 2 for gap, size in zip(gaps, self.kernel_size, strict=True)
            ]
        self.stride, self.dilation, self.groups = _per_axis("stride", stride, dim, 1), gaps, groups
        self.padding = _per_axis("padding", padding, dim, 0)
        shape = (in_channels // groups, *self.kernel_size)
        self.weight = uniform_parameter(out_channels, *shape, fan_in=math.prod(shape))
        self.bias = uniform_parameter(out_channels, fan_in=math.prod(shape)) if bias else None

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """`mask` is nonzero where x is known: (1 or batch, 1 or channels, *shape), of any dtype."""
        self._check(x, mask)
        known, groups = mask != 0, self.groups if mask.shape[1] > 1 else 1
        ratio = rescaling(known, self.kernel_size, x, groups, **self._moves)
        if groups > 1:
            ratio = ratio.repeat_interleave(self.out_channels // groups, dim=1)
        y = partial_convolution(
            x, self.weight, self.bias, known, ratio, groups=self.groups, **self._moves
        )
        return y, (ratio != 0).to(mask.dtype)

    @property
    def _moves(self) -> dict[str, Any]:
        return {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}

    def _check(self, x: Tensor, mask: Tensor) -> None:
        if x.ndim != self.weight.ndim or x.shape[1] != self.in_channels:
            raise ValueError(
                f"This InpaintingConv takes {self.in_channels} channels on {len(self.kernel_size)} "
                f"axes, after the batch, but the image has the shape {tuple(x.shape)}."
            )
        if not isinstance(mask, Tensor):
            raise ValueError(
                f"InpaintingConv takes a mask tensor, not a {type(mask).__name__}. Pass "
                "domain.mask, or use PartialConv on a fixed domain."
            )
        if (
            mask.shape[2:] != x.shape[2:]
            or len(mask) not in (1, len(x))
            or mask.shape[1] not in (1, x.shape[1])
        ):
            raise ValueError(
                f"The mask has the shape {tuple(mask.shape)}, and must have the image's, "
                f"{tuple(x.shape)}, or 1 for its batch or channels."
            )

    def extra_repr(self) -> str:
        options = {"kernel_size": self.kernel_size, **self._moves, "groups": self.groups}
        named = ", ".join(f"{name}={value}" for name, value in options.items())
        return f"{self.in_channels}, {self.out_channels}, {named}"


def _per_axis(name: str, value: Size, dim: int, least: int) -> tuple[int, ...]:
    values = tuple(value) if isinstance(value, Sequence) else (value,) * dim
    if isinstance(value, str) or len(values) != dim or min(values) < least:
        raise ValueError(
            f"The {name} must be one or {dim} integers from {least} up, not {value!r}."
        )
    return values
