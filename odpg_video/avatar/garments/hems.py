"""Alpha masks for the garment edges that a front image does not determine: hems, armholes and back neckline."""

import numpy as np
from scipy import ndimage

from odpg_video.avatar.geometry.template_landmarks import ARMPIT_Y_METERS
from odpg_video.avatar.geometry.texture_projection import ChartProjection, mirror_front_to_back
from odpg_video.avatar.geometry.uv_charts import Chart
from odpg_video.utils.numeric import smoothstep


def compute_length_alpha(projection: ChartProjection, length: float | np.ndarray) -> np.ndarray:
    """Return the (H, W) alpha of cloth that ends at the axial distance `length` in meters, a scalar or (W,)."""
    return np.broadcast_to(
        smoothstep(0.002, -0.002, projection.axial_distance - length), projection.coverage_mask.shape
    ).astype(np.float32)


def fit_hem(projection: ChartProjection, alpha: np.ndarray, min_length: float, max_rise: float) -> np.ndarray:
    """Return the torso's (H, W) `alpha`, opaque from the axial distance `min_length` down to one smooth hem.

    The hem rises at most `max_rise` above its reference length at the front. Both parameters are in meters.
    """
    axial_distance = projection.axial_distance[:, 0]
    votes = np.where(axial_distance[:, None] > min_length, alpha - 0.5, 0)
    hem_lengths = np.maximum(axial_distance[votes.cumsum(0).argmax(0)], min_length)
    hem_lengths = ndimage.median_filter(hem_lengths, len(hem_lengths) // 14 + 1, mode="wrap")
    front_mask = projection.azimuth_turns < 0.17
    reference_length = np.percentile(hem_lengths[front_mask], 75)
    hem_lengths = np.interp(np.arange(len(hem_lengths)), np.flatnonzero(front_mask), hem_lengths[front_mask]).clip(
        reference_length - max_rise, reference_length + 0.02
    )
    # A coat opens only at the front, so the back hem stays near `reference_length`.
    hem_lengths = np.where(
        projection.azimuth_turns > 0.25,
        np.maximum(mirror_front_to_back(hem_lengths[None])[0], reference_length - 0.03),
        hem_lengths,
    )
    hem_lengths = ndimage.gaussian_filter1d(hem_lengths, len(hem_lengths) / 70, mode="wrap")
    return np.where(projection.axial_distance > min_length, compute_length_alpha(projection, hem_lengths), alpha)


def add_armholes(projection: ChartProjection, alpha: np.ndarray) -> np.ndarray:
    """Return the (H, W) `alpha` of a sleeveless garment, with the region around the armpits removed."""
    x, y = np.abs(projection.template_positions[..., 0]), projection.template_positions[..., 1]
    max_x = np.interp(y, (-0.5, -0.43, -0.37, -0.33, -0.3, -0.29), (0.152, 0.143, 0.142, 0.155, 0.2, 0.5))
    return alpha * smoothstep(0.002, -0.002, x - max_x)


def fill_back_neckline(projection: ChartProjection, alpha: np.ndarray) -> np.ndarray:
    """Return the (H, W) `alpha` with the back filled up to the neck, or to the armpits if the shoulders are bare."""
    if projection.chart != Chart.TORSO:
        return alpha
    x, y = np.abs(projection.template_positions[..., 0]), projection.template_positions[..., 1]
    shoulder_mask = projection.coverage_mask & (y < -0.44) & (x > 0.09) & (x < 0.15)
    top_y = -0.5 if alpha[shoulder_mask].sum() > 0.4 * shoulder_mask.sum() else ARMPIT_Y_METERS - 0.04
    back_mask = (projection.azimuth_turns > 0.26) & projection.coverage_mask & (y < -0.2)
    return np.maximum(alpha, back_mask * smoothstep(0.115, 0.105, x) * smoothstep(top_y, top_y + 0.005, y + 3 * x**2))
