"""Training data of the garment landmark detector."""
