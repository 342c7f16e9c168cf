"""Registration of a shoe's mesh to its outline in the person image, and projection of the image onto its upper."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.optimize import minimize
from scipy.spatial.transform import Rotation

from odpg_video.avatar.analysis.parsed_person import ParsedPerson
from odpg_video.avatar.body.shoe_design import ANKLE_HEIGHT_METERS
from odpg_video.avatar.body.shoe_measurement import is_instep_covered
from odpg_video.avatar.body.shoe_mesh import ShoeGrid, ShoePart
from odpg_video.avatar.body.shoe_texture import TEXELS_PER_RING, compute_texel_parts, interpolate_grid_values
from odpg_video.avatar.geometry.girth import Section
from odpg_video.avatar.geometry.mesh import compute_vertex_normals
from odpg_video.avatar.geometry.rasterizer import rasterize_mesh
from odpg_video.avatar.geometry.skinning import FOOT_BONES
from odpg_video.imaging.filters import blur_masked, erode_mask, sample_image
from odpg_video.labels import SemanticLabel
from odpg_video.utils.numeric import smoothstep

WINDOW_SIDE_METERS = 0.6  # centered on the ankle
WINDOW_SIDE_CELLS = 120
_CELL_OFFSETS = ((np.arange(WINDOW_SIDE_CELLS) + 0.5) / WINDOW_SIDE_CELLS - 0.5) * WINDOW_SIDE_METERS
_CELL_POINTS = np.dstack(np.meshgrid(_CELL_OFFSETS, _CELL_OFFSETS))
MAX_REGISTERED_HEIGHT_METERS = 0.12  # in foot space; a taller shaft follows the leg, and not the foot
INITIAL_YAWS_RADIANS = np.radians(np.arange(-90, 91, 15))
# A view has a yaw and an elevation in radians, a log scale, and the ankle's x and y offsets in meters.
PRIOR_VIEW = np.array([0, 0.3, 0, 0, 0])
PRIOR_SIGMAS = np.array([8, 1.6, 0.6, 0.1, 0.25])  # a deviation of one sigma costs as much as an IoU of 0
BARE_ANKLE_SIGMA_FACTORS = (1, 1, 1, 0.2, 0.5)  # body registration has centered a bare ankle already
COVERED_INSTEP_SIGMA_FACTORS = (1, 0.5, 0.3, 1, 1)  # a toe cap alone does not determine the size
INITIAL_STEPS = np.array([0.25, 0.25, 0.12, 0.012, 0.02])
MAX_EVALUATION_COUNT = 100

FACING_RAMP_COSINE = (0.36, 0.62)
EDGE_MARGIN_METERS = 0.005
FEATHER_SIGMA_TEXELS = 0.8 * TEXELS_PER_RING
FEATHER_RAMP = (0.5, 0.95)
SIDE_RAMP_COSINE = (-0.1, 0.1)  # by which a texel faces the camera more than its mirror image does


@dataclass(frozen=True)
class ShoeView:
    """An orthographic view of one foot's `ShoeGrid` that matches the person image."""

    side: int
    parameters: np.ndarray  # (5,) in the order of `PRIOR_VIEW`
    iou: float  # of `ShoeOutline.compute_iou`

    @property
    def rotation(self) -> np.ndarray:
        """The (3, 3) rotation from template space to camera space."""
        return Rotation.from_euler("yx", self.parameters[:2]).as_matrix()

    @property
    def scale(self) -> float:
        return float(np.exp(self.parameters[2]))

    @property
    def ankle_offset(self) -> np.ndarray:
        """The (3,) offset in meters from the detected ankle."""
        return np.append(self.parameters[3:], 0)

    def project_points(self, points: np.ndarray) -> np.ndarray:
        """Return (..., 3) foot-space `points` in camera space, in meters from the detected ankle."""
        linear = self.scale * self.rotation * (1 - 2 * self.side, -1, -1)
        return (points - (0, ANKLE_HEIGHT_METERS, 0)) @ linear.T + self.ankle_offset


@dataclass(frozen=True)
class ShoeOutline:
    """The pixels of one foot, resampled to the cells of a window around its ankle."""

    side: int
    masks: np.ndarray  # (2, cell, cell) the whole foot, and its shoe
    valid_mask: np.ndarray  # (cell, cell) excludes clothing, the other foot and the shaft, which constrain no view
    prior_sigmas: np.ndarray

    @classmethod
    def from_image(cls, parsed_person: ParsedPerson, side: int, foot_mask: np.ndarray) -> ShoeOutline:
        """Return the outline of the shoe and skin pixels in the (H, W) `foot_mask`."""
        labels, foot_samples = (
            _sample_at_points(parsed_person, array.view(np.uint8), _CELL_POINTS, side, cv2.INTER_NEAREST)
            for array in (parsed_person.labels, foot_mask)
        )
        masks = np.stack([np.isin(labels, (SemanticLabel.SHOES, SemanticLabel.SKIN)), labels == SemanticLabel.SHOES])
        valid_mask = (labels == SemanticLabel.BACKGROUND) | masks[0] & (foot_samples > 0)
        valid_mask &= _CELL_POINTS[..., 1] > ANKLE_HEIGHT_METERS - MAX_REGISTERED_HEIGHT_METERS
        sigmas = PRIOR_SIGMAS.copy()
        sigmas *= BARE_ANKLE_SIGMA_FACTORS if parsed_person.girth_measurements.bare_mask[Section.ANKLE] else 1
        sigmas *= COVERED_INSTEP_SIGMA_FACTORS if is_instep_covered(parsed_person) else 1
        return cls(side, masks & valid_mask, valid_mask, sigmas)

    def render_masks(self, grid: ShoeGrid, parameters: np.ndarray) -> np.ndarray:
        """Return the counterpart of `masks` for `grid` in the view of (5,) `parameters`."""
        points = ShoeView(self.side, parameters, 0).project_points(grid.points.reshape(-1, 3))
        cells = ((points / WINDOW_SIDE_METERS + 0.5) * WINDOW_SIDE_CELLS).astype(np.float32)
        pix_to_face = rasterize_mesh(cells, grid.faces, WINDOW_SIDE_CELLS, WINDOW_SIDE_CELLS).pix_to_face
        face_parts = grid.parts[grid.face_corners[:, 0, 0]]
        foot_mask = (pix_to_face >= 0) & self.valid_mask
        return np.stack([foot_mask, foot_mask & (face_parts[pix_to_face] != ShoePart.SKIN)])

    def compute_iou(self, grid: ShoeGrid, parameters: np.ndarray) -> float:
        """Return the mean IoU of `masks`, or only the whole foot's if `grid` has no upper: straps have no geometry."""
        masks = self.render_masks(grid, parameters)
        ious = (masks & self.masks).sum((1, 2)) / np.maximum((masks | self.masks).sum((1, 2)), 1)
        return float(ious.mean() if ShoePart.UPPER in grid.parts else ious[0])


def register_shoe(outline: ShoeOutline, grid: ShoeGrid) -> ShoeView:
    """Return the view in which the shoe of `grid` best matches `outline`."""
    if not outline.masks.any():
        return ShoeView(outline.side, PRIOR_VIEW, 0.0)

    def compute_cost(parameters: np.ndarray) -> float:
        return np.square((parameters - PRIOR_VIEW) / outline.prior_sigmas).sum() - outline.compute_iou(grid, parameters)

    candidates = np.tile(PRIOR_VIEW, (len(INITIAL_YAWS_RADIANS), 1))
    candidates[:, 0] = INITIAL_YAWS_RADIANS
    for candidate in candidates:
        if (mask := outline.render_masks(grid, candidate)[0]).any():
            candidate[3:] = _CELL_POINTS[outline.masks[0]].mean(0) - _CELL_POINTS[mask].mean(0)
    start = min(candidates, key=compute_cost)
    simplex = np.vstack([start, start + np.diag(INITIAL_STEPS)])
    result = minimize(
        compute_cost, start, method="Nelder-Mead", options={"initial_simplex": simplex, "maxfev": MAX_EVALUATION_COUNT}
    )
    return ShoeView(outline.side, result.x, outline.compute_iou(grid, result.x))


def project_upper(
    parsed_person: ParsedPerson, grid: ShoeGrid, view: ShoeView, foot_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (H, W, 3) image colors of the texels of `grid`, and their (H, W) confidence, which is 0 off the upper.

    The side of the shoe that faces away from the camera mirrors the other side.
    """
    points = view.project_points(grid.points)
    vertices = points.reshape(-1, 3).astype(np.float32)
    facing = (1 - 2 * view.side) * compute_vertex_normals(vertices, grid.faces)[:, 2].reshape(*points.shape[:2], 1)
    texel_points, texel_facing = interpolate_grid_values(points), interpolate_grid_values(facing)[..., 0]
    margin = max(parsed_person.to_pixels(EDGE_MARGIN_METERS), 1)
    interior_mask = erode_mask(foot_mask & (parsed_person.labels == SemanticLabel.SHOES), margin)
    colors = _sample_at_points(parsed_person, parsed_person.image, texel_points, view.side, cv2.INTER_CUBIC) / 255
    in_shoe = _sample_at_points(parsed_person, interior_mask.view(np.uint8), texel_points, view.side, cv2.INTER_NEAREST)
    upper_mask = compute_texel_parts(grid) == ShoePart.UPPER
    # Rows outside the upper do not count as unreliable neighbors.
    reliability = blur_masked(
        in_shoe.astype(np.float32), np.broadcast_to(upper_mask, in_shoe.shape), FEATHER_SIGMA_TEXELS
    )
    confidence = in_shoe * smoothstep(*FEATHER_RAMP, reliability) * smoothstep(*FACING_RAMP_COSINE, texel_facing)
    confidence *= upper_mask
    own_weight = confidence * smoothstep(*SIDE_RAMP_COSINE, texel_facing - texel_facing[:, ::-1])
    total_weight = own_weight + own_weight[:, ::-1]
    weighted_colors = own_weight[..., None] * colors
    return (weighted_colors + weighted_colors[:, ::-1]) / np.maximum(total_weight, 1e-6)[..., None], total_weight


def _sample_at_points(
    parsed_person: ParsedPerson, image: np.ndarray, points: np.ndarray, side: int, interpolation: int
) -> np.ndarray:
    """Return `image` at (h, w, 2 or 3) `points`, which are in meters from the detected ankle of `side`."""
    ankle = parsed_person.detection.pose.heads[FOOT_BONES[side], :2]
    pixels = ankle + parsed_person.to_pixels(1) * points[..., :2]
    return sample_image(image, (pixels - 0.5).astype(np.float32), interpolation)
