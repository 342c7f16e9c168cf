"""Polylines and Coons patches, in two or three dimensions."""

import numpy as np


def compute_arc_lengths(points: np.ndarray, axis: int = 0) -> np.ndarray:
    """Return the cumulative lengths of the polylines along `axis` of (..., dimension) `points`, starting at 0."""
    steps = np.diff(points, axis=axis, prepend=points.take([0], axis))
    return np.linalg.norm(steps, axis=-1).cumsum(axis)


def interpolate_points(positions: np.ndarray | float, known_positions: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return (point, dimension) `points`, which lie at the increasing `known_positions`, at `positions`."""
    return np.stack([np.interp(positions, known_positions, values) for values in points.T], -1)


def resample_curve(points: np.ndarray, count: int) -> np.ndarray:
    """Return `count` evenly spaced points along the (point, dimension) polyline."""
    lengths = compute_arc_lengths(points)
    return interpolate_points(np.linspace(0, lengths[-1], count), lengths, points)


def build_coons_patch(
    top: np.ndarray, bottom: np.ndarray, first: np.ndarray, last: np.ndarray, side_falloff: float = 1
) -> np.ndarray:
    """Return the (row, column, dimension) grid with these top and bottom rows, and these first and last columns.

    A `side_falloff` above 1 confines the influence of the two columns to their sides of the grid.
    """
    ruled = np.linspace(top, bottom, len(first))
    weights = np.linspace(1, 0, len(top))[:, None] ** side_falloff
    return ruled + weights * (first - ruled[:, 0])[:, None] + weights[::-1] * (last - ruled[:, -1])[:, None]


def measure_row_widths(grid: np.ndarray) -> np.ndarray:
    """Return the (row,) widths of a (row, column, 2) `grid` across its columns, to which a curved hem adds nothing."""
    row_steps, column_steps = np.gradient(grid, axis=1), np.gradient(grid, axis=0)
    areas = row_steps[..., 0] * column_steps[..., 1] - row_steps[..., 1] * column_steps[..., 0]
    widths = np.minimum(
        np.abs(areas) / (np.linalg.norm(column_steps, axis=-1) + 1e-9), np.linalg.norm(row_steps, axis=-1)
    )
    return np.trapezoid(widths, axis=1)
