"""A panel: a grid of points around the body, each with its position in the product image."""

from dataclasses import dataclass, replace

import numpy as np

from odpg_video.avatar.garments.sewing.curves import compute_arc_lengths, interpolate_points
from odpg_video.avatar.geometry.uv_charts import CHART_CYLINDERS, Chart

GRID_SPACING_METERS = 0.016
MAX_WIDTH_GAIN = 1.6
SATURATION_EXPONENT = 3  # a larger one confines the stretch to the seams


@dataclass(frozen=True)
class Panel:
    """Arrays are indexed by row and column. Panels are sewn together wherever their `points` coincide."""

    chart: Chart
    is_back: bool
    points: np.ndarray  # (row, column, 3) in form space
    pixels: np.ndarray  # (row, column, 2) in the product image; on the back, those of the front
    uv: np.ndarray  # (row, column, 2) in `chart`
    pinned_mask: np.ndarray  # where the garment rests on the body
    lofts: np.ndarray  # see `ClothLayer`

    def select_columns(self, columns: slice) -> Panel:
        arrays = (values[:, columns] for values in (self.points, self.pixels, self.uv, self.pinned_mask, self.lofts))
        return Panel(self.chart, self.is_back, *arrays)


def build_panel_pair(
    chart: Chart,
    points: np.ndarray,
    pixels: np.ndarray,
    axial_distances: np.ndarray,
    *,
    column_fractions: np.ndarray | None = None,
    pinned_mask: np.ndarray | bool = False,
    lofts: np.ndarray | float = 0.0,
) -> list[Panel]:
    """Return the front and the back panel of (front or back, row, column, 3) `points`.

    `axial_distances` place each point along `chart`, and `column_fractions` across its front, by default evenly.
    """
    shape = points.shape[1:3]
    cylinder = CHART_CYLINDERS[chart]
    fractions = np.linspace(0, 1, shape[1]) if column_fractions is None else column_fractions
    v = ((cylinder.cap_arc_length + axial_distances) / cylinder.size[1]).clip(0, 1)
    front_uv, back_uv = (np.stack(np.broadcast_arrays(0.25 + sign * fractions / 2, v), -1) for sign in (1, -1))
    front = Panel(chart, False, points[0], pixels, front_uv, np.full(shape, pinned_mask), np.full(shape, lofts))
    return [front, replace(front, is_back=True, points=points[1], uv=back_uv)]


def count_grid_points(length_meters: float, min_count: int = 3) -> int:
    return max(round(length_meters / GRID_SPACING_METERS) + 1, min_count)


def correct_foreshortening(pixels: np.ndarray, points: np.ndarray, meters_per_pixel: float) -> np.ndarray:
    """Return the evenly spaced (row, column, 2) `pixels`, respaced for the curved rows of (row, column, 3) `points`.

    Where a row is longer on the body than in the image, the image shows it foreshortened at the sides. Stretching it
    there keeps a print in the middle at its true size.
    """
    arc_lengths = compute_arc_lengths(points, 1)
    image_widths = compute_arc_lengths(pixels, 1)[:, -1:] * meters_per_pixel + 1e-9
    gains = (arc_lengths[:, -1:] / image_widths).clip(1, MAX_WIDTH_GAIN)
    positions = 2 * arc_lengths / arc_lengths[:, -1:] - 1
    # This has the slope `gains` at 0, and maps 1 to 1.
    positions *= gains / (1 + (gains**SATURATION_EXPONENT - 1) * np.abs(positions) ** SATURATION_EXPONENT) ** (
        1 / SATURATION_EXPONENT
    )
    even_positions = np.linspace(-1, 1, pixels.shape[1])
    return np.array(
        [interpolate_points(row, even_positions, values) for row, values in zip(positions, pixels, strict=True)]
    )
