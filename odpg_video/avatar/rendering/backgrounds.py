"""Replacement backgrounds. Each is (height, width, 3) uint8 RGB, for a `size` of (width, height)."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps


@dataclass(frozen=True)
class _GaussianLight:
    """A horizontally centered light, in frame coordinates where x is -1 to 1 and y is 0 to 1."""

    base_gain: float
    peak_gain: float
    center_y: float
    radius_x: float
    radius_y: float

    def compute_gain(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        falloff = np.exp(-((x / self.radius_x) ** 2) - ((y - self.center_y) / self.radius_y) ** 2)
        return self.base_gain + self.peak_gain * falloff


# Warm gray, for contrast with white cloth.
_WALL_COLOR = np.array((222, 219, 215), np.float32)
_FLOOR_COLOR = np.array((236, 233, 229), np.float32)
_WALL_LIGHT = _GaussianLight(base_gain=0.8, peak_gain=0.27, center_y=0.36, radius_x=1.05, radius_y=0.55)
_FLOOR_LIGHT = _GaussianLight(base_gain=0.86, peak_gain=0.16, center_y=0.93, radius_x=1.2, radius_y=0.3)
# The center and the width of the transition from wall to floor, in frame heights.
_HORIZON_FRACTION = 0.74
_TRANSITION_FRACTION = 0.07


def create_solid_background(color: tuple[int, int, int], size: tuple[int, int]) -> np.ndarray:
    return np.full((size[1], size[0], 3), color, np.uint8)


def create_image_background(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return the RGB `image`, scaled to cover `size` and center-cropped."""
    return np.array(ImageOps.fit(Image.fromarray(image), size, Image.Resampling.LANCZOS))


def create_studio_background(size: tuple[int, int]) -> np.ndarray:
    """Return a seamless studio backdrop, with one soft light on the wall and one on the floor."""
    width, height = size
    x = np.linspace(-1, 1, width, dtype=np.float32)
    y = np.linspace(0, 1, height, dtype=np.float32)[:, None]
    floor_weight = 0.5 + 0.5 * np.tanh((y - _HORIZON_FRACTION) / _TRANSITION_FRACTION)
    wall = (_WALL_LIGHT.compute_gain(x, y) * (1 - floor_weight))[..., None] * _WALL_COLOR
    floor = (_FLOOR_LIGHT.compute_gain(x, y) * floor_weight)[..., None] * _FLOOR_COLOR
    dither = np.random.default_rng(0).random((height, width, 1), np.float32)  # prevents banding
    return (wall + floor + dither).astype(np.uint8)
