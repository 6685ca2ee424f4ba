"""Layers that act on each site alone, and so run on every domain."""

from torch import Tensor, nn

from meshconv.ops.activation import normalise_and_activate


class Pointwise(nn.Linear):
    """A linear map of the channels."""

    def forward(self, x: Tensor) -> Tensor:
        bias = self.bias if self.bias is None else self.bias.to(x.dtype)
        return nn.functional.linear(x.movedim(1, -1), self.weight.to(x.dtype), bias).movedim(-1, 1)


class NormActivation(nn.LayerNorm):
    """Normalises over the channels only, so that nothing leaks between sites; then SiLU."""

    def forward(self, x: Tensor) -> Tensor:
        return normalise_and_activate(x, self.weight, self.bias)
