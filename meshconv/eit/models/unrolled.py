"""The network of a model, which checks its answer against the measurements as it goes."""

from __future__ import annotations

from torch import Tensor, nn

from meshconv.domains import Domain
from meshconv.eit.models.anisotropy import PARTS
from meshconv.eit.models.features import CHANNELS, IMAGES, Features
from meshconv.nn.pointwise import NormActivation, Pointwise
from meshconv.nn.unet import Conv

_GUESSES = 4


class Unrolled(nn.Module):
    """Rounds of a multigrid cycle, each told what its guesses leave unexplained in the data.

    It is a learned iterative scheme (Adler and Öktem 2017, arXiv:1704.04058) on the linearised
    problem. The residuals carry the set-up's own blur and blind spots, so the weights need not
    learn them. The images are smooth, so the rounds run at twice the domain's spacing.
    """

    def __init__(self, conv: Conv, width: int, levels: int, rounds: int) -> None:
        super().__init__()
        inner = 3 * width // 2
        self.stem, self.norm = conv(CHANNELS, width), NormActivation(width)
        self.widen = Pointwise(width, inner)
        self.cycles = nn.ModuleList(_Cycle(conv, inner, levels - 1) for _ in range(rounds))
        self.guesses = nn.ModuleList(_readout(inner, _GUESSES * PARTS) for _ in range(rounds))
        self.corrections = nn.ModuleList(Pointwise(_GUESSES * IMAGES, inner) for _ in range(rounds))
        self.last, self.narrow = _Residual(conv, inner), _readout(inner, width)
        self.sharpen = nn.ModuleList(_Residual(conv, width) for _ in range(2))
        self.head = _readout(width, 4)

    def forward(self, features: Features, domain: Domain) -> Tensor:
        """The asinh of the amplified change, then the logits of the three classes."""
        coarse, restrict, prolong = domain.coarsen()
        x = self.norm(self.stem(features.fields, domain))
        state = self.widen(restrict(x))
        for cycle, guess, correct in zip(self.cycles, self.guesses, self.corrections, strict=True):
            state = cycle(state, coarse)
            state = state + correct(features.residuals(guess(state)))
        x = x + prolong(self.narrow(self.last(state, coarse)))
        for block in self.sharpen:
            x = block(x, domain)
        return domain.clear_outside(self.head(x))


class _Residual(nn.Module):
    def __init__(self, conv: Conv, width: int) -> None:
        super().__init__()
        self.norm, self.conv = NormActivation(width), conv(width, width)

    def forward(self, x: Tensor, domain: Domain) -> Tensor:
        return x + self.conv(self.norm(x), domain)


class _Cycle(nn.Module):
    """One convolution, the same on the coarser levels with twice the channels, and one more."""

    def __init__(self, conv: Conv, width: int, levels: int) -> None:
        super().__init__()
        self.before = _Residual(conv, width)
        self.coarser = _Cycle(conv, 2 * width, levels - 1) if levels > 1 else None
        if self.coarser is not None:
            self.widen, self.narrow = Pointwise(width, 2 * width), _readout(2 * width, width)
            self.after = _Residual(conv, width)

    def forward(self, x: Tensor, domain: Domain) -> Tensor:
        x = self.before(x, domain)
        if self.coarser is None:
            return x
        coarse, restrict, prolong = domain.coarsen()
        above = self.coarser(self.widen(restrict(x)), coarse)
        return self.after(x + prolong(self.narrow(above)), domain)


def _readout(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(NormActivation(in_channels), Pointwise(in_channels, out_channels))
