"""Geometric corrections of predicted landmarks: symmetry, snapping to the outline, and a valid order."""

from itertools import pairwise

import cv2
import numpy as np
from scipy import ndimage

from odpg_video.labels import GarmentLandmark

type LandmarkPoints = dict[GarmentLandmark, np.ndarray]  # (2,) x and y in pixels

SIDES = ("left", "right")

# The landmarks of a group are mirrored together. Sleeves and legs can lie at different angles, and so are not listed.
SYMMETRIC_GROUPS = (("neck", "shoulder"), ("armpit",), ("hem",), ("waist",))
MAX_ASYMMETRY_FRACTION = 0.15  # of the garment's size, which is the square root of its area
MAX_REPAIRED_CONFIDENCE_RATIO = 0.8  # to the confidence of the other side
MAX_CUFF_WIDTH_RATIO = 2.5  # to the other cuff
MAX_CUFF_CHEST_FRACTION = 0.6  # of the distance between the armpits

SNAP_RADIUS_FRACTION = 0.03  # of the garment's size
STRAP_SUFFIXES = ("_neck", "_shoulder")  # The segmenter can miss a strap, which then lies outside the mask.

# Names in increasing order of x, with the minimum gap between neighbors as a fraction of the garment's width.
HORIZONTAL_ORDERS = (
    (("right_neck", "neckline", "left_neck"), 0.03),
    (("right_shoulder", "right_neck", "left_neck", "left_shoulder"), 0.005),
    (("right_armpit", "neckline", "left_armpit"), 0.1),
    (("right_waist", "crotch", "left_waist"), 0.05),
    (("right_hem", "left_hem"), 0.1),
    (("right_hem", "right_inner_hem"), 0.03),
    (("right_inner_hem", "left_inner_hem"), 0.002),
    (("left_inner_hem", "left_hem"), 0.03),
    (("right_outer_cuff", "left_outer_cuff"), 0.002),
    (("right_inner_cuff", "left_inner_cuff"), 0.002),
)
# The same for y and the garment's height, on each side.
VERTICAL_ORDERS = (
    (("neck", "neckline"), 0.0),
    (("neck", "armpit"), 0.05),
    (("shoulder", "armpit", "hem"), 0.05),
    (("neckline", "hem"), 0.05),
    (("armpit", "inner_hem"), 0.05),
    (("waist", "hem"), 0.1),
    (("waist", "crotch"), 0.1),
    (("crotch", "inner_hem"), 0.005),
)


def get_landmark(name: str, side: str) -> GarmentLandmark:
    """Return the landmark `name`, such as "hem", on `side`. A landmark on the center line belongs to both sides."""
    return GarmentLandmark(name if name in GarmentLandmark else f"{side}_{name}")


def repair_asymmetry(
    points: LandmarkPoints, confidences: dict[GarmentLandmark, float], center_x: float, garment_size: float
) -> LandmarkPoints:
    """Return the mirror images about `center_x` that replace the less confident side, where the two sides disagree."""
    replacements: LandmarkPoints = {}
    for names in SYMMETRIC_GROUPS:
        sides = [[get_landmark(name, side) for name in names] for side in SIDES]
        if sides[0][0] not in points:
            continue
        side_confidences = [np.mean([confidences[landmark] for landmark in side]) for side in sides]
        targets, sources = (sides[index] for index in np.argsort(side_confidences))
        mirrored = np.array([points[landmark] for landmark in sources]) * (-1, 1) + (2 * center_x, 0)
        asymmetry = np.linalg.norm(mirrored - [points[landmark] for landmark in targets], axis=1).max()
        if asymmetry > MAX_ASYMMETRY_FRACTION * garment_size and min(
            side_confidences
        ) < MAX_REPAIRED_CONFIDENCE_RATIO * max(side_confidences):
            replacements |= dict(zip(targets, mirrored, strict=True))
    return replacements


def repair_cuff(points: LandmarkPoints, confidences: dict[GarmentLandmark, float]) -> LandmarkPoints:
    """Return a replacement for the less confident corner of a cuff that is too wide, from the other cuff's shape."""
    if GarmentLandmark.LEFT_OUTER_CUFF not in points:
        return {}
    cuffs = [[get_landmark(name, side) for name in ("outer_cuff", "inner_cuff")] for side in SIDES]
    widths = [np.linalg.norm(points[outer] - points[inner]) for outer, inner in cuffs]
    chest_width = np.linalg.norm(points[GarmentLandmark.LEFT_ARMPIT] - points[GarmentLandmark.RIGHT_ARMPIT])
    if max(widths) <= max(MAX_CUFF_WIDTH_RATIO * min(widths), MAX_CUFF_CHEST_FRACTION * chest_width):
        return {}
    source, target = (cuffs[index] for index in np.argsort(widths))
    replaced, kept = np.argsort([confidences[landmark] for landmark in target])
    return {target[replaced]: points[target[kept]] + (points[source[replaced]] - points[source[kept]]) * (-1, 1)}


def snap_to_outline(points: LandmarkPoints, mask: np.ndarray, garment_size: float) -> LandmarkPoints:
    """Return `points`, moved to the outline of the nonempty (H, W) bool `mask` if they are near it or outside it.

    A point that is farther inside is hidden, as an armpit is by a hanging sleeve, and is not moved.
    """
    outline = np.concatenate(cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0])[:, 0]
    snapped_points = dict(points)
    for landmark, point in points.items():
        distances = np.linalg.norm(outline - point, axis=1)
        is_inside = ndimage.map_coordinates(mask.view(np.uint8), point[::-1, None], order=0).item()
        if distances.min() < SNAP_RADIUS_FRACTION * garment_size or not (
            is_inside or landmark.endswith(STRAP_SUFFIXES)
        ):
            snapped_points[landmark] = outline[distances.argmin()].astype(float)
    return snapped_points


def apply_order_constraints(points: LandmarkPoints, silhouette: np.ndarray) -> LandmarkPoints:
    """Return `points` inside the image of `silhouette`, in `HORIZONTAL_ORDERS` and `VERTICAL_ORDERS`."""
    extents = np.maximum(np.array(cv2.boundingRect(silhouette.astype(np.uint8))[2:]) - 1, 1)
    constraints = [
        (first, second, axis, gap_fraction * extents[axis])
        for axis, orders in enumerate((HORIZONTAL_ORDERS, VERTICAL_ORDERS))
        for names, gap_fraction in orders
        for side in SIDES
        for first, second in pairwise(get_landmark(name, side) for name in names if get_landmark(name, side) in points)
    ]
    # The constraints are acyclic, so each relaxation converges within one pass per point.
    points = {landmark: np.maximum(point, 0.0) for landmark, point in points.items()}
    for first, second, axis, gap in constraints * len(points):
        points[second][axis] = max(points[second][axis], points[first][axis] + gap)
    points = {landmark: np.minimum(point, np.array(silhouette.shape[::-1]) - 1) for landmark, point in points.items()}
    for first, second, axis, gap in constraints * len(points):
        points[first][axis] = min(points[first][axis], points[second][axis] - gap)
    return points | _align_offset_hem(points)


def _align_offset_hem(points: LandmarkPoints) -> LandmarkPoints:
    """Return hem points below the armpits or the waist, if their offset from those is more horizontal than vertical."""
    top_name = "armpit" if GarmentLandmark.LEFT_ARMPIT in points else "waist"
    tops, hems = (np.array([points[get_landmark(name, side)] for side in SIDES[::-1]]) for name in (top_name, "hem"))
    offset_x, offset_y = hems.mean(0) - tops.mean(0)
    return {
        landmark: np.array([np.interp(x, hems[:, 0], tops[:, 0]), y])
        for landmark, (x, y) in points.items()
        if landmark.endswith("_hem") and abs(offset_x) >= offset_y
    }
