"""Conversion of OpenPose's 18 keypoints to the pose encoder's input."""

import cv2
import numpy as np
import torch
from torch import Tensor

from odpg_video.model.conditions import FrameConditioning
from odpg_video.model.config import ModelConfig
from odpg_video.motion.skeleton.coco_keypoints import compute_coco_keypoints, draw_skeleton
from odpg_video.motion.skeleton.pose import Pose
from odpg_video.refinement.crop_window import CropWindow

# Both are those of the paper's pose map.
_SKELETON_HEIGHT_PIXELS = 256
_HEATMAP_SIGMA_PIXELS = 6


def make_full_image_crop(image: np.ndarray) -> CropWindow:
    return CropWindow(0, 0, image.shape[1], image.shape[0])


def compute_normalized_keypoints(crop: CropWindow, pose: Pose) -> np.ndarray:
    """Return (18, 3) keypoints: x and y as fractions of `crop`, and confidence."""
    keypoints = compute_coco_keypoints(pose)
    return np.column_stack([crop.normalize_points(keypoints[:, :2]), keypoints[:, 2]])


def build_pose_conditioning(keypoints: np.ndarray, config: ModelConfig) -> FrameConditioning:
    """Return one frame's conditioning without a draft, with batch size 1, from (18, 3) normalized `keypoints`."""
    row_count, column_count = config.grid_shape
    shape = (row_count * config.pose.patch, column_count * config.pose.patch)
    return FrameConditioning(draw_pose_map(keypoints, shape)[None])


def draw_pose_map(keypoints: np.ndarray, shape: tuple[int, int]) -> Tensor:
    """Return (21, *shape) in [0, 1]: the RGB skeleton, then a heatmap for each of the (18, 3) normalized keypoints."""
    canvas_size = (round(_SKELETON_HEIGHT_PIXELS * shape[1] / shape[0]), _SKELETON_HEIGHT_PIXELS)
    canvas_points = keypoints[:, :2] * canvas_size
    confidence = keypoints[:, 2]
    skeleton = draw_skeleton(np.column_stack([canvas_points, confidence]), canvas_size)
    skeleton_channels = cv2.resize(skeleton, shape[::-1], interpolation=cv2.INTER_AREA).transpose(2, 0, 1) / 255
    gaussians_x = _compute_gaussians(canvas_points[:, 0], canvas_size[0], shape[1])
    gaussians_y = _compute_gaussians(canvas_points[:, 1], canvas_size[1], shape[0]) * confidence[:, None]
    # Flush tiny values to zero: denormal numbers make convolutions on a CPU many times slower.
    gaussians_x, gaussians_y = (np.where(x < 1e-6, 0, x).astype(np.float32) for x in (gaussians_x, gaussians_y))
    heatmaps = gaussians_y[:, :, None] * gaussians_x[:, None]
    return torch.from_numpy(np.concatenate([skeleton_channels, heatmaps], dtype=np.float32))


def _compute_gaussians(centers: np.ndarray, canvas_length: int, sample_count: int) -> np.ndarray:
    """Return (N, sample_count) samples of the 1D Gaussians at the (N,) `centers`, evenly over `canvas_length`."""
    sample_positions = (np.arange(sample_count) + 0.5) * canvas_length / sample_count
    return np.exp(-0.5 * ((sample_positions - centers[:, None]) / _HEATMAP_SIGMA_PIXELS) ** 2)
