"""Procedural flat-shaded images of any synthetic person in any top and pose. 2D points are complex, x + iy."""

from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np

IMAGE_SIDE_PIXELS = 64
BACKGROUND_COLOR = (235, 235, 235)
SKIN_COLORS = ((250, 205, 170), (215, 155, 95), (160, 100, 60), (95, 60, 40))
HAIR_COLORS = ((20, 20, 20), (235, 200, 70), (190, 60, 20), (150, 150, 165))
TROUSERS_COLORS = ((35, 55, 130), (30, 30, 30), (175, 160, 110), (50, 110, 60))
TOP_COLORS = (
    *((220, 40, 40), (245, 145, 30), (235, 225, 50), (50, 180, 70)),
    *((50, 200, 210), (50, 90, 225), (135, 60, 190), (245, 130, 190)),
)
_STRIPE_BRIGHTNESS_FRACTION = 0.45  # of the top's color
_SUPERSAMPLING_FACTOR = 2
_SUBPIXEL_BITS = 4
# (minimum, maximum) of the 11 pose parameters: the hips' x and y in pixels, the torso's lean, then for the right and
# the left side the angles of the upper arm, the elbow, the thigh and the knee, in radians outward from straight down.
_POSE_PARAMETER_RANGES = np.array(
    [(28, 36), (35, 39), (-0.25, 0.25), *[(0.3, 2.2), (-0.3, 1.0), (0, 0.8), (-0.6, 0.1)] * 2]
)
_FLAT_LAY_POSE = np.array([32, 37, 0, *[0.8, -0.3, 0, 0] * 2])
_FLAT_LAY_SCALE = 1.6
_FLAT_LAY_NECK_POSITION_PIXELS = complex(32, 18)

_TORSO_LENGTH_PIXELS = 17
_NECK_TO_NOSE_PIXELS = 7
_HIP_HALF_WIDTH_PIXELS = 3.5
_ARM_SEGMENT_LENGTH_PIXELS = 8.5
_LEG_SEGMENT_LENGTH_PIXELS = 10.5
_ARM_WIDTH_PIXELS = 4
_SLEEVE_WIDTH_PIXELS = 5
_LEG_WIDTH_PIXELS = 6
# Fractions of the torso length. Stripes are (start, end), from the neck.
_TORSO_HALF_WIDTH_FRACTION = 0.42
_STRIPE_RANGE_FRACTIONS = ((0.25, 0.42), (0.62, 0.8))


class SyntheticRegion(IntEnum):
    """The per-pixel labels of a synthetic image."""

    BACKGROUND = 0
    SKIN = 1
    HAIR = 2
    TROUSERS = 3
    TOP = 4
    STRIPE = 5


class SyntheticPerson(NamedTuple):
    """Indices into `SKIN_COLORS`, `HAIR_COLORS` and `TROUSERS_COLORS`."""

    skin_color_index: int
    hair_color_index: int
    trousers_color_index: int


class SyntheticTop(NamedTuple):
    """The attributes of an upper-body garment."""

    color_index: int  # into `TOP_COLORS`
    has_long_sleeves: bool
    has_stripes: bool


def sample_pose_parameters(rng: np.random.Generator) -> np.ndarray:
    """Return (11,) pose parameters, uniform within `_POSE_PARAMETER_RANGES`."""
    return rng.uniform(*_POSE_PARAMETER_RANGES.T)


def compute_keypoints(pose_parameters: np.ndarray) -> np.ndarray:
    """Return (18, 3) OpenPose keypoints: x and y as fractions of the image size, and a confidence of 1."""
    joints = _compute_joint_positions(pose_parameters) / IMAGE_SIDE_PIXELS
    return np.column_stack([joints.real, joints.imag, np.ones(18)])


def draw_person(person: SyntheticPerson, top: SyntheticTop, pose_parameters: np.ndarray) -> np.ndarray:
    """Return a (64, 64, 3) uint8 RGB image of `person` wearing `top`."""
    return _colorize_regions(_rasterize_regions(_compute_joint_positions(pose_parameters), top), person, top)


def draw_top(top: SyntheticTop) -> np.ndarray:
    """Return a (64, 64, 3) uint8 RGB flat-lay image of `top`, scaled to fill the image."""
    region_map = np.zeros((IMAGE_SIDE_PIXELS * _SUPERSAMPLING_FACTOR,) * 2, np.uint8)
    joints = _compute_joint_positions(_FLAT_LAY_POSE)
    scaled_joints = (joints - joints[1]) * _FLAT_LAY_SCALE + _FLAT_LAY_NECK_POSITION_PIXELS
    _rasterize_top(region_map, scaled_joints, top, _FLAT_LAY_SCALE)
    return _colorize_regions(region_map, SyntheticPerson(0, 0, 0), top)


def compute_region_coverage(top: SyntheticTop, pose_parameters: np.ndarray) -> np.ndarray:
    """Return (regions, 64, 64) float32: the fraction of each pixel that each `SyntheticRegion` covers."""
    region_map = _rasterize_regions(_compute_joint_positions(pose_parameters), top)
    return np.stack([_downsample_image((region_map == region).astype(np.float32)) for region in SyntheticRegion])


def _compute_joint_positions(pose_parameters: np.ndarray) -> np.ndarray:
    """Return (18,) complex joint positions in pixels, in OpenPose order."""
    hip_center = complex(*pose_parameters[:2])
    torso_rotation = np.exp(1j * pose_parameters[2])
    joints = np.zeros(18, complex)
    # The neck, the nose, the eyes and the ears, relative to the neck.
    head_offsets = np.array([0, -1j * _NECK_TO_NOSE_PIXELS, -2 - 9j, 2 - 9j, -5 - 8j, 5 - 8j])
    joints[[1, 0, 14, 15, 16, 17]] = hip_center + torso_rotation * (head_offsets - 1j * _TORSO_LENGTH_PIXELS)
    for side_sign, shoulder_index, hip_index, angles in (
        (-1, 2, 8, pose_parameters[3:7]),
        (1, 5, 11, pose_parameters[7:]),
    ):
        arm_angle, elbow_angle, thigh_angle, knee_angle = angles
        segment_angles = np.array([arm_angle, arm_angle + elbow_angle, thigh_angle, thigh_angle + knee_angle])
        directions = 1j * np.exp(-1j * side_sign * segment_angles)
        shoulder_offset = side_sign * torso_rotation * (6 + side_sign * 2j)
        hip_offset = side_sign * torso_rotation * _HIP_HALF_WIDTH_PIXELS
        arm_segments = _ARM_SEGMENT_LENGTH_PIXELS * directions[:2]
        leg_segments = _LEG_SEGMENT_LENGTH_PIXELS * directions[2:]
        joints[shoulder_index : shoulder_index + 3] = joints[1] + np.cumsum([shoulder_offset, *arm_segments])
        joints[hip_index : hip_index + 3] = hip_center + np.cumsum([hip_offset, *leg_segments])
    return joints


def _rasterize_regions(joints: np.ndarray, top: SyntheticTop) -> np.ndarray:
    """Return the supersampled (128, 128) uint8 `SyntheticRegion` map of a person."""
    region_map = np.zeros((IMAGE_SIDE_PIXELS * _SUPERSAMPLING_FACTOR,) * 2, np.uint8)
    for first_joint_index, width, region in (
        (8, _LEG_WIDTH_PIXELS, SyntheticRegion.TROUSERS),
        (11, _LEG_WIDTH_PIXELS, SyntheticRegion.TROUSERS),
        (2, _ARM_WIDTH_PIXELS, SyntheticRegion.SKIN),
        (5, _ARM_WIDTH_PIXELS, SyntheticRegion.SKIN),
    ):
        _draw_polyline(region_map, joints[first_joint_index : first_joint_index + 3], width, region)
    _rasterize_top(region_map, joints, top, 1)
    # The hair and the face are disks, drawn as zero-length lines.
    up_direction = (joints[0] - joints[1]) / _NECK_TO_NOSE_PIXELS
    _draw_polyline(region_map, joints[[0, 0]] + 2 * up_direction, 16, SyntheticRegion.HAIR)
    _draw_polyline(region_map, joints[[0, 0]] - 1.5 * up_direction, 12, SyntheticRegion.SKIN)
    return region_map


def _rasterize_top(region_map: np.ndarray, joints: np.ndarray, top: SyntheticTop, scale: float) -> None:
    """Draw the sleeves, torso and stripes of `top` into `region_map`. `scale` multiplies the sleeve width."""
    for shoulder, elbow, wrist in (joints[2:5], joints[5:8]):
        sleeve_points = (
            [shoulder, elbow, (elbow + 2 * wrist) / 3] if top.has_long_sleeves else [shoulder, (shoulder + elbow) / 2]
        )
        _draw_polyline(region_map, np.array(sleeve_points), _SLEEVE_WIDTH_PIXELS * scale, SyntheticRegion.TOP)
    neck = joints[1]
    neck_to_hips = joints[[8, 11]].mean() - neck
    bands: list[tuple[float, float, SyntheticRegion]] = [(0, 1, SyntheticRegion.TOP)]
    if top.has_stripes:
        bands.extend((start, end, SyntheticRegion.STRIPE) for start, end in _STRIPE_RANGE_FRACTIONS)
    half_width = 1j * _TORSO_HALF_WIDTH_FRACTION
    for start, end, region in bands:
        relative_corners = np.array([start - half_width, start + half_width, end + half_width, end - half_width])
        corners = neck + neck_to_hips * relative_corners
        cv2.fillConvexPoly(region_map, _to_fixed_point(corners), int(region), shift=_SUBPIXEL_BITS)


def _draw_polyline(region_map: np.ndarray, points: np.ndarray, width_pixels: float, region: SyntheticRegion) -> None:
    thickness = round(width_pixels * _SUPERSAMPLING_FACTOR)
    cv2.polylines(region_map, [_to_fixed_point(points)], False, int(region), thickness, shift=_SUBPIXEL_BITS)


def _to_fixed_point(points: np.ndarray) -> np.ndarray:
    """Convert (N,) complex pixel positions to OpenCV's (N, 2) int32 fixed-point coordinates in the supersampled map."""
    coordinates = np.column_stack([points.real, points.imag]) * _SUPERSAMPLING_FACTOR - 0.5
    return np.rint(coordinates * 2**_SUBPIXEL_BITS).astype(np.int32)


def _colorize_regions(region_map: np.ndarray, person: SyntheticPerson, top: SyntheticTop) -> np.ndarray:
    """Convert the supersampled `region_map` to a (64, 64, 3) uint8 RGB image."""
    top_color = np.array(TOP_COLORS[top.color_index])
    palette = np.array(
        [
            BACKGROUND_COLOR,
            SKIN_COLORS[person.skin_color_index],
            HAIR_COLORS[person.hair_color_index],
            TROUSERS_COLORS[person.trousers_color_index],
            top_color,
            _STRIPE_BRIGHTNESS_FRACTION * top_color,
        ]
    ).astype(np.uint8)
    return _downsample_image(palette.take(region_map, axis=0))


def _downsample_image(supersampled_image: np.ndarray) -> np.ndarray:
    return cv2.resize(supersampled_image, (IMAGE_SIDE_PIXELS, IMAGE_SIDE_PIXELS), interpolation=cv2.INTER_AREA)
