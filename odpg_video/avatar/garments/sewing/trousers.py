"""Trousers and shorts: for each side, a seat from the waist to the crotch, and a leg."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from odpg_video.avatar.cloth.dress_form import DressForm
from odpg_video.avatar.garments.sewing import seam_points
from odpg_video.avatar.garments.sewing.curves import (
    build_coons_patch,
    measure_row_widths,
    resample_curve,
)
from odpg_video.avatar.garments.sewing.cut import SIDE_SIGNS, ProductImage
from odpg_video.avatar.garments.sewing.outline import SAMPLE_COUNT, find_edge, find_opening_edge
from odpg_video.avatar.garments.sewing.panels import (
    Panel,
    build_panel_pair,
    correct_foreshortening,
    count_grid_points,
)
from odpg_video.avatar.garments.sewing.rings import Sections
from odpg_video.avatar.garments.sewing.sizing import estimate_ring_scale
from odpg_video.avatar.garments.sewing.waistband import WAISTBAND_HEIGHT_METERS, find_waist_edge, fit_waistband
from odpg_video.avatar.geometry.template_landmarks import (
    CHEST_Y_METERS,
    CROTCH_Y_METERS,
)
from odpg_video.avatar.geometry.uv_charts import LEG_CHARTS, Chart
from odpg_video.labels import GarmentKind
from odpg_video.utils.numeric import smoothstep

TYPICAL_RISE_METERS = 0.25
# Of the length from the waist to the shoe. Trousers in an image are often foreshortened, and most reach the shoe.
FULL_LENGTH_RAMP = (0.58, 0.72)
BELOW_ANKLE_METERS = (0.005, 0.045)  # the hem of narrow and of wide trousers
WIDE_HEM_RAMP_METERS = (0.32, 0.48)  # circumference
MIN_INSEAM_METERS = 0.035
FILLED_LEG_PERIMETER_RATIO = 2.8  # to its width; a mannequin's leg is rounder than its hips
SEAT_DEPTH_RATIO = 0.5
LEG_DEPTH_RATIO = 1.0
INSEAM_SEARCH_RANGE_METERS = (-0.1, 0.04)  # farther out is the other leg, which this one touches
MIN_SEAM_SAMPLE_COUNT = 3
HEM_INSET_METERS = 0.002
CROTCH_CURVE_METERS = 0.09  # the height over which the center seam curves in between the legs
LEG_RAMP = (0.45, 1)  # in heights of the seat
MIN_LEG_X_METERS = 0.002
LEG_CHART_LENGTH_RATIO = 0.93  # the chart is shorter than the longest leg


class _Size(NamedTuple):
    meters_per_pixel: float
    rise: float  # meters from the waist to the crotch
    inseam: float
    seat_perimeter_per_pixel: float  # of width in the image
    leg_perimeter_per_pixel: float
    hip_perimeter: float


def build_trousers(product: ProductImage, form: DressForm) -> tuple[list[Panel], float]:
    """Return the panels of trousers or shorts, and the meters per pixel of `product`."""
    sections = Sections.from_form(form)
    crotch = form.to_form_space(seam_points.CROTCH_METERS) * (0, 1, 1)
    outseams = _find_outseams(product)
    hip_pixels = sum(float(np.linalg.norm(leg_seam[0] - product.crotch_pixel)) for _, leg_seam in outseams)
    size = _estimate_size(product, form, sections, hip_pixels)
    scale = size.meters_per_pixel
    seat_grids, leg_grids = _build_pixel_grids(product, outseams, size)
    seat_row_count, column_count, _ = seat_grids[0].shape

    leg_widths = ndimage.gaussian_filter1d(np.max([measure_row_widths(grid) for grid in leg_grids], 0), 1)
    leg_points = _build_left_leg(form, crotch, size.inseam, size.leg_perimeter_per_pixel * leg_widths, column_count)
    seat_offsets = np.linspace(-size.rise, 0, seat_row_count)
    seat_perimeters = size.seat_perimeter_per_pixel * np.sum([measure_row_widths(grid) for grid in seat_grids], 0)
    seat_perimeters = fit_waistband(seat_perimeters, sections, crotch[1] + seat_offsets)
    seat_points = _build_left_seat(sections, crotch[1] + seat_offsets, seat_perimeters, leg_points[:, 0])

    front_points = np.vstack([seat_points[0], leg_points[0, 1:]])
    leg_distances = CROTCH_Y_METERS + LEG_CHART_LENGTH_RATIO * np.linspace(0, size.inseam, len(leg_widths))[:, None]
    panels = []
    for sign, chart, seat_grid, leg_grid in zip(SIDE_SIGNS, LEG_CHARTS[::-1], seat_grids, leg_grids, strict=True):
        pixels = _correct_leg_pixels(np.vstack([seat_grid, leg_grid[1:]]), front_points, scale, seat_row_count)
        panels += build_panel_pair(
            Chart.TORSO,
            seat_points * (sign, 1, 1),
            pixels[:seat_row_count],
            CROTCH_Y_METERS - CHEST_Y_METERS + seat_offsets[:, None],
            column_fractions=np.linspace(0.5, 0.5 + sign / 2, column_count),
            pinned_mask=size.rise + seat_offsets[:, None] < WAISTBAND_HEIGHT_METERS,
        )
        panels += build_panel_pair(chart, leg_points * (sign, 1, 1), pixels[seat_row_count - 1 :], leg_distances)
    return panels, scale


def _find_outseams(product: ProductImage) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return, for each side, the (point, 2) pixels of the outer seam above and below the level of the crotch."""
    outseams = []
    for sign, start, end in zip(SIDE_SIGNS, product.get_points("waist"), product.get_points("hem"), strict=True):
        seam = find_edge(product.masks.silhouette, start, end, (sign, 0)).points
        index = np.linalg.norm(seam - product.crotch_pixel, axis=1).argmin()
        index = np.clip(index, MIN_SEAM_SAMPLE_COUNT - 1, SAMPLE_COUNT - MIN_SEAM_SAMPLE_COUNT)
        outseams.append((seam[: index + 1], seam[index:]))
    return outseams


def _estimate_size(product: ProductImage, form: DressForm, sections: Sections, hip_pixels: float) -> _Size:
    """Return the size at which the waist, the hips and the rise fit best."""
    garment, crotch_pixel = product.garment, product.crotch_pixel
    waistband_ys = form.to_form_space(seam_points.WAISTBAND_RANGE_METERS)[:, 1]
    hip_y, crotch_y, ankle_y = form.to_form_space(
        (seam_points.HIP_METERS, seam_points.CROTCH_METERS, seam_points.ANKLE_METERS)
    )[:, 1]
    rise_pixels = max(float(np.linalg.norm(crotch_pixel - product.get_points("waist").mean(0))), 1)
    scales = (
        estimate_ring_scale(product, sections, waistband_ys.mean(), product.measure_width("waist")),
        estimate_ring_scale(product, sections, hip_y, hip_pixels),
        TYPICAL_RISE_METERS / rise_pixels,
    )
    scale = float(np.median(scales))
    rise = crotch_y - np.clip(crotch_y - scale * rise_pixels, *waistband_ys)
    body_perimeter = float(sections.measure_perimeters(hip_y))
    fitted_scale = scale * product.compute_fit_gain(product.perimeter_ratio * scale * hip_pixels, body_perimeter)
    seat_gain = fitted_scale * product.perimeter_ratio
    leg_gain = fitted_scale * (2 if garment.attributes.is_flat else FILLED_LEG_PERIMETER_RATIO)

    hems, inner_hems = product.get_points("hem"), product.get_points("inner_hem")
    inseam = scale * np.linalg.norm(inner_hems - crotch_pixel, axis=1).max()
    hem_perimeter = leg_gain * np.linalg.norm(hems - inner_hems, axis=1).mean()
    full_inseam = ankle_y - crotch_y + np.interp(hem_perimeter, WIDE_HEM_RAMP_METERS, BELOW_ANKLE_METERS)
    if garment.kind == GarmentKind.TROUSERS:
        image_length = scale * rise_pixels + inseam
        inseam += smoothstep(*FULL_LENGTH_RAMP, image_length / (rise + full_inseam)) * (full_inseam - inseam)
        leg_gain *= np.sqrt((rise + inseam) / image_length)
    inseam = np.clip(garment.style.length_scale * (rise + inseam) - rise, MIN_INSEAM_METERS, full_inseam)
    return _Size(scale, rise, inseam, seat_gain, leg_gain, max(seat_gain * hip_pixels, body_perimeter))


def _build_pixel_grids(
    product: ProductImage, outseams: list[tuple[np.ndarray, np.ndarray]], size: _Size
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the (row, column, 2) pixels of each side's seat, and of each leg, with columns from the middle outward."""
    silhouette, crotch_pixel, scale = product.masks.silhouette, product.crotch_pixel, size.meters_per_pixel
    column_count, seat_row_count, leg_row_count = map(
        count_grid_points, (size.hip_perimeter / 4, size.rise, size.inseam)
    )
    waist = resample_curve(find_waist_edge(product, scale), 2 * column_count - 1)
    min_offset, max_offset = np.divide(INSEAM_SEARCH_RANGE_METERS, scale)
    seat_grids, leg_grids = [], []
    for sign, (hip_seam, leg_seam), inner_hem in zip(
        SIDE_SIGNS, outseams, product.get_points("inner_hem"), strict=True
    ):
        top = waist[column_count - 1 :: sign]
        thigh = np.linspace(crotch_pixel, leg_seam[0], column_count)
        center_seam = np.linspace(top[0], crotch_pixel, seat_row_count)
        seat_grids.append(
            build_coons_patch(
                top, thigh, center_seam, resample_curve(np.vstack([top[-1], hip_seam[1:]]), seat_row_count)
            )
        )
        inseam = find_edge(silhouette, crotch_pixel, inner_hem, (-sign, 0), (min_offset, max_offset)).points
        hem = find_opening_edge(silhouette, inner_hem, leg_seam[-1], (0, 1)).points - (0, HEM_INSET_METERS / scale)
        first, last = (resample_curve(seam, leg_row_count) for seam in (inseam, leg_seam))
        leg_grids.append(build_coons_patch(thigh, resample_curve(hem, column_count), first, last))
    return seat_grids, leg_grids


def _correct_leg_pixels(pixels: np.ndarray, points: np.ndarray, scale: float, seat_row_count: int) -> np.ndarray:
    """Apply `correct_foreshortening` to half of the trousers: about the center seam, and below about the leg."""
    mirrored_pixels, mirrored_points = (
        np.hstack([2 * values[:, :1] - values[:, :0:-1], values]) for values in (pixels, points)
    )
    waist_pixels = correct_foreshortening(mirrored_pixels, mirrored_points, scale)[:, -pixels.shape[1] :]
    leg_weights = smoothstep(*LEG_RAMP, np.arange(len(pixels)) / seat_row_count)[:, None, None]
    return waist_pixels + leg_weights * (correct_foreshortening(pixels, points, scale) - waist_pixels)


def _build_left_leg(
    form: DressForm, crotch: np.ndarray, length: float, perimeters: np.ndarray, column_count: int
) -> np.ndarray:
    """Return the (front or back, row, column, 3) points of a leg that starts at `crotch`, from the inseam outward."""
    leg_points = form.points[form.select_particles(*LEG_CHARTS)]
    sections = Sections.from_points(np.column_stack([np.abs(leg_points[:, 0]), leg_points[:, 1:]]))
    drops = np.linspace(0, length, len(perimeters))
    points = sections.build_rings(crotch[1] + drops, perimeters, column_count, LEG_DEPTH_RATIO)
    # A wide leg is pushed outward by the other one, except at the top, where the two are sewn together.
    overlaps = np.maximum(MIN_LEG_X_METERS - points[0, :, :1, 0], 0)
    top_weights = smoothstep(CROTCH_CURVE_METERS, 0, drops)[:, None]
    inner_weights = np.linspace(1, 0, column_count)
    points[..., 0] += overlaps * (1 - top_weights * (1 - inner_weights))
    points[..., 0] = np.maximum(points[..., 0], MIN_LEG_X_METERS)
    return points + (top_weights * inner_weights**2)[..., None] * (crotch - points[0, 0, 0])


def _build_left_seat(sections: Sections, ys: np.ndarray, perimeters: np.ndarray, thigh: np.ndarray) -> np.ndarray:
    """Return the (front or back, row, column, 3) points from the waist to the ring `thigh`, from the middle outward."""
    column_count = thigh.shape[1]
    rings = sections.build_rings(ys, perimeters, 2 * column_count - 1, SEAT_DEPTH_RATIO)
    points = (rings[:, :, column_count - 1 :] + rings[:, :, column_count - 1 :: -1] * (-1, 1, 1)) / 2
    heights = (1 - (ys[-1] - ys) / CROTCH_CURVE_METERS).clip(0, 1)[:, None]
    # The center seam is a quarter ellipse, and the side seam a gentle curve.
    weights = np.linspace(1 - np.sqrt(1 - heights**2), heights**2, column_count, axis=1)
    return points + weights * (thigh - points[:, -1])[:, None]
