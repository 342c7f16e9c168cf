"""The DINOv2 and silhouette features from which a segmented garment is classified."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from odpg_video.avatar.segmentation.decoder import resize_image
from odpg_video.backbones import DINO_CHANNELS, load_dino
from odpg_video.imaging.tensors import to_image_batch

BACKGROUND_GRAY_LEVEL = 200
CLASSIFIER_SIDE_PIXELS = 256
TOP_CROP_SIDE_PIXELS = 160
TOP_CROP_HEIGHT_DIVISOR = 3
SILHOUETTE_SIDE_PIXELS = 16
LETTERBOX_FILL_FRACTION = 0.94
DINO_VECTOR_COUNT = 5  # the whole garment, its three horizontal bands and its top crop
FEATURE_COUNT = DINO_VECTOR_COUNT * DINO_CHANNELS + SILHOUETTE_SIDE_PIXELS**2


@torch.no_grad()
def extract_garment_features(image: np.ndarray, alpha: np.ndarray) -> Tensor:
    """Return the (feature,) classifier input for a tightly cropped garment, with its background replaced by gray.

    It starts with the whole garment's class token.
    """
    square_image, square_alpha = _letterbox_garment(image, alpha, CLASSIFIER_SIDE_PIXELS)
    feature_map, global_features = load_dino()(to_image_batch([square_image]))
    silhouette = torch.from_numpy(resize_image(square_alpha, SILHOUETTE_SIDE_PIXELS, SILHOUETTE_SIDE_PIXELS))
    band_features = F.adaptive_avg_pool2d(feature_map, (3, 1))
    top_features = _extract_top_crop_features(image, alpha)
    return torch.cat(
        [features.flatten().float() for features in (global_features, band_features, silhouette, top_features)]
    )


def _extract_top_crop_features(image: np.ndarray, alpha: np.ndarray) -> Tensor:
    """Return DINOv2 features of the garment's top: many dresses and skirts differ only in neckline or waistband."""
    row_count = len(alpha) // TOP_CROP_HEIGHT_DIVISOR + 1
    columns = np.flatnonzero(alpha[:row_count].max(0) >= 0.5 * alpha[:row_count].max())
    region = np.s_[:row_count, columns[0] : columns[-1] + 1]
    square_image = _letterbox_garment(image[region], alpha[region], TOP_CROP_SIDE_PIXELS)[0]
    return load_dino()(to_image_batch([square_image]))[1]


def _letterbox_garment(image: np.ndarray, alpha: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `image` over gray and `alpha`, both scaled to fit a square of `side` pixels and centered in it."""
    height, width = (
        max(round(length * LETTERBOX_FILL_FRACTION * side / max(alpha.shape)), 1) for length in alpha.shape
    )
    top, left = (side - height) // 2, (side - width) // 2
    padding = ((top, side - height - top), (left, side - width - left))
    alpha = np.pad(resize_image(alpha, height, width), padding)
    return composite_over_gray(np.pad(resize_image(image, height, width), (*padding, (0, 0))), alpha), alpha


def composite_over_gray(image: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    return cv2.blendLinear(image, np.full_like(image, BACKGROUND_GRAY_LEVEL), alpha, 1 - alpha)
