"""The three kinds of domain that an outline gives."""

import numpy as np
import pytest
import shapely
import torch
from torch.testing import assert_close

import meshconv as mc
from tests.examples import L_SHAPE, NOTCHED, OVAL, random_field, thorax_outlines

KINDS = [mc.Grid, mc.Mesh, mc.ConformalDisk]
each_kind = pytest.mark.parametrize("kind", KINDS)


@each_kind
def test_the_default_spacing_is_a_fraction_of_the_size(kind):
    domain = kind.from_outline(np.array(L_SHAPE.exterior.coords))
    assert domain.spacing == pytest.approx(np.sqrt(3) / 48)
    assert domain.coordinates.dtype == domain.weights.dtype == torch.float32
    assert (domain.weights > 0).sum().item() == pytest.approx(48**2, rel=0.05)


@each_kind
@pytest.mark.parametrize("outline", [OVAL, NOTCHED], ids=["oval", "notched"])
@pytest.mark.parametrize(("scale", "shift"), [(1e3, 0), (1e-4, 0), (1, 3e5)])
def test_unit_origin_and_direction_do_not_matter(kind, outline, scale, shift):
    moved = shapely.transform(outline.reverse(), lambda points: points * scale + shift)
    one, other = kind.from_outline(outline, 0.13), kind.from_outline(moved, 0.13 * scale)
    one, other = one.to(torch.float64), other.to(torch.float64)
    x, points = random_field(one), 2 * torch.rand(50, 2, dtype=torch.float64) - 1
    close = {"atol": 1e-5, "rtol": 1e-5}
    assert_close((other.coordinates - shift) / scale, one.coordinates, **close)
    assert_close(other.integrate(x) / scale**2, one.integrate(x), **close)
    assert_close(other.gradient(x) * scale, one.gradient(x), **close)
    assert_close(other.smooth(x, 0.2 * scale), one.smooth(x, 0.2), **close)
    assert_close(other.sample(x, points * scale + shift), one.sample(x, points), **close)
    assert_close(other.coarsen()[1](x), one.coarsen()[1](x), **close)


@each_kind
def test_a_far_origin_costs_no_digits_in_float32(kind):
    near = kind.from_outline(NOTCHED, 0.13)
    far = kind.from_outline(shapely.transform(NOTCHED, lambda points: points + 1e6), 0.13)
    x = random_field(near)
    assert_close(far.gradient(x), near.gradient(x), atol=1e-3, rtol=1e-4)
    assert_close(far.smooth(x, 0.2), near.smooth(x, 0.2), atol=1e-5, rtol=1e-4)


@each_kind
def test_a_constant_stays_constant_up_to_the_true_outline(kind):
    domain = kind.from_outline(L_SHAPE, 0.07)
    points = shapely.get_coordinates(L_SHAPE.segmentize(0.013))
    x = torch.ones(1, 1, *domain.shape).where(domain.weights > 0, torch.nan)
    assert_close(domain.sample(x, points), torch.ones(1, 1, len(points)))


def test_every_real_thorax_gives_all_three_domains(shared):
    for outline in thorax_outlines(shared):
        for kind in KINDS:
            domain = kind.from_outline(outline)
            assert domain.weights.sum().item() == pytest.approx(outline.area, rel=0.01)
            assert (domain.weights > 0).sum().item() == pytest.approx(48**2, rel=0.05)
            centroid = domain.mean(domain.coordinates)[0].tolist()
            assert centroid == pytest.approx(outline.centroid.coords[0], abs=0.2 * domain.spacing)


@each_kind
def test_a_crossing_outline_is_refused(kind):
    with pytest.raises(ValueError, match="crosses itself"):
        kind.from_outline([(0, 0), (1, 1), (1, 0), (0, 1)])


@each_kind
@pytest.mark.parametrize("spacing", [0, -1, np.nan, np.inf, 1e-7])
def test_an_impossible_spacing_is_refused(kind, spacing):
    with pytest.raises(ValueError, match=r"spacing|cell size"):
        kind.from_outline(OVAL, spacing=spacing)
