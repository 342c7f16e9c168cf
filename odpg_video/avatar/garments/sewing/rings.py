"""Horizontal rings of cloth around a body: its convex cross sections, widened to a garment's circumference.

A convex section is stored as its support function, in which widening is an addition and the perimeter is a sum.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from odpg_video.avatar.cloth.draping import SKIN_CLEARANCE_METERS
from odpg_video.avatar.cloth.dress_form import DressForm
from odpg_video.avatar.garments.sewing.curves import interpolate_points, resample_curve
from odpg_video.avatar.geometry.uv_charts import LEG_CHARTS, Chart

DIRECTION_COUNT = 96
SLICE_HEIGHT_METERS = 0.01
SLICE_WINDOW = 3  # the vertices of a body are farther apart than one slice
SMOOTHING_SIGMAS = (1.5, 2)  # in slices and in directions
MAX_FLARE_SINE = 0.85

# From -x around the front to +x, and then around the back, as (x, z).
_ANGLES = np.linspace(0, 2 * np.pi, DIRECTION_COUNT, endpoint=False)
_DIRECTIONS = -np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_TANGENTS = np.column_stack([np.sin(_ANGLES), -np.cos(_ANGLES)])


@dataclass(frozen=True)
class Sections:
    """The smallest rings of cloth that fit around a body part."""

    heights: np.ndarray  # (slice,) y in meters
    supports: np.ndarray  # (slice, direction) meters

    @classmethod
    def from_points(cls, points: np.ndarray) -> Sections:
        """Return the sections of the (point, 3) surface `points`."""
        slice_indices = ((points[:, 1] - points[:, 1].min()) / SLICE_HEIGHT_METERS).round().astype(int)
        supports = np.full((slice_indices.max() + 1, DIRECTION_COUNT), -np.inf)
        np.maximum.at(supports, slice_indices, points[:, ::2] @ _DIRECTIONS.T)
        supports = ndimage.maximum_filter1d(supports, SLICE_WINDOW, axis=0)
        filled_indices = np.flatnonzero(np.isfinite(supports[:, 0]))
        supports = interpolate_points(np.arange(len(supports)), filled_indices, supports[filled_indices])
        supports = ndimage.gaussian_filter(supports, SMOOTHING_SIGMAS, mode=("nearest", "wrap"))
        heights = points[:, 1].min() + SLICE_HEIGHT_METERS * np.arange(len(supports))
        return cls(heights, supports + SKIN_CLEARANCE_METERS)

    @classmethod
    def from_form(cls, form: DressForm) -> Sections:
        """Return the sections around the torso and both legs of `form`, with the clothes that it wears."""
        return cls.from_points(form.points[form.select_particles(Chart.TORSO, *LEG_CHARTS)])

    def measure_perimeters(self, ys: np.ndarray | float) -> np.ndarray:
        return np.interp(np.asarray(ys), self.heights, 2 * np.pi * self.supports.mean(1))

    def measure_width(self, y: float) -> float:
        return float(np.interp(y, self.heights, self.supports[:, 0] + self.supports[:, DIRECTION_COUNT // 2]))

    def build_rings(self, ys: np.ndarray, perimeters: np.ndarray, column_count: int, depth_ratio: float) -> np.ndarray:
        """Return the (front or back, ring, column, 3) points of rings at `ys`, with columns in order of x.

        A ring that is longer than the body's has `depth_ratio` times as much ease in z as in x.
        """
        ellipse = np.hypot(_DIRECTIONS[:, 0], depth_ratio * _DIRECTIONS[:, 1])
        ease = np.maximum(perimeters - self.measure_perimeters(ys), 0) / (2 * np.pi * ellipse.mean())
        supports = interpolate_points(ys, self.heights, self.supports) + ease[:, None] * ellipse
        slopes = (np.roll(supports, -1, 1) - np.roll(supports, 1, 1)) / (2 * np.sin(_ANGLES[1]))
        outlines = supports[..., None] * _DIRECTIONS + slopes[..., None] * _TANGENTS
        half_indices = np.arange(DIRECTION_COUNT // 2 + 1)
        halves = np.array(
            [[resample_curve(outline[sign * half_indices], column_count) for outline in outlines] for sign in (1, -1)]
        )
        return np.insert(halves, 1, ys[:, None], -1)

    def build_tube(self, top_y: float, drops: np.ndarray, perimeters: np.ndarray, depth_ratio: float) -> np.ndarray:
        """Return the (front or back, row, column, 3) points of a tube that hangs from `top_y`.

        `drops` are the (row, column) distances along the cloth from its top, and `perimeters` is (row,).
        """
        row_count, column_count = drops.shape
        # A garment that is askew in its image hangs straight, and the corners of a spread hem do not hang lower.
        drops = (drops + drops[:, ::-1]) / 2
        drops *= np.minimum(drops[-1, column_count // 2] / drops[-1], 1)
        ring_drops = np.linspace(0, drops.max(), row_count)
        perimeters = np.interp(ring_drops, drops.mean(1), perimeters)
        radii = np.maximum(perimeters, self.measure_perimeters(top_y + ring_drops)) / (2 * np.pi)
        flare_sines = (np.diff(radii) / np.diff(ring_drops)).clip(-MAX_FLARE_SINE, MAX_FLARE_SINE)
        ys = top_y + np.r_[0, (np.diff(ring_drops) * np.sqrt(1 - flare_sines**2)).cumsum()]
        return np.array(
            [
                np.stack([interpolate_points(drops[:, j], ring_drops, rings[:, j]) for j in range(column_count)], 1)
                for rings in self.build_rings(ys, perimeters, column_count, depth_ratio)
            ]
        )
