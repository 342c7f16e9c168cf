"""The avatar's soft shadow on the floor."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter1d

from odpg_video.avatar.geometry.mesh import Mesh
from odpg_video.avatar.geometry.skinning import FOOT_BONES
from odpg_video.avatar.geometry.template_landmarks import SOLE_Y_METERS
from odpg_video.imaging.filters import blur_image
from odpg_video.motion.retargeting.ground_contact import STANDING_SHIN_Y_RANGE
from odpg_video.motion.skeleton.pose import Bone, Pose

SHIN_BONES = [Bone.LEFT_SHIN, Bone.RIGHT_SHIN]
SOLE_THICKNESS_METERS = 0.02
SHADOW_CELL_METERS = 0.004  # the resolution at which the shadow is computed
PROFILE_BIN_METERS = 0.03  # wider than the spacing of the vertices
MAX_GAUSSIAN_EXPONENT = 30
BLUR_RADIUS_SIGMAS = 4
SUBPIXEL_BITS = 4  # of the fixed-point coordinates passed to `cv2.fillConvexPoly`


@dataclass(frozen=True)
class _GroundShadowConfig:
    """A shadow has a blob under the pelvis, and a wide and a contact shadow under each foot and each other low part.

    Pairs are x, y on screen.
    """

    margin_meters: tuple[float, float] = (0.62, 0.24)
    blob_y_offset_meters: float = 0.03  # above the lowest point
    body_opacity: float = 0.17
    body_radii_meters: tuple[float, float] = (0.28, 0.07)
    wide_opacity: float = 0.3
    wide_radii_meters: tuple[float, float] = (0.12, 0.04)
    wide_fade_height_meters: float = 0.2
    contact_opacity: float = 0.75
    contact_sigma_meters: float = 0.008
    contact_fade_height_meters: float = 0.03
    contact_y_offset_meters: float = 0.002
    # A sole vertex's screen height above the lowest one is part depth and part elevation. These two sum to 1.
    sole_depth_fraction: float = 0.7
    sole_elevation_fraction: float = 0.3
    max_part_height_meters: float = 0.35  # a part other than a foot casts no shadow from above this height
    part_contact_radius_meters: float = 0.015  # in y
    part_wide_sigma_meters: float = 0.05  # in x


_CONFIG = _GroundShadowConfig()


class _ShadowGrid:
    """The cells on which a shadow is computed, which cover the frame pixels from `origin` to `end` (x, y)."""

    def __init__(self, origin: np.ndarray, end: np.ndarray, pixels_per_meter: float) -> None:
        self.origin = origin
        self.pixels_per_meter = pixels_per_meter
        self.nominal_cell_size = max(SHADOW_CELL_METERS * pixels_per_meter, 1)
        self.size = np.maximum(np.round((end - origin) / self.nominal_cell_size).astype(int), 1)
        self.cell_size = (end - origin) / self.size
        self.x, self.y = (origin[axis] + (np.arange(self.size[axis]) + 0.5) * self.cell_size[axis] for axis in (0, 1))

    def compute_falloff(self, offsets_pixels: np.ndarray, radius_meters: float) -> np.ndarray:
        exponents = (offsets_pixels / (radius_meters * self.pixels_per_meter)) ** 2
        return np.exp(-np.minimum(exponents, MAX_GAUSSIAN_EXPONENT), dtype=np.float32)

    def compute_blob(self, center: np.ndarray, radii_meters: tuple[float, float]) -> np.ndarray:
        return np.outer(
            self.compute_falloff(self.y - center[1], radii_meters[1]),
            self.compute_falloff(self.x - center[0], radii_meters[0]),
        )


class GroundShadow:
    """Draws the shadow of `mesh`. `strength` is the exponent of the transmittance."""

    def __init__(self, mesh: Mesh, strength: float) -> None:
        self._strength = strength
        self._vertex_bones = mesh.weights.argmax(1)
        sole_mask = mesh.template_vertices[:, 1] > SOLE_Y_METERS - SOLE_THICKNESS_METERS
        self._sole_indices = [np.flatnonzero((mesh.weights[:, bone] > 0.5) & sole_mask) for bone in FOOT_BONES]

    def draw(
        self, frame: np.ndarray, pose: Pose, vertices: np.ndarray, floor_y: float, pixels_per_meter: float
    ) -> None:
        """Darken `frame` in place under the posed (vertex, 3) `vertices`. All coordinates are in frame pixels."""
        toe_xs, toe_ys = pose.tails[FOOT_BONES, :2].T
        elevations = np.maximum((1 - pose.contacts) * (pose.ground_y - toe_ys), 0)
        blob_y = np.mean(toe_ys + elevations) - _CONFIG.blob_y_offset_meters * pixels_per_meter
        body_center = np.array([pose.heads[Bone.PELVIS, 0], blob_y])
        part_xs, part_heights = self._find_low_vertices(pose, vertices, floor_y, pixels_per_meter)
        xs, ys = np.r_[body_center[0], toe_xs, part_xs], np.r_[blob_y, toe_ys + elevations]
        margin = np.array(_CONFIG.margin_meters) * pixels_per_meter
        origin, end = np.clip(
            [(xs.min(), ys.min()) - margin, (xs.max(), ys.max()) + margin], 0, frame.shape[1::-1]
        ).astype(int)
        if (end - origin).min() < 2:
            return
        grid = _ShadowGrid(origin, end, pixels_per_meter)
        wide_transmittance = 1 - _CONFIG.body_opacity * grid.compute_blob(body_center, _CONFIG.body_radii_meters)
        contact_transmittance = np.ones_like(wide_transmittance)
        for indices, elevation in zip(self._sole_indices, elevations, strict=True):
            if len(indices):
                _add_foot_shadow(wide_transmittance, contact_transmittance, grid, vertices[indices, :2], elevation)
        if len(part_xs):
            _add_part_shadow(wide_transmittance, contact_transmittance, grid, part_xs, part_heights, floor_y)
        # Even in diffuse light the floor is dark at a contact, so that shadow depends less on `strength`.
        transmittance = wide_transmittance**self._strength * contact_transmittance ** math.sqrt(self._strength)
        frame_region = frame[origin[1] : end[1], origin[0] : end[0]]
        transmittance = cv2.resize(transmittance, frame_region.shape[1::-1])
        cv2.multiply(frame_region, cv2.cvtColor(transmittance, cv2.COLOR_GRAY2RGB), frame_region, dtype=cv2.CV_8U)

    def _find_low_vertices(
        self, pose: Pose, vertices: np.ndarray, floor_y: float, pixels_per_meter: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the x in pixels and the height in meters of the vertices near the floor, except for standing legs."""
        standing_weights = np.zeros(len(Bone), np.float32)
        standing_weights[SHIN_BONES] = np.interp(pose.rotations[SHIN_BONES, 1, 1], STANDING_SHIN_Y_RANGE, (0, 1))
        standing_weights[FOOT_BONES] = standing_weights[SHIN_BONES]
        heights = np.maximum(floor_y - vertices[:, 1], 0) / pixels_per_meter
        heights += _CONFIG.max_part_height_meters * standing_weights[self._vertex_bones]
        low_mask = heights < _CONFIG.max_part_height_meters
        return vertices[low_mask, 0], heights[low_mask]


def _add_foot_shadow(
    wide_transmittance: np.ndarray,
    contact_transmittance: np.ndarray,
    grid: _ShadowGrid,
    sole: np.ndarray,
    elevation: float,
) -> None:
    """Attenuate both transmittances in place under the (vertex, 2) `sole`, which is `elevation` pixels high."""
    pixels_per_meter = grid.pixels_per_meter
    y_offset = (
        _CONFIG.sole_elevation_fraction * sole[:, 1].max()
        + elevation
        + _CONFIG.contact_y_offset_meters * pixels_per_meter
    )
    footprint = sole * (1, _CONFIG.sole_depth_fraction) + (0, y_offset)
    footprint_cells = (footprint - grid.origin) / grid.cell_size - 0.5
    hull = cv2.convexHull((2**SUBPIXEL_BITS * footprint_cells).astype(np.int32))
    coverage = cv2.fillConvexPoly(np.zeros(grid.size[::-1], np.uint8), hull, [255], cv2.LINE_AA, SUBPIXEL_BITS)
    sigma = _CONFIG.contact_sigma_meters * pixels_per_meter / grid.nominal_cell_size
    contact_weight = math.exp(-elevation / (_CONFIG.contact_fade_height_meters * pixels_per_meter))
    region = _compute_padded_slices(coverage, math.ceil(BLUR_RADIUS_SIGMAS * sigma) + 1)
    contact_shadow = _CONFIG.contact_opacity / 255 * contact_weight * blur_image(coverage[region], sigma)
    contact_transmittance[region] *= 1 - contact_shadow

    center = np.array([footprint[:, 0].mean(), footprint[:, 1].max() - _CONFIG.blob_y_offset_meters * pixels_per_meter])
    wide_weight = math.exp(-elevation / (_CONFIG.wide_fade_height_meters * pixels_per_meter))
    wide_transmittance *= 1 - _CONFIG.wide_opacity * wide_weight * grid.compute_blob(center, _CONFIG.wide_radii_meters)


def _add_part_shadow(
    wide_transmittance: np.ndarray,
    contact_transmittance: np.ndarray,
    grid: _ShadowGrid,
    xs: np.ndarray,
    heights_meters: np.ndarray,
    floor_y: float,
) -> None:
    """Attenuate both transmittances in place along `floor_y`, by the height of the lowest vertex above each column."""
    bin_width = PROFILE_BIN_METERS * grid.pixels_per_meter
    bin_xs = np.arange(grid.x[0] - bin_width, grid.x[-1] + 2 * bin_width, bin_width)
    profile = np.full(len(bin_xs), _CONFIG.max_part_height_meters, np.float32)
    np.minimum.at(profile, np.rint((xs - bin_xs[0]) / bin_width).astype(int).clip(0, len(bin_xs) - 1), heights_meters)
    wide_profile = gaussian_filter1d(
        1 - profile / _CONFIG.max_part_height_meters, _CONFIG.part_wide_sigma_meters / PROFILE_BIN_METERS
    )
    contact_profile = np.exp(-profile / _CONFIG.contact_fade_height_meters)
    for transmittance, opacities, radius_meters in (
        (wide_transmittance, _CONFIG.wide_opacity * wide_profile, _CONFIG.wide_radii_meters[1]),
        (contact_transmittance, _CONFIG.contact_opacity * contact_profile, _CONFIG.part_contact_radius_meters),
    ):
        row_weights = grid.compute_falloff(grid.y - floor_y, radius_meters)
        transmittance *= 1 - np.outer(row_weights, np.interp(grid.x, bin_xs, opacities).astype(np.float32))


def _compute_padded_slices(mask: np.ndarray, margin: int) -> tuple[slice, slice]:
    """Return the row and column slices of the bounding box of `mask`, padded by `margin` pixels."""
    left, top, width, height = cv2.boundingRect(mask)
    return np.s_[max(top - margin, 0) : top + height + margin, max(left - margin, 0) : left + width + margin]
