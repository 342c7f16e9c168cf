"""Scalar and elementwise functions that several stages use."""

import numpy as np


def smoothstep(start: float, end: float, x: np.ndarray) -> np.ndarray:
    """Return the cubic Hermite step of `x`: 0 at `start` and 1 at `end`, where `end` may be below `start`."""
    t = np.clip((x - start) / (end - start), 0, 1)
    return t * t * (3 - 2 * t)
