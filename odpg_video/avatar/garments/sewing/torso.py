"""The torso of a top, a dress or a jacket: a yoke, and a tube that hangs from it."""

from dataclasses import dataclass

import numpy as np

from odpg_video.avatar.cloth.dress_form import DressForm
from odpg_video.avatar.garments.sewing import seam_points
from odpg_video.avatar.garments.sewing.cut import MAX_WIDENING, SIDE_SIGNS, ProductImage
from odpg_video.avatar.garments.sewing.outline import SAMPLE_COUNT, find_edge
from odpg_video.avatar.garments.sewing.panels import (
    Panel,
    build_panel_pair,
    correct_foreshortening,
)
from odpg_video.avatar.garments.sewing.rings import Sections
from odpg_video.avatar.garments.sewing.sizing import UpperSize
from odpg_video.avatar.garments.sewing.tubes import TubeOutline, find_hem
from odpg_video.avatar.garments.sewing.yoke import FrontProjection, build_yoke
from odpg_video.avatar.geometry.template_landmarks import CHEST_Y_METERS
from odpg_video.avatar.geometry.uv_charts import Chart
from odpg_video.labels import GarmentKind
from odpg_video.utils.numeric import smoothstep

PINNED_YOKE_ROW_COUNT = 2
MAX_SIDE_BULGE_METERS = 0.025  # beside a sleeve, which may touch the side seam
MAX_WAIST_INDENT_FRACTION = 0.3  # of the garment's width
MAX_SIDE_ASYMMETRY_METERS = 0.02
MIN_TUBE_LENGTH_METERS = 0.04
MAX_BELOW_ANKLE_METERS = 0.02
EASE_DEPTH_RATIOS = {GarmentKind.TOP: 0.45, GarmentKind.OUTERWEAR: 0.55, GarmentKind.DRESS: 0.75}
HIP_EASE_EXPONENT = 0.8
TUCK_OVERLAP_METERS = 0.12  # below the waistband, to reach inside low trousers
TUCK_RAMP_METERS = (-0.05, 0)


@dataclass(frozen=True)
class Torso:
    """The panels of the torso, and its armholes, from the armpit up to the shoulder."""

    panels: list[Panel]
    armhole_points: np.ndarray  # (side, front or back, point, 3)
    armhole_pixels: np.ndarray  # (side, point, 2)
    neck_points: np.ndarray  # (front or back, point, 3), the seam of the collar
    shoulder_axial_distance: float  # in the torso's chart
    armpit_axial_distance: float
    fit_gain: float


def build_torso(product: ProductImage, form: DressForm, size: UpperSize, is_tucked: bool) -> Torso:
    """Cut the torso of `product` for `form`. If `is_tucked`, a top that reaches the waistband ends inside it."""
    projection = FrontProjection.from_product(product, form, size.meters_per_pixel)
    y_scale, armpit_rows = projection.meters_per_pixel[1], product.get_points("armpit")[:, 1]
    image_armpit_y = y_scale * (armpit_rows.mean() - projection.origin[1])
    # An armhole that would not fit the arm is cut at another row, so that the scale stays the same across it.
    armpit_y = np.clip(image_armpit_y, *form.to_form_space(seam_points.ARMPIT_RANGE_METERS)[:, 1])
    outline = _find_outline(product, size.meters_per_pixel, armpit_rows + (armpit_y - image_armpit_y) / y_scale)
    armpit_distance = float(armpit_y - form.to_form_space((0, CHEST_Y_METERS, 0))[1])
    tube_panels, fit_gain = _build_tube_panels(product, form, size, outline, armpit_y, armpit_distance, is_tucked)
    chest_pixels = tube_panels[0].pixels[0]
    yoke = build_yoke(
        product, form, size, projection, np.array([panel.points[0] for panel in tube_panels]), chest_pixels
    )

    yoke_distances = armpit_distance + y_scale * (yoke.pixels - chest_pixels)[..., 1]
    collar_distances = armpit_distance + y_scale * (yoke.collar_pixels - chest_pixels[yoke.neck_columns])[..., 1]
    pinned_mask = np.arange(len(yoke.pixels))[:, None] < PINNED_YOKE_ROW_COUNT
    panels = build_panel_pair(Chart.TORSO, yoke.points, yoke.pixels, yoke_distances, pinned_mask=pinned_mask)
    panels += build_panel_pair(
        Chart.TORSO,
        yoke.collar_points,
        yoke.collar_pixels,
        collar_distances,
        column_fractions=np.linspace(0, 1, len(chest_pixels))[yoke.neck_columns],
        pinned_mask=True,
    )
    return Torso(
        panels + tube_panels,
        np.moveaxis(yoke.points[:, ::-1][:, :, [0, -1]], 2, 0),
        np.moveaxis(yoke.pixels[::-1, [0, -1]], 1, 0),
        yoke.points[:, 0, yoke.neck_columns],
        float(yoke_distances[0, [0, -1]].mean()),
        armpit_distance,
        fit_gain,
    )


def _find_outline(product: ProductImage, scale: float, top_rows: np.ndarray) -> TubeOutline:
    """Return the outline from the image's `top_rows`, one for each side, to the hem."""
    armpits, hems = product.get_points("armpit"), product.get_points("hem")
    hem = find_hem(product, scale)
    hem[:, 1] = np.maximum(hem[:, 1], top_rows.max() + MIN_TUBE_LENGTH_METERS / scale)
    cuff_row = product.get_points("inner_cuff")[:, 1].max() if product.has_points("inner_cuff") else -np.inf
    beside_sleeve_mask = np.linspace(armpits[0, 1], hems[0, 1], SAMPLE_COUNT) < cuff_row
    search_range = (
        -MAX_WAIST_INDENT_FRACTION * max(product.measure_width("armpit"), product.measure_width("hem")),
        np.where(beside_sleeve_mask, MAX_SIDE_BULGE_METERS / scale, np.inf),
    )
    edges = [
        find_edge(product.masks.silhouette, armpit, corner, (sign, 0), search_range)
        for sign, armpit, corner in zip(SIDE_SIGNS, armpits, hems, strict=True)
    ]
    # Where the sides disagree, the one that deviates more has probably followed a sleeve or an error in the mask.
    common_offsets = np.median([edges[0].offsets, edges[1].offsets, np.zeros(SAMPLE_COUNT)], 0)
    sides = []
    for edge, end, top_row in zip(edges, hem[[0, -1]], top_rows, strict=True):
        tolerance = MAX_SIDE_ASYMMETRY_METERS / scale
        seam = edge._replace(offsets=edge.offsets.clip(common_offsets - tolerance, common_offsets + tolerance)).points
        top = np.interp(top_row, np.maximum.accumulate(seam[:, 1]), seam[:, 0]), top_row
        sides.append(np.vstack([top, seam[seam[:, 1] > top_row], end]))
    return TubeOutline(np.array([side[0] for side in sides]), hem, sides)


def _build_tube_panels(
    product: ProductImage,
    form: DressForm,
    size: UpperSize,
    outline: TubeOutline,
    top_y: float,
    top_axial_distance: float,
    is_tucked: bool,
) -> tuple[list[Panel], float]:
    """Return the panels below the armpits, and the garment's fit gain."""
    garment, scale, sections = product.garment, size.meters_per_pixel, Sections.from_form(form)
    neck_y, waistband_y, hip_y, ankle_y = form.to_form_space(
        (
            seam_points.SHOULDER_LINE_METERS[0],
            seam_points.WAISTBAND_METERS,
            seam_points.HIP_METERS,
            seam_points.ANKLE_METERS,
        )
    )[:, 1]
    max_hem_y = ankle_y + MAX_BELOW_ANKLE_METERS
    total_length = min(size.length_gain * (top_y - neck_y + scale * outline.length_pixels), max_hem_y - neck_y)
    hem_y = np.clip(neck_y + garment.style.length_scale * total_length, top_y + MIN_TUBE_LENGTH_METERS, max_hem_y)
    perimeter_per_pixel, body_perimeter = product.perimeter_ratio * scale, float(sections.measure_perimeters(top_y))
    fit_gain = product.compute_fit_gain(perimeter_per_pixel * outline.widths_pixels[0], body_perimeter)
    if not garment.style.fit:  # An oversized cut is loose even where the hips are wider than the chest.
        hip_perimeter = float(sections.measure_perimeters(min(hem_y, hip_y))) * size.oversize_ratio**HIP_EASE_EXPONENT
        hem_perimeter = perimeter_per_pixel * outline.widths_pixels.max()
        fit_gain += size.oversize_weight * max(min(hip_perimeter / hem_perimeter, MAX_WIDENING) - fit_gain, 0)
    pixels, drops, perimeters = outline.build_sized_grid(hem_y - top_y, fit_gain * perimeter_per_pixel, body_perimeter)

    tuck_depths = top_y + drops.mean(1) - (waistband_y if is_tucked and hem_y > waistband_y else np.inf)
    perimeters *= 1 - smoothstep(*TUCK_RAMP_METERS, tuck_depths)
    rows = slice(max((tuck_depths < TUCK_OVERLAP_METERS).sum(), 2))
    points = sections.build_tube(top_y, drops[rows], perimeters[rows], EASE_DEPTH_RATIOS[garment.kind])
    panels = build_panel_pair(
        Chart.TORSO,
        points,
        correct_foreshortening(pixels[rows], points[0], scale),
        top_axial_distance + drops[rows].mean(1, keepdims=True),
        pinned_mask=tuck_depths[rows, None] > 0,
    )
    return panels, fit_gain
