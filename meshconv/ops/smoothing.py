"""Gaussian blur on a regular lattice."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

# Axes up to this long are blurred by one dense matrix, and longer ones block by block.
_DENSE_LENGTH = 160


def gaussian_blur(widths: Tensor, shape: tuple[int, ...]) -> Callable[[Tensor], Tensor]:
    """The convolution of (batch, channels, *shape) with a unit-mass Gaussian; zero lies beyond.

    `widths` holds standard deviations in lattice steps, (1 or batch, 1 or channels, axes). Taps are
    kept until they fall below rounding, since a Gaussian cut off early is not positive definite.
    """
    bands = [_band(widths[..., axis], length) for axis, length in enumerate(shape)]

    def blur(x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            for band in reversed(bands):
                x = _blur_last_axis(x, band).movedim(-1, 2)
        return x

    return blur


def _band(width: Tensor, length: int) -> Tensor:
    """The matrix that takes a block of the axis, with its margins, to the blurred block."""
    cutoff = math.sqrt(-2 * math.log(torch.finfo(width.dtype).eps))
    radius = math.ceil(cutoff * float(width.detach().max()))
    dense = length <= max(_DENSE_LENGTH, 4 * radius)
    block, margin = (length, 0) if dense else (max(32, radius), radius)

    def gaussian(offsets: Tensor) -> Tensor:
        scaled = (offsets / width[..., None]).abs()
        return torch.exp(-0.5 * scaled.clamp(max=cutoff) ** 2) * (scaled < cutoff)

    offsets = torch.arange(block + 2 * margin, device=width.device)
    # From two steps on, the sum of the taps is the integral to rounding.
    mass = gaussian(torch.arange(-17, 18, device=width.device)).sum(-1)
    mass = mass.where(width < 2, math.sqrt(2 * math.pi) * width)
    taps = gaussian(offsets) / mass[..., None]
    return taps[..., (offsets[:, None] - margin - offsets[:block]).abs()]


def _blur_last_axis(x: Tensor, band: Tensor) -> Tensor:
    window, block = band.shape[-2:]
    matrix = band[0, 0] if band.shape[:2] == (1, 1) else band
    if window == block:
        return (x.flatten(2, -2) @ matrix).reshape(-1, *x.shape[1:])
    length, margin = x.shape[-1], (window - block) // 2
    padded = torch.nn.functional.pad(x, (margin, margin + -length % block))
    blurred = padded.unfold(-1, window, block).flatten(2, -2) @ matrix
    return blurred.reshape(-1, *x.shape[1:-1], padded.shape[-1] - 2 * margin)[..., :length]
