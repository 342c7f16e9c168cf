"""Rasterization and shading of a posed avatar into render buffers."""
