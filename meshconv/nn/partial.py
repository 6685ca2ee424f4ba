"""The partial convolution of Liu et al. 2018, doi:10.1007/978-3-030-01252-6_6."""

import torch
from torch import Tensor

from meshconv.domains.image import PixelDomain
from meshconv.nn.layer import PixelLayer, convolve


class PartialConv(PixelLayer):
    """y = W * (x·m) · |N| / Σ_N m + b inside, and zero outside.

    Only the valid pixels of each window N count, so nothing outside matters, not even NaN.
    """

    def forward(self, x: Tensor, domain: PixelDomain) -> Tensor:
        self.check(x, domain)
        y = convolve(domain.clear_outside(x), self.weight)
        y = y * _rescaling(domain, self.kernel_size, y)
        if self.bias is not None:
            y = y + self.bias.to(y.dtype).view(-1, *[1] * domain.dim)
        return domain.clear_outside(y)


def _rescaling(domain: PixelDomain, size: int, like: Tensor) -> Tensor:
    def build() -> Tensor:
        mask = domain.mask.double()
        valid = convolve(mask, torch.ones(1, 1, *[size] * domain.dim).to(mask))
        return (size**domain.dim / valid).where(domain.mask, 0).to(like)

    return domain.cached(("rescaling", size, like.device, like.dtype), build)
