"""Alpha matting of the hair in the person image."""

from dataclasses import dataclass

import cv2
import numpy as np

from odpg_video.avatar.analysis.parsed_person import ParsedPerson
from odpg_video.avatar.geometry.mesh import Mesh
from odpg_video.avatar.geometry.template_landmarks import CRANIUM_CENTER_Y_METERS, NAPE_Y_METERS
from odpg_video.avatar.hair.mask_cleanup import clean_hair_mask
from odpg_video.avatar.hair.strand_texture import StrandTexture
from odpg_video.imaging.filters import blur_image, blur_masked, dilate_mask, erode_mask, fill_nearest
from odpg_video.labels import CLOTHING_LABELS, SemanticLabel
from odpg_video.motion.skeleton.pose import Bone
from odpg_video.utils.numeric import smoothstep

CHEST_WEIGHT_RAMP_Y_METERS = (NAPE_Y_METERS, NAPE_Y_METERS + 0.15)

# Hair detection.
SEARCH_HALF_WIDTH_METERS = 0.3  # of an ellipse around the ears, which is twice as tall as it is wide
MASK_EROSION_METERS = 0.004
MIN_MASK_EROSION_PIXELS = 1.5
MIN_HAIR_SIDE_METERS = 0.025  # the square root of the eroded area
CROP_MARGIN_METERS = 0.09  # around the hair and the skull

# Extrapolation beyond the image's border.
BORDER_WIDTH_PIXELS = 2
BORDER_RADIUS_PERCENTILE = 90
EXTRAPOLATED_ALPHA_SIGMA_PIXELS = 1.5

CLOTH_DISTANCE_RAMP_METERS = (0.018, 0.006)  # clothing is visible between the strands next to it

# The maximum half width of the hair, as a piecewise linear function of the template's y.
WIDTH_LIMIT_Y_METERS = (NAPE_Y_METERS, NAPE_Y_METERS + 0.07, NAPE_Y_METERS + 0.25)
WIDTH_LIMIT_X_METERS = (0.3, 0.17, 0.135)


@dataclass(frozen=True)
class MattingParameters:
    """Tuned values of `_estimate_foreground_and_alpha`.

    A `*_ramp` holds the edges of a `smoothstep`. `*_bands` are multiples of the width of the trimap's unknown band.
    """

    band_width_meters: float = 0.011
    min_band_width_pixels: int = 2
    foreground_distance_fraction: float = 0.7  # of the local maximum, so that thin regions have a foreground
    background_distance_bands: float = 0.6
    color_sigma_pixels: int = 2
    fill_sigma_bands: float = 0.3
    mask_sigma_bands: float = 0.15
    mask_alpha_ramp: tuple[float, float] = (0.3, 0.9)
    color_alpha_ramp: tuple[float, float] = (0.12, 0.9)
    contrast_ramp: tuple[float, float] = (0.01, 0.08)
    opaque_start_bands: float = 0.6
    opaque_end_bands: float = 1.3
    unmixed_distance_ramp_pixels: tuple[float, float] = (0.5, 2.5)
    unmixed_alpha_ramp: tuple[float, float] = (0.75, 1)
    gap_fraction_ramp: tuple[float, float] = (0.8, 0.5)
    gap_contrast_ramp: tuple[float, float] = (0.2, 0.5)
    max_gap_distance_bands: float = 2.5


MATTING = MattingParameters()


@dataclass(frozen=True)
class HairRegion:
    """The hair's pixels in a crop of the person image, which may extend beyond the image's border."""

    crop_origin: np.ndarray  # (3,) the x and y of the crop's top-left corner, and 0
    image: np.ndarray  # (H, W, 3) float32
    labels: np.ndarray  # (H, W) uint8 `SemanticLabel`
    hair_mask: np.ndarray  # (H, W) bool
    in_image_mask: np.ndarray  # (H, W) bool
    template_positions: np.ndarray  # (H, W, 3)
    image_to_template_matrices: np.ndarray  # (2, 4, 3) as in `HairMatte`
    strand_texture: StrandTexture


@dataclass(frozen=True)
class HairMatte:
    """The hair's color and alpha in a crop of the person image, which may extend beyond the image's border."""

    crop_origin: np.ndarray  # (3,) the x and y of the crop's top-left corner, and 0
    color: np.ndarray  # (H, W, 3) float32 foreground color
    alpha: np.ndarray  # (H, W) float32
    person_mask: np.ndarray  # (H, W) bool
    image_to_template_matrices: np.ndarray  # (2, 4, 3) affine transforms of row vectors, for the head and the chest
    strand_texture: StrandTexture

    def to_template_space(self, points: np.ndarray) -> np.ndarray:
        """Transform (..., 3) image-space `points`, with the head's matrix above the nape and the chest's below it."""
        return _transform_to_template_space(points, self.image_to_template_matrices)


def compute_chest_weight(template_y: np.ndarray) -> np.ndarray:
    """Return the skinning weight of the chest bone for hair at `template_y`. The head bone has the remainder."""
    return smoothstep(*CHEST_WEIGHT_RAMP_Y_METERS, template_y)


def find_hair_region(parsed_person: ParsedPerson, body_mesh: Mesh) -> HairRegion | None:
    """Return the region of the person's hair, or None if the head is bald or outside the image."""
    pixels_per_meter = parsed_person.to_pixels(1)
    detection = parsed_person.detection
    ear_midpoint = detection.pose.heads[Bone.HEAD]
    rows, columns = np.ogrid[: len(parsed_person.labels), : parsed_person.labels.shape[1]]
    ear_distance = np.hypot(columns - ear_midpoint[0], (rows - ear_midpoint[1]) / 2)
    search_mask = ear_distance < SEARCH_HALF_WIDTH_METERS * pixels_per_meter
    image_hair_mask = (parsed_person.labels == SemanticLabel.HAIR) & search_mask
    erosion_radius = max(MIN_MASK_EROSION_PIXELS, MASK_EROSION_METERS * pixels_per_meter)
    if erode_mask(image_hair_mask, erosion_radius).sum() < (MIN_HAIR_SIDE_METERS * pixels_per_meter) ** 2:
        return None

    body_points = parsed_person.skin_mesh(body_mesh)
    skull_mask = body_mesh.template_vertices[:, 1] < NAPE_Y_METERS
    enclosed_points = np.vstack([np.argwhere(image_hair_mask)[:, ::-1], body_points[skull_mask, :2]])
    crop_origin = np.floor(enclosed_points.min(0) - CROP_MARGIN_METERS * pixels_per_meter)
    crop_size = (enclosed_points.max(0) + CROP_MARGIN_METERS * pixels_per_meter - crop_origin).astype(int)

    def crop_image(image: np.ndarray) -> np.ndarray:
        translation = np.column_stack([np.eye(2), -crop_origin])
        return cv2.warpAffine(image, translation, crop_size, flags=cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)

    homogeneous_points = np.c_[body_points, np.ones(len(body_points))]
    head_matrix = np.linalg.lstsq(homogeneous_points[skull_mask], body_mesh.template_vertices[skull_mask], rcond=None)[
        0
    ]
    chest_to_image = np.vstack([parsed_person.rig.compute_bone_matrices(detection.pose)[Bone.CHEST], (0, 0, 0, 1)])
    chest_matrix = np.linalg.inv(chest_to_image)[:3].T
    matrices = np.stack([head_matrix, chest_matrix]).astype(np.float32)
    y, x = np.indices(crop_size[::-1], np.float32) + crop_origin[::-1, None, None]
    template_positions = _transform_to_template_space(np.dstack([x, y, np.full_like(x, ear_midpoint[2])]), matrices)

    # Hair that the image's border truncates is extrapolated, up to the radius that it has at the border.
    in_image_mask = (x >= 0) & (y >= 0) & (x < detection.size[0]) & (y < detection.size[1])
    hair_mask = crop_image(image_hair_mask.astype(np.uint8)) > 0
    radius = np.hypot(template_positions[..., 0], template_positions[..., 1] - CRANIUM_CENTER_Y_METERS)
    border_mask = hair_mask & in_image_mask & dilate_mask(~in_image_mask, BORDER_WIDTH_PIXELS)
    max_radius = np.percentile(radius[border_mask], BORDER_RADIUS_PERCENTILE) if border_mask.any() else 0
    hair_mask &= in_image_mask | (radius < max_radius)
    # Hair on or beside an arm is removed, because it would be unsupported once the arm moves.
    max_half_width = np.interp(template_positions[..., 1], WIDTH_LIMIT_Y_METERS, WIDTH_LIMIT_X_METERS)
    hair_mask &= np.abs(template_positions[..., 0]) < max_half_width
    hair_mask = clean_hair_mask(hair_mask, template_positions, pixels_per_meter)
    labels = crop_image(parsed_person.labels)
    observed_mask = hair_mask & in_image_mask & (labels == SemanticLabel.HAIR)
    if not observed_mask.any():
        return None

    crop = crop_image(parsed_person.image).astype(np.float32) / 255
    strand_texture = StrandTexture.from_image(crop, observed_mask, template_positions, pixels_per_meter)
    origin = np.array([*crop_origin, 0], np.float32)
    return HairRegion(origin, crop, labels, hair_mask, in_image_mask, template_positions, matrices, strand_texture)


def extract_hair_matte(region: HairRegion, pixels_per_meter: float) -> HairMatte:
    """Return the matte of `region`. Beyond the image's border and next to clothing, its color is synthetic."""
    color, alpha = _estimate_foreground_and_alpha(region.image, region.hair_mask, pixels_per_meter)
    cloth_mask = np.isin(region.labels, (*CLOTHING_LABELS, SemanticLabel.BAG))
    cloth_distance = cv2.distanceTransform((~cloth_mask).astype(np.uint8), cv2.DIST_L2, 3) / pixels_per_meter
    cloth_weight = smoothstep(*CLOTH_DISTANCE_RAMP_METERS, cloth_distance)
    synthetic_weight = np.maximum(cloth_weight, ~region.in_image_mask)
    color += synthetic_weight[..., None] * (region.strand_texture.sample_color(region.template_positions) - color)
    mask_alpha = blur_image(region.hair_mask, EXTRAPOLATED_ALPHA_SIGMA_PIXELS)
    alpha += synthetic_weight * (mask_alpha - alpha)
    person_mask = (region.labels != SemanticLabel.BACKGROUND) & region.in_image_mask
    return HairMatte(
        region.crop_origin, color, alpha, person_mask, region.image_to_template_matrices, region.strand_texture
    )


def _transform_to_template_space(points: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Transform (..., 3) `points` by the (2, 4, 3) head and chest `matrices`, blended by `compute_chest_weight`."""
    head_points, chest_points = (points @ matrix[:3] + matrix[3] for matrix in matrices)
    return head_points + compute_chest_weight(head_points[..., 1:2]) * (chest_points - head_points)


def _estimate_foreground_and_alpha(
    image: np.ndarray, hair_mask: np.ndarray, pixels_per_meter: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (H, W, 3) foreground color and the (H, W) alpha of the hair in a float `image`.

    A pixel near the boundary of `hair_mask` is modeled as a linear mix of the nearest foreground and background colors.
    """
    params = MATTING
    band_width = max(params.band_width_meters * pixels_per_meter, params.min_band_width_pixels)
    edge_distance = cv2.distanceTransform(hair_mask.astype(np.uint8), cv2.DIST_L2, 3)
    local_max_distance = cv2.dilate(edge_distance, np.ones((2 * round(band_width) + 1,) * 2))
    min_foreground_distance = np.minimum(band_width, params.foreground_distance_fraction * local_max_distance)
    foreground_mask = hair_mask & (edge_distance >= min_foreground_distance)
    background_mask = ~dilate_mask(hair_mask, params.background_distance_bands * band_width)

    def extrapolate_color(mask: np.ndarray) -> np.ndarray:
        local_mean = blur_masked(image, mask, params.color_sigma_pixels)
        return blur_image(fill_nearest(local_mean, mask), params.fill_sigma_bands * band_width)

    foreground = extrapolate_color(foreground_mask)
    background = extrapolate_color(background_mask)
    contrast = np.square(foreground - background).sum(-1)
    foreground_fraction = ((image - background) * (foreground - background)).sum(-1) / (contrast + 1e-6)

    # Alpha comes from the colors where `contrast` is high, and from `hair_mask` otherwise.
    mask_alpha = smoothstep(*params.mask_alpha_ramp, blur_image(hair_mask, params.mask_sigma_bands * band_width))
    color_alpha = smoothstep(*params.color_alpha_ramp, foreground_fraction) * blur_image(~background_mask, 1)
    alpha = mask_alpha + smoothstep(*params.contrast_ramp, contrast) * (color_alpha - mask_alpha)
    # The interior is opaque, so that highlights do not become holes.
    interior_alpha = smoothstep(
        params.opaque_start_bands * band_width, params.opaque_end_bands * band_width, edge_distance
    )
    alpha = np.maximum(alpha * ~background_mask, interior_alpha)

    # Only unmixed pixels keep the image's color. That excludes background visible through gaps between curls.
    interior_weight = np.maximum(smoothstep(*params.unmixed_distance_ramp_pixels, edge_distance), foreground_mask)
    unmixed_weight = smoothstep(*params.unmixed_alpha_ramp, alpha * interior_weight)[..., None]
    gap_weight = (
        smoothstep(*params.gap_fraction_ramp, foreground_fraction)
        * smoothstep(*params.gap_contrast_ramp, contrast)
        * (edge_distance < params.max_gap_distance_bands * band_width)
    )
    unmixed_weight *= 1 - gap_weight[..., None]
    return foreground + unmixed_weight * (image - foreground), alpha.astype(np.float32)
