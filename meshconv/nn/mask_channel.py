"""The convolution that is shown the mask."""

import torch
from torch import Tensor

from meshconv.domains.image import PixelDomain
from meshconv.nn.layer import PixelLayer, convolve


class MaskChannelConv(PixelLayer):
    """y = W * [x, m] + b: the mask joins the channels, so the layer sees the boundary."""

    extra_channels = 1

    def forward(self, x: Tensor, domain: PixelDomain) -> Tensor:
        self.check(x, domain)
        of_field, of_mask = self.weight.split([self.in_channels, 1], dim=1)
        # Convolved apart, a mask that the batch shares is convolved once.
        seen = convolve(domain.mask.to(x), of_mask, self.bias)
        return torch.add(convolve(domain.clear_padding(x), of_field), seen)
