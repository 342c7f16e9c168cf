"""The texture of a foot in its shoe, painted as a function of the position in foot space."""

from dataclasses import dataclass

import numpy as np
from scipy.interpolate import make_interp_spline

from odpg_video.avatar.body.shoe_design import ANKLE_HEIGHT_METERS, SANDAL_KINDS, ShoeDesign
from odpg_video.avatar.body.shoe_mesh import (
    BALL_FORWARD_METERS,
    COLUMN_COUNT,
    ShoeGrid,
    ShoePart,
    compute_topline,
)
from odpg_video.avatar.geometry.texture_projection import ChartTexture
from odpg_video.labels import SemanticLabel
from odpg_video.utils.numeric import smoothstep

TEXELS_PER_RING = 5
TEXELS_PER_COLUMN = 6
EDGE_HALF_WIDTH_TEXELS = 0.9
MIN_EDGE_HALF_WIDTH_METERS = 0.0008
LINE_HALF_WIDTH_METERS = 0.0014


@dataclass(frozen=True)
class _UpperParameters:
    """The seams, laces and shading of a closed shoe. A darkening is a fraction of the color."""

    seam_darkening: float = 0.22
    seam_sheen: float = 0.06  # added, so that a seam is visible on black
    collar_width_meters: float = 0.007
    toe_cap_forward_meters: float = 0.155
    counter_forward_meters: float = -0.005
    counter_height_meters: float = 0.055
    welt_darkening: float = 0.25
    lace_start_meters: float = 0.115  # forward
    lace_half_width_meters: float = 0.014
    lace_spacing_meters: float = 0.02
    lace_thickness_meters: float = 0.005
    facing_half_width_meters: float = 0.023  # the panel that holds the eyelets
    tongue_darkening: float = 0.35
    lace_lightening: float = 0.1
    highlight_strength: float = 0.07
    highlight_center_meters: tuple[float, float] = (0.022, 0.03)  # lateral distance and height
    highlight_radii_meters: tuple[float, float] = (0.012, 0.008)
    lining_gain: float = 0.45
    tread_gain: float = 0.6
    open_toe_length_meters: float = 0.036


@dataclass(frozen=True)
class _FootParameters:
    """The toes and the straps of a sandal."""

    toe_gaps_meters: tuple[float, ...] = (-0.016, 0.0, 0.014, 0.027)  # lateral
    toe_root_meters: float = 0.155  # forward, at lateral 0
    toe_root_slope: float = 0.45  # of the forward coordinate by the lateral one
    gap_darkening: float = 0.36
    nail_centers_meters: tuple[tuple[float, float], ...] = (  # lateral and forward
        (-0.026, 0.174),
        (-0.008, 0.18),
        (0.007, 0.175),
        (0.02, 0.166),
        (0.031, 0.152),
    )
    nail_radius_meters: float = 0.005
    nail_lightening: float = 0.18
    opening_darkening: float = 0.25
    opening_shadow_meters: float = 0.004
    toe_strap_width_meters: float = 0.026
    strap_width_meters: float = 0.012
    lattice_spacing_meters: float = 0.036
    lattice_slope: float = 0.6
    lattice_strap_width_meters: float = 0.008


_UPPER = _UpperParameters()
_FOOT = _FootParameters()


def interpolate_grid_values(values: np.ndarray) -> np.ndarray:
    """Return the (H, W, C) values at the texel centers of a `ShoeGrid`, from its (ring, column, C) `values`."""
    values = np.concatenate([values, values[:, :1]], 1)
    for axis, texel_count in enumerate((TEXELS_PER_RING, TEXELS_PER_COLUMN)):
        knots = np.arange(values.shape[axis])
        centers = (np.arange(knots[-1] * texel_count) + 0.5) / texel_count
        values = make_interp_spline(knots, values, k=1, axis=axis)(centers)
    return values


def compute_texel_parts(grid: ShoeGrid) -> np.ndarray:
    """Return the (H, 1) `ShoePart` of each texel row. Each half of a gap continues the adjacent part."""
    parts = np.repeat(grid.parts, TEXELS_PER_RING)
    used_rows = np.flatnonzero(parts != ShoePart.GAP)
    return parts[used_rows[np.abs(np.arange(len(parts))[:, None] - used_rows).argmin(1)], None]


def paint_upper(design: ShoeDesign, points: np.ndarray) -> np.ndarray:
    """Return the (H, W, 3) color of an upper with seams and laces, at the (H, W, 3) flat texel `points`."""
    params = _UPPER
    lateral, height, forward = np.moveaxis(points, -1, 0)
    color = np.broadcast_to(design.upper_color, points.shape)
    highlight_offsets = (np.dstack([np.abs(lateral), height]) - params.highlight_center_meters) / (
        params.highlight_radii_meters
    )
    highlight = np.exp(-np.square(highlight_offsets).sum(-1))
    color = _blend_color(color, 1, params.highlight_strength * highlight)
    seams = _draw_line(_compute_topline_distance(design, height) + params.collar_width_meters)
    if design.shape.has_laces:
        counter_distance = np.hypot(
            (forward - forward.min()) / (params.counter_forward_meters - forward.min()),
            height / params.counter_height_meters,
        )
        facing_distance = np.maximum(
            np.abs(lateral) - params.facing_half_width_meters, forward - params.lace_start_meters
        )
        front_mask = forward > 0
        seams += _draw_line(forward - params.toe_cap_forward_meters) + _draw_line(facing_distance) * front_mask
        seams += _draw_line((counter_distance - 1) * params.counter_height_meters)
        lacing_distance = np.maximum(
            np.abs(lateral) - params.lace_half_width_meters, forward - params.lace_start_meters
        )
        lacing = _fill_region(lacing_distance) * front_mask
        laces = _draw_stripes(
            _compute_instep_distance(points), params.lace_spacing_meters, params.lace_thickness_meters
        )
        lace_color = design.upper_color + params.lace_lightening * (1 - design.upper_color)
        color = _blend_color(_blend_color(color, 0, params.tongue_darkening * lacing), lace_color, lacing * laces)
    return color + seams.clip(0, 1)[..., None] * (params.seam_sheen - params.seam_darkening * color)


def paint_foot_texture(
    design: ShoeDesign, grid: ShoeGrid, upper_color: np.ndarray, skin_color: np.ndarray, observed_mask: np.ndarray
) -> ChartTexture:
    """Return the texture of `grid`, from (H, W, 3) `upper_color` and `skin_color` and the (H, W) `observed_mask`."""
    shape = design.shape
    points = interpolate_grid_values(grid.flat_points)
    parts = compute_texel_parts(grid)
    height, forward = points[..., 1], points[..., 2]
    skin_weight = np.ones_like(height) * ((parts == ShoePart.SKIN) | (design.kind is None))
    if shape.has_open_toe:
        opening_distance = shape.toe_forward_meters - _UPPER.open_toe_length_meters - forward
        skin_weight = np.maximum(skin_weight, _fill_region(opening_distance) * (parts == ShoePart.UPPER))
    color = _paint_toes(skin_color, points)
    sock_weight = np.zeros_like(height)
    if design.sock_color is not None:  # An open toe stays bare.
        sock_weight = _fill_region(height - design.sock_height_meters) * (parts == ShoePart.SKIN)
        color = _blend_color(color, design.sock_color, sock_weight)
    if design.kind is not None:
        opening_shadow = np.exp(-np.abs(_compute_topline_distance(design, height)) / _FOOT.opening_shadow_meters)
        color = _blend_color(color, 0, _FOOT.opening_darkening * opening_shadow)
    if design.kind in SANDAL_KINDS:
        skin_weight *= 1 - _draw_straps(design, points)
    color = _blend_color(upper_color, color, skin_weight)
    if design.kind is not None:
        color = _blend_color(color, 0, _UPPER.welt_darkening * _draw_line(height))
        for part, part_color in (
            (ShoePart.HEEL, design.sole_color),
            (ShoePart.TREAD, _UPPER.tread_gain * design.sole_color),
            (ShoePart.SOLE, design.sole_color),
            (ShoePart.LINING, _UPPER.lining_gain * design.upper_color),
        ):
            color[parts[:, 0] == part] = part_color
    labels = np.where(skin_weight - sock_weight > 0.5, SemanticLabel.SKIN, SemanticLabel.SHOES).astype(np.uint8)
    return ChartTexture(color.astype(np.float32), np.ones(labels.shape, np.float32), labels, observed_mask)


def _paint_toes(skin_color: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return (H, W, 3) `skin_color` with the nails and the gaps between the toes."""
    params = _FOOT
    lateral, forward = points[..., 0], points[..., 2]
    root_distance = params.toe_root_meters - params.toe_root_slope * lateral.clip(0) - forward
    gaps = _draw_line(np.abs(lateral[..., None] - params.toe_gaps_meters).min(-1)) * _fill_region(root_distance)
    nail_distance = np.linalg.norm(points[..., None, ::2] - params.nail_centers_meters, axis=-1).min(-1)
    nails = _fill_region(nail_distance - params.nail_radius_meters)
    return _blend_color(_blend_color(skin_color, 1, params.nail_lightening * nails), 0, params.gap_darkening * gaps)


def _draw_straps(design: ShoeDesign, points: np.ndarray) -> np.ndarray:
    """Return the (H, W) coverage of a toe strap, an ankle strap that is joined to the sole, and the lattice."""
    params = _FOOT
    lateral, height, forward = np.moveaxis(points, -1, 0)
    half_width = params.strap_width_meters / 2
    top_distance = height - design.strap_height_meters
    straps = [
        _fill_region(np.abs(forward - BALL_FORWARD_METERS) - params.toe_strap_width_meters / 2),
        _fill_region(np.abs(top_distance + half_width) - half_width),
        _fill_region(np.maximum(np.abs(forward + params.strap_width_meters) - half_width, top_distance)),
    ]
    if design.has_strap_lattice:
        region = _fill_region(np.maximum(top_distance, forward - BALL_FORWARD_METERS))
        for slope in (-params.lattice_slope, params.lattice_slope):
            coordinate = _compute_instep_distance(points) + slope * lateral
            straps.append(
                region * _draw_stripes(coordinate, params.lattice_spacing_meters, params.lattice_strap_width_meters)
            )
    return np.max(straps, 0)


def _compute_instep_distance(points: np.ndarray) -> np.ndarray:
    """Return a coordinate in meters of (..., 3) `points` that increases along the instep and then up the shin."""
    height, forward = points[..., 1], points[..., 2]
    return height - forward * smoothstep(2 * ANKLE_HEIGHT_METERS, 0, height)


def _compute_topline_distance(design: ShoeDesign, height: np.ndarray) -> np.ndarray:
    """Return the meters by which each texel of the (H, W) `height` map is above the opening."""
    width = COLUMN_COUNT * TEXELS_PER_COLUMN
    return height - compute_topline(design.shape, 2 * np.pi * ((np.arange(width) + 0.5) / width - 0.5))


def _fill_region(distance: np.ndarray) -> np.ndarray:
    """Return the antialiased coverage of the region in which the signed (H, W) `distance` in meters is negative."""
    half_width = np.maximum(EDGE_HALF_WIDTH_TEXELS * np.hypot(*np.gradient(distance)), MIN_EDGE_HALF_WIDTH_METERS)
    return smoothstep(1, -1, distance / half_width)


def _draw_line(distance: np.ndarray) -> np.ndarray:
    """Return the coverage of a line along the zeros of `distance`, in meters."""
    return np.exp(-np.square(distance / LINE_HALF_WIDTH_METERS))


def _draw_stripes(coordinate: np.ndarray, spacing: float, width: float) -> np.ndarray:
    """Return the coverage of stripes of `width` that repeat every `spacing` of `coordinate`, all in meters."""
    return _fill_region(np.abs(coordinate % spacing - spacing / 2) - width / 2)


def _blend_color(color: np.ndarray, target_color: np.ndarray | float, weight: np.ndarray) -> np.ndarray:
    """Return (H, W, 3) `color` interpolated toward `target_color` by (H, W) `weight`."""
    return color + weight[..., None] * (target_color - color)
