"""Edge-aware upsampling of low-resolution class probabilities: guided filtering and difference matting."""

from dataclasses import dataclass
from functools import reduce

import cv2
import numpy as np
from scipy import ndimage

from odpg_video.avatar.segmentation.decoder import resize_image
from odpg_video.imaging.filters import blur_image, compute_component_areas

COMPONENT_MARGIN_PIXELS = 2
GUIDED_FILTER_RADIUS_COARSE_PIXELS = 1.5
NOISE_VARIANCE = 30  # squared gray levels; the guided filter does not treat a smaller color variance as an edge


@dataclass(frozen=True)
class _BackgroundModelConfig:
    """The polynomial fit to a plain background."""

    max_foreground_probability: float = 0.1  # of the fitted pixels
    erosion_coarse_pixels: int = 2
    min_area_fraction: float = 0.03  # of the image
    polynomial_order: int = 5  # the degree plus 1
    singular_value_cutoff: float = 1e-3
    residual_percentile: float = 90
    max_residual_gray_levels: float = 4
    base_tolerance_gray_levels: float = 1.5
    tolerance_per_residual: float = 1.5


@dataclass(frozen=True)
class _MattingConfig:
    """Thresholds of `extract_matte`. A difference is from the background model, and a probability the foreground's."""

    difference_sigma_pixels: float = 0.6
    gap_radius_pixels: int = 3
    max_gap_difference_fraction: float = 0.1  # of the largest difference within `gap_radius_pixels`
    core_erosion_coarse_pixels: int = 2
    max_background_colored_core_fraction: float = 0.02
    confident_probability: float = 0.6
    edge_radius_pixels: int = 2
    strong_difference_gray_levels: float = 60  # studio shadows rarely exceed it
    min_strong_difference_probability: float = 0.1
    min_weak_difference_probability: float = 0.4
    max_faint_edge_gray_levels: float = 25
    faint_edge_sigma_coarse_pixels: float = 1.0
    feather_sigma_pixels: float = 1.0
    feather_ramp_start: float = 0.35
    feather_ramp_width: float = 0.5


@dataclass(frozen=True)
class _ContrastConfig:
    """The tone curve of `amplify_contrast`: logarithmic in the difference from the background."""

    analysis_height_pixels: int = 160
    max_faint_difference_gray_levels: float = 16
    min_faint_fraction: float = 0.3  # of the foreground
    output_background_gray_level: float = 215
    knee_gray_levels: float = 10
    gain_gray_levels: float = 60


_CONTRAST = _ContrastConfig()
_BACKGROUND_MODEL = _BackgroundModelConfig()
_MATTING = _MattingConfig()


def remove_small_components(alpha: np.ndarray, min_area_fraction: float = 1 / 3) -> np.ndarray:
    """Return (H, W) `alpha` without noise and adjacent objects: components under `min_area_fraction` of the largest."""
    areas = compute_component_areas(alpha > 0.5, connect_diagonals=True)
    large_component_mask = (areas > min_area_fraction * areas.max()).astype(np.uint8)
    return alpha * cv2.dilate(large_component_mask, _make_square_kernel(COMPONENT_MARGIN_PIXELS))


def upsample_guided(coarse_probabilities: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Upsample (h, w, class) probabilities to (H, W, class), aligning boundaries with the edges of uint8 `image`."""
    height, width = image.shape[:2]
    probabilities = cv2.resize(coarse_probabilities, (width, height), interpolation=cv2.INTER_LINEAR)
    radius = max(round(GUIDED_FILTER_RADIUS_COARSE_PIXELS * height / len(coarse_probabilities)), 1)
    probabilities = _apply_guided_filter(probabilities, image.astype(np.float32), radius).clip(1e-4, 1) ** 2
    return probabilities / probabilities.sum(-1, keepdims=True)


def _apply_guided_filter(values: np.ndarray, guide: np.ndarray, radius: int) -> np.ndarray:
    """Apply the guided filter of He et al. to (H, W, C) `values`, with an (H, W, 3) `guide`.

    OpenCV's implementation becomes unavailable whenever another package installs the headless build.
    """

    def compute_local_mean(array: np.ndarray) -> np.ndarray:
        return cv2.blur(array.reshape(*array.shape[:2], -1), (2 * radius + 1,) * 2).reshape(array.shape)

    def compute_guide_covariance(array: np.ndarray) -> np.ndarray:
        mean_product = compute_local_mean(guide[..., None] * array[..., None, :])
        return mean_product - compute_local_mean(guide)[..., None] * compute_local_mean(array)[..., None, :]

    regularized_covariance = compute_guide_covariance(guide) + NOISE_VARIANCE * np.eye(3, dtype=np.float32)
    slopes = np.linalg.solve(regularized_covariance, compute_guide_covariance(values))
    intercepts = compute_local_mean(values) - np.einsum("hwc,hwck->hwk", compute_local_mean(guide), slopes)
    return compute_local_mean(intercepts) + np.einsum("hwc,hwck->hwk", guide, compute_local_mean(slopes))


def amplify_contrast(alpha: np.ndarray, image: np.ndarray) -> np.ndarray | None:
    """Return (H, W, 3) uint8 `image` with its differences from a plain, light background amplified.

    Return None unless much of the foreground, estimated by the (H, W) `alpha`, has nearly the background's color.
    """
    config = _CONTRAST
    shape = config.analysis_height_pixels, max(config.analysis_height_pixels * image.shape[1] // len(image), 1)
    coarse_alpha, coarse_image = resize_image(alpha, *shape), resize_image(image, *shape)
    background_model = _fit_background_model(coarse_alpha, coarse_image)
    if background_model is None or background_model[0].mean() < config.output_background_gray_level:
        return None
    is_faint = np.abs(coarse_image - background_model[0]).max(-1) < config.max_faint_difference_gray_levels
    if (is_faint * coarse_alpha).sum() <= config.min_faint_fraction * coarse_alpha.sum():
        return None
    differences = image - resize_image(background_model[0], *alpha.shape)
    offsets = config.gain_gray_levels * np.sign(differences) * np.log1p(np.abs(differences) / config.knee_gray_levels)
    return (config.output_background_gray_level + offsets).clip(0, 255).astype(np.uint8)


def extract_matte(
    coarse_probability: np.ndarray, image: np.ndarray, prior_alpha: np.ndarray | None = None
) -> np.ndarray | None:
    """Return the (H, W) alpha of the foreground of `image`, or None if the background is not plain.

    The (h, w) `coarse_probability` selects the foreground regions, and the color difference from the background model
    locates their boundaries. `prior_alpha` is an independent (H, W) estimate, which must confirm any wide region that
    has the background's color.
    """
    config = _MATTING
    background_model = _fit_background_model(coarse_probability, image)
    if background_model is None:
        return None
    background_colors, tolerance = background_model
    probability = resize_image(coarse_probability, *image.shape[:2])
    channel_differences = np.abs(cv2.GaussianBlur(image - background_colors, (0, 0), config.difference_sigma_pixels))
    difference = reduce(np.maximum, cv2.split(channel_differences))

    # The adjacent cloth shades the background in a narrow gap, so a relative threshold also applies.
    local_max_difference = cv2.dilate(difference, _make_square_kernel(config.gap_radius_pixels))
    color_match_mask = (difference < tolerance) | (
        difference < config.max_gap_difference_fraction * local_max_difference
    )
    # If the cloth has the background's color, a color match must not remove confident foreground.
    core_kernel = _make_square_kernel(config.core_erosion_coarse_pixels * len(image) / len(coarse_probability))
    core_mask = cv2.erode((probability > 0.5).astype(np.uint8), core_kernel) > 0
    if (color_match_mask & core_mask).sum() > config.max_background_colored_core_fraction * core_mask.sum():
        is_unconfirmed = np.zeros_like(color_match_mask) if prior_alpha is None else prior_alpha < 0.5
        wide_mask = cv2.morphologyEx((color_match_mask & is_unconfirmed).view(np.uint8), cv2.MORPH_OPEN, core_kernel)
        color_match_mask &= (probability < config.confident_probability) | (wide_mask > 0)
    background_mask = ndimage.binary_propagation(color_match_mask & (probability < 0.5), mask=color_match_mask)

    # Blur and JPEG ringing widen a strong edge, so the boundary is set at half the local maximum difference.
    edge_kernel = _make_square_kernel(config.edge_radius_pixels)
    edge_mask = cv2.dilate(background_mask.astype(np.uint8), edge_kernel) > 0
    background_mask |= edge_mask & (difference < 0.5 * cv2.dilate(difference, edge_kernel))

    # Shadows and hangers also differ from the background. Remove low-probability pixels, but only those connected to
    # the background, so that no holes are created.
    min_probability = np.where(
        difference > config.strong_difference_gray_levels,
        config.min_strong_difference_probability,
        config.min_weak_difference_probability,
    )
    rejected_mask = probability < min_probability
    foreground_mask = ~ndimage.binary_propagation(background_mask, mask=background_mask | rejected_mask)

    # Compression noise makes a faint edge ragged.
    faint_edge_sigma = config.faint_edge_sigma_coarse_pixels * len(image) / len(coarse_probability)
    is_faint = local_max_difference < config.max_faint_edge_gray_levels
    foreground_mask = np.where(is_faint, blur_image(foreground_mask, faint_edge_sigma) > 0.5, foreground_mask)
    feathered = blur_image(foreground_mask, config.feather_sigma_pixels)
    return ((feathered - config.feather_ramp_start) / config.feather_ramp_width).clip(0, 1)


def _make_square_kernel(radius: float) -> np.ndarray:
    return np.ones((2 * round(radius) + 1,) * 2, np.uint8)


def _fit_background_model(coarse_probability: np.ndarray, image: np.ndarray) -> tuple[np.ndarray, float] | None:
    """Return an (H, W, 3) polynomial fit to the background and its tolerance in gray levels.

    Return None if too little background is visible or the residual is too large.
    """
    config = _BACKGROUND_MODEL
    downsampled = resize_image(image, *coarse_probability.shape).astype(np.float32)
    candidate_mask = coarse_probability < config.max_foreground_probability
    background_mask = cv2.erode(candidate_mask.astype(np.uint8), _make_square_kernel(config.erosion_coarse_pixels)) > 0
    if background_mask.mean() < config.min_area_fraction:
        return None
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in coarse_probability.shape), indexing="ij")
    order = config.polynomial_order
    basis = np.dstack([x**i * y**j for i in range(order) for j in range(order - i)])
    solution = np.linalg.lstsq(basis[background_mask], downsampled[background_mask], rcond=config.singular_value_cutoff)
    fitted_colors = (basis @ solution[0]).astype(np.float32)
    residuals = np.abs(downsampled - fitted_colors)[background_mask].max(-1)
    residual = float(np.percentile(residuals, config.residual_percentile))
    tolerance = config.base_tolerance_gray_levels + config.tolerance_per_residual * residual
    is_plain = residual < config.max_residual_gray_levels
    return (resize_image(fitted_colors, *image.shape[:2]), tolerance) if is_plain else None
