"""Skirts."""

import numpy as np

from odpg_video.avatar.cloth.dress_form import DressForm
from odpg_video.avatar.garments.sewing import seam_points
from odpg_video.avatar.garments.sewing.cut import SIDE_SIGNS, ProductImage
from odpg_video.avatar.garments.sewing.outline import SAMPLE_COUNT, find_edge
from odpg_video.avatar.garments.sewing.panels import Panel, build_panel_pair, correct_foreshortening
from odpg_video.avatar.garments.sewing.rings import Sections
from odpg_video.avatar.garments.sewing.sizing import estimate_ring_scale
from odpg_video.avatar.garments.sewing.tubes import TubeOutline, find_hem
from odpg_video.avatar.garments.sewing.waistband import WAISTBAND_HEIGHT_METERS, find_waist_edge, fit_waistband
from odpg_video.avatar.geometry.template_landmarks import CHEST_Y_METERS, WAISTBAND_Y_METERS
from odpg_video.avatar.geometry.uv_charts import Chart

MIN_BELOW_CROTCH_METERS = 0.06
TYPICAL_LENGTH_METERS = 0.55
TYPICAL_LENGTH_WEIGHT = 0.2  # an elastic waist is narrower than the body, which makes the skirt seem longer
EASE_DEPTH_RATIO = 0.9


def build_skirt(product: ProductImage, form: DressForm) -> tuple[list[Panel], float]:
    """Return the panels of a skirt, and the meters per pixel of `product`."""
    sections = Sections.from_form(form)
    top_y, hip_y, crotch_y, ankle_y = form.to_form_space(
        (seam_points.WAISTBAND_METERS, seam_points.HIP_METERS, seam_points.CROTCH_METERS, seam_points.ANKLE_METERS)
    )[:, 1]
    scale = estimate_ring_scale(product, sections, top_y, product.measure_width("waist"))
    outline = _find_outline(product, scale)
    length_range = crotch_y + MIN_BELOW_CROTCH_METERS - top_y, ankle_y - top_y
    length = scale * outline.length_pixels
    length = np.clip(length * (TYPICAL_LENGTH_METERS / length) ** TYPICAL_LENGTH_WEIGHT, *length_range)
    scale = length / outline.length_pixels
    length = np.clip(product.garment.style.length_scale * length, *length_range)

    perimeter_per_pixel, body_perimeter = product.perimeter_ratio * scale, float(sections.measure_perimeters(hip_y))
    hip_pixels = np.interp(hip_y - top_y, np.linspace(0, length, SAMPLE_COUNT), outline.widths_pixels)
    perimeter_per_pixel *= product.compute_fit_gain(perimeter_per_pixel * hip_pixels, body_perimeter)
    pixels, drops, perimeters = outline.build_sized_grid(length, perimeter_per_pixel, body_perimeter)
    row_drops = drops.mean(1)
    points = sections.build_tube(top_y, drops, fit_waistband(perimeters, sections, top_y + row_drops), EASE_DEPTH_RATIO)
    panels = build_panel_pair(
        Chart.TORSO,
        points,
        correct_foreshortening(pixels, points[0], scale),
        WAISTBAND_Y_METERS - CHEST_Y_METERS + row_drops[:, None],
        pinned_mask=row_drops[:, None] < WAISTBAND_HEIGHT_METERS,
    )
    return panels, float(scale)


def _find_outline(product: ProductImage, scale: float) -> TubeOutline:
    waist, hem = find_waist_edge(product, scale), find_hem(product, scale)
    seams = (
        find_edge(product.masks.silhouette, start, end, (sign, 0)).points
        for sign, start, end in zip(SIDE_SIGNS, product.get_points("waist"), product.get_points("hem"), strict=True)
    )
    sides = [np.vstack([waist[index], seam[1:], hem[index]]) for index, seam in zip((0, -1), seams, strict=True)]
    return TubeOutline(waist, hem, sides)
