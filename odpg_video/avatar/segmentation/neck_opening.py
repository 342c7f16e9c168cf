"""The neck opening of a garment: a smooth curve fitted to the segmenter's interior probability and the image's edges.

The fit runs on a copy of the image in which the square root of the garment's area is `GARMENT_SIZE_PIXELS`. Lengths in
pixels refer to that copy.
"""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage
from scipy.optimize import differential_evolution

from odpg_video.imaging.filters import erode_mask

GARMENT_SIZE_PIXELS = 360
SEGMENT_COUNT = 8  # of a curve; an edge must keep its polarity along each segment
POINTS_PER_SEGMENT = 6
SUBPIXEL_BITS = 4


@dataclass(frozen=True)
class _EdgeConfig:
    """The edge map. Gradients are of the logarithm of the color, so edges count in black cloth as in white."""

    color_offset_gray_levels: float = 25
    sigma_pixels: float = 1.0
    half_saturation_gradient: float = 0.012  # per pixel
    peak_window_pixels: int = 9
    outline_margin_pixels: float = 2.5


@dataclass(frozen=True)
class _SearchConfig:
    """The search for the curve. An edge along the whole curve scores 1."""

    min_interior_area_pixels: float = 120
    min_interior_probability: float = 0.8  # on average
    max_start_row_fraction: float = 0.4  # of the garment's height, for a component of the interior
    max_axis_distance_pixels: float = 25  # likewise
    max_outline_distance_pixels: float = 10  # likewise
    margin_pixels: float = 45  # beyond the segmenter's interior
    # Moving the curve by half the interior's mean height, within this range, against a confident segmenter costs 1.
    displacement_range_pixels: tuple[float, float] = (4, 16)
    band_width_range_pixels: tuple[float, float] = (5, 18)
    band_seam_weight: float = 0.5
    asymmetry_per_score_pixels: float = 60
    corner_penalty: float = 0.07  # for a V
    min_edge_score: float = 0.08
    population_per_parameter: int = 20
    generation_count: int = 60


@dataclass(frozen=True)
class _SnappingConfig:
    point_count: int = 96
    max_offset_pixels: int = 5
    offset_penalty: float = 0.25  # at `max_offset_pixels`
    sigma_points: float = 6
    inset_pixels: float = 0.5  # into the front, past the pixels that blend with the interior


_EDGE = _EdgeConfig()
_SEARCH = _SearchConfig()
_SNAPPING = _SnappingConfig()


class NeckOpening(NamedTuple):
    curve: np.ndarray  # (point, 2) x and y along the front's edge, from the image's left to its right
    interior_alpha: np.ndarray  # (H, W) float32, the side of `curve` that contains the back's neckline


def fit_neck_opening(
    image: np.ndarray, alpha: np.ndarray, interior_probability: np.ndarray, center_x: float
) -> NeckOpening | None:
    """Return the opening of the upright garment in (H, W, 3) `image`, or None if its interior is not visible.

    `alpha` and `interior_probability` are (H, W), and `center_x` is the column of the symmetry axis.
    """
    scale = GARMENT_SIZE_PIXELS / np.sqrt(alpha.sum())
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    small_image, small_alpha, probability = (
        cv2.resize(layer, None, fx=scale, fy=scale, interpolation=interpolation)
        for layer in (image, alpha, interior_probability)
    )
    silhouette = small_alpha > 0.5
    interior_mask = _select_neck_components(silhouette & (probability > 0.5), silhouette, center_x * scale)
    if (
        interior_mask.sum() < _SEARCH.min_interior_area_pixels
        or probability[interior_mask].mean() < _SEARCH.min_interior_probability
    ):
        return None
    edge_map = _compute_edge_map(small_image, silhouette)
    outline = _find_outline(silhouette, *ndimage.center_of_mass(interior_mask))
    votes = np.minimum(2 * probability - 1, interior_mask) * silhouette
    search = _CurveSearch(outline, edge_map, votes, interior_mask)
    parameters = search.find_parameters()
    if _score_edges(edge_map, *_compute_normals(search.build_curves(parameters))) < _SEARCH.min_edge_score:
        return None
    curve = _snap_curve(search.build_curves(parameters, _SNAPPING.point_count)[0], edge_map)
    back_edge = outline[np.arange(int(parameters[1, 0]), -int(parameters[0, 0]) - 1, -1)]
    curve, back_edge = ((points + 0.5) / scale - 0.5 for points in (curve, back_edge))
    return NeckOpening(curve, _fill_interior(curve, back_edge, alpha, 1 / scale))


def _select_neck_components(interior_mask: np.ndarray, silhouette: np.ndarray, center_x: float) -> np.ndarray:
    """Return the components of `interior_mask` near the top of the symmetry axis: prints can resemble an opening."""
    _, top, _, height = cv2.boundingRect(silhouette.view(np.uint8))
    component_map = ndimage.label(interior_mask)[0]
    is_near_axis = np.abs(np.arange(silhouette.shape[1]) - center_x) < _SEARCH.max_axis_distance_pixels
    stop_row = top + round(_SEARCH.max_start_row_fraction * height)
    is_near_outline = ~erode_mask(silhouette, _SEARCH.max_outline_distance_pixels)
    labels = np.intersect1d(component_map[:stop_row, is_near_axis], component_map[is_near_outline])
    return interior_mask & np.isin(component_map, labels)


def _compute_edge_map(image: np.ndarray, silhouette: np.ndarray) -> np.ndarray:
    """Return (H, W, channel, 2) color gradients, thinned to their peaks and with a norm that saturates at 1."""
    log_image = cv2.GaussianBlur(np.log(image + np.float32(_EDGE.color_offset_gray_levels)), (0, 0), _EDGE.sigma_pixels)
    gradients = np.stack(np.gradient(log_image, axis=(1, 0)), -1)
    magnitude = np.sqrt(np.einsum("hwcd,hwcd->hw", gradients, gradients))
    peak_magnitude = cv2.dilate(magnitude, np.ones((_EDGE.peak_window_pixels,) * 2, np.uint8))
    gain = erode_mask(silhouette, _EDGE.outline_margin_pixels) / (peak_magnitude + _EDGE.half_saturation_gradient)
    return gradients * gain[..., None, None]


def _find_outline(silhouette: np.ndarray, row: float, column: float) -> np.ndarray:
    """Return the (point, 2) clockwise outline of `silhouette`, from its point on `column` nearest to `row`."""
    contours = cv2.findContours(silhouette.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    outline = max(contours, key=len)[::-1, 0]
    column_distances, row_distances = np.abs(outline - (round(column), row)).T
    return np.roll(outline, -np.lexsort((row_distances, column_distances))[0], 0)


def _sample_map(value_map: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the values of (H, W, ...) `value_map` at the pixels nearest to (..., 2) `points`."""
    height, width = value_map.shape[:2]
    columns, rows = np.moveaxis((points + 0.5).astype(int), -1, 0)
    indices = rows.clip(0, height - 1) * width + columns.clip(0, width - 1)
    return value_map.reshape(height * width, *value_map.shape[2:]).take(indices, 0)


def _compute_normals(curves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the midpoints of the edges of (..., point, 2) `curves`, and their unit normals toward the front."""
    tangents = np.diff(curves, axis=-2)
    normals = tangents[..., ::-1] * (-1, 1) / (np.hypot(tangents[..., :1], tangents[..., 1:]) + 1e-6)
    return curves[..., :-1, :] + tangents / 2, normals


def _sample_edges(edge_map: np.ndarray, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Return the (..., channel) gradients of `edge_map` along (..., 2) `normals` at `points`."""
    gradients = _sample_map(edge_map, points)
    return gradients[..., 0] * normals[..., :1] + gradients[..., 1] * normals[..., 1:]


def _score_edges(edge_map: np.ndarray, points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Return the (curve,) edge strengths from 0 to 1 along (curve, point, 2) `points`. A print's gradients cancel."""
    gradients = _sample_edges(edge_map, points, normals).reshape(len(points), SEGMENT_COUNT, POINTS_PER_SEGMENT, -1)
    return np.linalg.norm(gradients.mean(2), axis=-1).mean(1)


class _CurveSearch:
    """The search among curves that cut the top off the silhouette.

    A curve is two mirrored rational quadratic Bézier arcs, which can form a round, V or square neckline. Its parameters
    are the outline indices of its ends, its depth and skew, the arcs' control point and weight, and a band width.
    """

    def __init__(self, outline: np.ndarray, edge_map: np.ndarray, votes: np.ndarray, interior_mask: np.ndarray) -> None:
        """`votes` is (H, W), from -1 on the front to 1 on the interior."""
        self.outline, self.edge_map = outline, edge_map
        # By Green's theorem, the sum of `votes` in a region is the integral of `column_sums` around its boundary.
        self.column_sums = votes.cumsum(0)
        steps = _sample_map(self.column_sums, outline) * (np.roll(outline[:, 0], -1) - np.roll(outline[:, 0], 1)) / 2
        self.right_integrals, self.left_integrals = steps.cumsum(), steps[::-1].cumsum()
        _, _, width, height = cv2.boundingRect(interior_mask.view(np.uint8))
        displacement = np.clip(interior_mask.sum() / width / 2, *_SEARCH.displacement_range_pixels)
        self.vote_scale = displacement * np.hypot(width, 2 * height)
        max_index = min(width + height + _SEARCH.margin_pixels, len(outline) // 4)
        self.bounds = [
            (1, max_index),
            (1, max_index),
            (1, height + _SEARCH.margin_pixels),
            (-0.3, 0.3),
            (0.4, 1.25),
            (0.4, 1),
            (0.6, 3),
            _SEARCH.band_width_range_pixels,
        ]

    def find_parameters(self) -> np.ndarray:
        """Return the (parameter, 1) parameters of the best curve."""
        return differential_evolution(
            self.compute_costs,
            self.bounds,
            strategy="randtobest1bin",
            maxiter=_SEARCH.generation_count,
            popsize=_SEARCH.population_per_parameter,
            tol=0,
            recombination=0.9,
            rng=0,
            polish=False,
            updating="deferred",
            vectorized=True,
        ).x[:, None]

    def build_curves(self, parameters: np.ndarray, edge_count: int = SEGMENT_COUNT * POINTS_PER_SEGMENT) -> np.ndarray:
        """Return the (curve, edge_count + 1, 2) points of (parameter, curve) `parameters`."""
        left, right = self.outline[-parameters[0].astype(int)], self.outline[parameters[1].astype(int)]
        depth, skew, control_x, control_y, weight = parameters[2:7, :, None]
        signed_t = np.linspace(-1, 1, edge_count + 1)
        t = np.abs(signed_t)  # 0 at the bottom of the neckline
        control_basis = 2 * weight * t * (1 - t)
        total = (1 - t) ** 2 + control_basis + t**2
        y = ((1 - t) ** 2 + control_y * control_basis) / total
        x = np.sign(signed_t) * (control_x * control_basis + t**2) / total + skew * y
        return (
            (left + right)[:, None] / 2 + x[..., None] * (right - left)[:, None] / 2 + (depth * y)[..., None] * (0, 1)
        )

    def compute_costs(self, parameters: np.ndarray) -> np.ndarray:
        curves = self.build_curves(parameters)
        points, normals = _compute_normals(curves)
        seam_points = points + parameters[7, :, None, None] * normals
        vote_sums = (
            (_sample_map(self.column_sums, points) * np.diff(curves[..., 0])).sum(1)
            - self.left_integrals[parameters[0].astype(int) - 1]
            - self.right_integrals[parameters[1].astype(int)]
        )
        # A neck band has two parallel edges. Scoring the outer one as well makes the curve follow the inner one.
        edge_scores = _score_edges(self.edge_map, points, normals)
        seam_scores = _score_edges(self.edge_map, seam_points, normals)
        left, bottom, right = curves[:, 0], curves[:, curves.shape[1] // 2], curves[:, -1]
        middle_x = (left[:, 0] + right[:, 0]) / 2
        asymmetries = np.square([left[:, 1] - right[:, 1], bottom[:, 0] - middle_x]).sum(0)
        return (
            asymmetries / _SEARCH.asymmetry_per_score_pixels**2
            + _SEARCH.corner_penalty * np.sqrt(1 - parameters[5])
            - vote_sums / self.vote_scale
            - edge_scores
            - _SEARCH.band_seam_weight * np.sqrt(seam_scores * edge_scores)
        )


def _snap_curve(curve: np.ndarray, edge_map: np.ndarray) -> np.ndarray:
    """Return (point, 2) `curve`, moved smoothly along its normals onto the nearest strong edge."""
    config = _SNAPPING
    points, normals = _compute_normals(curve)
    offsets = np.linspace(-config.max_offset_pixels, config.max_offset_pixels, 4 * config.max_offset_pixels + 1)
    gradients = _sample_edges(edge_map, points + offsets[:, None, None] * normals, normals)
    scores = np.linalg.norm(ndimage.gaussian_filter(gradients, (1, config.sigma_points, 0)), axis=-1)
    scores -= config.offset_penalty * np.abs(offsets[:, None]) / config.max_offset_pixels
    best_offsets = ndimage.median_filter(offsets[scores.argmax(0)], round(4 * config.sigma_points) + 1)
    displacements = (best_offsets[:, None] + config.inset_pixels) * normals
    return points + ndimage.gaussian_filter1d(displacements, config.sigma_points, axis=0)


def _fill_interior(curve: np.ndarray, back_edge: np.ndarray, alpha: np.ndarray, pixel_size: float) -> np.ndarray:
    """Return the (H, W) alpha of the region between `curve` and `back_edge`, extended past the outline of `alpha`.

    `back_edge` was traced at a resolution of `pixel_size` pixels, so it misses the outline by up to that distance.
    """
    polygon, back_polyline = (
        (points * 2**SUBPIXEL_BITS).astype(np.int32) for points in (np.r_[curve, back_edge], back_edge)
    )
    coverage = cv2.fillPoly(np.zeros(alpha.shape, np.uint8), [polygon], [255], cv2.LINE_AA, SUBPIXEL_BITS)
    cv2.polylines(coverage, [back_polyline], False, [255], round(2 * pixel_size) + 3, cv2.LINE_AA, SUBPIXEL_BITS)
    return coverage / np.float32(255)
