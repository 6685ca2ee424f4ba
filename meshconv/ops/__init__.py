"""Tuned primitives with their gradients."""
