"""The inputs of cutting, and the rules that turn a width in the image into a circumference."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from odpg_video.avatar.garments.garment_image import Garment, GarmentMasks
from odpg_video.labels import UPPER_GARMENT_KINDS, GarmentFit, GarmentLandmark

SIDE_SIGNS = (-1, 1)  # of x: the wearer's right side, and then their left
STRAPLESS_DROP_METERS = 0.14  # from the base of the neck to the top edge
FILLED_PERIMETER_RATIO = 2.55  # circumference divided by width, for a garment that a mannequin fills
MIN_EASE_RATIO = 1.07
MAX_WIDENING = 1.3
FIT_EASE_RATIOS = {GarmentFit.SLIM: 1.0, GarmentFit.REGULAR: 1.1, GarmentFit.LOOSE: 1.24, GarmentFit.OVERSIZED: 1.42}


@dataclass(frozen=True)
class ProductImage:
    """A garment without a wearer."""

    garment: Garment
    masks: GarmentMasks

    def has_points(self, name: str) -> bool:
        return GarmentLandmark(f"left_{name}") in self.garment.landmarks

    def get_points(self, name: str) -> np.ndarray:
        """Return the (2, 2) pixels of a pair of landmarks, such as "hem", in the order of `SIDE_SIGNS`."""
        return np.array(
            [self.garment.landmarks[GarmentLandmark(f"{side}_{name}")] for side in ("right", "left")], float
        )

    def measure_width(self, name: str) -> float:
        """Return the distance in pixels between a pair of landmarks, which is at least 1."""
        return max(float(np.linalg.norm(np.diff(self.get_points(name), axis=0))), 1)

    @property
    def crotch_pixel(self) -> np.ndarray:
        return np.array(self.garment.landmarks[GarmentLandmark.CROTCH], float)

    def get_center_column(self) -> int:
        return int(np.clip(self.get_points("hem")[:, 0].mean(), 0, self.masks.silhouette.shape[1] - 1))

    def find_neck_row(self, meters_per_pixel: float) -> float:
        """Return the row of the neck points, which for a strapless garment lies above the cloth."""
        if self.has_points("neck"):
            return float(self.get_points("neck")[:, 1].mean())
        return float(self.masks.silhouette.any(1).argmax() - STRAPLESS_DROP_METERS / meters_per_pixel)

    @cached_property
    def opening_mask(self) -> np.ndarray:
        """The (H, W) mask between the front edges of a jacket that is open, and otherwise empty."""
        mask = np.zeros(self.masks.silhouette.shape, np.uint8)
        is_open = self.garment.kind in UPPER_GARMENT_KINDS and self.has_points("inner_hem") and self.has_points("neck")
        if is_open and np.diff(self.get_points("inner_hem")[:, 0])[0] > 0:  # Otherwise the fronts overlap.
            hems, neck_center = self.get_points("inner_hem"), self.get_points("neck").mean(0)
            tops = hems + (neck_center - hems.mean(0))
            polygon = np.vstack([tops, hems[::-1], 2 * hems[0] - tops[0], 2 * hems[1] - tops[1]])
            cv2.fillConvexPoly(mask, cv2.convexHull(polygon.round().astype(np.int32)), [1])
        return mask > 0

    @property
    def perimeter_ratio(self) -> float:
        """The garment's circumference divided by its width in the image."""
        return 2 if self.garment.attributes.is_flat else FILLED_PERIMETER_RATIO

    def compute_fit_gain(self, perimeter: float, body_perimeter: float) -> float:
        """Return the factor on every circumference that gives the requested fit where the body is widest.

        Without one, a garment that is too narrow is widened as a whole, so that it keeps its outline.
        """
        fit = self.garment.style.fit
        ratio = body_perimeter / max(perimeter, 1e-3)
        return FIT_EASE_RATIOS[fit] * ratio if fit else float(np.clip(MIN_EASE_RATIO * ratio, 1, MAX_WIDENING))
