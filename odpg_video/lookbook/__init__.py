"""Batch rendering of a catalogue to a directory of videos with an HTML page."""
