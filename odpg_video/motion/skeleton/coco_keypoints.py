"""OpenPose's COCO-18 keypoints: conversion from poses and to landmarks, and rendering of ODPG's pose map."""

import cv2
import numpy as np

from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.inverse_kinematics import CROWN_HEIGHT_TORSOS
from odpg_video.motion.skeleton.pose import Bone, Pose
from odpg_video.motion.skeleton.vector_math import compute_norm
from odpg_video.utils.numeric import smoothstep

NECK_KEYPOINT_INDEX = 1
# BlazePose landmark index of each keypoint. The neck has none: it is the shoulder center.
COCO_18_LANDMARKS = (0, None, 12, 14, 16, 11, 13, 15, 24, 26, 28, 23, 25, 27, 5, 2, 8, 7)
# BODY_25 adds the hip center, then the left and the right foot: big toe, little toe, heel.
BODY_25_LANDMARKS = (*COCO_18_LANDMARKS[:8], None, *COCO_18_LANDMARKS[8:], 31, None, 29, 32, None, 30)
LIMB_KEYPOINT_PAIRS = (
    *((1, 2), (1, 5), (2, 3), (3, 4), (5, 6), (6, 7)),
    *((1, 8), (8, 9), (9, 10), (1, 11), (11, 12), (12, 13)),
    *((1, 0), (0, 14), (14, 16), (0, 15), (15, 17)),
)
KEYPOINT_COLORS = (
    *((255, 0, 0), (255, 85, 0), (255, 170, 0), (255, 255, 0), (170, 255, 0), (85, 255, 0)),
    *((0, 255, 0), (0, 255, 85), (0, 255, 170), (0, 255, 255), (0, 170, 255), (0, 85, 255)),
    *((0, 0, 255), (85, 0, 255), (170, 0, 255), (255, 0, 255), (255, 0, 170), (255, 0, 85)),
)

# Keypoints 1 to 13 are the heads of these bones.
_BODY_BONES = [
    *(Bone.NECK, Bone.RIGHT_UPPER_ARM, Bone.RIGHT_FOREARM, Bone.RIGHT_HAND),
    *(Bone.LEFT_UPPER_ARM, Bone.LEFT_FOREARM, Bone.LEFT_HAND),
    *(Bone.RIGHT_THIGH, Bone.RIGHT_SHIN, Bone.RIGHT_FOOT, Bone.LEFT_THIGH, Bone.LEFT_SHIN, Bone.LEFT_FOOT),
]
_FACE_KEYPOINT_INDICES = [0, 14, 15, 16, 17]
_FACE_SHAPE = lm.MEAN_FACE_SHAPE[np.array([COCO_18_LANDMARKS[index] for index in _FACE_KEYPOINT_INDICES])]
_FACE_NORMALS = np.array([(0, 0, 1), (-0.5, 0, 0.87), (0.5, 0, 0.87), (-1, 0, 0), (1, 0, 0)])
_FACE_CONFIDENCE_NORMAL_Z_RANGE = (0.6, 0.3)  # camera-space z of a face normal at confidence 0 and 1

_SUBPIXEL_BITS = 4
_IMAGE_SIDE_PER_LINE_RADIUS = 128
_MAX_COORDINATE_PIXELS = 16000  # keeps fixed-point coordinates in OpenCV's range
_LIMB_VERTEX_COUNT = 32
_LIMB_BRIGHTNESS = 0.6  # relative to the keypoint color


def compute_coco_keypoints(pose: Pose) -> np.ndarray:
    """Return (18, 3) x, y and confidence. As in OpenPose, face keypoints occluded by the head have confidence 0."""
    keypoints = np.ones((18, 3))
    keypoints[1:14, :2] = pose.heads[_BODY_BONES, :2]
    ear_center = pose.heads[Bone.HEAD]
    head_axes = pose.rotations[Bone.HEAD]
    face_scale = compute_norm(pose.tails[Bone.HEAD] - ear_center) / CROWN_HEIGHT_TORSOS
    keypoints[_FACE_KEYPOINT_INDICES, :2] = (ear_center + face_scale * _FACE_SHAPE @ head_axes.T)[:, :2]
    normal_z = _FACE_NORMALS @ head_axes[2]
    keypoints[_FACE_KEYPOINT_INDICES, 2] = smoothstep(*_FACE_CONFIDENCE_NORMAL_Z_RANGE, normal_z)
    return keypoints


def draw_skeleton(keypoints: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return the (H, W, 3) uint8 RGB pose map of (18, 3) `keypoints`, in pixels, for a (width, height) `size`.

    The line radius is 4 pixels at size 512, as in OpenPose. Lines have subpixel coordinates and fade with confidence,
    so that the map changes smoothly from frame to frame.
    """
    canvas = np.zeros((size[1], size[0], 3), np.uint8)
    subpixel_scale = 1 << _SUBPIXEL_BITS
    radius = round(subpixel_scale * max(1.0, max(size) / _IMAGE_SIDE_PER_LINE_RADIUS))
    positions = subpixel_scale * np.clip(keypoints[:, :2] - 0.5, -_MAX_COORDINATE_PIXELS, _MAX_COORDINATE_PIXELS)
    intensities = np.clip(2 * keypoints[:, 2], 0, 1)
    for (start, end), color in zip(LIMB_KEYPOINT_PAIRS, KEYPOINT_COLORS, strict=False):
        if intensity := min(intensities[start], intensities[end]):
            dx, dy = positions[end] - positions[start]
            center = (positions[start] + positions[end]) / 2
            # cv2.ellipse rounds its angle to an integer number of degrees, which makes a long limb jitter.
            circle = np.exp(1j * np.linspace(0, 2 * np.pi, _LIMB_VERTEX_COUNT, endpoint=False))
            ellipse = (np.hypot(dx, dy) / 2 * circle.real + 1j * radius * circle.imag) * np.exp(1j * np.arctan2(dy, dx))
            vertices = np.rint(np.stack([ellipse.real, ellipse.imag], 1) + center).astype(np.int32)
            limb_color = [_LIMB_BRIGHTNESS * intensity * channel for channel in color]
            cv2.fillConvexPoly(canvas, vertices, limb_color, cv2.LINE_AA, _SUBPIXEL_BITS)
    rounded_positions = np.rint(positions).astype(int).tolist()
    for position, intensity, color in zip(rounded_positions, intensities, KEYPOINT_COLORS, strict=True):
        if intensity:
            keypoint_color = [intensity * channel for channel in color]
            cv2.circle(canvas, position, radius, keypoint_color, -1, cv2.LINE_AA, _SUBPIXEL_BITS)
    return canvas


def convert_keypoints_to_landmarks(keypoints: np.ndarray) -> np.ndarray:
    """Return (33, 4) x, y, z and visibility from COCO-18 or BODY_25 `keypoints`: (keypoint, 3) x, y and confidence.

    z is NaN. Missing points are NaN in both the input and the output.
    """
    landmarks = np.full((lm.LANDMARK_COUNT, 4), np.nan)
    landmark_indices = COCO_18_LANDMARKS if len(keypoints) == 18 else BODY_25_LANDMARKS
    for keypoint, landmark_index in zip(keypoints, landmark_indices, strict=True):
        if landmark_index is not None:
            landmarks[landmark_index, [0, 1, 3]] = keypoint
    landmarks[:, 3] = landmarks[:, 3].clip(0, 1)
    # In a side view, the far shoulder and hip are often missing.
    for near_index, far_index in (lm.SHOULDERS, lm.SHOULDERS[::-1], lm.HIPS, lm.HIPS[::-1]):
        if np.isnan(landmarks[far_index, 0]):
            mirrored_position = 2 * keypoints[NECK_KEYPOINT_INDEX, :2] - landmarks[near_index, :2]
            can_mirror = near_index in lm.SHOULDERS and np.isfinite(mirrored_position[0])
            landmarks[far_index, :2] = mirrored_position if can_mirror else landmarks[near_index, :2]
    return landmarks
