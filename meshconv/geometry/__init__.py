"""Geometry in NumPy and float64: outlines, meshing, FEM matrices, hierarchies, Riemann maps."""
