"""Motion capture frames as single-frame tracks with a random yaw."""

from fractions import Fraction
from pathlib import Path

import numpy as np

from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.track import Track
from odpg_video.motion.skeleton.vector_math import (
    DOWN,
    axis_angle_to_matrix,
    build_orthonormal_basis,
    normalize_vectors,
)

_LANDMARK_PAIRS = {
    "shoulder": lm.SHOULDERS,
    "elbow": lm.ELBOWS,
    "wrist": lm.WRISTS,
    "hip": lm.HIPS,
    "knee": lm.KNEES,
    "ankle": lm.ANKLES,
}
_TORSO_LENGTH_PIXELS = 200
_FRAME_DURATION_SECONDS = Fraction(1, 30)
_FRAME_SIZE = 1, 1000  # No person image has this aspect ratio, so retargeting never aligns the track with the image.

# Dancers face the camera most of the time. Otherwise, the yaw is uniform.
_FRONTAL_PROBABILITY = 0.65
_FRONTAL_YAW_STD_RADIANS = 0.5

# Offsets of the synthesized landmarks, in torso lengths.
_FACE_OFFSET_TORSOS = 0, 0.4, 0.05  # left, up and forward from the shoulder center
_HAND_LENGTH_TORSOS = 0.17
_HAND_FORWARD_OFFSETS_TORSOS = (lm.LITTLE_KNUCKLES, -0.04), (lm.INDEX_KNUCKLES, 0.04), (lm.THUMBS, 0.07)
_HEEL_SHIN_OFFSET_TORSOS = 0.1
_HEEL_BACKWARD_OFFSET_TORSOS = 0.06
_TOE_SHIN_OFFSET_TORSOS = 0.15
_TOE_FORWARD_OFFSET_TORSOS = 0.27


class MocapSampler:
    """A sampler of the frames in an .npz file of (frame, joint, 3) clips with y up. `joints` holds the joint names."""

    def __init__(self, path: Path) -> None:
        with np.load(path) as arrays:
            self._joint_names = list(arrays["joints"])
            self._frames = np.concatenate([arrays[name] for name in arrays if name != "joints"]) * (1, -1, -1)

    def sample_track(self, rng: np.random.Generator) -> Track:
        points = _convert_joints_to_landmarks(dict(zip(self._joint_names, rng.choice(self._frames), strict=True)))
        left_direction = np.subtract(*points[lm.SHOULDERS])
        is_frontal = rng.random() < _FRONTAL_PROBABILITY
        yaw_radians = rng.normal(0, _FRONTAL_YAW_STD_RADIANS) if is_frontal else rng.uniform(0, 2 * np.pi)
        points = points @ axis_angle_to_matrix(DOWN, np.arctan2(left_direction[2], left_direction[0]) + yaw_radians).T
        return Track(
            times=(Fraction(0),),
            durations=(_FRAME_DURATION_SECONDS,),
            cuts=(False,),
            size=_FRAME_SIZE,
            points=_TORSO_LENGTH_PIXELS * points[None],
            visible_mask=np.ones((1, lm.LANDMARK_COUNT), bool),
            torso_lengths=np.array([_TORSO_LENGTH_PIXELS]),
        )


def _convert_joints_to_landmarks(joints: dict[str, np.ndarray]) -> np.ndarray:
    """Return (33, 3) landmarks in torso lengths from the hips. `joints` lacks fingers and feet, so synthesize them."""

    def get_joint_pair(name: str) -> np.ndarray:
        return np.array([joints[f"left_{name}"], joints[f"right_{name}"]])

    points = np.zeros((lm.LANDMARK_COUNT, 3))
    for name, indices in _LANDMARK_PAIRS.items():
        points[indices] = get_joint_pair(name)
    hip_center = get_joint_pair("hip").mean(0)
    shoulder_center = get_joint_pair("shoulder").mean(0)
    spine = shoulder_center - hip_center
    torso_length = np.linalg.norm(spine)
    forward = build_orthonormal_basis(np.subtract(*get_joint_pair("hip")), spine)[:, 2]

    head_basis = build_orthonormal_basis(np.subtract(*get_joint_pair("eye")), joints["head"] - shoulder_center)
    points[lm.FACE] = shoulder_center + torso_length * (lm.MEAN_FACE_SHAPE + _FACE_OFFSET_TORSOS) @ head_basis.T

    wrists = get_joint_pair("wrist")
    hand_directions = normalize_vectors(get_joint_pair("knuckle") - wrists)
    for indices, forward_offset in _HAND_FORWARD_OFFSETS_TORSOS:
        points[indices] = wrists + torso_length * (_HAND_LENGTH_TORSOS * hand_directions + forward_offset * forward)

    ankles = get_joint_pair("ankle")
    shin_directions = normalize_vectors(ankles - get_joint_pair("knee"))
    heel_offsets = _HEEL_SHIN_OFFSET_TORSOS * shin_directions - _HEEL_BACKWARD_OFFSET_TORSOS * forward
    toe_offsets = _TOE_SHIN_OFFSET_TORSOS * shin_directions + _TOE_FORWARD_OFFSET_TORSOS * forward
    points[lm.HEELS] = ankles + torso_length * heel_offsets
    points[lm.TOES] = ankles + torso_length * toe_offsets
    return (points - hip_center) / torso_length
