"""Data preparation and training scripts for the bundled networks."""
