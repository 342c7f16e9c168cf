"""Triplet datasets for training a model that generates images."""
