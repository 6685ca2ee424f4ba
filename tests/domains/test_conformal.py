import numpy as np
import pytest
import shapely
import torch
from torch.testing import assert_close

import meshconv as mc
from tests.examples import HOLED, L_SHAPE, OVAL, ellipse


def cardioid(w):
    return w + 0.3 * w**2


@pytest.fixture(scope="module")
def disk():
    z = cardioid(ellipse() @ [1, 1j])
    outline = np.column_stack([z.real, z.imag])
    return mc.ConformalDisk.from_outline(outline, center=(0, 0)).to(torch.float64)


def pixel_centres(disk):
    """The pixel centres in the disk as complex numbers, shaped like the image."""
    points = disk.to_disk(disk.coordinates.flatten(2)[0].T)
    return torch.view_as_complex(points).view(disk.shape)


def test_pixels_are_a_square_lattice_with_row_zero_on_top(disk):
    middle = pixel_centres(disk)[10:-10, 10:-10]
    step = (middle[0, 1] - middle[0, 0]).real
    assert (middle.diff(dim=1) - step).abs().max() < 1e-8
    assert (middle.diff(dim=0) + 1j * step).abs().max() < 1e-8
    z = torch.complex(*disk.coordinates[0])[10:-10, 10:-10]
    assert_close(z, cardioid(middle), atol=1e-8, rtol=0)


def test_weights_are_the_squared_derivative_times_the_pixel_area(disk):
    w = pixel_centres(disk)
    step, inner = (w[20, 21] - w[20, 20]).real, w.abs() < 0.95
    assert_close(disk.weights[0, 0][inner], ((1 + 0.6 * w).abs() * step)[inner] ** 2)
    assert disk.weights.sum().item() == pytest.approx(np.pi * (1 + 2 * 0.3**2), rel=2e-4)


def test_crowding_is_the_spread_of_the_derivative(disk):
    assert disk.crowding == pytest.approx(1.6 / 0.4, rel=0.05)


def test_spacing_is_the_side_of_a_pixel_of_mean_area(disk):
    mean = disk.weights[disk.mask].mean().item()
    assert disk.spacing == pytest.approx(np.sqrt(mean), rel=2e-3)


def test_every_outline_gives_the_same_mask(disk):
    assert mc.ConformalDisk.from_outline(L_SHAPE).mask.equal(disk.mask)


def test_points_come_back_in_float64_as_the_kind_they_were(disk):
    assert disk.to_disk(torch.zeros(3, 2)).dtype == torch.float64
    assert disk.from_disk(np.zeros((3, 2), np.float32)).dtype == np.float64
    assert disk.from_disk([[0, 0.5]]) == pytest.approx(np.array([[-0.075, 0.5]]))


def test_smoothing_counts_the_corners_that_crowding_hides():
    disk = mc.ConformalDisk.from_outline(shapely.box(-1.5, -0.5, 1.5, 0.5)).to(torch.float64)
    smooth = disk.smooth(torch.ones(1, 1, *disk.shape, dtype=torch.float64), 0.15)
    assert disk.sample(smooth, [[0.9, 0.0]]).item() == pytest.approx(1, abs=0.03)


def test_a_smaller_spacing_covers_a_longer_outline():
    with pytest.raises(ValueError, match=r"crowds.*Use a Grid or a Mesh"):
        mc.ConformalDisk.from_outline(ellipse(4, 1))
    assert mc.ConformalDisk.from_outline(ellipse(4, 1), spacing=0.04).crowding > 20


@pytest.mark.parametrize(
    ("outline", "center", "message"),
    [
        (HOLED, None, "hole.*Use a Grid or a Mesh"),
        (ellipse(12, 1), None, "crowds"),
        (OVAL, (0.98, 0), "crowds"),
        (OVAL, (3, 0), "not a point inside"),
    ],
)
def test_what_has_no_useful_map_is_refused(outline, center, message):
    with pytest.raises(ValueError, match=message):
        mc.ConformalDisk.from_outline(outline, center=center)


def test_a_stack_has_no_single_map(disk):
    with pytest.raises(ValueError, match=r"stack\[i\]"):
        mc.stack([disk, disk]).to_disk(np.zeros((1, 2)))
