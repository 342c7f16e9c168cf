"""Speed-adaptive smoothing: a resting joint is held constant, and the smoothing decreases as the speed increases."""

import numpy as np
from scipy.ndimage import convolve1d, gaussian_filter1d, median_filter, minimum_filter1d

from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.time_series import compute_window_size, smooth_series
from odpg_video.motion.skeleton.vector_math import compute_norm
from odpg_video.utils.numeric import smoothstep

# A joint's speed is measured as the standard deviation of its position in a Gaussian window.
STD_WINDOW_SECONDS = 0.18  # the window's sigma
MEDIAN_WINDOW_SECONDS = 0.1
STATIC_EROSION_SECONDS = 0.3
RESTING_STD_TORSOS = 0.012
FAST_STD_TORSOS = 0.12
STATIC_STD_TORSOS = 0.12  # where the image is unchanged, a deviation up to this value is tracker noise
# Standard deviations at weight 0 and at weight 1.
RESTING_STD_RANGE_TORSOS = (1.5 * RESTING_STD_TORSOS, 0.3 * RESTING_STD_TORSOS)
STATIC_STD_RANGE_TORSOS = (STATIC_STD_TORSOS, STATIC_STD_TORSOS / 2)

# Time constants for `smooth_series`.
JITTER_RANGE_TORSOS = (0.003, 0.012)  # of the second difference between frames
RESTING_VELOCITY_TAUS_SECONDS = (0.15, 0.6)  # at the ends of `JITTER_RANGE_TORSOS`
STATIC_BODY_RAMP = (0.7, 0.9)  # the fraction of static landmarks
STATIC_BODY_TAU_SECONDS = 1.0
STATIC_VELOCITY_TAU_SECONDS = 60.0
SLOW_ACCELERATION_TAU_SECONDS = 0.085
FAST_ACCELERATION_TAU_SECONDS = 0.02
DEPTH_ACCELERATION_TAU_SECONDS = 0.06
CHILD_ACCELERATION_TAU_SECONDS = 0.06
DEPTH_TO_POSITION_TAU_RATIO = 1.5

# Small, noisy parts are smoothed relative to a parent joint, so that stronger smoothing does not detach them from it.
PARENT_CHILD_LANDMARKS = [
    (lm.EARS, lm.FACE),
    *(([lm.WRISTS[side]], [lm.LITTLE_KNUCKLES[side], lm.INDEX_KNUCKLES[side], lm.THUMBS[side]]) for side in (0, 1)),
    *(([lm.ANKLES[side]], [lm.HEELS[side], lm.TOES[side]]) for side in (0, 1)),
]


def smooth_landmarks(
    points: np.ndarray, static_mask: np.ndarray, times: np.ndarray, torso_lengths: np.ndarray
) -> np.ndarray:
    """Return smoothed (frame, 33, 3) `points`. `static_mask` (frame, 33) is True where the image is unchanged."""
    result, static_fractions = np.empty_like(points), static_mask.mean(1)
    for parent_indices, child_indices in [([joint], []) for joint in lm.JOINTS] + PARENT_CHILD_LANDMARKS:
        trajectory = lm.compute_centroid(points, parent_indices)
        velocity_tau, acceleration_tau = _compute_time_constants(
            trajectory, static_mask[:, parent_indices].all(1), static_fractions, times, torso_lengths
        )
        depth_tau = np.maximum(DEPTH_TO_POSITION_TAU_RATIO * acceleration_tau, DEPTH_ACCELERATION_TAU_SECONDS)
        xy = smooth_series(trajectory[:, :2], times, velocity_tau=velocity_tau, acceleration_tau=acceleration_tau)
        z = smooth_series(trajectory[:, 2:], times, velocity_tau=velocity_tau, acceleration_tau=depth_tau)
        result[:, parent_indices] = parent_positions = np.hstack([xy, z])[:, None]
        if child_indices:
            velocity_tau, acceleration_tau = _compute_time_constants(
                points[:, child_indices[0]],
                static_mask[:, child_indices].all(1),
                static_fractions,
                times,
                torso_lengths,
            )
            child_tau = np.maximum(acceleration_tau, CHILD_ACCELERATION_TAU_SECONDS)
            offsets = points[:, child_indices] - trajectory[:, None]
            result[:, child_indices] = parent_positions + smooth_series(
                offsets, times, velocity_tau=velocity_tau, acceleration_tau=child_tau
            )
    return result


def _compute_time_constants(
    trajectory: np.ndarray,
    static_mask: np.ndarray,
    static_fractions: np.ndarray,
    times: np.ndarray,
    torso_lengths: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return `velocity_tau` (frame - 1,) and `acceleration_tau` (frame,) for one joint's (frame, 3) `trajectory`.

    `static_fractions` (frame,) is the fraction of all landmarks at which the image is unchanged.
    """
    xy = median_filter(trajectory[:, :2], (compute_window_size(MEDIAN_WINDOW_SECONDS, times), 1), mode="mirror")
    sigma_frames = compute_window_size(100 * STD_WINDOW_SECONDS, times) / 100  # with two decimals
    mean, mean_square = (gaussian_filter1d(values, sigma_frames, axis=0) for values in (xy, xy**2))
    std = np.sqrt(np.maximum(mean_square - mean**2, 0).sum(1)) / torso_lengths
    static_mask = minimum_filter1d(static_mask, compute_window_size(STATIC_EROSION_SECONDS, times))
    resting_weights = smoothstep(*RESTING_STD_RANGE_TORSOS, std) ** 2
    static_weights = smoothstep(*STATIC_STD_RANGE_TORSOS, std) ** 4
    # A trajectory that optical flow has denoised already needs little smoothing, which would flatten a slow sway.
    jitter = compute_norm(convolve1d(trajectory[:, :2], [1, -2, 1], axis=0, mode="nearest")) / torso_lengths
    mean_jitter = gaussian_filter1d(jitter, sigma_frames)
    velocity_tau = np.interp(mean_jitter, JITTER_RANGE_TORSOS, RESTING_VELOCITY_TAUS_SECONDS)
    # On a body that is otherwise static, a resting joint does not sway.
    velocity_tau = np.maximum(velocity_tau, STATIC_BODY_TAU_SECONDS * smoothstep(*STATIC_BODY_RAMP, static_fractions))
    velocity_tau *= resting_weights
    velocity_tau += STATIC_VELOCITY_TAU_SECONDS * static_mask * static_weights
    fast_weights = np.sqrt(np.clip(std / FAST_STD_TORSOS, 0, 1))
    tau_ratio = FAST_ACCELERATION_TAU_SECONDS / SLOW_ACCELERATION_TAU_SECONDS
    acceleration_tau = SLOW_ACCELERATION_TAU_SECONDS * tau_ratio**fast_weights
    return np.minimum(velocity_tau[:-1], velocity_tau[1:]), acceleration_tau
