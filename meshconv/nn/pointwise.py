"""Layers that act on each site alone, and so run on every domain."""

from torch import Tensor, nn


class Pointwise(nn.Linear):
    """A linear map of the channels."""

    def forward(self, x: Tensor) -> Tensor:
        bias = self.bias if self.bias is None else self.bias.to(x.dtype)
        return nn.functional.linear(x.movedim(1, -1), self.weight.to(x.dtype), bias).movedim(-1, 1)


class NormActivation(nn.LayerNorm):
    """Normalises over the channels only, so that nothing leaks between sites; then SiLU."""

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight.to(x.dtype), self.bias.to(x.dtype)
        x = nn.functional.layer_norm(x.movedim(1, -1), self.normalized_shape, weight, bias)
        return nn.functional.silu(x).movedim(-1, 1)
