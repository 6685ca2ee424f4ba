"""A set-up: a body, its electrodes, the protocol, and what the device records."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from meshconv.domains import Mesh
from meshconv.eit import placement
from meshconv.eit.electrodes import Electrodes
from meshconv.eit.protocol import Protocol
from meshconv.geometry.meshing import triangulate
from meshconv.geometry.outline import as_outline

VALUES = ("signed", "magnitude", "complex")
METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001, "um": 1e-6, "in": 0.0254}
VIEWS = ("above", "below", "head", "feet")
CELLS_ACROSS = 22
"""The default cell size, away from the electrodes, is √area over this."""


@dataclass(frozen=True, eq=False, repr=False)
class Setup:
    """A mesh with its electrodes and protocol. `dataclasses.replace` gives a changed copy.

    - `values`: whether the device records "signed" voltages, "magnitude"s or "complex" ones.
    - `relative`: whether changes are to be taken relative to the reference, value by value.
    - `unit`: of the coordinates, or None if they have none.
    - `view`: from where the drawing is seen: a tank from "above" or "below", a chest from the
      "feet" or the "head". `front` is the side of the drawing, or the angle, of a chest's front.
    - `outline`: the shape that the mesh follows (None in 3D); `regions` are parts such as lungs.
    """

    mesh: Mesh
    electrodes: Electrodes
    protocol: Protocol
    _: KW_ONLY
    values: str = "signed"
    relative: bool = False
    name: str = "set-up"
    unit: str | None = None
    view: str = "above"
    front: str | float = "top"
    outline: shapely.Polygon = None
    regions: Mapping[str, shapely.Polygon] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.electrodes) != self.protocol.electrode_count:
            raise ValueError(
                f"The protocol is for {self.protocol.electrode_count} electrodes, but there are "
                f"{len(self.electrodes)}. Build both with the same count."
            )
        for key, choices in ("values", VALUES), ("view", VIEWS), ("unit", (*METRES, None)):
            if getattr(self, key) not in choices:
                raise ValueError(
                    f"{key} is {getattr(self, key)!r}; choose {', '.join(filter(None, choices))}."
                )
        placement.angle_of(self.front)
        if self.outline is None and self.mesh.points.shape[1] == 2:
            object.__setattr__(self, "outline", self.mesh.outline)

    @classmethod
    def from_outline(
        cls,
        outline: shapely.Polygon | ArrayLike,
        count: int | None = None,
        protocol: Protocol | None = None,
        *,
        width: ArrayLike | None = None,
        start: placement.Start = "top",
        clockwise: bool = False,
        distances: ArrayLike | None = None,
        positions: ArrayLike | None = None,
        cell_size: float | None = None,
        seed: int | None = None,
        **options: Any,
    ) -> Setup:
        """Mesh an outline, finer towards the electrodes and with nodes at their ends.

        The electrodes are at `positions`, at arc lengths `distances` from `start`, or else
        evenly spread. The protocol is adjacent by default, and `options` are the fields above.
        """
        outline = as_outline(outline)
        rings = placement.rings_of(outline)
        if positions is None:
            if count is None and distances is None:
                raise ValueError("Give the number of electrodes, or their positions.")
            count = np.size(distances) if count is None else count  # type: ignore[arg-type]
            positions = placement.spread(rings[0], count, start, clockwise, distances)
        ends = placement.ends_around(rings, positions, width)
        if count not in (None, len(ends)):
            raise ValueError(f"There are {len(ends)} positions for {count} electrodes.")
        mesh, electrodes = graded_mesh(outline, ends, cell_size, seed)
        protocol = protocol or Protocol.adjacent(len(ends))
        return cls(mesh, electrodes, protocol, outline=outline, **options)

    def remeshed(self, cell_size: float | None = None, seed: int | None = None) -> Setup:
        """The same electrodes on another mesh, with cells of this size away from them."""
        if self.outline is None:
            raise ValueError(f"{self.name} is in 3D, and only plane set-ups can be remeshed.")
        ends = placement.ends_around(
            placement.rings_of(self.mesh.outline), self.electrodes.centers, self.electrodes.widths
        )
        wall = self.outline.boundary
        ends = shapely.get_coordinates(shapely.shortest_line(shapely.points(ends), wall))[1::2]
        mesh, electrodes = graded_mesh(self.outline, ends.reshape(-1, 2, 2), cell_size, seed)
        return replace(self, mesh=mesh, electrodes=electrodes)

    @property
    def landmarks(self) -> dict[str, np.ndarray]:
        """On a chest, the directions of the patient's "front" and "left" in the drawing."""
        if self.view not in ("feet", "head"):
            return {}
        front = placement.angle_of(self.front)
        left = front + (-np.pi / 2 if self.view == "feet" else np.pi / 2)
        return {
            name: np.array([np.cos(angle), np.sin(angle)])
            for name, angle in (("front", front), ("left", left))
        }

    def __repr__(self) -> str:
        return (
            f"Setup({self.name!r}, {len(self.mesh.points)} nodes, {len(self.electrodes)} "
            f"electrodes, {len(self.protocol)} {self.values} measurements)"
        )


def circle(radius: float, corners: int = 1024) -> shapely.Polygon:
    """A round tank about the origin."""
    angles = 2 * np.pi * np.arange(corners) / corners
    return shapely.Polygon(radius * np.column_stack([np.cos(angles), np.sin(angles)]))


def graded_mesh(
    outline: shapely.Polygon, ends: np.ndarray, cell_size: float | None, seed: int | None
) -> tuple[Mesh, Electrodes]:
    """A mesh that is finest at the electrodes' (count, 2, 2) ends, where current crowds."""
    extent = np.sqrt(outline.area)
    largest = extent / CELLS_ACROSS if cell_size is None else cell_size
    tree = KDTree(ends.reshape(-1, 2))

    def size(points: np.ndarray) -> np.ndarray:
        return largest * np.minimum(0.25 + tree.query(points)[0] / (0.15 * extent), 1)

    points, cells = triangulate(outline, size, fixed=np.unique(tree.data, axis=0), seed=seed)
    electrodes = Electrodes.between(Mesh(points, cells), ends)
    groups = {f"electrode_{number}": patch for number, patch in enumerate(electrodes.facets, 1)}
    return Mesh(points, cells, boundaries=groups), electrodes
