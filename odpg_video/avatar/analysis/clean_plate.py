"""The clean plate: the person image with the person inpainted, and its resampling to the output view."""

from dataclasses import dataclass

import cv2
import numpy as np

from odpg_video.avatar.analysis.parsed_person import ParsedPerson
from odpg_video.avatar.geometry.skinning import FOOT_BONES, HAND_BONES
from odpg_video.imaging.filters import blur_image, blur_masked, dilate_mask, erode_mask, sample_image
from odpg_video.imaging.inpainting import inpaint_harmonic, inpaint_with_patches
from odpg_video.labels import SemanticLabel
from odpg_video.motion.retargeting.framing import ViewBox
from odpg_video.utils.numeric import smoothstep

# The region to inpaint.
MIN_BACKGROUND_PROBABILITY = 0.75  # of a pixel outside the person, from the parser
MAX_BACKGROUND_DETECTION_SCORE = 0.9  # of a pixel outside the person, in `PersonDetection.mask`
PERSON_MARGIN_METERS = 0.018
MIN_PERSON_MARGIN_PIXELS = 3
HAIR_MARGIN_METERS = 0.04
HAND_RADIUS_METERS = 0.13
GAP_CLOSING_RADIUS_METERS = 0.035
ANKLE_TO_SOLE_METERS = 0.03
MAX_TOE_TO_SOLE_METERS = 0.12
FOOT_SHADOW_OUTLINE_METERS = ((-0.14, 0), (0.14, 0), (-0.08, 0.05), (0.08, 0.05), (-0.1, -0.04), (0.1, -0.04))  # x, y
PATCHES_PER_IMAGE_HEIGHT = 14
MIN_PATCH_SIDE_PIXELS = 8
MAX_DISTANCE_PIXELS = 1e5  # bounds the distance transform of an image without person pixels

# Shadows of the person image.
SHADOW_MARGIN_METERS = 0.008  # pixels nearer to the person are not used to measure shadows
MIN_SHADOW_MARGIN_PIXELS = 2
SHADOW_CELL_METERS = 0.012
SHADOW_ROW_ANISOTROPY = 12
FLOOR_BRIGHTNESS_PERCENTILE = 10
FLOOR_BRIGHTNESS_RATIO_RANGE = (0.8, 1)  # image over plate; maps to strengths from 1 to `MIN_SHADOW_STRENGTH`
MIN_SHADOW_STRENGTH = 0.3  # with a weaker shadow, the avatar appears to be above the floor

# Padding of a plate that does not cover the view. Fractions are of the plate's height.
MAX_PLAIN_DETAIL_GRAY_LEVELS = 2.0  # a plate with a lower mean high-pass magnitude is plain
DETAIL_SIGMAS_PER_HEIGHT = 200
PLAIN_PADDING_SIGMAS_PER_HEIGHT = 100
TEXTURED_PADDING_SIGMAS_PER_HEIGHT = 70
TEXTURED_PADDING_DOWNSAMPLING = 8
PADDING_BLEND_FRACTION = 0.04


@dataclass(frozen=True)
class _ShadowRemovalConfig:
    """Harmonic inpainting of a plain background near the person, which removes their soft shadows."""

    max_radius_meters: float = 0.28
    radius_percentile: float = 80  # of the distances to the person; limits the radius in a tightly framed image
    min_source_fraction: float = 0.03  # of the image, that must be plain and outside the radius
    cell_meters: float = 0.015
    row_anisotropy: float = 150
    fade_margin_meters: float = 0.04  # the correction is 0 this far outside the radius
    full_weight_radius_fraction: float = 0.6
    correction_sigma_meters: float = 0.01
    correction_fade_gray_levels: tuple[float, float] = (90, 60)  # a larger correction is an object, not a shadow


@dataclass(frozen=True)
class _TextureDetectionConfig:
    """The difference of Gaussians that classifies background rows as plain or textured."""

    coarse_sigma_meters: float = 0.008
    min_coarse_sigma_pixels: float = 2.5
    min_contrast_gray_levels: float = 2.5
    dilation_meters: float = 0.025
    prior_length_meters: float = 0.05  # the image-wide fraction has the weight of a row of this length
    max_textured_fraction: float = 0.15
    row_sigma_meters: float = 0.02


_SHADOW_REMOVAL = _ShadowRemovalConfig()
_TEXTURE_DETECTION = _TextureDetectionConfig()


def build_clean_plate(parsed_person: ParsedPerson) -> np.ndarray:
    """Return the (H, W, 3) uint8 person image with the person and their soft shadows inpainted."""
    image = parsed_person.image.astype(np.float32)
    pixels_per_meter = parsed_person.to_pixels(1)
    distance = _compute_distance_to_person(parsed_person)
    person_mask = distance < max(PERSON_MARGIN_METERS, MIN_PERSON_MARGIN_PIXELS / pixels_per_meter)
    hole_mask = person_mask | _compute_foot_shadow_mask(parsed_person) | _compute_hair_and_hand_mask(parsed_person)
    # Morphological closing: the background in a narrow gap is mostly shadow.
    dilated_mask = dilate_mask(hole_mask, GAP_CLOSING_RADIUS_METERS * pixels_per_meter)
    hole_mask |= erode_mask(dilated_mask, GAP_CLOSING_RADIUS_METERS * pixels_per_meter)
    plate = inpaint_with_patches(image, hole_mask, max(len(image) // PATCHES_PER_IMAGE_HEIGHT, MIN_PATCH_SIDE_PIXELS))

    # Residual shadows are conspicuous on a plain background, which can be interpolated from more distant pixels.
    config = _SHADOW_REMOVAL
    radius = min(config.max_radius_meters, float(np.percentile(distance, config.radius_percentile)))
    textureless_weight = _detect_textureless_rows(image, distance > 0.5 * radius, pixels_per_meter)
    source_mask = ~hole_mask & (distance > radius) & (textureless_weight > 0.5)
    if source_mask.mean() > config.min_source_fraction:
        cell_size = config.cell_meters * pixels_per_meter
        correction = inpaint_harmonic(image, source_mask, cell_size, row_anisotropy=config.row_anisotropy) - plate
        proximity_weight = textureless_weight * smoothstep(
            radius + config.fade_margin_meters, config.full_weight_radius_fraction * radius, distance
        )
        magnitude = np.abs(blur_image(correction.mean(-1), config.correction_sigma_meters * pixels_per_meter))
        magnitude_weight = smoothstep(*config.correction_fade_gray_levels, magnitude)
        plate += (proximity_weight * magnitude_weight)[..., None] * correction
    return plate.round().clip(0, 255).astype(np.uint8)


def restore_plate_shadows(parsed_person: ParsedPerson, plate: np.ndarray) -> np.ndarray:
    """Return the (H, W, 3) uint8 `plate` with the person image's shadows, for rendering that image's own pose."""
    margin = max(SHADOW_MARGIN_METERS, MIN_SHADOW_MARGIN_PIXELS / parsed_person.to_pixels(1))
    background_mask = _compute_distance_to_person(parsed_person) > margin
    if not background_mask.any():
        return plate
    residual = parsed_person.image.astype(np.float32) - plate
    cell_size = parsed_person.to_pixels(SHADOW_CELL_METERS)
    shadowed_plate = plate + inpaint_harmonic(residual, background_mask, cell_size, SHADOW_ROW_ANISOTROPY)
    return np.where(
        background_mask[..., None], parsed_person.image, shadowed_plate.round().clip(0, 255).astype(np.uint8)
    )


def estimate_shadow_strength(parsed_person: ParsedPerson, plate: np.ndarray) -> float:
    """Return a strength from `MIN_SHADOW_STRENGTH` to 1, by how much darker than `plate` the floor at the feet is.

    A white studio floor gives a low strength.
    """
    floor_mask = _compute_foot_shadow_mask(parsed_person) & (
        _compute_distance_to_person(parsed_person) > SHADOW_MARGIN_METERS
    )
    if not floor_mask.any():
        return 1.0
    brightness_ratios = (parsed_person.image[floor_mask].mean(1) + 1) / (plate[floor_mask].mean(1) + 1)
    shadow_ratio = np.percentile(brightness_ratios, FLOOR_BRIGHTNESS_PERCENTILE)
    return float(np.interp(shadow_ratio, FLOOR_BRIGHTNESS_RATIO_RANGE, (1, MIN_SHADOW_STRENGTH)))


def _compute_distance_to_person(parsed_person: ParsedPerson) -> np.ndarray:
    """Return the (H, W) distance in meters from each pixel to the nearest person pixel."""
    background_probability = parsed_person.class_probabilities[..., SemanticLabel.BACKGROUND]
    background_mask = (background_probability >= MIN_BACKGROUND_PROBABILITY) & (
        parsed_person.detection.mask <= MAX_BACKGROUND_DETECTION_SCORE
    )
    distance_pixels = cv2.distanceTransform(background_mask.astype(np.uint8), cv2.DIST_L2, 3)
    return distance_pixels.clip(0, MAX_DISTANCE_PIXELS) / parsed_person.to_pixels(1)


def _detect_textureless_rows(image: np.ndarray, background_mask: np.ndarray, pixels_per_meter: float) -> np.ndarray:
    """Return (H, 1) weights that are 1 for rows whose `background_mask` pixels have no texture or edges."""
    config = _TEXTURE_DETECTION
    gray = image.mean(-1)
    coarse_sigma = max(config.coarse_sigma_meters * pixels_per_meter, config.min_coarse_sigma_pixels)
    fine_blur, coarse_blur = (blur_masked(gray, background_mask, sigma) for sigma in (1, coarse_sigma))
    edge_mask = background_mask & (np.abs(fine_blur - coarse_blur) > config.min_contrast_gray_levels)
    textured_mask = dilate_mask(edge_mask, config.dilation_meters * pixels_per_meter) & background_mask
    # Pseudocounts from the whole image regularize the rows that have few background pixels.
    global_fraction = textured_mask.sum() / max(background_mask.sum(), 1)
    pseudocounts = config.prior_length_meters * pixels_per_meter * np.array([global_fraction, 1])
    textured_counts = textured_mask.sum(1, keepdims=True) + pseudocounts[0]
    background_counts = background_mask.sum(1, keepdims=True) + pseudocounts[1]
    plain_row_mask = textured_counts / background_counts < config.max_textured_fraction
    return smoothstep(0.5, 1, blur_image(plain_row_mask, config.row_sigma_meters * pixels_per_meter))


def _compute_hair_and_hand_mask(parsed_person: ParsedPerson) -> np.ndarray:
    """Return the (H, W) mask around hair and hands, where the parser misses stray hairs and held objects."""
    hair_mask = parsed_person.labels == SemanticLabel.HAIR
    mask = dilate_mask(hair_mask, parsed_person.to_pixels(HAIR_MARGIN_METERS)).view(np.uint8)
    hand_radius = round(parsed_person.to_pixels(HAND_RADIUS_METERS))
    for hand_position in parsed_person.detection.pose.tails[HAND_BONES, :2]:
        cv2.circle(mask, hand_position.astype(int).tolist(), hand_radius, [1], cv2.FILLED)
    return mask > 0


def _compute_foot_shadow_mask(parsed_person: ParsedPerson) -> np.ndarray:
    """Return the (H, W) mask of the floor around the feet, which contains their contact shadow."""
    pose = parsed_person.detection.pose
    pixels_per_meter = parsed_person.to_pixels(1)
    mask = np.zeros(parsed_person.labels.shape, np.uint8)
    sole_offset = np.array([0, ANKLE_TO_SOLE_METERS * pixels_per_meter])
    heels = pose.heads[FOOT_BONES, :2] + sole_offset
    # The bone of a foot in a heeled shoe ends above the floor, so the shoes' lowest pixel is included too.
    shoe_pixels = np.argwhere(parsed_person.labels == SemanticLabel.SHOES)[-1:, ::-1]
    toes = pose.tails[FOOT_BONES, :2]
    is_near = np.linalg.norm(shoe_pixels[:, None] - toes, axis=2).min(1) < MAX_TOE_TO_SOLE_METERS * pixels_per_meter
    sole_points = np.vstack([toes, heels, shoe_pixels[is_near] - sole_offset])
    outline_offsets = np.array(FOOT_SHADOW_OUTLINE_METERS) * pixels_per_meter
    hull = cv2.convexHull((sole_points[:, None] + outline_offsets).reshape(-1, 2).astype(np.int32))
    return cv2.fillConvexPoly(mask, hull, [1]) > 0


def resample_to_view(
    image: np.ndarray, view_box: ViewBox, size: tuple[int, int], *, interpolate: bool = True
) -> np.ndarray:
    """Return the `view_box` region of `image` at `size` (width, height), replicating the border outside `image`.

    `image` has the resolution of the person image. With `interpolate=False`, sampling is nearest-neighbor.
    """
    scale = np.divide(size, np.subtract(view_box[2:], view_box[:2]))
    scaled_size = np.maximum(np.round(image.shape[1::-1] * scale).astype(int), 1).tolist()
    interpolation = cv2.INTER_AREA if scale[1] < 1 else cv2.INTER_CUBIC
    scaled = cv2.resize(image, scaled_size, interpolation=interpolation if interpolate else cv2.INTER_NEAREST_EXACT)
    translation = np.column_stack([np.eye(2), np.round(-scale * view_box[:2])])
    return cv2.warpAffine(scaled, translation, size, flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)


def fit_background_to_view(plate: np.ndarray, view_box: ViewBox, size: tuple[int, int]) -> np.ndarray:
    """Return `plate` as the uint8 background of `view_box` at `size` (width, height).

    If `view_box` is zoomed out beyond the plate, the plate keeps its scale and only the person becomes smaller. If the
    aspect ratios differ, a plain plate is padded by replication and a textured one with its blurred reflection.
    """
    view_box = _shrink_view_to_image(view_box, plate.shape[1::-1])
    background = resample_to_view(plate, view_box, size)
    height, width = plate.shape[:2]
    x, y = (np.linspace(view_box[axis], view_box[axis + 2], size[axis], dtype=np.float32) for axis in (0, 1))
    # Signed distance from the plate's border, in plate heights; positive outside.
    border_distance = np.maximum(np.maximum(-x, x - width), np.maximum(-y, y - height)[:, None]) / height
    if border_distance.max() * height < 1:
        return background
    mean_detail = np.abs(plate - blur_image(plate, height / DETAIL_SIGMAS_PER_HEIGHT)).mean()
    if mean_detail < MAX_PLAIN_DETAIL_GRAY_LEVELS:
        padding = blur_image(background, size[1] / PLAIN_PADDING_SIGMAS_PER_HEIGHT)
        padding_weight = smoothstep(0, PADDING_BLEND_FRACTION, border_distance)
    else:
        reduced_size = max(width // TEXTURED_PADDING_DOWNSAMPLING, 1), max(height // TEXTURED_PADDING_DOWNSAMPLING, 1)
        downsampled = cv2.resize(plate, reduced_size, interpolation=cv2.INTER_AREA)
        grid = np.meshgrid(x * (downsampled.shape[1] / width) - 0.5, y * (len(downsampled) / height) - 0.5)
        blurred = blur_image(downsampled, len(downsampled) / TEXTURED_PADDING_SIGMAS_PER_HEIGHT)
        padding = sample_image(blurred, np.dstack(grid), border_mode=cv2.BORDER_REFLECT)
        padding_weight = smoothstep(-PADDING_BLEND_FRACTION, 0, border_distance)
    return (background + padding_weight[..., None] * (padding - background)).round().astype(np.uint8)


def _shrink_view_to_image(view_box: ViewBox, image_size: tuple[int, ...]) -> ViewBox:
    """Return `view_box` scaled down about the image's bottom center until the image spans its width or height."""
    origin = np.array(view_box[:2])
    extent = np.subtract(view_box[2:], view_box[:2])
    shrink_factor = max((extent / image_size).min(), 1)
    pivot = np.multiply(image_size, (0.5, 1))
    origin = pivot + (origin - pivot) / shrink_factor
    extent = extent / shrink_factor
    if shrink_factor > 1:
        origin = origin.clip(np.minimum(image_size - extent, 0), np.maximum(image_size - extent, 0))
    return (*origin, *(origin + extent))
