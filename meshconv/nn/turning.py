"""Turning a network instead of its mesh."""

import math

import torch
from torch import Tensor, nn

from meshconv.nn.kernel import KernelConv


def turned_weights(network: nn.Module, angle: float, mirror: bool = False) -> dict[str, Tensor]:
    """By name, the weights with which a network acts as it would on a turned and mirrored plane.

    A KernelConv's only sense of direction is in its two moments. A network without one gives {}.
    """
    cos, sin, side = math.cos(angle), math.sin(angle), -1 if mirror else 1
    turn = torch.block_diag(torch.eye(2), torch.tensor([[cos, sin], [-side * sin, side * cos]]))
    return {
        f"{name}.weight".lstrip("."): torch.tensordot(turn.to(layer.weight), layer.weight, 1)
        for name, layer in network.named_modules()
        if isinstance(layer, KernelConv) and layer.dim == 2
    }
