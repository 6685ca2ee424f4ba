from itertools import product

import pytest
import shapely
import torch
from torch.testing import assert_close

import meshconv as mc
from tests import examples
from tests.examples import STACKS, random_field, unpadded, with_nan_outside

# Domains of one shape.
NOTCHED = ["grid", "disk of polygon", "graded mesh", "coarse mesh"]
PAIRS = [*product(NOTCHED, NOTCHED), ("coarse disk", "mesh"), ("mesh", "coarse grid")]
each_pair = pytest.mark.parametrize(("start", "end"), PAIRS)
each_method = pytest.mark.parametrize("conservative", [False, True])


def wave(domain):
    return (domain.coordinates[:, :1] + 0.7 * domain.coordinates[:, 1:2]).sin()


@each_pair
@each_method
def test_a_smooth_field_arrives_better_on_finer_domains(start, end, conservative):
    def error(refinement):
        source, target = examples.domain(start, refinement), examples.domain(end, refinement)
        moved = mc.transfer(with_nan_outside(wave(source), source), source, target, conservative)
        assert not moved.where(target.weights == 0, 0).any()
        return mc.relative_l2(moved, wave(target), target)

    # Outlines differ by a fraction of a spacing, so the error is of first order.
    assert error(1) < 0.08 and error(2) < 0.04


@each_pair
def test_sampling_keeps_constants_and_projection_keeps_integrals(start, end):
    source, target = examples.domain(start), examples.domain(end)
    ones, x = torch.ones(1, 1, *source.shape).double(), random_field(source)
    assert_close(mc.transfer(ones, source, target), (target.weights > 0).double())
    assert_close(target.integrate(mc.transfer(x, source, target, True)), source.integrate(x))


def test_projection_averages_what_sampling_would_alias():
    source, target = examples.domain("fine mesh", 2), mc.Grid.from_outline(examples.BOX, 0.2)
    noise = random_field(source)
    assert mc.transfer(noise, source, target, conservative=True).std() < 0.2
    assert mc.transfer(noise, source, target).std() > 0.5


@each_method
def test_tetrahedra_go_to_voxels(conservative):
    points, cells = examples.cube_mesh(8)
    mesh, grid = mc.Mesh(points + 0.9, cells, 0.25), mc.Grid(torch.ones(10, 10, 10), 0.2)
    moved = mc.transfer(wave(mesh), mesh, grid, conservative)
    assert mc.relative_l2(moved, wave(grid), grid) < 0.05


@each_method
def test_transfer_is_differentiable(conservative):
    source = mc.Mesh.from_outline(examples.BOX, 0.5)
    target = mc.ConformalDisk.from_outline(examples.BOX, 0.4)
    x = random_field(source, 1, 1).double().requires_grad_()
    assert torch.autograd.gradcheck(lambda x: mc.transfer(x, source, target, conservative), x)


@each_method
def test_stacks_move_sample_by_sample(conservative):
    source, target = examples.domain("disks"), examples.domain("grids")
    x = random_field(source)
    moved = mc.transfer(x, source, target, conservative)
    for i, names in enumerate(zip(STACKS["disks"], STACKS["grids"], strict=True)):
        alone = mc.transfer(unpadded(x, source, i), *map(examples.domain, names), conservative)
        assert_close(unpadded(moved, target, i), alone)


@each_method
def test_nothing_arrives_from_far_away(conservative):
    source = examples.domain("mesh")
    target = mc.Grid.from_outline(shapely.box(5, 5, 6, 6), 0.2)
    assert not mc.transfer(random_field(source), source, target, conservative).any()


@pytest.mark.parametrize(("start", "end"), [("mesh", "voxels"), ("meshes", "grids")])
def test_domains_that_do_not_match_are_refused(start, end):
    source = examples.domain(start)
    with pytest.raises(ValueError, match="Cannot transfer"):
        mc.transfer(random_field(source), source, examples.domain(end))
