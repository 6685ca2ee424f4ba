"""Set-ups from pyEIT's meshes and protocols."""

from typing import Any

import numpy as np

from meshconv.domains import Mesh
from meshconv.eit.electrodes import Electrodes
from meshconv.eit.protocol import Protocol
from meshconv.eit.setup import Setup


def protocol_from_pyeit(protocol: Any) -> Protocol:
    """A `PyEITProtocol`'s measurements, in its order and with its signs."""
    drives = np.broadcast_to(protocol.ex_mat[:, None], protocol.meas_mat.shape)
    quadrupoles = np.concatenate([drives, protocol.meas_mat], axis=-1).reshape(-1, 4)
    return Protocol.from_quadrupoles(protocol.n_el, quadrupoles)


def from_pyeit(mesh: Any, protocol: Any, width: float = 0.0, **options: Any) -> Setup:
    """The set-up of a `PyEITMesh` and a `PyEITProtocol`, which takes pyEIT's data as they are.

    Nodes and cells keep their order. In the plane the electrodes are points, as in pyEIT, unless
    they get a `width`; in 3D each is the boundary triangles round its node. `options` are `Setup`'s.
    """
    dim = mesh.element.shape[1] - 1
    domain = Mesh(mesh.node[:, :dim], mesh.element)
    if dim == 2:
        electrodes = Electrodes.at(domain, domain.points[mesh.el_pos], width)
    else:
        wall = domain.boundary_facets
        electrodes = Electrodes(domain, [wall[(wall == node).any(1)] for node in mesh.el_pos])
    return Setup(domain, electrodes, protocol_from_pyeit(protocol), **options)
