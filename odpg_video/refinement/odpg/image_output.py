"""Input and output conversion for a model that generates the image itself. Shared by training and rendering."""

import cv2
import numpy as np

from odpg_video.imaging.tensors import resize_bicubic, to_image_tensor
from odpg_video.model.conditions import ReferenceInput
from odpg_video.model.config import ModelConfig
from odpg_video.refinement.crop_window import CropWindow
from odpg_video.refinement.odpg.inputs import extract_swin_features
from odpg_video.render_buffers import RenderBuffers

_MASK_GRAY = (128, 128, 128)
# Indices into OpenPose's 18 keypoints.
_TORSO_KEYPOINT_INDICES = [2, 5, 11, 8]
_ARM_KEYPOINT_PAIRS = [(2, 3), (3, 4), (5, 6), (6, 7)]
_MASK_STROKE_TORSOS = 0.45  # line thickness, in torso lengths


def prepare_reference_input(image: np.ndarray, config: ModelConfig) -> ReferenceInput:
    """Convert the person or garment `image` to an input of `ODPG.encode_references`, with batch size 1."""
    side = config.swin.picture_size
    return to_image_tensor(image, (side, side)) if config.swin.trained else extract_swin_features(image, config)


def mask_upper_body(image: np.ndarray, keypoints: np.ndarray) -> np.ndarray:
    """Return a copy of `image` with the torso and arms filled with gray.

    `keypoints` is (18, 3): x and y as fractions of `image`, and confidence. Those with zero confidence are skipped.
    """
    pixel_coordinates = np.rint(keypoints[:, :2] * image.shape[1::-1]).astype(np.int32)
    visible_mask = keypoints[:, 2] > 0
    masked_image = image.copy()
    torso_corners = pixel_coordinates[_TORSO_KEYPOINT_INDICES][visible_mask[_TORSO_KEYPOINT_INDICES]]
    if len(torso_corners):
        thickness = max(1, round(_MASK_STROKE_TORSOS * np.ptp(torso_corners, axis=0).max()))
        cv2.fillConvexPoly(masked_image, torso_corners, _MASK_GRAY)
        arm_segments = [
            pixel_coordinates[[start, end]]
            for start, end in _ARM_KEYPOINT_PAIRS
            if visible_mask[start] and visible_mask[end]
        ]
        cv2.polylines(masked_image, [torso_corners, *arm_segments], True, _MASK_GRAY, thickness)
    return masked_image


def composite_generated_image(draft: RenderBuffers, image: np.ndarray, crop: CropWindow) -> np.ndarray:
    """Return `draft.color` with `image`, a uint8 patch of `crop`, blended over it by `draft.alpha`."""
    height, width = draft.alpha.shape
    # Resize first: `warp_to_frame` only interpolates, so it would alias when downscaling.
    resized_image = resize_bicubic(image, (max(1, round(crop.width)), max(1, round(crop.height))))
    warped_image = crop.warp_to_frame(resized_image, slice(0, height), slice(0, width))
    alpha = draft.alpha.astype(np.float32) / 255
    return cv2.blendLinear(warped_image, draft.color, alpha, 1 - alpha)
