"""The crop window around the body, which is the model's input and output region."""

from dataclasses import dataclass

import cv2
import numpy as np

from odpg_video.motion.skeleton.pose import Bone, Pose

_SPINE_BONES = [Bone.PELVIS, Bone.CHEST, Bone.NECK, Bone.HEAD]
_LEG_BONES = [Bone.LEFT_THIGH, Bone.LEFT_SHIN, Bone.RIGHT_THIGH, Bone.RIGHT_SHIN]
# A stature is the body's height from the ankles to the top of the head.
_EXTENT_ABOVE_HIPS_STATURES = 0.78  # includes raised arms
_EXTENT_BELOW_HIPS_STATURES = 0.62  # includes the feet


@dataclass(frozen=True)
class CropWindow:
    """A rectangle in frame pixels. Its edges have subpixel coordinates and may lie outside the frame.

    A patch is an image of the window at any resolution.
    """

    left: float
    top: float
    width: float
    height: float

    def normalize_points(self, points: np.ndarray) -> np.ndarray:
        """Convert (N, 2) frame pixel coordinates to fractions of the window."""
        return (points - (self.left, self.top)) / (self.width, self.height)

    def get_subwindow(self, patch_shape: tuple[int, int], rows: slice, columns: slice) -> CropWindow:
        """Return the window covered by `rows` and `columns` of a patch of `patch_shape`."""
        scale_x = self.width / patch_shape[1]
        scale_y = self.height / patch_shape[0]
        return CropWindow(
            left=self.left + scale_x * columns.start,
            top=self.top + scale_y * rows.start,
            width=scale_x * (columns.stop - columns.start),
            height=scale_y * (rows.stop - rows.start),
        )

    def extract_patch(
        self, image: np.ndarray, patch_shape: tuple[int, int], interpolation: int = cv2.INTER_LINEAR
    ) -> np.ndarray:
        """Resample the window of `image` to `patch_shape` (rows, columns), with zeros outside the frame."""
        matrix = self._compute_patch_to_frame_matrix(patch_shape)
        return cv2.warpAffine(image, matrix, patch_shape[::-1], flags=interpolation | cv2.WARP_INVERSE_MAP)

    def warp_to_frame(
        self, patch: np.ndarray, rows: slice, columns: slice, interpolation: int = cv2.INTER_LINEAR
    ) -> np.ndarray:
        """Resample `patch` onto `rows` and `columns` of the frame, replicating its border outside the window."""
        matrix = self._compute_patch_to_frame_matrix(patch.shape)
        matrix[:, 2] -= (columns.start, rows.start)
        output_size = (columns.stop - columns.start, rows.stop - rows.start)
        return cv2.warpAffine(patch, matrix, output_size, flags=interpolation, borderMode=cv2.BORDER_REPLICATE)

    def _compute_patch_to_frame_matrix(self, patch_shape: tuple[int, ...]) -> np.ndarray:
        """Return the (2, 3) affine matrix from patch to frame coordinates, with pixel centers at integers."""
        scale_x = self.width / patch_shape[1]
        scale_y = self.height / patch_shape[0]
        return np.array([[scale_x, 0, self.left + (scale_x - 1) / 2], [0, scale_y, self.top + (scale_y - 1) / 2]])


def compute_body_crop(pose: Pose, frame_shape: tuple[int, ...], aspect_ratio: float) -> CropWindow:
    """Return a window of `aspect_ratio` (width over height) around the hips, with minimal area outside the frame.

    Its size depends on the 3D bone lengths, so limb motion does not change it. Its coordinates are not rounded, so it
    adds no jitter to that of `pose`.
    """
    stature_pixels = compute_stature_pixels(pose)
    frame_height, frame_width = frame_shape[:2]
    max_height = max(frame_height, frame_width / aspect_ratio)
    height = min((_EXTENT_ABOVE_HIPS_STATURES + _EXTENT_BELOW_HIPS_STATURES) * stature_pixels, max_height)
    width = height * aspect_ratio
    hips_x, hips_y = map(float, pose.heads[Bone.PELVIS, :2])
    return CropWindow(
        left=_clamp_offset(hips_x - width / 2, frame_width - width),
        top=_clamp_offset(hips_y - _EXTENT_ABOVE_HIPS_STATURES * stature_pixels, frame_height - height),
        width=width,
        height=height,
    )


def compute_stature_pixels(pose: Pose) -> float:
    """Return the height of the straightened body, from the ankles to the top of the head."""
    bone_lengths = np.linalg.norm(pose.tails - pose.heads, axis=1)
    return float(bone_lengths[_SPINE_BONES].sum() + bone_lengths[_LEG_BONES].sum() / 2)


def _clamp_offset(offset: float, size_difference: float) -> float:
    """Clamp `offset` so that the larger of frame and window contains the other.

    `size_difference` is the frame's size minus the window's, along the same axis.
    """
    return min(max(offset, min(size_difference, 0)), max(size_difference, 0))
