"""The textures of a sewn garment. The front is resampled from the product image, and the back is synthesized."""

from dataclasses import replace

import cv2
import numpy as np

from odpg_video.avatar.garments.sewing.cut import ProductImage
from odpg_video.avatar.garments.sewing.torso import Torso
from odpg_video.avatar.garments.texture_completion import PartialTexture, complete_textures
from odpg_video.avatar.geometry.mesh import Mesh
from odpg_video.avatar.geometry.texture_projection import (
    SIDE_SEAM_TURNS,
    ChartProjection,
    ChartTexture,
    project_charts,
)
from odpg_video.avatar.geometry.uv_charts import ARM_CHARTS, Chart
from odpg_video.imaging.filters import blur_image, dilate_mask, erode_mask, fill_nearest, fill_reflected
from odpg_video.labels import GarmentKind, GarmentLandmark, SemanticLabel
from odpg_video.utils.numeric import smoothstep

EDGE_MARGIN_METERS = 0.003  # pixels this near the outline are mixed with the background
MIN_EDGE_MARGIN_PIXELS = 2.5
# The narrow gap under a sleeve or between the legs is the triangle of these landmarks.
GAP_CORNERS = (
    *((f"{side}_armpit", f"{side}_hem", f"{side}_inner_cuff") for side in ("left", "right")),
    ("crotch", "left_inner_hem", "right_inner_hem"),
)
GAP_MARGIN_METERS = 0.03
GAP_LAB_WEIGHTS = np.array([0.3, 1, 1], np.float32)  # a gap lies in shadow, so lightness says little
GAP_COLOR_FRACTION = 0.6  # of the distance from the background's color to the cloth's
MAX_GAP_COLOR_AREA_FRACTION = 0.03  # of the garment; a color that covers more is the fabric's
CHART_MARGIN_TEXELS = 2  # around the mesh, which bilinear sampling also reads
ALPHA_SIGMA_METERS = 0.002
MIN_ALPHA_SIGMA_PIXELS = 0.8
ALPHA_RAMP = (0.35, 0.75)
OPENING_MARGIN_METERS = 0.012  # beside the neck points and the edges of an open front
SIDE_ZONE_TURNS = 0.16
MAX_STRETCH_RATIO = 3  # relative to the middle of the row
HEM_ZONE_METERS = 0.035
MIN_COLLAR_HEIGHT_METERS = 0.022  # above the neck points
BACK_NECK_DROP_METERS = 0.024  # below the neck points, without a collar
HOOD_COLLAR_HEIGHT_METERS = 0.012
STRAP_SAMPLE_METERS = 0.02  # below the shoulder point
MAX_THIN_STRAP_METERS = 0.05  # in the chart
MAX_MISSING_STRAP_FRACTION = 0.3
NECK_BAND_METERS = 0.018
BAND_SAMPLE_METERS = 0.008  # from the edge; a narrow band fills at least this much
BAND_EDGE_SIGMA_TEXELS = 0.7
UNIFORM_BAND_RAMP = (0.12, 0.06)  # the median color deviation of a band that continues around the back


def bake_textures(
    product: ProductImage,
    mesh: Mesh,
    corner_pixels: np.ndarray,
    scale: float,
    texels_per_meter: float,
    torso: Torso | None,
) -> dict[Chart, ChartTexture]:
    """Return the textures of `mesh`, whose corners lie at (face, 3, 2) `corner_pixels` of `scale` meters each.

    `torso` is None for a lower garment.
    """
    masks, kind = product.masks, product.garment.kind
    front_mask = masks.front_alpha > 0.5 if torso else masks.silhouette
    source_mask = erode_mask(
        front_mask & ~_find_gap_pixels(product, scale), max(MIN_EDGE_MARGIN_PIXELS, EDGE_MARGIN_METERS / scale)
    )
    antialiasing_sigma = 0.5 * np.sqrt(max((scale * texels_per_meter) ** -2 - 1, 0))
    image = fill_reflected(product.garment.image, source_mask if source_mask.any() else masks.silhouette)
    image = blur_image(image, antialiasing_sigma) / 255

    sources = {}
    for projection in project_charts(mesh, corner_pixels, mesh.compute_normals(), texels_per_meter):
        coverage_mask = projection.coverage_mask
        projection = replace(projection, pixel_coordinates=fill_nearest(projection.pixel_coordinates, coverage_mask))
        alpha = dilate_mask(coverage_mask, CHART_MARGIN_TEXELS).astype(np.float32)
        if projection.chart in ARM_CHARTS:  # The mirror image continues stripes and cuffs across both seams.
            known_mask = alpha > 0
        elif projection.chart == Chart.HEAD:  # The image shows mostly a hood's lining, so it gets the back's fabric.
            known_mask = np.zeros_like(coverage_mask)
        else:
            known_mask = coverage_mask & _select_front(projection) & projection.sample_nearest(front_mask)
            known_mask &= ~_find_streaks(projection)
        sources[projection.chart] = PartialTexture(projection, projection.sample_bicubic(image), known_mask, alpha)

    source = sources[Chart.TORSO]
    if kind == GarmentKind.SKIRT:
        hem_alpha = _sample_alpha(source.projection, masks.silhouette, scale)
        source = replace(source, alpha=source.alpha * np.where(_select_hem_zone(source.projection), hem_alpha, 1))
    band_mask = np.zeros_like(source.known_mask)
    if torso:
        source = replace(source, alpha=source.alpha * _compute_torso_alpha(product, source.projection, torso, scale))
        band_mask = _find_neck_band(product, source, scale)
        # A contrasting band must not be copied into the fabric of the back.
        source = replace(source, known_mask=source.known_mask & ~band_mask, trim_mask=source.known_mask & band_mask)
    label = {GarmentKind.DRESS: SemanticLabel.DRESS}.get(kind, SemanticLabel.UPPER if torso else SemanticLabel.LOWER)
    textures = complete_textures(list((sources | {Chart.TORSO: source}).values()), label)
    edge_mask = source.trim_mask & dilate_mask(source.alpha < 0.5, BAND_SAMPLE_METERS * texels_per_meter)
    if edge_mask.any() and Chart.TORSO in textures:
        back_band_mask = band_mask & ~_select_front(source.projection)
        textures[Chart.TORSO] = _fill_band(textures[Chart.TORSO], back_band_mask, source.color[edge_mask])
    return textures


def _find_gap_pixels(product: ProductImage, scale: float) -> np.ndarray:
    """Return the (H, W) mask of the background in gaps that are too narrow for the segmenter."""
    image, landmarks, silhouette = product.garment.image, product.garment.landmarks, product.masks.silhouette
    gap_mask = np.zeros(silhouette.shape, np.uint8)
    for names in GAP_CORNERS:
        if all(name in landmarks for name in names):
            cv2.fillConvexPoly(gap_mask, np.array([landmarks[GarmentLandmark(name)] for name in names], np.int32), [1])
    near_mask = dilate_mask(gap_mask > 0, GAP_MARGIN_METERS / scale)
    if not (near_mask & ~silhouette).any():
        return np.zeros_like(silhouette)
    lab = cv2.cvtColor(image, cv2.COLOR_RGB2Lab).astype(np.float32) * GAP_LAB_WEIGHTS
    distances = np.linalg.norm(lab - np.median(lab[near_mask & ~silhouette], 0), axis=-1)
    match_mask = distances < GAP_COLOR_FRACTION * np.median(distances[silhouette])
    return near_mask & match_mask & (match_mask[silhouette].mean() < MAX_GAP_COLOR_AREA_FRACTION)


def _select_front(projection: ChartProjection) -> np.ndarray:
    return projection.azimuth_turns < SIDE_SEAM_TURNS


def _find_streaks(projection: ChartProjection) -> np.ndarray:
    """Return the (H, W) mask of the texels beside the side seams that are stretched too much to show a pattern."""
    steps = np.linalg.norm(np.gradient(projection.pixel_coordinates, axis=1), axis=-1)
    side_mask = projection.azimuth_turns > SIDE_ZONE_TURNS
    return side_mask & (MAX_STRETCH_RATIO * steps < np.median(steps[:, ~side_mask], 1, keepdims=True))


def _select_hem_zone(projection: ChartProjection) -> np.ndarray:
    distances = projection.axial_distance
    return distances > distances[projection.coverage_mask.any(1)].max() - HEM_ZONE_METERS


def _select_between(product: ProductImage, projection: ChartProjection, name: str, margin_pixels: float) -> np.ndarray:
    """Return the (H, W) mask of the texels whose column lies between a pair of landmarks, if the garment has them."""
    if not product.has_points(name):
        return np.zeros_like(projection.coverage_mask)
    min_x, max_x = product.get_points(name)[:, 0]
    x = projection.pixel_coordinates[..., 0]
    return (x > min_x - margin_pixels) & (x < max_x + margin_pixels)


def _sample_alpha(projection: ChartProjection, alpha: np.ndarray, scale: float) -> np.ndarray:
    """Return the (H, W) image `alpha` at each texel, with an edge that is smooth and sharp at any resolution."""
    sigma = max(ALPHA_SIGMA_METERS / scale, MIN_ALPHA_SIGMA_PIXELS)
    return smoothstep(*ALPHA_RAMP, projection.sample_bicubic(blur_image(alpha, sigma)))


def _compute_torso_alpha(product: ProductImage, projection: ChartProjection, torso: Torso, scale: float) -> np.ndarray:
    """Return the (H, W) alpha of the torso: the image's at the openings, and 1 elsewhere, so that no seam opens."""
    front_alpha, back_alpha = product.masks.front_alpha * ~product.opening_mask, product.masks.silhouette
    if product.has_points("neck"):
        necks = product.get_points("neck")
        rows, columns = np.ogrid[: len(back_alpha), : back_alpha.shape[1]]
        across = (columns - necks[:, 0].mean()) / (product.measure_width("neck") / 2)
        heights = scale * (np.interp(columns, *necks.T) - rows)
        collar_height = heights[back_alpha & (np.abs(across) < 1)].max(initial=0)
        if product.garment.attributes.has_hood:
            front_alpha, back_alpha = (
                alpha * (heights < HOOD_COLLAR_HEIGHT_METERS) for alpha in (front_alpha, back_alpha)
            )
        elif collar_height < MIN_COLLAR_HEIGHT_METERS:
            back_alpha = back_alpha & ((np.abs(across) > 1) | (heights < BACK_NECK_DROP_METERS * (across**2 - 1)))

    is_front = _select_front(projection)
    neck_mask, placket_mask = (
        _select_between(product, projection, name, OPENING_MARGIN_METERS / scale) for name in ("neck", "inner_hem")
    )
    yoke_mask = projection.axial_distance < torso.armpit_axial_distance
    opening_mask = neck_mask & (yoke_mask | is_front) | placket_mask & is_front | _select_hem_zone(projection)
    if not product.has_points("outer_cuff"):
        opening_mask |= projection.pixel_coordinates[..., 1] < product.get_points("armpit")[:, 1].max()
    front_alpha, back_alpha = (_sample_alpha(projection, alpha, scale) for alpha in (front_alpha, back_alpha))
    alpha = np.where(opening_mask, np.where(is_front, front_alpha, back_alpha), 1) * projection.coverage_mask
    alpha = fill_nearest(alpha, projection.coverage_mask)
    return np.where(yoke_mask, _restore_strap(alpha, projection, torso), alpha)


def _restore_strap(alpha: np.ndarray, projection: ChartProjection, torso: Torso) -> np.ndarray:
    """Return the torso's (H, W) `alpha`, made symmetric if only one shoulder has a strap and that strap is thin.

    The segmenter can miss a thin strap, whereas a garment that is cut for one shoulder has a wide one.
    """
    row = np.abs(projection.axial_distance - torso.shoulder_axial_distance - STRAP_SAMPLE_METERS).argmin()
    front_row = alpha[row] * projection.coverage_mask[row] * _select_front(projection)
    narrow_width, wide_width = sorted(half.sum() / projection.texels_per_meter for half in np.split(front_row, 2))
    is_missing = narrow_width < MAX_MISSING_STRAP_FRACTION * wide_width and wide_width < MAX_THIN_STRAP_METERS
    return np.maximum(alpha, alpha[:, ::-1]) if is_missing else alpha


def _find_neck_band(product: ProductImage, source: PartialTexture, scale: float) -> np.ndarray:
    """Return the (H, W) mask of the torso's texels along the neck opening, and of those of a collar."""
    projection = source.projection
    neck_mask = _select_between(product, projection, "neck", OPENING_MARGIN_METERS / scale) & projection.coverage_mask
    opening_mask = neck_mask & (source.alpha < 0.5) & ~_select_hem_zone(projection)
    collar_mask = neck_mask & (projection.pixel_coordinates[..., 1] < product.find_neck_row(scale))
    return dilate_mask(opening_mask, NECK_BAND_METERS * projection.texels_per_meter) | collar_mask


def _fill_band(texture: ChartTexture, band_mask: np.ndarray, band_colors: np.ndarray) -> ChartTexture:
    """Return `texture` with `band_mask` in the median of the (texel, 3) `band_colors`, unless those are patterned."""
    color = np.median(band_colors, 0)
    weight = smoothstep(*UNIFORM_BAND_RAMP, np.median(np.abs(band_colors - color).max(1)))
    weights = (weight * blur_image(band_mask, BAND_EDGE_SIGMA_TEXELS))[..., None].astype(np.float32)
    return replace(texture, color=texture.color + weights * (color - texture.color))
