"""Measurements of the person image."""
