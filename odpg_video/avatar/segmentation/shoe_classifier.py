"""Classification of a person's shoes: a linear layer on DINOv2 features of a crop around them."""

from functools import cache

import cv2
import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from odpg_video.backbones import DINO_CHANNELS, load_dino
from odpg_video.imaging.tensors import resize_bicubic, to_image_batch
from odpg_video.labels import ShoeKind
from odpg_video.utils.resources import ASSET_DIRECTORY

SHOE_CLASSIFIER_WEIGHTS_PATH = ASSET_DIRECTORY / "shoe_classifier.safetensors"
INPUT_SIDE_PIXELS = 176
MIN_CROP_SIDE_METERS = 0.32
CROP_MARGIN_METERS = 0.025
MIN_POOLING_WEIGHT = 1e-4  # of a patch outside the shoes


def extract_shoe_features(image: np.ndarray, shoe_mask: np.ndarray, pixels_per_meter: float) -> Tensor:
    """Return the (2 * DINO_CHANNELS,) class token and mean shoe token of an (H, W, 3) uint8 RGB `image`.

    The (H, W) `shoe_mask` must not be empty.
    """
    left, top, width, height = cv2.boundingRect(shoe_mask.astype(np.uint8))
    margin = CROP_MARGIN_METERS * pixels_per_meter
    side = round(max(MIN_CROP_SIDE_METERS * pixels_per_meter, width + 2 * margin))
    center = left + width / 2, top + height + margin - side / 2
    crop, mask_crop = (
        cv2.getRectSubPix(array, (side, side), center) for array in (image, shoe_mask.astype(np.float32))
    )
    with torch.no_grad():
        patch_tokens, class_tokens = load_dino()(to_image_batch([resize_bicubic(crop, (INPUT_SIDE_PIXELS,) * 2)]))
    weights = cv2.resize(mask_crop, patch_tokens.shape[2:], interpolation=cv2.INTER_AREA) + MIN_POOLING_WEIGHT
    return torch.cat([class_tokens[0], (patch_tokens[0] * torch.from_numpy(weights / weights.sum())).sum((1, 2))])


@cache
def _load_shoe_classifier() -> nn.Linear:
    classifier = nn.Linear(2 * DINO_CHANNELS, len(ShoeKind))
    classifier.load_state_dict(load_file(SHOE_CLASSIFIER_WEIGHTS_PATH))
    return classifier.requires_grad_(False)


def classify_shoes(image: np.ndarray, shoe_mask: np.ndarray, pixels_per_meter: float) -> ShoeKind:
    """Return the kind of the shoes in the nonempty (H, W) `shoe_mask` of an (H, W, 3) uint8 RGB `image`."""
    features = [extract_shoe_features(image[:, ::step], shoe_mask[:, ::step], pixels_per_meter) for step in (1, -1)]
    logits = _load_shoe_classifier()(torch.stack(features).mean(0))  # averaged with the mirror image
    return list(ShoeKind)[int(logits.argmax())]
