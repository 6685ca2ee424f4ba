"""Writing Gmsh's version 2.2 as text, which the most programs read and which keeps the order."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import numpy as np

from meshconv.io.formats.gmsh import NOTE_SECTION
from meshconv.io.formats.note import Arrays, Note, columns, in_space
from meshconv.io.formats.written_groups import boundary_elements, overlaps

if TYPE_CHECKING:
    from meshconv.domains import Mesh

_TYPE_BY_CORNERS = {1: 15, 2: 1, 3: 2, 4: 4}
_CHUNK = 50_000


def write(path: Path, mesh: Mesh, node_data: Arrays, cell_data: Arrays, note: Note) -> None:
    boundaries = boundary_elements(mesh)
    for name in (*boundaries, *mesh.regions, *node_data, *cell_data):
        if '"' in name or "$End" in name or len(name.encode()) > 120:
            raise ValueError(f"Gmsh cannot store the name {name!r}. Rename it, or write .vtu.")
    rank = mesh.cells.shape[1] - 1
    # A boundary and a region may have the same name, so each gets its own tag.
    region_tags = {name: tag for tag, name in enumerate(mesh.regions, 1 + len(boundaries))}
    names = [
        (nodes.shape[1] - 1, tag, name) for tag, (name, nodes) in enumerate(boundaries.items(), 1)
    ]
    names += [(rank, tag, name) for name, tag in region_tags.items()]

    # Programs skip cells without a tag, so those in no region get a nameless one.
    labels, members = overlaps(mesh)
    tags = [[region_tags[name] for name in some] or [len(names) + 1] for some in members]
    cells, physical = np.arange(len(labels)), np.array([some[0] for some in tags])[labels]
    # As Gmsh does, a cell is listed again for each further region that it is in.
    for label, tag in ((label, tag) for label, some in enumerate(tags) for tag in some[1:]):
        again = np.flatnonzero(labels == label)
        cells, physical = np.r_[cells, again], np.r_[physical, np.full(len(again), tag)]
    blocks = [(mesh.cells[cells], physical)]
    blocks += [
        (nodes, np.full(len(nodes), tag)) for tag, nodes in enumerate(boundaries.values(), 1)
    ]
    total = sum(len(nodes) for nodes, _ in blocks)

    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write("$MeshFormat\n2.2 0 8\n$EndMeshFormat\n")
        if names:
            lines = "".join(f'{dimension} {tag} "{name}"\n' for dimension, tag, name in names)
            file.write(f"$PhysicalNames\n{len(names)}\n{lines}$EndPhysicalNames\n")
        file.write(f"$Nodes\n{len(mesh.points)}\n")
        _write_rows(file, in_space(mesh.points))
        file.write(f"$EndNodes\n$Elements\n{total}\n")
        first = 1
        for nodes, physical in blocks:
            lead = np.tile([_TYPE_BY_CORNERS[nodes.shape[1]], 2], (len(nodes), 1))
            _write_rows(file, np.column_stack([lead, physical, physical, nodes + 1]), first)
            first += len(nodes)
        file.write("$EndElements\n")
        for name, values in node_data.items():
            _write_view(file, "NodeData", name, columns(values))
        for name, values in cell_data.items():
            # meshio needs a value for every element, so the facets get NaN.
            rows = columns(values)[cells].astype(np.float64)
            padded = np.pad(rows, [(0, total - len(rows)), (0, 0)], constant_values=np.nan)
            _write_view(file, "ElementData", name, padded)
        file.write(f"${NOTE_SECTION}\n{note.text()}\n$End{NOTE_SECTION}\n")


def _write_view(file: TextIO, section: str, name: str, values: np.ndarray) -> None:
    """Gmsh knows scalars, vectors and tensors. Other arrays become one scalar view a component."""
    count, components = values.shape
    if components not in (1, 3, 9):
        for k in range(components):
            _write_view(file, section, f"{name}[{k}]", values[:, [k]])
        return
    file.write(f'${section}\n1\n"{name}"\n1\n0.0\n3\n0\n{components}\n{count}\n')
    _write_rows(file, values)
    file.write(f"$End{section}\n")


def _write_rows(file: TextIO, rows: np.ndarray, first: int = 1) -> None:
    """Numbered lines. %r is the shortest text that reads back as the same number."""
    line = "%d" + " %r" * rows.shape[1] + "\n"
    for start in range(0, len(rows), _CHUNK):
        chunk = rows[start : start + _CHUNK]
        numbered = np.column_stack([first + start + np.arange(len(chunk)), chunk])
        file.write(line * len(chunk) % tuple(numbered.ravel().tolist()))
