"""The G-buffer of one draft, which the avatar renderer writes and the refiner reads."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class GeometryBuffers(NamedTuple):
    """Surface geometry for relighting. Both maps are (H, W) float32 in pixels, and zero outside the avatar."""

    depth: np.ndarray  # relative to the hips, positive away from the camera
    fold_height: np.ndarray  # of the simulated cloth above its smoothed surface
    lit_from_right: bool


@dataclass(frozen=True)
class RenderBuffers:
    """A draft. All maps except `color` are zero outside the avatar; `alpha` fades out one pixel beyond it."""

    color: np.ndarray  # (H, W, 3) uint8 RGB, background and shadow included
    alpha: np.ndarray  # (H, W) uint8 coverage
    labels: np.ndarray  # (H, W) uint8 `SemanticLabel`
    normal: np.ndarray  # (H, W, 3) int8, a unit vector times 127; x right, y down, z away
    source_image: np.ndarray  # (H, W) uint8 `SourceImage`
    source_uv: np.ndarray  # (H, W, 2) float32 x, y of the surface point in its source image, from 0 to 1
    observed: np.ndarray  # (H, W) uint8, 255 where the texture comes from an image and 0 where it is synthesized
    compute_geometry: Callable[[], GeometryBuffers]  # lazy, because a preview does not need it

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.color, self.alpha, self.labels, self.normal, self.source_image, self.source_uv, self.observed
