"""Generators of the files in samples/. Lengths are in meters; x is the character's left, -y its front and z up."""
