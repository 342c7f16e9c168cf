"""Operations along the frame axis of one shot. `times` (frame,) are in seconds and need not be evenly spaced."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import solveh_banded

TIME_STEP_RANGE_SECONDS = (1 / 500, 1)  # the filters are well conditioned in this range


def interpolate_gaps(values: np.ndarray, known_mask: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return (frame, n) `values`, interpolated linearly where `known_mask` is False and constant beyond its ends."""
    return np.stack([np.interp(times, times[known_mask], column[known_mask]) for column in values.T], 1)


def compute_time_to_nearest_known(known_mask: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Return the (frame,) seconds from each frame to the nearest frame where `known_mask` is True."""
    previous_times = np.maximum.accumulate(np.where(known_mask, times, -np.inf))
    next_times = np.minimum.accumulate(np.where(known_mask, times, np.inf)[::-1])[::-1]
    return np.minimum(times - previous_times, next_times - times)


def compute_time_steps(times: np.ndarray) -> np.ndarray:
    """Return the (frame - 1,) seconds between frames, clamped to `TIME_STEP_RANGE_SECONDS`."""
    return np.clip(np.diff(times), *TIME_STEP_RANGE_SECONDS)


def smooth_series(
    values: np.ndarray,
    times: np.ndarray,
    *,
    velocity_tau: float | np.ndarray = 0.0,
    acceleration_tau: float | np.ndarray = 0.0,
    weights: float | np.ndarray = 1.0,
) -> np.ndarray:
    """Return the least-squares fit to (frame, ...) `values` with velocity and acceleration penalties.

    This is the Whittaker smoother. It is non-causal, so it has no lag. `velocity_tau` (frame - 1,) and
    `acceleration_tau` (frame,) are the time constants of the two penalties, in seconds. `weights` (frame,) is the
    confidence of each value.
    """
    frame_count = len(values)
    if frame_count < 2:
        return values
    time_steps = compute_time_steps(times)
    weights = np.broadcast_to(weights, frame_count)
    bands = np.zeros((3, frame_count))  # the diagonal and two subdiagonals
    bands[0] = weights

    velocity_penalty = (velocity_tau / time_steps) ** 2
    bands[0, :-1] += velocity_penalty
    bands[0, 1:] += velocity_penalty
    bands[1, :-1] -= velocity_penalty

    previous_steps, next_steps = time_steps[:-1], time_steps[1:]
    stencil = np.stack([1 / previous_steps, -1 / previous_steps - 1 / next_steps, 1 / next_steps])
    stencil *= 2 / (previous_steps + next_steps) * np.broadcast_to(acceleration_tau, frame_count)[1:-1] ** 2
    for row in range(3):
        for column in range(row + 1):
            bands[row - column, column : frame_count - 2 + column] += stencil[row] * stencil[column]

    flat_values = values.reshape(frame_count, -1)
    mean = flat_values.mean(0)
    return (mean + solveh_banded(bands, weights[:, None] * (flat_values - mean), lower=True)).reshape(values.shape)


def decode_viterbi(state_costs: np.ndarray, get_transition_costs: Callable[[int], np.ndarray]) -> np.ndarray:
    """Return the (frame,) state sequence of minimum total cost, given (frame, state) `state_costs`.

    `get_transition_costs(i)` returns the (from, to) costs of the transition from frame i to frame i + 1.
    """
    total_costs = state_costs[0]
    backpointers = np.zeros(state_costs.shape, np.int8)
    for frame_index in range(1, len(state_costs)):
        candidate_costs = total_costs[:, None] + get_transition_costs(frame_index - 1)
        backpointers[frame_index] = candidate_costs.argmin(0)
        total_costs = candidate_costs.min(0) + state_costs[frame_index]
    states = np.full(len(state_costs), total_costs.argmin())
    for frame_index in range(len(state_costs) - 1, 0, -1):
        states[frame_index - 1] = backpointers[frame_index, states[frame_index]]
    return states


def compute_interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Return the mean of the middle half of (frame, ...) `values`, which a noisy frame moves less than the median."""
    trim_count = len(values) // 4
    return np.sort(values, 0)[trim_count : len(values) - trim_count].mean(0)


def compute_window_size(seconds: float, times: np.ndarray) -> int:
    """Return the odd number of frames that spans about `seconds` at the median time step."""
    return 1 if len(times) < 2 else int(seconds / np.median(compute_time_steps(times))) // 2 * 2 + 1
