"""Extraction of the model's input patch from a draft, and compositing of the model's residual into the draft."""

from functools import partial

import cv2
import numpy as np

from odpg_video.imaging.filters import blur_masked
from odpg_video.labels import CLOTHING_LABELS, SemanticLabel
from odpg_video.motion.skeleton.pose import Bone, Pose
from odpg_video.motion.skeleton.vector_math import compute_norm
from odpg_video.refinement.crop_window import CropWindow
from odpg_video.render_buffers import RenderBuffers
from odpg_video.utils.numeric import smoothstep

# Distances from the midpoint of the ears, in lengths of the head bone: the face mask is 1 within the first, which
# includes the chin, and 0 beyond the second.
FACE_FALLOFF_HEAD_LENGTHS = (1.6, 2.1)
# Of the crop window's height. The VAE preserves little detail that is finer than its latent cell of 1/64.
PRINT_BLUR_SIGMA_FRACTION = 1 / 100
PRINT_CONTRAST_RANGE_LEVELS = (1.5, 5.0)  # Cloth with a lower local contrast is plain; with a higher one, printed.
_ANTIALIASING_SIGMA_PATCH_PIXELS = 0.4
# Fades the residual to zero at the window's border, for a hand that extends past it.
_BORDER_FEATHER_MASK = np.pad(np.ones((254, 254), np.float32), 1)


def extract_input_patch(draft: RenderBuffers, crop: CropWindow, side_pixels: int) -> np.ndarray:
    """Return `crop` of `draft.color` as (side_pixels, side_pixels, 3) float32 in [0, 255].

    It is padded with the frame's mean color, because the model would generate content on black bars.
    """
    mean_color = draft.color.mean((0, 1), np.float64).astype(np.float32)
    centered_image = draft.color - mean_color
    if (downscale_factor := crop.height / side_pixels) > 1:  # Fine patterns would alias as the window moves.
        centered_image = cv2.GaussianBlur(centered_image, (0, 0), _ANTIALIASING_SIGMA_PATCH_PIXELS * downscale_factor)
    return (crop.extract_patch(centered_image, (side_pixels, side_pixels)) + mean_color).clip(0, 255)


def composite_residual(draft: RenderBuffers, pose: Pose, crop: CropWindow, residual: np.ndarray) -> np.ndarray:
    """Return `draft.color` plus `residual`, a (side, side, 3) patch of `crop` in gray levels.

    The face and the background are unchanged, and printed cloth receives only the residual's low frequencies.
    """
    height, width = draft.alpha.shape
    frame_slices = (slice(0, height), slice(0, width))
    residual = crop.warp_to_frame(residual.astype(np.float32), *frame_slices)
    cloth_mask = np.isin(draft.labels, CLOTHING_LABELS)[..., None].astype(np.float32)
    blur_within_cloth = partial(blur_masked, mask=cloth_mask[..., 0], sigma=PRINT_BLUR_SIGMA_FRACTION * crop.height)

    contrast = blur_within_cloth(np.abs(draft.color - blur_within_cloth(draft.color)).max(2, keepdims=True))
    print_weight = cloth_mask * smoothstep(*PRINT_CONTRAST_RANGE_LEVELS, contrast)
    residual += print_weight * (blur_within_cloth(residual) - residual)

    y, x = np.ogrid[:height, :width]
    head_center = pose.heads[Bone.HEAD]
    head_top = pose.tails[Bone.HEAD]
    head_distance = np.hypot(x - head_center[0], y - head_center[1]) / compute_norm(head_top - head_center)
    face_weight = smoothstep(*FACE_FALLOFF_HEAD_LENGTHS[::-1], head_distance)
    window_weight = crop.warp_to_frame(_BORDER_FEATHER_MASK, *frame_slices)
    residual_weight = draft.alpha / 255 * window_weight * (1 - face_weight * (draft.labels == SemanticLabel.SKIN))
    residual_weight *= draft.labels != SemanticLabel.BACKGROUND
    return (draft.color + residual_weight[..., None] * residual).round().clip(0, 255).astype(np.uint8)
