"""Draping of trouser hems over the shoes."""

from dataclasses import replace

import numpy as np

from odpg_video.avatar.body.shoe_design import ANKLE_HEIGHT_METERS
from odpg_video.avatar.body.shoe_mesh import COLUMN_COUNT, to_foot_space, to_template_space
from odpg_video.avatar.geometry.mesh import Mesh
from odpg_video.avatar.geometry.texture_projection import TexturedMesh
from odpg_video.avatar.geometry.uv_charts import FOOT_CHARTS, LEG_CHARTS
from odpg_video.utils.numeric import smoothstep

# Heights are in foot space.
FULL_LENGTH_RAMP_METERS = (0.115, 0.095)  # the height of the lowest opaque vertex
STRETCH_RAMP_METERS = (0.3, ANKLE_HEIGHT_METERS)
HEM_RING_HEIGHT_METERS = 0.03
NARROW_HEM_DROP_METERS = 0.01
WIDE_HEM_RAMP_METERS = (0.05, 0.065)  # the hem's mean radius
WIDE_HEM_DROP_FRACTION = 0.55  # of the distance from the ankle to the ground
INSTEP_RISE_FRACTION = 0.4  # of the drop, at the front of the hem
CLEARANCE_METERS = 0.005
CONTACT_HEIGHT_RANGE_METERS = (-0.005, 0.02)  # of a shoe vertex above the cloth vertex
CONTACT_ANGLE_RADIANS = np.radians(20)
EXPANSION_GAIN = 1.25  # leaves room for the instep to rise when the ankle bends
MAX_EXPANSION_METERS = 0.05


def drape_over_shoes(garment: TexturedMesh, body: Mesh) -> TexturedMesh:
    """Return `garment` with its legs outside the shoes of `body`, and with full-length hems lowered onto them.

    The base mesh of trousers ends at the ankle joint, which is above the opening of a low shoe.
    """
    mesh = garment.mesh
    vertices = mesh.vertices.copy()
    opaque_mask = garment.compute_vertex_alpha() > 0.5
    for side, (leg_chart, foot_chart) in enumerate(zip(LEG_CHARTS, FOOT_CHARTS, strict=True)):
        indices = np.unique(mesh.faces[mesh.charts == leg_chart])
        if opaque_mask[indices].any():
            shoe_points = to_foot_space(body.vertices[np.unique(body.faces[body.charts == foot_chart])], side)
            points = _lower_hem(to_foot_space(vertices[indices], side), opaque_mask[indices], shoe_points)
            vertices[indices] = to_template_space(_enclose_shoe(points, shoe_points), side)
    return replace(garment, mesh=replace(mesh, vertices=vertices))


def _lower_hem(points: np.ndarray, opaque_mask: np.ndarray, shoe_points: np.ndarray) -> np.ndarray:
    """Return the (vertex, 3) `points` of a trouser leg, stretched down over (point, 3) `shoe_points`."""
    heights = points[:, 1]
    hem_height = heights[opaque_mask].min()
    hem_points = points[opaque_mask & (heights < hem_height + HEM_RING_HEIGHT_METERS), ::2]
    wide_weight = smoothstep(*WIDE_HEM_RAMP_METERS, np.linalg.norm(hem_points - hem_points.mean(0), axis=1).mean())
    wide_drop = WIDE_HEM_DROP_FRACTION * (ANKLE_HEIGHT_METERS - shoe_points[:, 1].min())
    drop = NARROW_HEM_DROP_METERS + wide_weight * (wide_drop - NARROW_HEM_DROP_METERS)
    drop *= smoothstep(*FULL_LENGTH_RAMP_METERS, hem_height)
    offsets = points[:, ::2] - hem_points.mean(0)
    front_weights = (1 + np.cos(np.arctan2(*offsets.T))) / 2
    drops = drop * (1 - INSTEP_RISE_FRACTION * front_weights) * np.interp(heights, STRETCH_RAMP_METERS[::-1], (1, 0))
    return points - drops[:, None] * (0, 1, 0)


def _enclose_shoe(points: np.ndarray, shoe_points: np.ndarray) -> np.ndarray:
    """Return the (vertex, 3) `points` of a trouser leg, moved away from its axis to clear (point, 3) `shoe_points`."""
    # The axis goes from the ankle to the center of the foot's highest ring.
    top = shoe_points[-COLUMN_COUNT:].mean(0)
    offsets, shoe_offsets = (
        (values - top * smoothstep(ANKLE_HEIGHT_METERS, top[1], values[:, 1:2])) @ (1, 0, 1j)
        for values in (points, shoe_points)
    )
    height_differences = shoe_points[:, 1] - points[:, 1:2]
    contact_mask = height_differences == height_differences.clip(*CONTACT_HEIGHT_RANGE_METERS)
    contact_mask &= np.abs(np.angle(offsets[:, None] * shoe_offsets.conj())) < CONTACT_ANGLE_RADIANS
    min_radii = (contact_mask * (np.abs(shoe_offsets) + CLEARANCE_METERS)).max(1)
    expansions = (EXPANSION_GAIN * (min_radii - np.abs(offsets))).clip(0, MAX_EXPANSION_METERS)
    shifts = expansions * np.exp(1j * np.angle(offsets))
    return points + np.column_stack([shifts.real, np.zeros(len(points)), shifts.imag])
