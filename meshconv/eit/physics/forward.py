"""Voltages and their Jacobian as differentiable functions of the conductivity."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from torch import Tensor

from meshconv.domains import Mesh
from meshconv.eit.devices.electrodes import Electrodes
from meshconv.eit.devices.protocol import Protocol
from meshconv.eit.physics.electrode_model import ElectrodeModel


class Forward:
    """The complete electrode model, from (batch, cells) conductivities to measurements.

    `contact_impedance` is one number or one per electrode, as resistance times the electrode's
    width (its area in 3D). The default is a hundredth of the electrode's width at conductivity
    1, whatever the unit of length. The system is solved on the CPU in float64; results come
    back on the input's device and in its dtype.
    """

    def __init__(
        self,
        mesh: Mesh,
        electrodes: Electrodes,
        protocol: Protocol,
        contact_impedance: ArrayLike | None = None,
    ) -> None:
        if protocol.electrode_count != len(electrodes):
            raise ValueError(
                f"The protocol is for {protocol.electrode_count} electrodes, but there are "
                f"{len(electrodes)}. Build it with that count."
            )
        self.mesh, self.electrodes, self.protocol = mesh, electrodes, protocol
        self.model = ElectrodeModel(mesh, electrodes)
        self.contact_impedance = self.model.contact_impedances(contact_impedance)

    def voltages(self, conductivity: Tensor | ArrayLike) -> Tensor:
        """The measurements under each conductivity, (batch, measurements)."""
        return self.solve(conductivity).voltages()

    def jacobian(self, conductivity: Tensor | ArrayLike) -> Tensor:
        """∂ voltages / ∂ conductivity, (batch, measurements, cells)."""
        return self.solve(conductivity).jacobian()

    def solve(self, conductivity: Tensor | ArrayLike) -> Solution:
        """Factor once, for both `.voltages()` and `.jacobian()`."""
        return Solution(self, torch.as_tensor(conductivity))


class Solution:
    """The potential of every electrode's current, under each conductivity of a batch."""

    def __init__(self, forward: Forward, conductivity: Tensor) -> None:
        model = self._model = forward.model
        _check(conductivity, model.cell_count)
        self._protocol, self._batch = forward.protocol, conductivity.shape[:-1]
        self._device = conductivity.device
        self._dtype = torch.result_type(conductivity, 1.0)
        samples = conductivity.cpu().double().reshape(-1, model.cell_count)
        terminals = torch.from_numpy(model.terminals)
        self._potentials = [
            _Solve.apply(sample, terminals, model, model.factor(values, forward.contact_impedance))
            for sample, values in zip(samples, samples.detach().numpy(), strict=True)
        ]

    def voltages(self) -> Tensor:
        """(batch, measurements)."""
        currents, probes = map(torch.from_numpy, (self._protocol.currents, self._protocol.probes))
        pattern, channel = torch.from_numpy(self._protocol.pairs).T
        readout = torch.from_numpy(self._model.terminals).T
        resistances = torch.stack([readout @ potentials for potentials in self._potentials])
        return self._as_input((probes @ resistances @ currents.T)[:, channel, pattern])

    def jacobian(
        self, cells: slice = slice(None), tensors: Tensor | ArrayLike | None = None
    ) -> Tensor:
        """−∫ ∇u·∇w over each cell: u is driven by the currents, w by the probe used as one.

        With symmetric `tensors`, (all cells, dim, dim), it is −∫ ∇u·T∇w: the derivative by the
        amount of T that is added to a cell's conductivity.
        """
        currents, probes = map(torch.from_numpy, (self._protocol.currents, self._protocol.probes))
        fields = torch.stack([_gradient(self._model, u, cells) for u in self._potentials])
        bent = fields
        if tensors is not None:
            given, dim = torch.as_tensor(tensors), self._model.dim
            if given.shape != (shape := (self._model.cell_count, dim, dim)):
                raise ValueError(f"The tensors have shape {tuple(given.shape)}. Give {shape}.")
            bent = torch.einsum("cij,bjce->bice", given[cells].to(fields), fields)
        driven, probed = (
            (patterns @ field.flatten(1, 2).mT).unflatten(2, field.shape[1:3])
            for patterns, field in ((-currents, fields), (probes, bent))
        )
        # Products are formed at the output's precision: they are most of the work and memory.
        dtype = torch.promote_types(self._dtype, torch.float32)
        return self._as_input(
            _PairedProducts.apply(driven.to(dtype), probed.to(dtype), self._protocol.pairs)
        )

    def _as_input(self, result: Tensor) -> Tensor:
        return result.reshape(*self._batch, *result.shape[1:]).to(self._device, self._dtype)


def _check(conductivity: Tensor, cells: int) -> None:
    if conductivity.shape[-1:] != (cells,) or not conductivity.numel():
        raise ValueError(
            f"The conductivity has shape {tuple(conductivity.shape)}, and must be (batch, {cells}):"
            " one value per cell. For values on nodes, use mesh.to_cells."
        )
    if conductivity.is_complex():
        raise ValueError("The conductivity is complex, and the model is real. Pass its real part.")
    lowest, highest = conductivity.detach().aminmax()
    if not (lowest > 0 and highest < np.inf):
        raise ValueError(
            f"The conductivity must be positive and finite, but runs from {lowest:g} to "
            f"{highest:g}. Optimise its logarithm, and give insulators a small positive value."
        )


def _gradient(model: ElectrodeModel, potentials: Tensor, cells: slice = slice(None)) -> Tensor:
    """(dim, cells, electrodes)."""
    matrix, count = model.gradient, model.cell_count
    if cells != slice(None):
        chosen = np.arange(*cells.indices(count))
        matrix = matrix[np.add.outer(count * np.arange(model.dim), chosen).ravel()]
    return _Product.apply(matrix, potentials).unflatten(0, (model.dim, -1))


# Each backward pass is made of differentiable steps, so derivatives of any order exist.


class _Solve(torch.autograd.Function):
    """u = A(σ)⁻¹ loads. The backward pass is one more substitution with the same factor."""

    @staticmethod
    def forward(
        ctx: Any, conductivity: Tensor, loads: Tensor, model: ElectrodeModel, factor: np.ndarray
    ) -> Tensor:
        potentials = torch.from_numpy(model.cholesky.solve(factor, loads.detach().numpy()))
        ctx.save_for_backward(conductivity, potentials)
        ctx.model, ctx.factor = model, factor if any(ctx.needs_input_grad) else None
        return potentials

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None, None]:
        conductivity, potentials = ctx.saved_tensors
        adjoint = _Solve.apply(conductivity, upstream, ctx.model, ctx.factor)
        products = _gradient(ctx.model, adjoint) * _gradient(ctx.model, potentials)
        return -products.sum((0, 2)), adjoint, None, None


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: sparse.sparray, x: Tensor) -> Tensor:
        ctx.matrix = matrix
        return torch.from_numpy(matrix @ x.detach().numpy())

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor]:
        return None, _Product.apply(ctx.matrix.T, upstream)


class _PairedProducts(torch.autograd.Function):
    """(left[:, pairs[:, 0]] * right[:, pairs[:, 1]]).sum(2), without the copies."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, pairs: np.ndarray) -> Tensor:
        from meshconv.eit.physics.kernels import paired_products

        ctx.save_for_backward(left, right)
        ctx.pairs = torch.from_numpy(pairs)
        products = left.new_empty(len(left), len(pairs), left.shape[-1])
        for one, other, out in zip(left.detach(), right.detach(), products, strict=True):
            paired_products(one.numpy(), other.numpy(), pairs, out.numpy())
        return products

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, Tensor, None]:
        (left, right), (first, second) = ctx.saved_tensors, ctx.pairs.T
        upstream = upstream[:, :, None]
        return (
            torch.zeros_like(left).index_add(1, first, upstream * right[:, second]),
            torch.zeros_like(right).index_add(1, second, upstream * left[:, first]),
            None,
        )
