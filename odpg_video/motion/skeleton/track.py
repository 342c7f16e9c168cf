"""Landmark sequences of one person, before and after cleanup."""

from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise

import numpy as np


@dataclass(frozen=True)
class Timeline:
    """Per-frame timing and shot boundaries of a clip."""

    times: tuple[Fraction, ...]  # seconds from the start
    durations: tuple[Fraction, ...]
    cuts: tuple[bool, ...]  # True on the first frame of each shot except the first
    size: tuple[int, int]  # frame width and height in pixels

    def __len__(self) -> int:
        return len(self.times)

    @property
    def times_seconds(self) -> np.ndarray:
        return np.array(self.times, float)

    @property
    def shots(self) -> list[slice]:
        return split_shots(np.array(self.cuts))


@dataclass(frozen=True)
class RawTrack(Timeline):
    """Unprocessed tracker output, in frame pixels."""

    points: np.ndarray  # (frame, 33, 3), NaN where unknown; every z is NaN if the tracker has no depth output
    static_mask: np.ndarray  # (frame, 33) bool, True where the image around the landmark is unchanged


@dataclass(frozen=True)
class Track(Timeline):
    """Complete, smoothed landmarks for every frame, in frame pixels."""

    points: np.ndarray  # (frame, 33, 3) with the hips at depth 0
    visible_mask: np.ndarray  # (frame, 33) bool, False where the landmark is filled in
    torso_lengths: np.ndarray  # (frame,) in pixels; decreases with distance from the camera
    person_count: int = field(default=1, kw_only=True)  # people from whom the dancer was selected


def split_shots(cuts: np.ndarray) -> list[slice]:
    """Return the frame slice of each shot, given the (frame,) bool array `cuts`."""
    boundaries = [0, *(np.flatnonzero(cuts[1:]) + 1), len(cuts)]
    return [slice(start, stop) for start, stop in pairwise(boundaries)]
