"""Batches in which every sample has its own domain."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from meshconv.domains.domain import Domain

D = TypeVar("D", bound=Domain)


def stack(domains: Sequence[D]) -> D:
    """One domain per sample. Smaller ones are padded at the end with sites of zero weight."""
    domains = list(domains)
    if not domains:
        raise ValueError("There is nothing to stack. Give at least one domain.")
    kinds = {(type(d).__name__, d.dim, d.parts[0].rank) for d in domains}
    if len(kinds) > 1:
        found = " and ".join(sorted(f"a {rank}D {kind} in {dim}D" for kind, dim, rank in kinds))
        raise ValueError(f"Cannot stack {found}. Transfer the fields to one kind of domain.")
    return domains[0].with_parts([part for domain in domains for part in domain.parts])


def collate(samples: Sequence[Any]) -> Any:
    """A `collate_fn` that stacks domains, and pads tensors at the end with zeros to match.

    Samples are domains, tensors, or tuples or dictionaries of them. Tensors gain a batch axis, so
    a sample's field is (channels, *shape), and its labels or cell values may have any shape. A
    field (1, channels, *shape) beside its domain keeps the batch axis that it has.
    """
    return _collate(samples, None)


def _collate(samples: Sequence[Any], field_axes: int | None) -> Any:
    first = samples[0]
    if isinstance(first, Domain):
        return stack(samples)
    if isinstance(first, Tensor | np.ndarray):
        tensors = [torch.as_tensor(sample) for sample in samples]
        if all(tensor.ndim == field_axes and len(tensor) == 1 for tensor in tensors):
            tensors = [tensor[0] for tensor in tensors]
        return _pad(tensors)
    if not isinstance(first, Mapping | tuple | list):
        return torch.utils.data.default_collate(list(samples))
    keys = list(first) if isinstance(first, Mapping) else range(len(first))
    axes = next((len(first[k].shape) + 2 for k in keys if isinstance(first[k], Domain)), field_axes)
    columns = [_collate([sample[key] for sample in samples], axes) for key in keys]
    if isinstance(first, Mapping):
        return dict(zip(keys, columns, strict=True))
    return getattr(first, "_make", tuple)(columns)


def _pad(tensors: list[Tensor]) -> Tensor:
    if len({tensor.ndim for tensor in tensors}) > 1:
        shapes = sorted({tuple(tensor.shape) for tensor in tensors})
        raise ValueError(f"Cannot pad tensors with different numbers of axes: {shapes}.")
    shape = map(max, zip(*(tensor.shape for tensor in tensors), strict=True))
    padded = tensors[0].new_zeros(len(tensors), *shape)
    for sample, tensor in enumerate(tensors):
        padded[sample][tuple(map(slice, tensor.shape))] = tensor
    return padded
