"""The convolution that is shown the mask."""

from itertools import product

import torch
from torch import Tensor

from meshconv.domains.image import PixelDomain
from meshconv.nn.layer import PixelLayer
from meshconv.ops.dense import convolve_with_mask


class MaskChannelConv(PixelLayer):
    """y = W * [x, m] + b: the mask joins the channels, so the layer sees the boundary."""

    extra_channels = 1

    def forward(self, x: Tensor, domain: PixelDomain) -> Tensor:
        self.check(x, domain)
        key = ("taps", self.kernel_size, x.device, x.dtype)
        taps = domain.cached(key, lambda: _taps(domain.mask.to(x), self.kernel_size))
        return convolve_with_mask(domain.clear_padding(x), self.weight, self.bias, taps)


def _taps(mask: Tensor, size: int) -> Tensor:
    shape = mask.shape[2:]
    padded = torch.nn.functional.pad(mask[:, 0], [size // 2] * 2 * len(shape))
    windows = product(
        *([slice(first, first + length) for first in range(size)] for length in shape)
    )
    shifted = [padded[:, *window] for window in windows]
    return torch.stack([*shifted, torch.ones_like(shifted[0])], dim=-1).movedim(-1, 1)
