"""The partial convolution of Liu et al. 2018, doi:10.1007/978-3-030-01252-6_6."""

from torch import Tensor

from meshconv.domains.image import PixelDomain
from meshconv.nn.layer import PixelLayer
from meshconv.ops.dense import convolve, convolve_partially


class PartialConv(PixelLayer):
    """y = W * (x·m) · |N| / Σ_N m + b inside, and zero outside.

    Only the valid pixels of each window N count, so nothing outside matters, not even NaN.
    """

    def forward(self, x: Tensor, domain: PixelDomain) -> Tensor:
        self.check(x, domain)
        key = ("rescaling", self.kernel_size, x.device, x.dtype)
        mask, ratio = domain.cached(key, lambda: _rescaling(domain.mask, self.kernel_size, x))
        return convolve_partially(x, self.weight, self.bias, mask, ratio)


def _rescaling(inside: Tensor, size: int, like: Tensor) -> tuple[Tensor, Tensor]:
    mask = inside.float()
    window = mask.new_ones(1, 1, *[size] * (mask.ndim - 2))
    valid = convolve(mask, window).round().to(like)
    return mask.to(like).contiguous(), (window.numel() / valid).where(inside, 0).contiguous()
