import numpy as np
import pytest
import shapely
import torch
from scipy.sparse.linalg import eigsh
from torch.testing import assert_close

import meshconv as mc
from tests import examples
from tests.examples import BOX, HOLED, random_field

SQUARE = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])


def test_points_and_cells_keep_their_order():
    cells = [[2, 1, 0], [0, 2, 3]]
    mesh = mc.Mesh(SQUARE, cells)
    assert np.array_equal(mesh.points, SQUARE) and mesh.cells.tolist() == cells
    assert_close(mesh.weights.flatten(), torch.tensor([2, 1, 2, 1]) / 6)
    assert len(mesh.edges) == 5 and len(mesh.boundary_facets) == 4


@pytest.mark.parametrize(
    ("name", "eigenvalue"),
    [("fine mesh", np.pi**2 / 4), ("tetrahedra", np.pi**2 / 4), ("surface", 2)],
)
def test_the_first_eigenvalue_converges_at_second_order(name, eigenvalue):
    def error(mesh):
        start = np.random.default_rng(0).random(mesh.shape[0])
        return eigsh(mesh.stiffness, 2, mesh.mass, sigma=-1, v0=start)[0].max() / eigenvalue - 1

    coarse, fine = (error(examples.domain(name, refinement)) for refinement in (1, 2))
    assert 0 < fine < 0.35 * coarse < 0.01


def test_cell_size_refines_the_mesh_and_leaves_the_spacing():
    usual = mc.Mesh.from_outline(BOX)
    finer = mc.Mesh.from_outline(BOX, cell_size=usual.spacing / 2)
    assert (
        finer.spacing == usual.spacing == pytest.approx(mc.Mesh(finer.points, finer.cells).spacing)
    )
    assert finer.shape[0] == pytest.approx(4 * usual.shape[0], rel=0.06)


def test_the_outline_of_a_mesh_is_the_one_it_was_made_from():
    outline = examples.domain("mesh with hole").outline
    assert len(outline.interiors) == 1
    assert shapely.symmetric_difference(outline, HOLED).area < 1e-12


def test_cells_and_nodes_exchange_fields_in_a_stack():
    stack = examples.domain("meshes")
    x = random_field(stack)
    on_cells = stack.to_cells(x)
    back = stack.to_nodes(on_cells)
    for i in range(stack.batch):
        cells = torch.tensor(stack[i].cells)
        assert_close(on_cells[i, :, : len(cells)], x[i][:, cells].mean(2))
        assert not on_cells[i, :, len(cells) :].any()
    assert_close(stack.integrate(back), stack.integrate(x))


def test_cell_values_of_the_wrong_length_are_refused():
    mesh = examples.domain("mesh")
    with pytest.raises(ValueError, match="cells"):
        mesh.to_nodes(random_field(mesh))


def test_coarse_levels_are_the_same_on_a_finer_mesh():
    usual, finer = (mc.Mesh.from_outline(BOX, 0.1, size).coarsen()[0] for size in (0.1, 0.03))
    distances = np.linalg.norm(usual.points[:, None] - finer.points, axis=2).min(axis=1)
    assert np.median(distances) < 0.02 * usual.spacing


def test_sampling_keeps_to_its_side_of_a_slit():
    mesh = examples.domain("mesh with slit")
    side = (mesh.coordinates[:, :1] > -0.65).double()
    assert mesh.sample(side, [[-0.6512, 0.5], [-0.6488, 0.5]]).flatten().tolist() == pytest.approx(
        [0, 1]
    )


@pytest.mark.parametrize(
    ("points", "cells", "message"),
    [
        (SQUARE, [[0, 1, 4]], "no node 4"),
        (SQUARE, [[0, 1, -1]], "no node -1"),
        (SQUARE, [[0, 1, 1]], "no area"),
        (SQUARE, [[0, 1, 2.5]], "whole"),
        (SQUARE, [[0, 1, 2, 3]], "triangles"),
        (SQUARE, np.zeros((0, 3), int), "no cells"),
        (SQUARE * np.nan, [[0, 1, 2]], "finite"),
        (SQUARE.T, [[0, 1, 2]], "shape"),
    ],
)
def test_bad_meshes_are_refused(points, cells, message):
    with pytest.raises(ValueError, match=message):
        mc.Mesh(points, cells)
