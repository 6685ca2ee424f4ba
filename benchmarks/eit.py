"""The forward model beside pyEIT's, on pyEIT's meshes and protocol, with point electrodes."""

from collections.abc import Iterator

import numpy as np
import pyeit.eit.protocol
import pyeit.mesh
import torch
from pyeit.eit.fem import EITForward

from benchmarks.timing import side_by_side
from meshconv.domains import Mesh
from meshconv.eit import Electrodes, Forward, Protocol

CASES = [(16, 0.08), (16, 0.05), (32, 0.05), (16, 0.03)]
"""Electrodes and edge length. pyEIT's Jacobian inverts a dense matrix, which limits the size."""


def rows() -> Iterator[dict]:
    for count, edge in CASES:
        yield from _compare(count, edge)


def _compare(count: int, edge: float) -> Iterator[dict]:
    their_mesh = pyeit.mesh.create(count, h0=edge)
    theirs = EITForward(their_mesh, pyeit.eit.protocol.create(count))
    mesh = Mesh(their_mesh.node[:, :2], their_mesh.element)
    electrodes = Electrodes.at(mesh, mesh.points[their_mesh.el_pos], width=0)
    ours = Forward(mesh, electrodes, Protocol.adjacent(count))
    values = np.random.default_rng(0).lognormal(size=len(mesh.cells))
    batch = torch.from_numpy(values)[None]

    # pyEIT's Jacobian has the opposite sign to the derivative.
    for name, our_call, their_call, sign in [
        ("voltages", lambda: ours.voltages(batch), lambda: theirs.solve_eit(values), 1),
        ("jacobian", lambda: ours.jacobian(batch), lambda: theirs.compute_jac(values)[0], -1),
    ]:
        expected = sign * their_call()
        np.testing.assert_allclose(our_call()[0], expected, atol=1e-8 * np.abs(expected).max())
        our_time, their_time = side_by_side(our_call, their_call)
        yield {
            "name": f"Forward.{name}",
            "case": f"{len(mesh.points)} nodes, {count} electrodes",
            "ours": our_time,
            "peer": their_time,
            "peer_name": "pyEIT",
        }
