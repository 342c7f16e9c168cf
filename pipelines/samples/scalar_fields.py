"""Smooth functions of position, for procedural folds and colors."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import map_coordinates

DISPLAY_GAMMA = 2.2
NOISE_LATTICE_SIDE = 32
NOISE_LATTICE_STD = 2  # Spline interpolation reduces it to about 1.
RIDGE_OFFSET = 0.8
RIDGE_ROUNDING = 0.22


def compute_ramp(value: np.ndarray, start: float, end: float) -> np.ndarray:
    """Return a smoothstep from 0 at `start` to 1 at `end`."""
    fraction = np.clip((value - start) / (end - start), 0, 1)
    return fraction * fraction * (3 - 2 * fraction)


def compute_gaussian(value: np.ndarray, width: float) -> np.ndarray:
    return np.exp(-((value / width) ** 2))


def sample_noise(seed: int, *coordinates: np.ndarray) -> np.ndarray:
    """Sample smooth noise with a standard deviation of about 1 and a feature size of 1."""
    lattice = np.random.default_rng(seed).normal(0, NOISE_LATTICE_STD, (NOISE_LATTICE_SIDE,) * len(coordinates))
    return map_coordinates(lattice, np.broadcast_arrays(*coordinates), mode="grid-wrap", prefilter=False)


def sample_ridged_noise(seed: int, *coordinates: np.ndarray) -> np.ndarray:
    """Sample noise with narrow ridges between rounded troughs, which approximates buckled cloth."""
    return RIDGE_OFFSET - np.hypot(sample_noise(seed, *coordinates), RIDGE_ROUNDING)


def parse_linear_color(hex_color: str) -> np.ndarray:
    """Convert `hex_color`, RRGGBB, to linear RGB."""
    return (np.array(list(bytes.fromhex(hex_color))) / 255) ** DISPLAY_GAMMA


def blend_color(base_colors: ArrayLike, hex_color: str, alpha: np.ndarray) -> np.ndarray:
    return base_colors + (parse_linear_color(hex_color) - base_colors) * alpha[..., None]


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
