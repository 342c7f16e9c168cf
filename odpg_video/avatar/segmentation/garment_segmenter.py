"""Segmentation of a product image into garment, neck interior and sleeves."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from safetensors.torch import load_file
from scipy import ndimage
from torch import nn

from odpg_video.avatar.segmentation.decoder import SegmentationDecoder, compute_padded_slices, resize_image
from odpg_video.avatar.segmentation.garment_features import FEATURE_COUNT, composite_over_gray
from odpg_video.avatar.segmentation.matting import (
    amplify_contrast,
    extract_matte,
    remove_small_components,
    upsample_guided,
)
from odpg_video.errors import UnexpectedContentError
from odpg_video.labels import GarmentKind
from odpg_video.utils.resources import ASSET_DIRECTORY

SEGMENTER_WEIGHTS_PATH = ASSET_DIRECTORY / "cutter.safetensors"
DECODER_WIDTH = 192
GARMENT_CHANNEL, NECK_INTERIOR_CHANNEL, SLEEVE_CHANNEL = 0, 1, 2  # of the decoder's output
COARSE_INPUT_AREA_PIXELS = 256 * 288
FINE_INPUT_AREA_PIXELS = 320 * 384
MAX_ASPECT_RATIO = 20
MIN_COVERAGE_FRACTION = 0.01  # of the image
MAX_CUTOUT_OPAQUE_FRACTION = 0.97  # of the bounding box of the opaque pixels
CROP_MARGIN_FRACTION = 0.08
CONFIDENT_PROBABILITY = 0.9
HOLE_OPENING_ITERATION_COUNT = 4
ALPHA_CONTRAST_GAIN = 2
SLEEVE_CONTRAST_GAIN = 4
MIN_SLEEVE_AREA_FRACTION = 0.2  # of the largest sleeve component

CLASSIFIED_KINDS = (GarmentKind.TOP, GarmentKind.TROUSERS, GarmentKind.SHORTS, GarmentKind.SKIRT, GarmentKind.DRESS)


@dataclass(frozen=True)
class GarmentSegmentation:
    """The arrays are (H, W) float32."""

    alpha: np.ndarray  # where it is below 1, the image's color is mixed with the background
    interior_probability: np.ndarray  # of the back panel's inside, visible through the neck opening
    sleeve_alpha: np.ndarray  # at most `alpha`
    has_plain_background: bool


class GarmentSegmenter(nn.Module):
    """`decoder` predicts garment, neck-interior and sleeve logits; `kind` classifies `extract_garment_features`."""

    def __init__(self) -> None:
        super().__init__()
        self.decoder = SegmentationDecoder(class_count=3, width=DECODER_WIDTH)
        self.kind = nn.Linear(FEATURE_COUNT, len(CLASSIFIED_KINDS))


@cache
def load_segmenter() -> GarmentSegmenter:
    segmenter = GarmentSegmenter()
    segmenter.load_state_dict(load_file(SEGMENTER_WEIGHTS_PATH))
    return segmenter.eval()


def segment_garment(rgba_image: np.ndarray, image_name: str) -> GarmentSegmentation:
    """Segment the garment in an (H, W, 4) uint8 `rgba_image`. `image_name` prefixes error messages."""
    if max(rgba_image.shape[:2]) > MAX_ASPECT_RATIO * min(rgba_image.shape[:2]):
        raise make_no_garment_error(image_name)
    input_alpha = rgba_image[..., 3] / np.float32(255)
    image = composite_over_gray(rgba_image[..., :3], input_alpha)
    region = _compute_garment_region(input_alpha, image_name, margin_fraction=0)
    # Transparent padding or rounded corners around an opaque image are not a garment matte.
    is_cutout = (input_alpha[region] > 0.5).mean() < MAX_CUTOUT_OPAQUE_FRACTION
    network_input = image.copy()
    matte = None
    if is_cutout:
        alpha = input_alpha
        region = _compute_garment_region(input_alpha, image_name, margin_fraction=CROP_MARGIN_FRACTION)
    else:
        alpha = np.zeros_like(input_alpha)
        alpha[region] = predict_coarse_alpha(image[region])
        prior_alpha = alpha.copy()
        # The decoder loses straps and edges of white cloth on a white background.
        if (amplified_image := amplify_contrast(alpha[region], image[region])) is not None:
            network_input[region] = amplified_image
            alpha[region] = predict_coarse_alpha(amplified_image)
        region = _compute_garment_region(alpha, image_name, margin_fraction=CROP_MARGIN_FRACTION)

    crop = image[region]
    probabilities = _predict_probabilities(network_input[region], FINE_INPUT_AREA_PIXELS)
    if not is_cutout:
        probabilities[..., GARMENT_CHANNEL] = _fill_holes(
            remove_small_components(probabilities[..., GARMENT_CHANNEL]),
            resize_image(alpha[region], *probabilities.shape[:2]),
        )
        alpha = np.zeros_like(input_alpha)
        matte = extract_matte(probabilities[..., GARMENT_CHANNEL], crop, prior_alpha[region])
        refined_alpha = _upsample_alpha(probabilities[..., GARMENT_CHANNEL], crop) if matte is None else matte
        alpha[region] = remove_small_components(refined_alpha) * input_alpha[region]
        _compute_garment_region(alpha, image_name, margin_fraction=0)  # The fine pass may have found no garment.

    garment_mask = probabilities[..., GARMENT_CHANNEL] > 0.5
    probabilities[..., SLEEVE_CHANNEL] = remove_small_components(
        probabilities[..., SLEEVE_CHANNEL] * garment_mask, min_area_fraction=MIN_SLEEVE_AREA_FRACTION
    )
    # The other channels are untrained outside the garment, so their nearest values are extended to the refined outline.
    _, nearest_indices = ndimage.distance_transform_edt(~garment_mask, return_indices=True)
    upsampled = np.zeros(image.shape, np.float32)
    upsampled[region] = resize_image(probabilities[tuple(nearest_indices)], *crop.shape[:2])
    sleeve_alpha = ((upsampled[..., SLEEVE_CHANNEL] - 0.5) * SLEEVE_CONTRAST_GAIN + 0.5).clip(0, 1) * alpha
    return GarmentSegmentation(
        alpha, upsampled[..., NECK_INTERIOR_CHANNEL], sleeve_alpha, is_cutout or matte is not None
    )


def predict_coarse_alpha(image: np.ndarray, input_area: int = COARSE_INPUT_AREA_PIXELS) -> np.ndarray:
    """Return the (H, W) garment alpha from one low-resolution pass over the whole (H, W, 3) uint8 `image`."""
    probability = _predict_probabilities(image, input_area)[..., GARMENT_CHANNEL]
    return resize_image(remove_small_components(probability), *image.shape[:2])


def make_no_garment_error(image_name: str) -> UnexpectedContentError:
    return UnexpectedContentError(
        f"{image_name}: no garment found; use an image in which one garment fills most of the frame"
    )


def _predict_probabilities(image: np.ndarray, input_area: int) -> np.ndarray:
    """Return the (h, w, 3) garment, neck-interior and sleeve probabilities."""
    return load_segmenter().decoder.predict_logits(image, input_area).sigmoid().numpy()


def _compute_garment_region(alpha: np.ndarray, image_name: str, margin_fraction: float) -> tuple[slice, slice]:
    """Return the slices of the padded bounding box of `alpha`. Raise `InputError` if it is almost empty."""
    garment_mask = alpha > 0.5
    if garment_mask.mean() < MIN_COVERAGE_FRACTION:
        raise make_no_garment_error(image_name)
    x, y, width, height = cv2.boundingRect(garment_mask.astype(np.uint8))
    return compute_padded_slices((x, y, x + width, y + height), margin_fraction)


def _fill_holes(probability: np.ndarray, coarse_alpha: np.ndarray) -> np.ndarray:
    """Return the (h, w) garment `probability` with wide holes filled, including those that `coarse_alpha` covers.

    The fine pass misses wide areas of white cloth on a white background, whereas real gaps are narrow.
    """
    enclosed_mask = ndimage.binary_fill_holes((probability > 0.5) | (coarse_alpha > CONFIDENT_PROBABILITY))
    seed_mask = ndimage.binary_opening(enclosed_mask & (probability <= 0.5), iterations=HOLE_OPENING_ITERATION_COUNT)
    hole_mask = ndimage.binary_propagation(seed_mask, mask=enclosed_mask & (probability < CONFIDENT_PROBABILITY))
    return np.maximum(probability, hole_mask)


def _upsample_alpha(probability: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Return the (H, W) alpha for an (h, w) `probability`, by guided upsampling."""
    upsampled = upsample_guided(np.dstack([probability, 1 - probability]), image)[..., 0]
    return ((upsampled - 0.5) * ALPHA_CONTRAST_GAIN + 0.5).clip(0, 1)
