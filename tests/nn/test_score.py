import numpy as np
import pytest
import shapely
import torch
from torch.testing import assert_close

import meshconv as mc
from meshconv.nn.reach import layer_reach
from tests import examples
from tests.examples import random_field


@pytest.mark.parametrize("conv", [mc.MaskChannelConv, mc.PartialConv, mc.PixelConv])
def test_the_interior_of_a_crop_is_as_in_the_whole(conv):
    mask, crop = np.random.default_rng(0).random((30, 34)) > 0.1, np.s_[..., 4:24, 7:29]
    net, x = mc.LocalScoreNet(2, conv, width=8, blocks=2), torch.randn(2, 2, 30, 34)
    whole, part = net(x, 0.3, mc.Grid(mask))[crop], net(x[crop], 0.3, mc.Grid(mask[crop]))
    assert_close(part[..., 5:-5, 5:-5], whole[..., 5:-5, 5:-5])
    assert not torch.allclose(part[..., 4:-4, 4:-4], whole[..., 4:-4, 4:-4], atol=1e-6)


def test_the_reach_on_a_grid_is_the_corner_of_the_stencils():
    reach = mc.LocalScoreNet(1).reach(mc.Grid(np.ones((30, 30)), spacing=(3, 4)))
    assert reach == pytest.approx(9 * 5, rel=1e-4)


@pytest.mark.parametrize("conv", [mc.KernelConv, mc.MessageConv, mc.GraphConv])
@pytest.mark.parametrize("cell_size", [0.3, 0.12])
def test_the_reach_of_a_layer_is_what_probing_finds(conv, cell_size):
    class Unknown(torch.nn.Module):
        def forward(self, x, domain):
            return layer(x, domain)

    mesh, layer = mc.Mesh.from_outline(shapely.box(0, 0, 2, 1), 0.3, cell_size), conv(2, 3)
    assert layer_reach(layer, mesh, 2) == pytest.approx(layer_reach(Unknown(), mesh, 2))


def test_each_sample_has_its_own_time():
    grid, net = examples.domain("grid"), mc.LocalScoreNet(2, width=4, blocks=1).double()
    x = random_field(grid, batch=1)
    both = net(x.expand(2, -1, -1, -1), torch.tensor([0.0, 1.0]), grid)
    assert_close(both, torch.cat([net(x, 0, grid), net(x, 1, grid)]))
    assert not torch.allclose(*both)
    with pytest.raises(ValueError, match="3 times"):
        net(x, torch.zeros(3), grid)
