"""Meshes, outlines and tables in files, pictures of fields, and exchange with other libraries."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from meshconv.io.exchange import (
        field_from_pyg,
        from_meshio,
        from_pyg,
        from_skfem,
        to_meshio,
        to_pyg,
        to_skfem,
    )
    from meshconv.io.mesh_file import MeshFile
    from meshconv.io.meshes import read_mesh, read_mesh_file, write_mesh
    from meshconv.io.plotting import plot
    from meshconv.io.shapes import Shape, read_outline, read_shape

__all__ = [
    "MeshFile",
    "Shape",
    "field_from_pyg",
    "from_meshio",
    "from_pyg",
    "from_skfem",
    "plot",
    "read_mesh",
    "read_mesh_file",
    "read_outline",
    "read_shape",
    "to_meshio",
    "to_pyg",
    "to_skfem",
    "write_mesh",
]


def __getattr__(name: str) -> Any:
    # Outlines and tables are read without waiting for torch.
    if name in __all__:
        for module in ("shapes", "meshes", "plotting", "exchange"):
            if found := getattr(import_module(f"{__name__}.{module}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
