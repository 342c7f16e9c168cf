"""The cloth above the armpits, and the collar. Necklines, straps and collars are cut from it by the texture's alpha."""

from dataclasses import dataclass

import numpy as np

from odpg_video.avatar.cloth.dress_form import DressForm
from odpg_video.avatar.garments.sewing import seam_points
from odpg_video.avatar.garments.sewing.curves import (
    build_coons_patch,
    interpolate_points,
    resample_curve,
)
from odpg_video.avatar.garments.sewing.cut import SIDE_SIGNS, ProductImage
from odpg_video.avatar.garments.sewing.outline import SAMPLE_COUNT, find_opening_edge
from odpg_video.avatar.garments.sewing.panels import (
    count_grid_points,
)
from odpg_video.avatar.garments.sewing.sizing import UpperSize

NECK_HALF_WIDTH_RANGE = (1.03, 1.42)  # of the collar's seam, relative to the neck's base
ARMHOLE_HALF_DEPTH_METERS = 0.066
ARMHOLE_INSET_METERS = 0.012  # in x, halfway down
ARMHOLE_FALLOFF = 4
COLLAR_ROW_COUNT = 5
MIN_COLLAR_TAPER = 0.6
SHOULDER_SEAM_INSET_METERS = 0.004  # below the outline, whose alpha must not open the seam
# By which a shoulder seam, flat and on a mannequin, may be longer than the body's and still end at its shoulder point.
SHOULDER_EASES_METERS = {True: 0.04, False: 0.015}
FLAT_FORESHORTENING = 0.92  # a yoke that lies flat is this much shorter when it curves over the chest


@dataclass(frozen=True)
class FrontProjection:
    """The orthographic front view that maps form space to the product image, aligned at the neck."""

    origin: np.ndarray  # (2,) the pixel of x = y = 0
    meters_per_pixel: np.ndarray  # (2,) in x and y

    @classmethod
    def from_product(cls, product: ProductImage, form: DressForm, scale: float) -> FrontProjection:
        has_neck = product.has_points("neck")
        y_scale = scale * (FLAT_FORESHORTENING if product.garment.attributes.is_flat else 1)
        shoulder_line = form.to_form_space(seam_points.SHOULDER_LINE_METERS)
        neck_x = scale * product.measure_width("neck") / 2 if has_neck else 0
        neck_y = np.interp(neck_x, shoulder_line[:, 0], shoulder_line[:, 1])
        center_x = product.get_points("neck" if has_neck else "armpit")[:, 0].mean()
        return cls(np.array([center_x, product.find_neck_row(scale) - neck_y / y_scale]), np.array([scale, y_scale]))

    def project_points(self, points: np.ndarray) -> np.ndarray:
        return self.origin + points[..., :2] / self.meters_per_pixel


@dataclass(frozen=True)
class Yoke:
    """Points are (front or back, row, column, 3), and pixels (row, column, 2)."""

    points: np.ndarray
    pixels: np.ndarray
    collar_points: np.ndarray
    collar_pixels: np.ndarray
    neck_columns: slice  # of the yoke, to which the collar is sewn


def build_yoke(
    product: ProductImage,
    form: DressForm,
    size: UpperSize,
    projection: FrontProjection,
    chest_points: np.ndarray,
    chest_pixels: np.ndarray,
) -> Yoke:
    """Cut the cloth above the ring of (front or back, column, 3) `chest_points` and (column, 2) `chest_pixels`.

    Its shape is the body's. Its pixels are those of `projection`, shifted so that its seams follow the outline.
    """
    scale = size.meters_per_pixel
    shoulder_line = form.to_form_space(seam_points.SHOULDER_LINE_METERS)
    neck_x = scale * product.measure_width("neck") / 2 if product.has_points("neck") else 0
    neck_x = np.clip(neck_x, *np.multiply(NECK_HALF_WIDTH_RANGE, shoulder_line[0, 0]))
    points, seam_column_count = _build_yoke_points(form, shoulder_line, neck_x, chest_points)
    neck_columns = slice(seam_column_count - 1, 1 - seam_column_count)
    collar_points = _build_collar(form, points[:, 0, neck_columns])

    projected = projection.project_points(points[0])
    top_residuals = _compute_shoulder_residuals(product, projected[0], neck_columns, size)
    bottom_residuals = chest_pixels - projected[-1]
    pixels = projected + np.linspace(top_residuals, bottom_residuals, len(projected))
    collar_pixels = _fit_collar_pixels(
        product, projection.project_points(collar_points[0]) + top_residuals[neck_columns]
    )
    return Yoke(points, pixels, collar_points, collar_pixels, neck_columns)


def _build_neck_curves(side_point: np.ndarray, centers: np.ndarray, count: int) -> np.ndarray:
    """Return the (front or back, `count`, 3) half ellipses from the mirrored `side_point` through `centers` to it."""
    angles = np.linspace(0, np.pi, SAMPLE_COUNT)[:, None]
    middle = side_point * (0, 1, 1)
    return np.array(
        [
            resample_curve(
                middle - np.cos(angles) * (side_point - middle) + np.sin(angles) * (center * (0, 1, 1) - middle), count
            )
            for center in centers
        ]
    )


def _build_yoke_points(
    form: DressForm, shoulder_line: np.ndarray, neck_x: float, chest: np.ndarray
) -> tuple[np.ndarray, int]:
    """Return the (front or back, row, column, 3) yoke above the ring `chest`, and the columns of a shoulder seam."""
    column_count = chest.shape[1]
    neck_side, shoulder = interpolate_points(neck_x, shoulder_line[:, 0], shoulder_line), shoulder_line[-1]
    seam_count = max(round(column_count * (shoulder[0] - neck_x) / (2 * shoulder[0] + neck_x)) + 1, 3)
    seam = interpolate_points(np.linspace(neck_x, shoulder[0], seam_count), shoulder_line[:, 0], shoulder_line)
    necks = _build_neck_curves(
        neck_side, form.to_form_space(seam_points.NECK_BASE_METERS), column_count - 2 * seam_count + 2
    )
    row_count = count_grid_points(np.hypot(chest[0, 0, 1] - shoulder[1], 2 * ARMHOLE_HALF_DEPTH_METERS))
    angles = np.linspace(0, np.pi, SAMPLE_COUNT)[:, None]
    heights, bulges = (1 - np.cos(angles)) / 2, np.sin(angles)
    halves = []
    for z_sign, neck, bottom in zip((-1, 1), necks, chest, strict=True):
        top = np.vstack([seam[:0:-1] * (-1, 1, 1), neck, seam[1:]])
        first, last = (
            resample_curve(
                start
                + np.hstack([heights**2, heights, heights]) * (end - start)
                + bulges * (-sign * ARMHOLE_INSET_METERS, 0, z_sign * ARMHOLE_HALF_DEPTH_METERS),
                row_count,
            )
            for sign, start, end in zip(SIDE_SIGNS, top[[0, -1]], bottom[[0, -1]], strict=True)
        )
        halves.append(build_coons_patch(top, bottom, first, last, ARMHOLE_FALLOFF))
    return np.array(halves), seam_count


def _build_collar(form: DressForm, neck_points: np.ndarray) -> np.ndarray:
    """Return the (front or back, row, column, 3) tube up the neck. The image's alpha decides how much of it shows."""
    top_points = _build_neck_curves(
        form.to_form_space(seam_points.NECK_TOP_SIDE_METERS),
        form.to_form_space(seam_points.NECK_TOP_METERS),
        neck_points.shape[1],
    )
    return np.linspace(top_points, neck_points, COLLAR_ROW_COUNT, axis=1)


def _compute_shoulder_residuals(
    product: ProductImage, projected: np.ndarray, neck_columns: slice, size: UpperSize
) -> np.ndarray:
    """Return the (column, 2) shifts that move the `projected` top row of the yoke onto the image's shoulder lines.

    A dropped shoulder is wider than the body's; the rest of it becomes part of the sleeve.
    """
    if not product.has_points("neck"):
        return np.zeros_like(projected)
    has_sleeves = product.has_points("outer_cuff")
    scale = size.meters_per_pixel
    shoulder_ease = SHOULDER_EASES_METERS[product.garment.attributes.is_flat] * (1 - size.oversize_weight)
    residuals = np.zeros_like(projected)
    seam_indices = np.arange(neck_columns.start, -1, -1), np.arange(len(projected))[neck_columns.stop - 1 :]
    for sign, indices, neck, shoulder in zip(
        SIDE_SIGNS, seam_indices, product.get_points("neck"), product.get_points("shoulder"), strict=True
    ):
        xs = sign * projected[indices, 0]
        first_x = min(xs[0], sign * neck[0])
        last_x = (
            min(xs[-1] + shoulder_ease / scale, sign * shoulder[0]) if has_sleeves else max(xs[-1], sign * shoulder[0])
        )
        xs = np.linspace(first_x, max(last_x, first_x + 1), len(xs))
        line = find_opening_edge(product.masks.silhouette, neck, shoulder, (0, -1)).points
        line_xs = np.maximum.accumulate(sign * line[:, 0])
        # Beside a strap, the shift is that of its nearer edge.
        clamped_xs = xs.clip(line_xs[0], line_xs[-1])
        y_residuals = np.interp(clamped_xs, line_xs, line[:, 1]) - np.interp(clamped_xs, xs, projected[indices, 1])
        residuals[indices, 0] = sign * xs - projected[indices, 0]
        residuals[indices, 1] = y_residuals + SHOULDER_SEAM_INSET_METERS / scale
    neck_residuals = residuals[neck_columns]
    residuals[neck_columns] = np.linspace(neck_residuals[0], neck_residuals[-1], len(neck_residuals))
    return residuals


def _fit_collar_pixels(product: ProductImage, pixels: np.ndarray) -> np.ndarray:
    """Return the collar's (row, column, 2) `pixels`, narrowed where the image's collar is narrower than the neck."""
    silhouette = product.masks.silhouette
    rows = pixels[:-1, [0, -1], 1].mean(1).round().astype(int).clip(0, len(silhouette) - 1)
    widths = np.maximum(np.ptp(pixels[:-1, :, 0], axis=1), 1)
    tapers = np.r_[silhouette[rows].sum(1) / widths, 1]
    tapers = np.where(tapers > MIN_COLLAR_TAPER, np.minimum(tapers, 1), 1)[:, None]
    center_x = pixels[..., 0].mean()
    return np.dstack([center_x + tapers * (pixels[..., 0] - center_x), pixels[..., 1]])
