"""Domains hold the geometry; layers hold the weights."""
