"""Landmark detection and tracking in images."""
