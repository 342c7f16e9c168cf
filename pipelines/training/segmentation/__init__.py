"""Augmentation, synthetic data and the training loop of the person parser and the garment segmenter."""
