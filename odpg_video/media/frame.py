"""The `Frame` type."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np


@dataclass(frozen=True)
class Frame:
    """An image with its presentation time and duration."""

    image: np.ndarray  # (H, W, 3) uint8 RGB, or (H, W, 4) RGBA with a transparent background
    time: Fraction  # seconds from the start of the clip
    duration: Fraction  # seconds
    cut: bool = False  # True for the first frame of a new shot
