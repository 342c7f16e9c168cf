"""Reconstruction of a dressed 3D avatar from person and garment images, and rendering of its draft frames."""
