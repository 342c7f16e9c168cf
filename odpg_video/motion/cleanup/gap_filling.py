"""Completion of missing landmarks: short gaps are interpolated, and long gaps blend to a rest pose.

`frame_size` is (width, height) in pixels, and `torso_lengths` is (frame,) in pixels.
"""

from dataclasses import dataclass

import numpy as np

from odpg_video.motion.cleanup.depth_estimation import fit_face_landmarks
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.kinematic_tree import (
    DEFAULT_LENGTHS_TORSOS,
    SEGMENT_END_MATRIX,
    SEGMENT_START_MATRIX,
    Segment,
    assemble_landmarks,
    compute_chest_axes,
)
from odpg_video.motion.skeleton.time_series import compute_time_to_nearest_known, interpolate_gaps
from odpg_video.motion.skeleton.vector_math import DOWN, lerp, normalize_vectors, project_onto_plane
from odpg_video.utils.numeric import smoothstep

REST_BLEND_RANGE_SECONDS = (0.25, 0.8)  # time from the nearest observation at rest weight 0 and 1
FRAME_MARGIN_FRACTION = 0.02  # of the frame's longer side
MIN_VISIBLE_FRACTION = 0.35  # of a segment; with less inside the frame, the tracker's direction is unreliable
# If too much of the face is outside the frame, its remaining points are unreliable too.
MIN_FACE_POINT_COUNT = 2
MIN_FACE_VISIBLE_FRACTION = 0.75


@dataclass(frozen=True)
class RestPoseWeights:
    """Weights of the unit vectors that sum to each segment's rest direction, named `<segment>_<vector>`."""

    neck_forward: float = 0.08
    upper_arm_outward: float = 0.16
    upper_arm_backward: float = 0.04
    forearm_forward: float = 0.2
    forearm_down: float = 0.1
    thigh_forward: float = 0.02
    shin_backward: float = 0.04
    foot_along_shin: float = 0.7
    foot_forward: float = 0.7
    foot_outward: float = 0.12


REST_POSE = RestPoseWeights()


def is_in_frame(points: np.ndarray, frame_size: tuple[int, int]) -> np.ndarray:
    """Return the mask of the (..., axis) `points` that are known and inside the frame, with a small margin."""
    margin = FRAME_MARGIN_FRACTION * max(frame_size)
    return ((points[..., :2] >= -margin) & (points[..., :2] <= np.add(frame_size, margin))).all(-1)


def compute_segment_visibility(
    points: np.ndarray, segments: np.ndarray, frame_size: tuple[int, int], min_fraction: float = 1.0
) -> np.ndarray:
    """Return the (frame, segment) mask of `segments` with at least `min_fraction`, from one end, inside the frame."""
    starts = SEGMENT_START_MATRIX @ np.nan_to_num(points)
    ends = SEGMENT_END_MATRIX @ np.nan_to_num(points)
    start_visible_mask = is_in_frame(starts, frame_size) & is_in_frame(starts + min_fraction * segments, frame_size)
    end_visible_mask = is_in_frame(ends, frame_size) & is_in_frame(ends - min_fraction * segments, frame_size)
    return start_visible_mask | end_visible_mask


def fill_missing_landmarks(
    points: np.ndarray, segments: np.ndarray, torso_lengths: np.ndarray, times: np.ndarray, frame_size: tuple[int, int]
) -> np.ndarray:
    """Return complete (frame, 33, 3) landmarks from `points` and their `segments`, which are NaN where unknown."""
    fully_visible_mask = compute_segment_visibility(points, segments, frame_size)
    direction_known_mask = compute_segment_visibility(points, segments, frame_size, MIN_VISIBLE_FRACTION)
    for segment in (Segment.SHOULDER_LINE, Segment.SPINE):  # for the trunk, use the tracker's extrapolation too
        direction_known_mask[:, segment] = np.isfinite(segments[:, segment, 0])
    direction_known_mask[:, Segment.NECK] = fully_visible_mask[:, Segment.NECK]
    segments = np.where(
        fully_visible_mask[..., None],
        segments / torso_lengths[:, None, None],
        normalize_vectors(segments) * DEFAULT_LENGTHS_TORSOS[:, None],
    )
    segments = _fill_segments(segments, direction_known_mask, times) * torso_lengths[:, None, None]

    shoulder_centers = lm.compute_centroid(points, lm.SHOULDERS) * (1, 1, 0)
    root_positions = interpolate_gaps(shoulder_centers, np.isfinite(shoulder_centers[:, 0]), times)
    # Shoulders outside the frame are unreliable, so the body is anchored at the hips if those are visible.
    hip_centers = lm.compute_centroid(points, lm.HIPS) * (1, 1, 0)
    hip_anchor_mask = ~is_in_frame(shoulder_centers, frame_size) & is_in_frame(hip_centers, frame_size)
    root_positions[hip_anchor_mask] = ((hip_centers + segments[:, Segment.SPINE]) * (1, 1, 0))[hip_anchor_mask]
    return assemble_landmarks(root_positions, segments, _fill_face(points, segments, torso_lengths, times, frame_size))


def _fill_segments(segments: np.ndarray, known_mask: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Fill (frame, segment, 3) `segments`, in torsos, in place where `known_mask` is False, and return them."""

    def fill_segment(segment: Segment, rest_direction: np.ndarray) -> np.ndarray:
        """Fill `segment`, on both sides if it belongs to a limb, and return its unit direction."""
        vectors = segments[:, segment.indices]
        rest_vectors = normalize_vectors(rest_direction) * DEFAULT_LENGTHS_TORSOS[segment]
        rest_vectors = np.broadcast_to(rest_vectors, vectors.shape)
        for side in range(vectors.shape[1]):
            blend_delay = np.inf if segment == Segment.SHOULDER_LINE else 0.0
            vectors[:, side] = _interpolate_or_blend_to_rest(
                vectors[:, side], rest_vectors[:, side], known_mask[:, segment + side], times, blend_delay
            )
        return normalize_vectors(vectors)

    fill_segment(Segment.SHOULDER_LINE, np.array([1.0, 0, 0]))
    spine = fill_segment(Segment.SPINE, -DOWN)
    left, _, forward = np.moveaxis(compute_chest_axes(segments)[:, None], -1, 0)
    outward = left * np.array([[1], [-1]])
    fill_segment(Segment.HIP_LINE, project_onto_plane(left, DOWN))
    fill_segment(Segment.NECK, spine + REST_POSE.neck_forward * forward)
    upper_arm = fill_segment(
        Segment.UPPER_ARM, DOWN + REST_POSE.upper_arm_outward * outward - REST_POSE.upper_arm_backward * forward
    )
    # A forearm outside the frame continues in about the direction of the upper arm.
    forearm = fill_segment(
        Segment.FOREARM, upper_arm + REST_POSE.forearm_forward * forward + REST_POSE.forearm_down * DOWN
    )
    hand = fill_segment(Segment.HAND, forearm)
    fill_segment(Segment.KNUCKLE_LINE, project_onto_plane(forward, hand))
    heading = normalize_vectors(project_onto_plane(forward, DOWN))
    fill_segment(Segment.THIGH, DOWN + REST_POSE.thigh_forward * heading)
    shin = fill_segment(Segment.SHIN, DOWN - REST_POSE.shin_backward * heading)
    rest_foot = REST_POSE.foot_along_shin * shin + REST_POSE.foot_forward * heading + REST_POSE.foot_outward * outward
    fill_segment(Segment.FOOT, rest_foot)
    return segments


def _fill_face(
    points: np.ndarray, segments: np.ndarray, torso_lengths: np.ndarray, times: np.ndarray, frame_size: tuple[int, int]
) -> np.ndarray:
    """Return the complete (frame, 11, 3) face landmarks as offsets from the ear center."""
    frame_count = len(points)
    face_points = points[:, lm.FACE, :2]
    visible_mask = is_in_frame(face_points, frame_size)
    reported_counts = np.isfinite(face_points[..., 0]).sum(1)
    known_mask = visible_mask.sum(1) >= np.maximum(MIN_FACE_POINT_COUNT, MIN_FACE_VISIBLE_FRACTION * reported_counts)
    fitted_points = fit_face_landmarks(face_points, visible_mask, segments, torso_lengths)
    fitted_points[..., :2] = np.where(visible_mask[..., None], face_points, fitted_points[..., :2])
    offsets = (fitted_points - lm.compute_centroid(fitted_points, lm.EARS)[:, None]).reshape(frame_count, -1)
    rest_offsets = torso_lengths[:, None, None] * lm.MEAN_FACE_SHAPE @ compute_chest_axes(segments).swapaxes(1, 2)
    offsets = _interpolate_or_blend_to_rest(offsets, rest_offsets.reshape(frame_count, -1), known_mask, times)
    return offsets.reshape(rest_offsets.shape)


def _interpolate_or_blend_to_rest(
    values: np.ndarray, rest_values: np.ndarray, known_mask: np.ndarray, times: np.ndarray, blend_delay: float = 0.0
) -> np.ndarray:
    """Return (frame, n) `values`, interpolated where `known_mask` is False and blended to `rest_values` in long gaps.

    `blend_delay`, in seconds, is added to both ends of `REST_BLEND_RANGE_SECONDS`.
    """
    if not known_mask.any():
        return rest_values
    gap_seconds = np.maximum(compute_time_to_nearest_known(known_mask, times) - blend_delay, 0)
    rest_weights = smoothstep(*REST_BLEND_RANGE_SECONDS, gap_seconds)
    return lerp(interpolate_gaps(values, known_mask, times), rest_values, rest_weights)
