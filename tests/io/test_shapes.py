import numpy as np
import pytest
import shapely
from PIL import Image

import meshconv as mc
from tests.io.samples import triangles

CORNERS = np.array([[0.5, 0.5], [4.5, 0.5], [4.5, 3.5], [2.5, 4.5], [0.5, 3.5]])
HOUSE = shapely.Polygon(CORNERS)
WINDOW = shapely.box(1, 1, 2, 2)


def rows(form, points=CORNERS):
    return "".join(form.format(k=k, x=x, y=y) + "\n" for k, (x, y) in enumerate(points))


def shape_of(folder, text, name="a.csv"):
    (folder / name).write_text(text)
    return mc.read_shape(folder / name)


def test_every_real_outline_gives_all_three_domains(shared):
    paths = sorted((shared / "thorax").glob("*.csv"))
    assert len(paths) == 7
    for path in paths:
        shape = mc.read_shape(path)
        assert len(shape.regions) == 2 and all(region.is_valid for region in shape.regions.values())
        assert (shape.electrodes is not None) == ("pig" in path.name)
        for kind in (mc.Grid, mc.Mesh, mc.ConformalDisk):
            area = kind.from_outline(shape.outline).weights.sum().item()
            assert area == pytest.approx(shape.outline.area, rel=0.02)


@pytest.mark.parametrize(
    "text",
    [
        rows("{x} {y}"),
        "5\n" + rows("{x} {y}", CORNERS[::-1]),
        rows("{x},{y}", CORNERS[[0, 1, 1, 2, 3, 4, 0]]),
        rows("{k},{x},{y}"),
        ",0,1\n" + rows("{k},{x},{y}"),
        rows("{x},{y},-50"),
        "Y (mm);Point;X (mm)\n" + rows("{y};P{k};{x}"),
        "x,y,z\n" + rows("{x},7,{y}"),
        "x,y,remarks\n0.5,0.5,start\n" + rows("{x},{y},", CORNERS[1:]),
        "x,0.5,4.5,4.5,2.5,0.5\ny,0.5,0.5,3.5,4.5,3.5\n",
    ],
)
def test_layouts_of_one_outline(tmp_path, text):
    assert shape_of(tmp_path, text, "a.dat").outline.equals(HOUSE)


def test_the_header_0_1_is_told_from_the_point_0_1(tmp_path):
    angles = np.arange(18) * np.pi / 9
    circle = np.column_stack([np.sin(angles), np.cos(angles)]).round(4)
    assert rows("{x:g},{y:g}", circle).startswith("0,1\n")
    for header, points in ("", circle), ("0,1\n", 100 * circle.round(2)):
        outline = shape_of(tmp_path, header + rows("{x:g},{y:g}", points)).outline
        assert outline.area == pytest.approx(shapely.Polygon(points).area)


def test_parts_become_holes_regions_and_electrodes(tmp_path):
    lung = shapely.box(3, 1, 4, 3)
    text = "Part,x,y\n" + rows("Left Lung,{x},{y}", lung.exterior.coords)
    text += rows("BOUNDARY,{x},{y}") + rows("hole,{x},{y}", WINDOW.exterior.coords)
    shape = shape_of(tmp_path, text + "e10,4.5,1\ne9,0.5,1\n")
    assert shape.outline.equals(HOUSE - WINDOW)
    assert list(shape.regions) == ["left_lung"] and shape.regions["left_lung"].equals(lung)
    np.testing.assert_array_equal(shape.electrodes, [[0.5, 1], [4.5, 1]])


def test_a_pair_of_columns_for_each_part(tmp_path):
    text = "body_x,body_y,heart_x,heart_y\n0,0,1,1\n9,0,2,1\n9,9,2,2\n0,9,,\n"
    shape = shape_of(tmp_path, text)
    assert (shape.outline.area, shape.regions["heart"].area) == (81, 0.5)


@pytest.mark.parametrize("gap", ["NaN,NaN\n", "0.5,0.5\n"])
def test_further_rings_are_holes(tmp_path, gap):
    text = rows("{x},{y}") + gap + rows("{x},{y}", WINDOW.exterior.coords)
    assert shape_of(tmp_path, text).outline.equals(HOUSE - WINDOW)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (rows("{x},{y}", CORNERS[[0, 2, 1, 3, 4]]), "crosses itself"),
        (rows("{x},{y}") + "1,\n", "line 6"),
        ("r,theta\n" + rows("{x},{y}"), "polar"),
        (rows("{x},{y},{x},{y}"), "4 columns"),
        (
            rows("boundary,{x},{y}") + rows("lung,{x},{y}", CORNERS + 9),
            "'lung'.*within the outline",
        ),
    ],
)
def test_refusals(tmp_path, text, message):
    with pytest.raises(ValueError, match=rf"a\.csv: .*{message}"):
        shape_of(tmp_path, text)


@pytest.mark.parametrize("array", [CORNERS, CORNERS.T, CORNERS[:, None], CORNERS @ [1, 1j]])
def test_numpy_points(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    assert mc.read_outline(tmp_path / "a.npy").equals(HOUSE)


def test_numpy_archives_and_pickles(tmp_path):
    np.savez(tmp_path / "a.npz", x=CORNERS[:, 0], y=CORNERS[:, 1], heart=WINDOW.exterior.coords)
    assert mc.read_shape(tmp_path / "a.npz").regions["heart"].equals(WINDOW)
    np.savez(tmp_path / "a.npz", points=np.array([{}]))
    with pytest.raises(ValueError, match="pickle"):
        mc.read_outline(tmp_path / "a.npz")


Y, X = np.mgrid[59.5:0:-1, 0.5:80]
MASK = (np.hypot(X - 30, Y - 35) < 24) & (np.hypot(X - 25, Y - 40) > 6)
IMAGES = {
    "bits.png": MASK,
    "labels.png": (MASK * (1 + 2 * (X > 40))).astype(np.uint8),
    "deep.tif": MASK.astype(np.uint16) * 4000,
    "black on white.bmp": np.uint8(255) * ~MASK,
    "yellow on purple.png": np.where(MASK[..., None], [253, 231, 36], [68, 1, 84]).astype(np.uint8),
    "transparent.png": np.uint8(MASK[..., None] * [0, 0, 0, 255]),
    "speck.png": MASK | ((X > 78) & (Y < 2)),
    "lossy.JPG": np.uint8(255) * MASK,
    "array.npy": MASK * 1.0,
}


@pytest.mark.parametrize("name", IMAGES)
def test_a_mask_gives_the_outline_round_its_pixels(tmp_path, name):
    if name.endswith("npy"):
        np.save(tmp_path / name, IMAGES[name])
    else:
        Image.fromarray(IMAGES[name]).save(tmp_path / name)
    outline = mc.read_outline(tmp_path / name)
    np.testing.assert_array_equal(shapely.contains_xy(outline, X, Y), MASK)
    assert outline.length == pytest.approx(2 * np.pi * (24 + 6), rel=0.02)


def test_a_mask_in_two_pieces_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", MASK | (X > 70))
    with pytest.raises(ValueError, match="2 separate pieces"):
        mc.read_outline(tmp_path / "a.npy")


def test_a_mesh_file_gives_its_boundary_and_itself(tmp_path):
    points, cells = triangles()
    mc.write_mesh(tmp_path / "a.msh", mc.Mesh(points[:, :2], cells, regions={"lung": [0, 1]}))
    shape = mc.read_shape(tmp_path / "a.msh")
    assert shape.outline.equals(shapely.box(0, 0, 2, 1))
    assert shape.regions["lung"].area == pytest.approx(1 / 6)
    np.testing.assert_array_equal(shape.mesh.cells, cells)
