"""Periodic curves over one loop, sampled at `SAMPLE_RATE_HZ` along their first axis."""

import numpy as np
import scipy
from scipy.ndimage import gaussian_filter1d

from odpg_video.motion.procedural.keyframes import KeyframeCurve

SAMPLE_RATE_HZ = 120
KEYFRAME_SIGMA_SECONDS = 0.05


def compute_sample_times(period_seconds: float) -> np.ndarray:
    return np.arange(round(period_seconds * SAMPLE_RATE_HZ)) / SAMPLE_RATE_HZ


def interpolate_keyframes(curve: KeyframeCurve, period_seconds: float) -> np.ndarray:
    """Return the (sample,) smoothed PCHIP interpolation of `curve`, which never overshoots; zero if it is empty."""
    times, values = np.array(list(curve.items()) or [(0, 0)], float).T
    tiled_times = np.concatenate([times + cycle * period_seconds for cycle in (-1, 0, 1)])
    interpolator = scipy.interpolate.PchipInterpolator(tiled_times, np.tile(values, 3))
    return smooth_curve(interpolator(compute_sample_times(period_seconds)), KEYFRAME_SIGMA_SECONDS)


def smooth_curve(values: np.ndarray, sigma_seconds: float) -> np.ndarray:
    return gaussian_filter1d(values, sigma_seconds * SAMPLE_RATE_HZ, axis=0, mode="wrap")


def delay_curve(values: np.ndarray, delay_seconds: float) -> np.ndarray:
    return np.roll(values, round(delay_seconds * SAMPLE_RATE_HZ), 0)


def sample_curve(values: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Interpolate (sample, ...) `values` linearly at (frame,) `times` in seconds, which wrap around the loop."""
    indices, fractions = np.divmod(times * SAMPLE_RATE_HZ, 1)
    start, end = (np.take(values, indices.astype(int) + offset, 0, mode="wrap") for offset in (0, 1))
    return start + fractions.reshape(-1, *[1] * (values.ndim - 1)) * (end - start)
