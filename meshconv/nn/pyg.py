"""Any PyTorch Geometric layer, on a `Mesh`."""

import inspect

import numpy as np
import torch
from torch import Tensor, nn

from meshconv.domains import Mesh
from meshconv.nn.layer import MeshLayer, check_kind


class PyGConv(nn.Module):
    """Runs `layer(x, edge_index)` on the edges of the mesh, with the batch as one graph.

    A layer that takes them also gets `pos`, the positions in spacings; `edge_attr`, each edge's
    offset scaled so that ±2 spacings span 0 to 1; and `batch`.
    """

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer
        self.takes = {"edge_index", "edge_attr", "pos", "batch"}
        self.takes &= set(inspect.signature(layer.forward).parameters)
        # Attention layers accept edge features only if they were built for them.
        if getattr(layer, "edge_dim", 0) is None:
            self.takes.discard("edge_attr")

    def forward(self, x: Tensor, domain: Mesh) -> Tensor:
        check_kind(type(self).__name__, domain, Mesh, MeshLayer.advice)
        samples = max(len(domain.check(x)), domain.batch)
        key = ("pyg", samples, x.device, x.dtype)
        present, graph = domain.cached(key, lambda: _graph(domain, samples, x))
        rows = x.expand(samples, -1, -1).mT.flatten(0, 1)
        padded = len(present) < len(rows)
        y = self.layer(rows[present] if padded else rows, **{k: graph[k] for k in self.takes})
        if padded:
            y = y.new_zeros(len(rows), y.shape[1]).index_copy(0, present, y)
        return y.unflatten(0, (samples, -1)).mT


def _graph(mesh: Mesh, samples: int, like: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
    parts = mesh.parts * (samples // mesh.batch)
    sizes = [len(part.points) for part in parts]
    firsts = np.cumsum([0, *sizes[:-1]])
    pairs = [np.stack(part.adjacency.nonzero()[::-1]) for part in parts]
    edges = np.concatenate([pair + first for pair, first in zip(pairs, firsts, strict=True)], 1)
    positions = np.concatenate([part.positions / part.spacing for part in parts])
    offsets = (0.5 + (positions[edges[0]] - positions[edges[1]]) / 4).clip(0, 1)
    present = np.flatnonzero(np.arange(mesh.shape[0]) < np.array(sizes)[:, None])
    return torch.tensor(present, device=like.device), {
        "edge_index": torch.tensor(edges, dtype=torch.long, device=like.device),
        "edge_attr": torch.tensor(offsets).to(like),
        "pos": torch.tensor(positions).to(like),
        "batch": torch.tensor(present // mesh.shape[0], device=like.device),
    }
