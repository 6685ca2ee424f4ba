"""Small domains of every kind, and what the tests of priors measure on them."""

from functools import cache

import numpy as np
import pytest
import torch
from scipy.spatial import KDTree
from skfem import MeshTet

from meshconv.domains import ConformalDisk, Grid, Mesh, stack

ANGLES = np.linspace(0, 2 * np.pi, 96, endpoint=False)
OVAL = np.stack([1.2 * np.cos(ANGLES), np.sin(ANGLES)], axis=1)
HORSESHOE = [(-9, -9), (9, -9), (9, 9), (3, 9), (3, 3), (-2, 3), (-2, 9), (-9, 9)]


def graded_mesh():
    mesh = Mesh.from_outline(OVAL, 0.06)
    radii = np.linalg.norm(mesh.points / [1.2, 1], axis=1, keepdims=True)
    return Mesh(mesh.points * (0.4 + 0.6 * radii), mesh.cells, 0.09)


def tetrahedra():
    cube = MeshTet.init_tensor(*[np.linspace(-1, 1, 12)] * 3)
    return Mesh(cube.p.T, cube.t.T, 2 / 11)


def tilted_sheet():
    mesh = Mesh.from_outline(OVAL, 0.07)
    return Mesh(mesh.points @ np.array([[0.6, 0, 0.8], [0, 1, 0]]), mesh.cells, 0.07)


DOMAINS = {
    "image": lambda: Grid(np.ones((30, 34))),
    "mask": lambda: Grid.from_outline(HORSESHOE, 0.6),
    "voxels": lambda: Grid(np.ones((12, 13, 14))),
    "mesh": lambda: Mesh.from_outline(OVAL, 0.06),
    "graded": graded_mesh,
    "tetrahedra": tetrahedra,
    "surface": tilted_sheet,
    "disk": lambda: ConformalDisk.from_outline(OVAL, spacing=0.06),
    "ragged grids": lambda: stack([Grid.from_outline(OVAL * s, 0.07) for s in (1, [0.7, 1.1])]),
    "ragged meshes": lambda: stack([Mesh.from_outline(OVAL, h) for h in (0.09, 0.07)]),
}
build = cache(lambda kind: DOMAINS[kind]())


@pytest.fixture(params=DOMAINS, scope="session")
def domain(request):
    return build(request.param)


class Scenes:
    """Fields and measurements for a batch of two on any domain."""

    @staticmethod
    def noise(domain, classes=3, seed=0, dtype=torch.float32):
        generator = torch.Generator().manual_seed(seed)
        return torch.randn(2, classes, *domain.shape, generator=generator, dtype=dtype)

    @staticmethod
    def sites(domain, classes=3, seed=0):
        """Centres close to random sites, and none for the first of several classes."""
        generator = np.random.default_rng(seed)
        centres = np.empty((2, classes, domain.dim))
        for sample in range(2):
            part = domain.parts[sample % domain.batch]
            points = generator.choice(part.positions[part.weights > 0], classes)
            centres[sample] = part.centre + 0.98 * points
        centres[:, : min(1, classes - 1)] = np.nan
        return torch.from_numpy(centres)

    @staticmethod
    def polar(domain, centre):
        """Distance from a (2, dim) centre, in radii of the domain, and an angle about it."""
        offsets = domain.coordinates - centre.float()[(..., *[None] * len(domain.shape))]
        part = domain.parts[0]
        radius = part.weights.sum() ** (1 / part.rank) / 2
        return offsets.norm(dim=1) / radius, offsets[:, 1].atan2(offsets[:, 0])

    @staticmethod
    def star_gap(u, domain, centres, levels=(0.1, 0.3, 0.5, 0.7, 0.9)):
        """How far, in site widths, a ray from a centre to a superlevel set strays from that set.

        u is (2, *shape) and centres is (2, dim) or (2, count, dim). Points outside do not count.
        """
        worst = 0.0
        for sample, own in enumerate(centres.numpy().reshape(2, -1, domain.dim)):
            part = domain.parts[sample % domain.batch]
            values = u[(sample, *map(slice, part.shape))].flatten().numpy()[part.weights > 0]
            points = part.centre + part.positions[part.weights > 0]
            everywhere, size = (
                KDTree(points),
                max(part.spacing, part.weights.max() ** (1 / part.rank)),
            )
            for level in levels:
                ends = points[values > level + 1e-4]
                if len(ends):
                    starts = own[KDTree(own).query(ends)[1]]
                    rays = starts + np.linspace(0, 1, 25)[:, None, None] * (ends - starts)
                    gaps = KDTree(points[values > level]).query(rays)[0]
                    far = gaps > 0.8 * part.spacing
                    inside = everywhere.query(rays[far])[0] < 0.5 * part.spacing
                    worst = max(worst, gaps[far][inside].max(initial=0) / size)
        return worst


@pytest.fixture(scope="session")
def scenes():
    return Scenes
