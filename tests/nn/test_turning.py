import numpy as np
import pytest
import torch

import meshconv as mc
from meshconv.nn.turning import turned_weights


@pytest.mark.parametrize("mirror", [False, True])
def test_turned_weights_act_as_the_layer_does_on_a_turned_mesh(mirror):
    mesh, angle = mc.Mesh.from_outline([(0, 0), (2, 0), (2, 1), (0, 1.5)], 0.15), 0.7
    z = mesh.points @ [1, -1j if mirror else 1j] * np.exp(1j * angle)
    turned = mc.Mesh(np.column_stack([z.real, z.imag]), mesh.cells, mesh.spacing)
    layer, x = mc.KernelConv(2, 3), torch.randn(1, 2, *mesh.shape)
    found = torch.func.functional_call(layer, turned_weights(layer, angle, mirror), (x, mesh))
    torch.testing.assert_close(found, layer(x, turned), atol=1e-4, rtol=0)


def test_other_layers_have_nothing_to_turn():
    assert turned_weights(mc.UNet(1, 1, conv=mc.PartialConv), 1.0) == {}
