"""Cloth simulation by position-based dynamics."""
