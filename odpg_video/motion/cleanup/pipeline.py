"""The cleanup pipeline: from raw tracker output to smooth, complete, anatomically plausible landmarks."""

from itertools import pairwise

import numpy as np

from odpg_video.motion.cleanup.depth_estimation import (
    estimate_segment_depths,
    estimate_segment_lengths,
    estimate_torso_lengths,
    remove_depth_bias,
)
from odpg_video.motion.cleanup.depth_lifting import lift_landmarks_to_3d
from odpg_video.motion.cleanup.gap_filling import compute_segment_visibility, fill_missing_landmarks, is_in_frame
from odpg_video.motion.cleanup.outlier_correction import (
    CORRECTION_PASSES,
    detect_position_discontinuities,
    estimate_torso_length_2d,
)
from odpg_video.motion.cleanup.smoothing import smooth_landmarks
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.kinematic_tree import assemble_landmarks, compute_segments
from odpg_video.motion.skeleton.track import RawTrack, Track, split_shots
from odpg_video.motion.skeleton.vector_math import compute_norm

COORDINATE_DECIMALS = 3  # the precision of a pose file, so that the file and its source clip render the same video


def has_shoulders(points: np.ndarray) -> np.ndarray:
    """Return the mask of the (..., 33, axis) `points` that have both shoulders, the root of the kinematic tree."""
    left, right = (points[..., index, :2] for index in lm.SHOULDERS)
    return np.isfinite(left + right).all(-1)


def clean_track(raw_track: RawTrack) -> Track:
    """Clean each shot of `raw_track` independently. At least one frame must satisfy `has_shoulders`."""
    times = raw_track.times_seconds
    detected_mask = has_shoulders(raw_track.points)
    raw_points = np.where(detected_mask[:, None, None], raw_track.points, np.nan)
    torso_length = estimate_torso_length_2d(raw_points[detected_mask])
    candidate_cuts = np.array(raw_track.cuts) | detect_position_discontinuities(raw_points, times, torso_length)
    cuts = _filter_cuts(candidate_cuts, raw_points, torso_length)
    shot_results = [
        clean_shot(raw_points[shot].astype(float), raw_track.static_mask[shot], times[shot], raw_track.size)
        for shot in split_shots(cuts)
    ]
    points, torso_lengths = (
        np.concatenate(arrays).round(COORDINATE_DECIMALS) for arrays in zip(*shot_results, strict=True)
    )
    visible_mask = is_in_frame(raw_points, raw_track.size)
    return Track(
        raw_track.times, raw_track.durations, tuple(cuts.tolist()), raw_track.size, points, visible_mask, torso_lengths
    )


def _filter_cuts(cuts: np.ndarray, points: np.ndarray, torso_length: float) -> np.ndarray:
    """Return the (frame,) mask of the `cuts` between shots with a detection. An empty shot joins the previous one.

    An occluder close to the lens produces two false cuts, so the cut after an empty shot is kept only if the dancer has
    moved by more than `torso_length`.
    """
    detected_mask = has_shoulders(points)
    shoulder_centers = lm.compute_centroid(points[..., :2], lm.SHOULDERS)
    filtered_cuts = np.zeros(len(cuts), bool)
    for previous_shot, shot in pairwise(shot for shot in split_shots(cuts) if detected_mask[shot].any()):
        previous_position = shoulder_centers[previous_shot][detected_mask[previous_shot]][-1]
        position = shoulder_centers[shot][detected_mask[shot]][0]
        has_moved = compute_norm(position - previous_position) > torso_length
        filtered_cuts[shot.start] = has_moved or previous_shot.stop == shot.start
    return filtered_cuts


def clean_shot(
    points: np.ndarray, static_mask: np.ndarray, times: np.ndarray, frame_size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the landmarks (frame, 33, 3) and torso lengths (frame,), in pixels, from one shot of a `RawTrack`."""
    shot_torso_length = estimate_torso_length_2d(points)
    for correction_pass in CORRECTION_PASSES:
        points = correction_pass(points, times, shot_torso_length)

    if np.isnan(points[..., 2]).all():
        points = lift_landmarks_to_3d(points, times)
        segments = compute_segments(points)
    else:
        segments = remove_depth_bias(compute_segments(points))
    visible_mask = compute_segment_visibility(points, segments, frame_size)
    torso_lengths = estimate_torso_lengths(segments, visible_mask, times)
    points = fill_missing_landmarks(points, segments, torso_lengths, times, frame_size)
    points = smooth_landmarks(points, static_mask, times, torso_lengths)

    # Estimate scale and depth again from the smoothed landmarks alone, so that they add no jitter.
    segments = compute_segments(points)
    mean_visibility = np.broadcast_to(visible_mask.mean(0), visible_mask.shape)
    torso_lengths = estimate_torso_lengths(segments, mean_visibility, times)
    segments /= torso_lengths[:, None, None]
    segments = estimate_segment_depths(segments, estimate_segment_lengths(segments, visible_mask))
    return update_landmark_depths(points, segments * torso_lengths[:, None, None]), torso_lengths


def update_landmark_depths(points: np.ndarray, segments: np.ndarray) -> np.ndarray:
    """Return (frame, 33, 3) `points` with z recomputed from `segments`, and with the hip center at depth 0."""
    face_offsets = points[:, lm.FACE] - lm.compute_centroid(points, lm.EARS)[:, None]
    depths = assemble_landmarks(lm.compute_centroid(points, lm.SHOULDERS), segments, face_offsets)[..., 2:]
    return np.concatenate([points[..., :2], depths - lm.compute_centroid(depths, lm.HIPS)[:, None]], -1)
