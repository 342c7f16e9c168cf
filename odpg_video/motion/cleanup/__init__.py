"""Conversion of raw landmarks into a smooth, complete track."""
