"""The tube of cloth that forms a skirt, or a top below its armpits."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from odpg_video.avatar.garments.sewing.curves import (
    build_coons_patch,
    compute_arc_lengths,
    measure_row_widths,
    resample_curve,
)
from odpg_video.avatar.garments.sewing.cut import ProductImage
from odpg_video.avatar.garments.sewing.outline import SAMPLE_COUNT, find_edge
from odpg_video.avatar.garments.sewing.panels import count_grid_points

HEM_MARGIN_METERS = 0.004
GRID_WIDTH_PERCENTILE = 60
MAX_HALF_COLUMN_COUNT = 26


@dataclass(frozen=True)
class TubeOutline:
    """The (point, 2) pixels of the edges of a tube's front."""

    top: np.ndarray
    hem: np.ndarray
    sides: list[np.ndarray]  # in the order of `SIDE_SIGNS`, from `top` to `hem`

    def build_grid(self, row_count: int, column_count: int) -> np.ndarray:
        """Return the (row, column, 2) pixels of a grid that fills the outline."""
        top, hem = (resample_curve(edge, column_count) for edge in (self.top, self.hem))
        first, last = (resample_curve(side, row_count) for side in self.sides)
        return build_coons_patch(top, hem, first, last)

    @cached_property
    def length_pixels(self) -> float:
        return max(float(compute_arc_lengths(self.build_grid(SAMPLE_COUNT, SAMPLE_COUNT))[-1].mean()), 1)

    @cached_property
    def widths_pixels(self) -> np.ndarray:
        """(sample,) from the top to the hem."""
        return measure_row_widths(self.build_grid(SAMPLE_COUNT, SAMPLE_COUNT))

    def build_sized_grid(
        self, length: float, perimeter_per_pixel: float, min_perimeter: float
    ) -> tuple[np.ndarray, ...]:
        """Return the grid for a tube of `length`: its pixels, and the `drops` and `perimeters` of `build_tube`."""
        perimeter = max(perimeter_per_pixel * np.percentile(self.widths_pixels, GRID_WIDTH_PERCENTILE), min_perimeter)
        column_count = 2 * min(count_grid_points(perimeter / 4), MAX_HALF_COLUMN_COUNT) - 1
        pixels = self.build_grid(count_grid_points(length), column_count)
        perimeters = perimeter_per_pixel * ndimage.gaussian_filter1d(measure_row_widths(pixels), 1)
        return pixels, compute_arc_lengths(pixels) * length / self.length_pixels, perimeters


def find_hem(product: ProductImage, scale: float) -> np.ndarray:
    """Return (sample, 2) pixels just below the hem, whose scallops are cut by the texture's alpha."""
    start, end = product.get_points("hem")
    return find_edge(product.masks.silhouette, start, end, (0, 1)).compute_envelope(HEM_MARGIN_METERS / scale).points
