"""Garment mesh fitting and texturing."""
