"""The mesh of a foot in its shoe: one grid of rings, from the heel and the sole, over the upper, to inside the leg.

The skin and the upper are the same surface, so neither can separate from or penetrate the other.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from scipy.interpolate import make_interp_spline, pchip_interpolate

from odpg_video.avatar.body.shoe_design import ANKLE_HEIGHT_METERS, TOPLINE_AZIMUTH_DEGREES, ShoeDesign, ShoeShape
from odpg_video.avatar.geometry.mesh import Mesh
from odpg_video.avatar.geometry.skinning import FOOT_BONES, get_rest_pose
from odpg_video.avatar.geometry.template_landmarks import SOLE_Y_METERS
from odpg_video.avatar.geometry.uv_charts import FOOT_CHARTS, LEG_CHARTS
from odpg_video.motion.skeleton.pose import Bone
from odpg_video.utils.numeric import smoothstep

COLUMN_COUNT = 36
AZIMUTHS_RADIANS = np.linspace(-np.pi, np.pi, COLUMN_COUNT, endpoint=False)  # 0 at the toe; positive is lateral
RING_SPACING_METERS = 0.009  # along the instep
SHAFT_RING_DENSITY = 0.4  # relative to the instep's

# The last, in foot space.
BALL_FORWARD_METERS = 0.125
INSTEP_PROFILE_METERS = ((0.125, 0.035), (0.09, 0.052), (0.062, 0.07), (0.044, 0.094), (0.036, 0.13), (0.034, 0.6))
TOE_PROFILE_SETBACKS_METERS = (0.002, 0.008, 0.028)  # from the tip
TOE_PROFILE_HEIGHT_FRACTIONS = (0.4, 0.75, 1.1)  # of `toe_height_meters`
HEEL_PROFILE_METERS = ((0, -0.052), (0.02, -0.058), (0.045, -0.053), (0.075, -0.045), (0.6, -0.045))  # height, forward
HALF_WIDTH_PROFILE_METERS = ((-0.06, 0.031), (0, 0.033), (0.05, 0.036), (0.115, 0.045), (0.25, 0.044))
HEEL_ROUNDING_METERS = 0.036
SECTION_EXPONENT = 2.4  # of the superelliptic cross section
TOE_MEDIAL_SHIFT_METERS = 0.008

# The joint with the leg.
MIN_LEG_HEIGHT_METERS = 0.115  # the body's mesh is used only above this height
LEG_BLEND_RAMP_METERS = (0.06, MIN_LEG_HEIGHT_METERS)
FOOT_WEIGHT_RAMP_METERS = (MIN_LEG_HEIGHT_METERS, 0.05)
LEG_OVERLAP_METERS = 0.04
LEG_SECTION_SPACING_METERS = 0.02
OVERLAP_OFFSETS_METERS = (0.001, -0.003)  # from the leg's surface, at the bottom and the top of the overlap
HIDDEN_LEG_SCALE = 0.5
HIDDEN_LEG_RAMP_METERS = (0, -0.03)  # height above the bottom of the overlap

# The heel.
PITCH_RAMP_METERS = (0.115, 0.04)  # height
TOE_BEND_HALF_LENGTH_METERS = 0.025
PITCH_ADVANCE_METERS_PER_RADIAN = 0.046  # keeps a raised heel under the leg
HEEL_FRONT_METERS = 0.012
HEEL_RING_FRACTIONS = (1, 1, 1, 0.7, 0.4, 0.2, 0)  # of the distance from the sole to the ground
HEEL_TAPER_EXPONENT = 3
HEEL_TIP_SETBACK_METERS = 0.01


class ShoePart(IntEnum):
    """The surface between one ring and the next."""

    HEEL = 0
    GAP = 1  # has no faces
    TREAD = 2
    SOLE = 3
    UPPER = 4
    LINING = 5
    SKIN = 6


@dataclass(frozen=True)
class ShoeGrid:
    """The rings of one foot, at `AZIMUTHS_RADIANS`."""

    flat_points: np.ndarray  # (ring, column, 3) in foot space
    points: np.ndarray  # (ring, column, 3) in foot space, pitched by the heel
    parts: np.ndarray  # (ring - 1,) `ShoePart`

    @cached_property
    def face_corners(self) -> np.ndarray:
        """(face, 3, 2) ring and column of each corner. Across the seam, the column is `COLUMN_COUNT`."""
        quads = np.argwhere(np.tile(self.parts[:, None] != ShoePart.GAP, COLUMN_COUNT))
        return (quads[:, None] + [(0, 0), (1, 1), (0, 1), (0, 0), (1, 0), (1, 1)]).reshape(-1, 3, 2)

    @cached_property
    def faces(self) -> np.ndarray:
        """(face, 3) indices of the flattened points."""
        return (self.face_corners[..., 0] * COLUMN_COUNT + self.face_corners[..., 1] % COLUMN_COUNT).astype(np.int32)


def to_template_space(points: np.ndarray, side: int) -> np.ndarray:
    """Convert (..., 3) `points` from the foot space of `side`, which is 0 for the left foot."""
    return (points - (0, ANKLE_HEIGHT_METERS, 0)) * (1 - 2 * side, -1, -1) + get_rest_pose().heads[FOOT_BONES[side]]


def to_foot_space(points: np.ndarray, side: int) -> np.ndarray:
    """Convert (..., 3) template `points` to the foot space of `side`."""
    return (points - get_rest_pose().heads[FOOT_BONES[side]]) * (1 - 2 * side, -1, -1) + (0, ANKLE_HEIGHT_METERS, 0)


@dataclass(frozen=True)
class LegSections:
    """Horizontal cross sections of one lower leg of the fitted body."""

    heights: np.ndarray  # (section,) in foot space, increasing
    points: np.ndarray  # (section, column, 3) in foot space, at `AZIMUTHS_RADIANS`
    weights: np.ndarray  # (section, bone)

    @classmethod
    def from_body(cls, body: Mesh, side: int, design: ShoeDesign) -> LegSections:
        """Slice the leg of `body` on `side`, up to the top of the grid of `design`."""
        faces = body.faces[body.charts == LEG_CHARTS[side]]
        edges = np.column_stack([faces.ravel(), np.roll(faces, 1, 1).ravel()])
        edge_heights = to_foot_space(body.template_vertices[edges], side)[..., 1]
        max_height = _get_overlap_height(design) + LEG_OVERLAP_METERS + LEG_SECTION_SPACING_METERS
        heights = np.arange(MIN_LEG_HEIGHT_METERS, max_height, LEG_SECTION_SPACING_METERS)
        rings, weights = [], []
        for height in heights:
            crossing_mask = (edge_heights[:, 0] <= height) & (edge_heights[:, 1] > height)
            start_heights, end_heights = edge_heights[crossing_mask].T
            starts, ends = to_foot_space(body.vertices[edges[crossing_mask].T], side)
            points = starts + ((height - start_heights) / (end_heights - start_heights))[:, None] * (ends - starts)
            offsets = points - (points.min(0) + points.max(0)) / 2
            azimuths = np.arctan2(offsets[:, 0], offsets[:, 2])
            rings.append([np.interp(AZIMUTHS_RADIANS, azimuths, values, period=2 * np.pi) for values in points.T])
            weights.append(body.weights[edges[crossing_mask]].mean((0, 1)))
        return cls(heights, np.array(rings).transpose(0, 2, 1), np.array(weights))

    def sample_points(self, heights: np.ndarray) -> np.ndarray:
        """Return the (ring, column, 3) surface at (ring, column) `heights`, extruded below the lowest section."""
        offsets = self.points - self.heights[:, None, None] * (0, 1, 0)
        columns = [
            [np.interp(heights[:, column], self.heights, values) for values in offsets[:, column].T]
            for column in range(COLUMN_COUNT)
        ]
        return np.array(columns).transpose(2, 0, 1) + heights[..., None] * (0, 1, 0)


def build_shoe_grid(design: ShoeDesign, leg: LegSections) -> ShoeGrid:
    """Return the rings of a foot that wears `design` and joins `leg`."""
    shape = design.shape
    overlap_height = _get_overlap_height(design)
    top_height = overlap_height + LEG_OVERLAP_METERS
    topline = compute_topline(shape, AZIMUTHS_RADIANS)
    upper_heights = _space_ring_heights(shape, np.zeros(COLUMN_COUNT), topline)
    skin_heights = _space_ring_heights(shape, topline, np.full(COLUMN_COUNT, top_height))
    heights = np.concatenate([upper_heights[:-1], skin_heights])
    leg_weights = smoothstep(*LEG_BLEND_RAMP_METERS, heights)[..., None]
    surface = (1 - leg_weights) * _compute_last_points(shape, heights) + leg_weights * leg.sample_points(heights)
    normals = np.cross(np.roll(surface, -1, 1) - np.roll(surface, 1, 1), np.gradient(surface, axis=0))
    normals /= np.linalg.norm(normals, axis=2, keepdims=True)
    normals[0] *= (1, 0, 1)
    upper = (surface + shape.upper_thickness_meters * normals)[: len(upper_heights)]
    skin_offsets = np.interp(skin_heights, (overlap_height, top_height), OVERLAP_OFFSETS_METERS)
    skin = surface[-len(skin_heights) :] + skin_offsets[..., None] * normals[-len(skin_heights) :]

    # A repeated ring separates the normals on its two sides, which makes a sharp edge.
    welt = upper[0] + shape.sole_overhang_meters * normals[0]
    tread = welt - (0, shape.sole_thickness_meters, 0)
    bands = [
        (ShoePart.TREAD, [tread * (0, 1, 1), tread]),
        (ShoePart.SOLE, [tread, welt, welt, upper[0]]),
        *([(ShoePart.UPPER, upper), (ShoePart.LINING, [upper[-1], skin[0]])] if shape.has_upper else []),
        (ShoePart.SKIN, skin),
    ]
    flat_points = np.concatenate([rings for _, rings in bands])
    parts = np.concatenate([[part] * (len(rings) - 1) + [ShoePart.GAP] for part, rings in bands])[:-1]
    points = _apply_pitch(flat_points, shape)
    ground_height = points[1, COLUMN_COUNT // 2, 1]
    points[..., 1] = np.maximum(points[..., 1], ground_height)
    if not shape.pitch_degrees:
        return ShoeGrid(flat_points, points, parts)
    heel = _build_heel_rings(shape, tread, ground_height)
    parts = np.concatenate([[ShoePart.HEEL] * (len(heel) - 1), [ShoePart.GAP], parts])
    flat_heel = np.broadcast_to(tread, heel.shape)
    return ShoeGrid(np.concatenate([flat_heel, flat_points]), np.concatenate([heel, points]), parts)


def compute_topline(shape: ShoeShape, azimuths_radians: np.ndarray) -> np.ndarray:
    """Return the height in meters of the opening of `shape` at `azimuths_radians`."""
    return pchip_interpolate(TOPLINE_AZIMUTH_DEGREES, shape.topline_meters, np.degrees(np.abs(azimuths_radians)))


def build_foot_mesh(grid: ShoeGrid, leg: LegSections, side: int) -> Mesh:
    """Return `grid` in template space, skinned to the foot and to `leg`, in the foot chart of `side`."""
    heights = grid.flat_points[..., 1].ravel()
    leg_weights = make_interp_spline(leg.heights, leg.weights, k=1)(heights.clip(*leg.heights[[0, -1]]))
    foot_weights = smoothstep(*FOOT_WEIGHT_RAMP_METERS, heights)[:, None]
    weights = leg_weights + foot_weights * (np.eye(len(Bone))[FOOT_BONES[side]] - leg_weights)
    vertices = to_template_space(grid.points.reshape(-1, 3), side).astype(np.float32)
    # The template coordinates put the ground at `SOLE_Y_METERS` for every heel height.
    ankle_y = get_rest_pose().heads[FOOT_BONES[side], 1]
    ground_y = float(vertices[:, 1].max())
    template_vertices = vertices.copy()
    template_vertices[:, 1] = np.interp(vertices[:, 1], (0, ankle_y, ground_y), (0, ankle_y, SOLE_Y_METERS))
    faces, uv = grid.faces, (grid.face_corners[..., ::-1] / (COLUMN_COUNT, len(grid.parts))).astype(np.float32)
    winding = 2 * side - 1
    charts = np.full(len(faces), FOOT_CHARTS[side], np.uint8)
    return Mesh(vertices, template_vertices, faces[:, ::winding], weights.astype(np.float32), charts, uv[:, ::winding])


def shrink_hidden_leg(body: Mesh, leg: LegSections, side: int, design: ShoeDesign) -> Mesh:
    """Return `body` with the end of its leg on `side` narrowed, so that it stays inside the foot's mesh."""
    heights = to_foot_space(body.template_vertices, side)[:, 1]
    centers = make_interp_spline(leg.heights, leg.points.mean(1), k=1)(heights.clip(*leg.heights[[0, -1]]))
    weights = smoothstep(*HIDDEN_LEG_RAMP_METERS, heights - _get_overlap_height(design))
    weights *= np.isin(np.arange(len(heights)), body.faces[body.charts == LEG_CHARTS[side]])
    offsets = (to_template_space(centers, side) - body.vertices) * (1, 0, 1)
    return body.displace_vertices((1 - HIDDEN_LEG_SCALE) * weights[:, None] * offsets)


def _get_overlap_height(design: ShoeDesign) -> float:
    """Return the height in meters at which the foot's mesh starts to enter the leg."""
    return max(design.height_meters, MIN_LEG_HEIGHT_METERS)


def _compute_front_profile(shape: ShoeShape) -> tuple[np.ndarray, np.ndarray]:
    """Return the decreasing forward coordinates and the increasing heights of the last, from the toe to the shin."""
    instep_forwards, instep_heights = np.transpose(INSTEP_PROFILE_METERS)
    toe_forwards = shape.toe_forward_meters - np.array([0, *TOE_PROFILE_SETBACKS_METERS])
    toe_heights = shape.toe_height_meters * np.array([0, *TOE_PROFILE_HEIGHT_FRACTIONS])
    return np.concatenate([toe_forwards, instep_forwards]), np.concatenate([toe_heights, instep_heights])


def _space_ring_heights(shape: ShoeShape, bottoms: np.ndarray, tops: np.ndarray) -> np.ndarray:
    """Return (ring, column) heights from (column,) `bottoms` to `tops`, evenly spaced along the front profile."""
    forwards, heights = _compute_front_profile(shape)
    densities = np.where(heights[:-1] > MIN_LEG_HEIGHT_METERS, SHAFT_RING_DENSITY, 1)
    arc_lengths = np.cumulative_sum(densities * np.hypot(np.diff(forwards), np.diff(heights)), include_initial=True)
    starts, ends = np.interp([bottoms, tops], heights, arc_lengths)
    ring_count = int(np.ceil((ends - starts).max() / RING_SPACING_METERS)) + 1
    return np.interp(np.linspace(starts, ends, ring_count), arc_lengths, heights)


def _compute_last_points(shape: ShoeShape, heights: np.ndarray) -> np.ndarray:
    """Return the (ring, column, 3) surface of the last of `shape` at (ring, column) `heights`."""
    profile_forwards, profile_heights = _compute_front_profile(shape)
    front = np.interp(heights, profile_heights, profile_forwards)
    back = np.interp(heights, *np.transpose(HEEL_PROFILE_METERS))
    forward = back + (front - back) * (1 + np.cos(AZIMUTHS_RADIANS)) / 2
    ridge_heights = np.interp(forward, profile_forwards[::-1], profile_heights[::-1])
    toe_fraction = (forward - BALL_FORWARD_METERS) / (shape.toe_forward_meters - BALL_FORWARD_METERS)
    half_widths = (
        shape.width_scale
        * pchip_interpolate(*np.transpose(HALF_WIDTH_PROFILE_METERS), forward)
        * _compute_superellipse(toe_fraction, shape.toe_exponent)
        * _compute_superellipse(1 - (forward - back) / HEEL_ROUNDING_METERS, 2)
        * _compute_superellipse(heights / np.maximum(ridge_heights, 1e-6), SECTION_EXPONENT)
    )
    medial_shift = TOE_MEDIAL_SHIFT_METERS * toe_fraction.clip(0) ** 2
    return np.stack([np.sign(AZIMUTHS_RADIANS) * half_widths - medial_shift, heights, forward], -1)


def _compute_superellipse(x: np.ndarray, exponent: float) -> np.ndarray:
    """Return the y of the unit superellipse at `x`, which is clipped to [0, 1]."""
    return (1 - x.clip(0, 1) ** exponent) ** (1 / exponent)


def _apply_pitch(points: np.ndarray, shape: ShoeShape) -> np.ndarray:
    """Return (..., 3) `points` with the foot rotated down about the ankle, and the toes bent back to horizontal."""
    pitch = np.radians(shape.pitch_degrees)
    lateral, height, forward = np.moveaxis(points, -1, 0)
    toe_weight = smoothstep(-TOE_BEND_HALF_LENGTH_METERS, TOE_BEND_HALF_LENGTH_METERS, forward - BALL_FORWARD_METERS)
    foot_weight = smoothstep(*PITCH_RAMP_METERS, height)
    sagittal = forward + 1j * height
    for pivot, angle in ((BALL_FORWARD_METERS, pitch * toe_weight), (1j * ANKLE_HEIGHT_METERS, -pitch * foot_weight)):
        sagittal = pivot + (sagittal - pivot) * np.exp(1j * angle)
    return np.stack([lateral, sagittal.imag, sagittal.real + PITCH_ADVANCE_METERS_PER_RADIAN * pitch * foot_weight], -1)


def _build_heel_rings(shape: ShoeShape, tread: np.ndarray, ground_height: float) -> np.ndarray:
    """Return the (ring, column, 3) heel, from the ground to the back of the (column, 3) flat `tread`."""
    seat = tread[tread[:, 2] < HEEL_FRONT_METERS]
    back, half_width = seat[:, 2].min(), np.abs(seat[:, 0]).max()
    # The outline is a half ellipse at the back, and a rectangle at the front.
    sines, cosines = np.sin(AZIMUTHS_RADIANS), np.cos(AZIMUTHS_RADIANS)
    radii = np.where(cosines > 0, 1 / np.maximum(np.abs(sines), np.abs(cosines)), 1)
    forwards = back + (HEEL_FRONT_METERS - back) * (1 + radii * cosines) / 2
    top = _apply_pitch(np.column_stack([half_width * radii * sines, tread[:, 1], forwards]), shape)
    center = top.mean(0)
    fractions = np.array(HEEL_RING_FRACTIONS)[:, None, None]
    scales = shape.heel_tip_scale + (1 - shape.heel_tip_scale) * (1 - fractions) ** HEEL_TAPER_EXPONENT
    scales[0] = 0
    rings = center + scales * (top - center) - (1 - scales) * (0, 0, HEEL_TIP_SETBACK_METERS)
    rings[..., 1] = top[:, 1] + fractions[..., 0] * (ground_height - top[:, 1])
    return rings
