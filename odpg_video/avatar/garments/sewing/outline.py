"""Tracing of a garment's outline between two landmarks. Points are (x, y) in pixels."""

from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from odpg_video.imaging.filters import sample_image

SAMPLE_COUNT = 64  # along an edge
SEARCH_STEP_COUNT = 256  # across it
MAX_OFFSET_FRACTION = 0.5  # of the distance between the landmarks
MAX_CONCAVITY_FRACTION = 0.15
MEDIAN_WINDOW_SAMPLES = 9
SMOOTHING_SIGMA_SAMPLES = 2
COVER_WINDOW_SAMPLES = 13


class Edge(NamedTuple):
    """A curve, as offsets from the straight line between its ends."""

    chord: np.ndarray  # (sample, 2)
    normal: np.ndarray  # (2,) unit vector that points out of the garment
    offsets: np.ndarray  # (sample,)

    @property
    def points(self) -> np.ndarray:
        return self.chord + self.offsets[:, None] * self.normal

    def compute_envelope(self, margin: float) -> Edge:
        """Return a smooth edge that lies outside the scallops of this one, by `margin` pixels."""
        envelope = ndimage.maximum_filter1d(self.offsets, COVER_WINDOW_SAMPLES, mode="nearest")
        return self._replace(offsets=ndimage.gaussian_filter1d(envelope, SMOOTHING_SIGMA_SAMPLES) + margin)


def find_opening_edge(
    mask: np.ndarray, start: np.ndarray, end: np.ndarray, outward: tuple[float, float] | np.ndarray
) -> Edge:
    """Return the straight edge from `start` to `end`, moved into `mask` where the outline is concave."""
    return find_edge(mask, start, end, outward, (-MAX_CONCAVITY_FRACTION * np.linalg.norm(end - start), 0))


def find_edge(
    mask: np.ndarray,
    start: np.ndarray,
    end: np.ndarray,
    outward: tuple[float, float] | np.ndarray,
    search_range: tuple[np.ndarray | float, np.ndarray | float] | None = None,
) -> Edge:
    """Return the boundary of the (H, W) `mask` between `start` and `end`, on the side that `outward` points to.

    That is the outermost boundary, unless another part of the garment may lie beside this one. It is then the first
    within `search_range`, two scalar or (sample,) offsets, and is interpolated where the parts touch.
    """
    length = max(float(np.linalg.norm(end - start)), 1e-6)
    normal = (end - start)[::-1] * (1, -1) / length
    normal *= 1 if normal @ outward >= 0 else -1
    chord = np.linspace(start, end, SAMPLE_COUNT)
    steps = np.linspace(-1, 1, SEARCH_STEP_COUNT) * MAX_OFFSET_FRACTION * length
    coordinates = (chord[:, None] + steps[:, None] * normal - 0.5).astype(np.float32)
    inside_mask = sample_image(mask.view(np.uint8), coordinates, cv2.INTER_NEAREST) > 0
    exit_mask = inside_mask[:, :-1] & ~inside_mask[:, 1:]
    if search_range is not None:
        min_offsets, max_offsets = (np.reshape(bound, (-1, 1)) for bound in search_range)
        exit_mask &= (steps[:-1] > min_offsets) & (steps[:-1] < max_offsets)
    offsets = steps[-2 - exit_mask[:, ::-1].argmax(1) if search_range is None else exit_mask.argmax(1)]
    found_mask = exit_mask.any(1)
    offsets[[0, -1]], found_mask[[0, -1]] = 0, True
    offsets = np.interp(np.arange(SAMPLE_COUNT), np.flatnonzero(found_mask), offsets[found_mask])
    offsets = ndimage.median_filter(offsets, MEDIAN_WINDOW_SAMPLES, mode="nearest")
    padded = np.pad(offsets, SAMPLE_COUNT - 1, "reflect", reflect_type="odd")  # keeps both ends on their landmarks
    return Edge(
        chord, normal, ndimage.gaussian_filter1d(padded, SMOOTHING_SIGMA_SAMPLES)[SAMPLE_COUNT - 1 :][:SAMPLE_COUNT]
    )
