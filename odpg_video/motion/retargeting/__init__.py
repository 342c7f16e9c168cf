"""Conversion of a track into poses of the avatar."""
