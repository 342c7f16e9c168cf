"""Retargeting of a track onto the person in the person image.

"Source" refers to the dancer in the track, and "target" to the person that `detection` describes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
from scipy.ndimage import maximum_filter1d

from odpg_video.motion.cleanup.depth_estimation import estimate_segment_lengths
from odpg_video.motion.cleanup.gap_filling import is_in_frame
from odpg_video.motion.procedural.procedural_track import ProceduralTrack, project_procedural_motion
from odpg_video.motion.retargeting import ground_contact
from odpg_video.motion.retargeting.framing import (
    ViewBox,
    compute_max_lateral_travel,
    compute_view_box,
    estimate_head_radius,
)
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.inverse_kinematics import (
    ARM_BONES,
    FOOT_BONES,
    compute_contact_weights,
    fit_face_transform,
    solve_poses,
)
from odpg_video.motion.skeleton.kinematic_tree import (
    CAMERA_HEIGHT_TORSOS,
    Segment,
    assemble_landmarks,
    build_segment_table,
    compute_chest_axes,
    compute_segments,
    compute_upright_weights,
)
from odpg_video.motion.skeleton.pose import Bone, Pose, PoseSequence
from odpg_video.motion.skeleton.time_series import compute_interquartile_mean, compute_window_size, smooth_series
from odpg_video.motion.skeleton.track import Timeline, Track
from odpg_video.motion.skeleton.vector_math import (
    axis_angle_to_matrix,
    compute_norm,
    lerp,
    normalize_vectors,
    rotate_vectors,
    transpose_matrices,
)
from odpg_video.motion.tracking.person_detection import PersonDetection
from odpg_video.utils.numeric import smoothstep

# Upper bounds on the mean landmark distance between the person image and the same image, as a still and in a video.
SAME_POSE_THRESHOLD_TORSOS = 0.05
SAME_FRAME_THRESHOLD_TORSOS = 0.08
REFERENCE_FRAME_TOLERANCE_TORSOS = 0.01  # smaller differences in that distance are tracker noise
MAX_STATIC_MOTION_PIXELS = 0.01
MAX_ASPECT_RATIO_ERROR = 0.02  # between the clip and a person image that is one of its frames
VISIBILITY_WEIGHT_OFFSET = 0.05
ALIGNMENT_FADE_DISTANCE_TORSOS = 0.4  # pose distance at which the alignment correction is zero

# Maximum length change copied from the source. Legs need it to keep both feet planted, neck and shoulders to shrug.
MAX_STRETCH_FRACTIONS = build_segment_table(
    {Segment.THIGH: 0.1, Segment.SHIN: 0.1, Segment.NECK: 0.12, Segment.SHOULDER_LINE: 0.15}, 1e-6
)
MIN_REST_LENGTH_FRACTION = 0.85  # of the estimated segment length
# Shorter legs are mostly due to foreshortening by a camera at eye level.
MIN_LEG_LENGTHS_TORSOS = {Segment.THIGH: 0.8, Segment.SHIN: 0.75}
LEG_LENGTH_CORRECTION_FRACTION = 0.7  # of the difference from the minimum

MAX_FACE_PITCH_CORRECTION_RADIANS = np.radians(12)  # apparent head pitch that is attributed to high or low ears
# Pitch bias of trackers in a side view.
PROFILE_NECK_BIAS_RADIANS = np.radians(12)
PROFILE_HEAD_BIAS_RADIANS = np.radians(8)

SUPPORT_SOFTMAX_GAIN_PER_TORSO = 8  # selects the lower foot by the y of its toe
GROUND_LEVEL_TAU_SECONDS = 0.3
MAX_GROUND_OFFSET_TORSOS = 0.15
MAX_SHIN_CORRECTION_TORSOS = 0.08
WARMUP_SECONDS = 5  # for the transients of the smoothing filters to decay

# For a person image that shows only part of the body, whose framing is kept.
MAX_CROPPED_TRAVEL_TORSOS = (0.3, 0.1, 0.4)  # lateral, upward, downward
CROPPED_DRIFT_LIMIT_FRACTION = 0.7  # of the lateral limit; slow travel beyond it is removed
STANDING_CHEST_Y_QUANTILE = 0.2
CHEST_SHOULDER_WEIGHT = 0.7  # the chest point is a weighted mean of the shoulder center and the hip center
CHEST_HIP_WEIGHT = 0.3
HEAD_CROP_WINDOW_SECONDS = 1
HEAD_CROP_TAU_SECONDS = 0.3


@dataclass(frozen=True)
class RetargetedMotion:
    """The target's poses and the view box that contains them, in pixels of the person image."""

    poses: Sequence[Pose]
    view_box: ViewBox  # contains the person image
    is_source_pose: bool  # every pose is the pose in the person image
    loop_period: Fraction | None = None  # seconds after which a looping motion returns to its first pose


def retarget_track(
    track: Track, detection: PersonDetection, aspect_ratio: float | None = None, min_arm_abduction_degrees: float = 0
) -> RetargetedMotion:
    """Retarget `track` onto `detection`. `aspect_ratio` is the view's width / height, by default the person image's.

    In a built-in motion, the arms hang at least `min_arm_abduction_degrees` from the vertical.
    """
    if isinstance(track, ProceduralTrack):
        abduction_degrees = max(track.keyframes.arm_abduction_degrees, min_arm_abduction_degrees)
        keyframes = replace(track.keyframes, arm_abduction_degrees=abduction_degrees)
        poses = _retarget_procedural_track(replace(track, keyframes=keyframes), detection)
        view_box = compute_view_box(detection, poses if detection.is_full_body else None, aspect_ratio)
        return RetargetedMotion(poses, view_box, False, sum(track.durations, Fraction()) if track.is_looping else None)
    pose_distances = _compute_pose_distances(track, detection)
    is_static = np.ptp(track.points, axis=0).max() < MAX_STATIC_MOTION_PIXELS
    if pose_distances.min() < (SAME_POSE_THRESHOLD_TORSOS if is_static else SAME_FRAME_THRESHOLD_TORSOS):
        view_box = compute_view_box(detection, None, aspect_ratio)
        if is_static:
            return RetargetedMotion([detection.pose] * len(track), view_box, True)
        return RetargetedMotion(_retarget_aligned_track(track, detection, pose_distances), view_box, False)

    shot_results = [_retarget_shot(track, shot, detection) for shot in track.shots]
    points, scales, ground_ys, elevations = (np.concatenate(arrays) for arrays in zip(*shot_results, strict=True))
    poses = _add_contacts(solve_poses(points, track), scales, ground_ys, detection)
    poses = ground_contact.level_planted_soles(poses)
    if detection.is_full_body:
        poses = replace(poses, grounding_weights=np.ones(len(poses)), elevations=elevations)
    view_box = compute_view_box(detection, poses if detection.is_full_body else None, aspect_ratio)
    return RetargetedMotion(poses, view_box, False)


def _retarget_procedural_track(track: ProceduralTrack, detection: PersonDetection) -> PoseSequence:
    """Synthesize the motion of `track` with the target's segment lengths.

    Warm-up frames are added at both ends and then removed, so that smoothing keeps a loop continuous.
    """
    frame_duration = track.durations[0]
    warmup_frame_count = round(WARMUP_SECONDS / frame_duration)
    frame_indices = range(-warmup_frame_count, len(track) + warmup_frame_count)
    frame_count = len(frame_indices)
    times = tuple(index * frame_duration for index in frame_indices)
    timeline = Timeline(times, (frame_duration,) * frame_count, (False,) * frame_count, track.size)
    keyframe_times = track.start_seconds + track.seconds_per_frame * np.array(frame_indices)
    face_scale = fit_face_transform(detection.landmarks[None, lm.FACE])[1][0] / detection.torso_length
    body_points, scales, ground_ys = project_procedural_motion(
        track.keyframes, keyframe_times, compute_target_lengths(detection), face_scale
    )
    hip_centers = lm.compute_centroid(body_points, lm.HIPS)[:, None]
    if detection.is_full_body:
        origin = (lm.compute_centroid(detection.landmarks, lm.HIPS)[0], detection.pose.ground_y, 0)
        points = detection.torso_length * body_points + origin
        ground_ys = detection.pose.ground_y + detection.torso_length * ground_ys
    else:
        hip_travel = (hip_centers[:, 0, :2] - ground_ys[:, None] * (0, 1)) / scales[:, None]
        body_points = (body_points - hip_centers) / scales[:, None, None]
        points = _constrain_to_frame(body_points, hip_travel, detection, timeline.times_seconds)
        scales = np.ones(len(points))
        ground_ys = points[:, lm.TOES, 1].max(1)
    poses = _add_contacts(solve_poses(points, timeline), scales, ground_ys, detection)
    return ground_contact.level_planted_soles(poses)[warmup_frame_count:-warmup_frame_count]


def _compute_pose_distances(track: Track, detection: PersonDetection) -> np.ndarray:
    """Return the (frame,) mean landmark distance in torsos, with the frames of `track` scaled to the person image.

    The distance is infinite if the aspect ratios differ.
    """
    scale_x, scale_y = np.divide(detection.size, track.size)
    visible_indices = [
        index for index in lm.JOINTS + lm.EARS + [lm.NOSE] if is_in_frame(detection.landmarks[index], detection.size)
    ]
    if abs(scale_x / scale_y - 1) > MAX_ASPECT_RATIO_ERROR or not visible_indices:
        return np.full(len(track), np.inf)
    source_points = track.points[:, visible_indices, :2] * (scale_x, scale_y)
    distances = compute_norm(source_points - detection.landmarks[visible_indices, :2])
    weights = detection.visibility[visible_indices] + VISIBILITY_WEIGHT_OFFSET
    return np.average(distances, 1, weights) / detection.torso_length


def _retarget_aligned_track(track: Track, detection: PersonDetection, pose_distances: np.ndarray) -> PoseSequence:
    """Return poses at the positions in `track`, for a person image that is one of the clip's frames."""
    scale_x, scale_y = np.divide(detection.size, track.size)
    points = track.points * (scale_x, scale_y, scale_y)
    reference_index = int(pose_distances.argmin())
    if pose_distances[0] < pose_distances[reference_index] + REFERENCE_FRAME_TOLERANCE_TORSOS:
        reference_index = 0  # The person image is most often the first frame.
    # Near the reference frame, match `detection` exactly: the avatar's texture is registered to its landmarks.
    weights = smoothstep(ALIGNMENT_FADE_DISTANCE_TORSOS, pose_distances[reference_index], pose_distances)
    offset_weights = np.tile(weights[:, None, None], (lm.LANDMARK_COUNT, 3))
    # These offsets are the avatar's shape and the yaw of its texture, and not tracker noise, so they never fade.
    offset_weights[:, lm.FACE + lm.HIPS + lm.ANKLES + lm.HEELS + lm.TOES, 1] = offset_weights[:, lm.TORSO, 2] = 1
    points += offset_weights * (detection.landmarks - points[reference_index])
    scales = track.torso_lengths / track.torso_lengths[reference_index]
    poses = ground_contact.level_planted_soles(solve_poses(points, track))
    # The feet of `detection` are registered to the shoes, so only changes of their rotation are taken from the track.
    reference_axes = transpose_matrices(poses.rotations[reference_index, FOOT_BONES])
    poses.rotations[:, FOOT_BONES] @= reference_axes @ detection.pose.rotations[FOOT_BONES]
    for bone in (Bone.HEAD, *(arm[-1] for arm in ARM_BONES)):
        target_length = compute_norm(detection.pose.tails[bone] - detection.pose.heads[bone])
        poses.tails[:, bone] = poses.heads[:, bone] + target_length * scales[:, None] * poses.rotations[:, bone, :, 1]
    torso_lengths = detection.torso_length * scales
    ground_ys = ground_contact.compute_support_ys(points, torso_lengths)
    for shot in track.shots:
        jump_heights = ground_contact.estimate_jump_heights(
            points[shot], torso_lengths[shot], track.times_seconds[shot]
        )
        ground_ys[shot] += torso_lengths[shot] * jump_heights
    return _add_contacts(poses, scales, ground_ys, detection)


def _retarget_shot(track: Track, shot: slice, detection: PersonDetection) -> tuple[np.ndarray, ...]:
    """Return the (frame, 33, 3) landmarks and the (frame,) scale, ground y and jump height, in person image pixels."""
    source_points = track.points[shot]
    torso_lengths = track.torso_lengths[shot]
    visible_mask = track.visible_mask[shot]
    times = np.array(track.times[shot], float)
    source_segments = compute_segments(source_points) / torso_lengths[:, None, None]
    segments = _retarget_segments(source_segments, detection)
    segments = ground_contact.remove_leg_pitch_bias(segments, visible_mask[:, lm.ANKLES].any(1))
    # Stride length is proportional to leg length.
    stride_scale = (
        compute_norm(segments[:, Segment.THIGH : Segment.FOOT]).mean()
        / compute_norm(source_segments[:, Segment.THIGH : Segment.FOOT]).mean()
    )
    knee_visibility, ankle_visibility = (
        ground_contact.compute_visibility_weights(visible_mask[:, pair].any(1), times) for pair in (lm.KNEES, lm.ANKLES)
    )
    source_hips, source_shoulders = (lm.compute_centroid(source_points, pair) for pair in (lm.HIPS, lm.SHOULDERS))
    # If the knees are outside the frame, the hips are tracked imprecisely, so they are derived from the shoulders.
    derived_hips = source_shoulders - torso_lengths[:, None] * segments[:, Segment.SPINE]
    source_hips = lerp(derived_hips, source_hips, knee_visibility)[:, :2]
    hip_travel = stride_scale * (source_hips - compute_interquartile_mean(source_hips)) / torso_lengths[:, None]
    leg_visibility = np.stack([knee_visibility, ankle_visibility], 1)
    segments = ground_contact.synthesize_unobserved_legs(segments, hip_travel, leg_visibility, times)
    segments = ground_contact.align_feet_to_ground(segments)
    left_axis = compute_chest_axes(segments)[..., 0]
    neck_correction = axis_angle_to_matrix(left_axis, -PROFILE_NECK_BIAS_RADIANS * left_axis[:, 2] ** 2)
    segments[:, Segment.NECK] = rotate_vectors(neck_correction, segments[:, Segment.NECK])
    # In torsos, relative to the hip center.
    body_points = assemble_landmarks(segments[:, Segment.SPINE], segments, _retarget_face(source_points, detection))

    if not detection.is_full_body:
        points = _constrain_to_frame(body_points, hip_travel, detection, times)
        ground_ys = ground_contact.compute_support_ys(points, detection.torso_length)
        return points, np.ones(len(points)), ground_ys, np.zeros(len(points))

    # Different proportions would make the supporting foot slide. Move the hips by that offset instead.
    foot_slip = stride_scale * _compute_ankle_x_offsets(source_segments) - _compute_ankle_x_offsets(segments)
    support_weights = np.exp(SUPPORT_SOFTMAX_GAIN_PER_TORSO * body_points[:, lm.TOES, 1])
    upright_weights = compute_upright_weights(segments)
    slip_corrections = upright_weights * ankle_visibility * np.average(foot_slip, 1, support_weights)
    body_points[..., 0] += (hip_travel[:, 0] + slip_corrections)[:, None]
    hip_centers, ankle_centers = (lm.compute_centroid(body_points, pair) for pair in (lm.HIPS, lm.ANKLES))
    body_xs = lerp(hip_centers, ankle_centers, upright_weights)[:, 0]
    excess_travel = ground_contact.compute_smoothed_excess(body_xs, compute_max_lateral_travel(detection), times)
    body_points[..., 0] -= excess_travel[:, None]

    jump_heights = ground_contact.estimate_jump_heights(source_points, torso_lengths, times)
    elevations = stride_scale * jump_heights * ankle_visibility
    hip_heights = ground_contact.compute_support_ys(body_points, 1.0) + elevations
    # The hips follow the source's, which are tracked more precisely than its feet. A lowest foot that is then above the
    # ground stands farther from the camera, and one below the ground shortens the shins.
    ground_levels = hip_heights + hip_travel[:, 1]
    foot_offsets = ground_levels - smooth_series(ground_levels, times, velocity_tau=GROUND_LEVEL_TAU_SECONDS)
    ground_offsets = ground_contact.soft_clamp(np.minimum(foot_offsets, 0), MAX_GROUND_OFFSET_TORSOS)
    shin_corrections = ground_contact.soft_clamp(np.maximum(foot_offsets, 0), MAX_SHIN_CORRECTION_TORSOS)
    body_points[..., 1] -= (hip_heights - ground_offsets - shin_corrections)[:, None]
    body_points[:, lm.ANKLES + lm.HEELS + lm.TOES, 1] -= shin_corrections[:, None]

    source_support_ys = ground_contact.compute_support_ys(source_points, torso_lengths)
    source_ground_ys = ground_contact.estimate_ground_ys(source_support_ys, times)
    perspective_scales = ground_contact.estimate_perspective_scale(source_ground_ys, torso_lengths, times)
    scales = 1 + ankle_visibility * (perspective_scales - 1)
    ground_ys = detection.pose.ground_y + (scales - 1) * CAMERA_HEIGHT_TORSOS * detection.torso_length
    pixels_per_torso = detection.torso_length * scales
    points = body_points * pixels_per_torso[:, None, None]
    points[..., 0] += lm.compute_centroid(detection.landmarks, lm.HIPS)[0]
    points[..., 1] += ground_ys[:, None]
    return points, scales, ground_ys + pixels_per_torso * ground_offsets, pixels_per_torso * elevations


def compute_target_lengths(detection: PersonDetection) -> np.ndarray:
    """Return the target's (segment,) lengths in torsos, equal on both sides."""
    lengths = compute_norm(compute_segments(detection.landmarks)) / detection.torso_length
    for segment in Segment:
        lengths[segment.indices] = lengths[segment.indices].mean()
    for segment, min_length in MIN_LEG_LENGTHS_TORSOS.items():
        lengths[segment.indices] += LEG_LENGTH_CORRECTION_FRACTION * np.maximum(min_length - lengths[segment], 0)
    return lengths


def _retarget_segments(source_segments: np.ndarray, detection: PersonDetection) -> np.ndarray:
    """Return (frame, segment, 3) vectors in torsos, with the source's directions and the target's lengths."""
    source_lengths = compute_norm(source_segments)
    estimated_lengths = estimate_segment_lengths(source_segments, np.ones(source_segments.shape[:2], bool))
    rest_lengths = source_lengths.mean(0).clip(MIN_REST_LENGTH_FRACTION * estimated_lengths)
    stretch = source_lengths / rest_lengths - 1
    clamped_stretch = MAX_STRETCH_FRACTIONS * np.tanh(stretch / MAX_STRETCH_FRACTIONS)
    target_lengths = compute_target_lengths(detection) * (1 + clamped_stretch)
    return normalize_vectors(source_segments) * target_lengths[..., None]


def _retarget_face(source_points: np.ndarray, detection: PersonDetection) -> np.ndarray:
    """Return (frame, 11, 3) face offsets in torsos, with the target's scale and the source's rotation."""
    x_axis = np.array([1.0, 0, 0])
    source_axes, _ = fit_face_transform(source_points[:, lm.FACE])
    source_axes = source_axes @ axis_angle_to_matrix(x_axis, -PROFILE_HEAD_BIAS_RADIANS * source_axes[:, 2, 0] ** 2)
    target_axes, target_scale = fit_face_transform(detection.landmarks[None, lm.FACE])
    source_pitch, target_pitch = (
        np.median(np.arcsin(axes[:, 1, 2].clip(-1, 1))) for axes in (source_axes, target_axes)
    )
    pitch_correction = np.clip(
        target_pitch - source_pitch, -MAX_FACE_PITCH_CORRECTION_RADIANS, MAX_FACE_PITCH_CORRECTION_RADIANS
    )
    face_axes = source_axes @ axis_angle_to_matrix(x_axis, pitch_correction)
    return target_scale / detection.torso_length * lm.MEAN_FACE_SHAPE @ transpose_matrices(face_axes)


def _compute_ankle_x_offsets(segments: np.ndarray) -> np.ndarray:
    """Return the (frame, side) x offset of each ankle from its hip."""
    return segments[:, Segment.THIGH.indices, 0] + segments[:, Segment.SHIN.indices, 0]


def _constrain_to_frame(
    body_points: np.ndarray, hip_travel: np.ndarray, detection: PersonDetection, times: np.ndarray
) -> np.ndarray:
    """Return (frame, 33, 3) landmarks in pixels, with the chest near its position in a cropped person image.

    `body_points` (frame, 33, 3), relative to the hip center, and `hip_travel` (frame, 2) are in torsos.
    """
    max_lateral, max_upward, max_downward = MAX_CROPPED_TRAVEL_TORSOS
    chest_offsets = CHEST_SHOULDER_WEIGHT * lm.compute_centroid(body_points, lm.SHOULDERS)
    x, y = (hip_travel + chest_offsets[:, :2]).T
    x = x - np.median(x)
    y = y - np.quantile(y, STANDING_CHEST_Y_QUANTILE)
    lateral_drift = ground_contact.compute_smoothed_excess(x, CROPPED_DRIFT_LIMIT_FRACTION * max_lateral, times)
    chest_travel = np.zeros_like(chest_offsets)
    chest_travel[:, 0] = ground_contact.soft_clamp(x - lateral_drift, max_lateral)
    chest_travel[:, 1] = np.where(
        y < 0, ground_contact.soft_clamp(y, max_upward), ground_contact.soft_clamp(y, max_downward)
    )
    target_shoulders, target_hips, target_ears = (
        lm.compute_centroid(detection.landmarks, pair) for pair in (lm.SHOULDERS, lm.HIPS, lm.EARS)
    )
    target_chest = CHEST_SHOULDER_WEIGHT * target_shoulders + CHEST_HIP_WEIGHT * target_hips
    points = target_chest + detection.torso_length * (body_points + (chest_travel - chest_offsets)[:, None])
    # Shift the body down, so that the head is cropped no more than in the person image.
    min_ear_y = min(target_ears[1], estimate_head_radius(detection) * detection.torso_length)
    head_overflow = np.maximum(min_ear_y - lm.compute_centroid(points, lm.EARS)[:, 1], 0)
    head_overflow = maximum_filter1d(head_overflow, compute_window_size(HEAD_CROP_WINDOW_SECONDS, times))
    points[..., 1] += smooth_series(head_overflow, times, acceleration_tau=HEAD_CROP_TAU_SECONDS)[:, None]
    return points


def _add_contacts(
    poses: PoseSequence, scales: np.ndarray, ground_ys: np.ndarray, detection: PersonDetection
) -> PoseSequence:
    """Return `poses` with the given (frame,) `scales` and `ground_ys`, and with foot contacts."""
    toe_heights = (ground_ys[:, None] - poses.tails[:, FOOT_BONES, 1]) / (detection.torso_length * scales[:, None])
    contacts = compute_contact_weights(toe_heights)
    return replace(poses, contacts=contacts, scales=scales, ground_ys=ground_ys)
