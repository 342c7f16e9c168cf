"""Semantic segmentation and matting of person and garment images."""
