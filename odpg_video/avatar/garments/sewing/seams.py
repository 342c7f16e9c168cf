"""Sewing of panels into one mesh that lies outside the body."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from odpg_video.avatar.cloth.draping import SKIRT_TETHER_SLOPE, ClothLayer, inflate_cloth
from odpg_video.avatar.cloth.dress_form import DressForm
from odpg_video.avatar.cloth.materials import Material
from odpg_video.avatar.cloth.springs import compute_geodesics, list_edges
from odpg_video.avatar.garments.sewing.panels import Panel
from odpg_video.avatar.geometry.uv_charts import ARM_CHARTS, LEG_CHARTS, Chart
from odpg_video.imaging.filters import sample_image
from odpg_video.utils.numeric import smoothstep

WELD_DISTANCE_METERS = 1e-6
PINNED_TETHER_METERS = 0.003
TETHER_SLOPE = 0.28  # of the radius, by the distance along the cloth from where it is pinned
# Friction keeps a top on the chest when raised arms pull up its sides. Without this, they would distort its print.
CHEST_TETHER_REDUCTION = 0.85
CHEST_RAMP_X_METERS = (0.16, 0.11)
CHEST_RAMP_Y_METERS = (-0.1, -0.25)
CHEST_MAX_Z_METERS = -0.02
MAX_TETHERS_METERS = {
    Chart.TORSO: 0.15,
    Chart.HEAD: PINNED_TETHER_METERS,
    **dict.fromkeys(ARM_CHARTS, 0.14),
    **dict.fromkeys(LEG_CHARTS, 0.09),
}


@dataclass(frozen=True)
class SewnMesh:
    """A garment's particles, and the attributes of the corners of their (quad, 4) polygons."""

    layer: ClothLayer
    quad_charts: np.ndarray  # (quad,)
    corner_uv: np.ndarray  # (quad, 4, 2)
    corner_pixels: np.ndarray  # (quad, 4, 2)


def sew_panels(panels: list[Panel], form: DressForm, material: Material, opening_mask: np.ndarray) -> SewnMesh:
    """Weld the coincident points of `panels`, and move the cloth out of `form`.

    The front is left open below the yoke where its pixels lie in the (H, W) `opening_mask`.
    """
    points, pixels, uv, pinned_mask, lofts = (
        np.concatenate([np.concatenate(getattr(panel, name)) for panel in panels])
        for name in ("points", "pixels", "uv", "pinned_mask", "lofts")
    )
    point_counts = [panel.pinned_mask.size for panel in panels]
    point_charts = np.repeat([panel.chart for panel in panels], point_counts)
    offsets = np.cumsum([0, *point_counts[:-1]])
    corners = np.concatenate(
        [offset + _list_quads(panel, opening_mask) for offset, panel in zip(offsets, panels, strict=True)]
    )

    pairs = KDTree(points).query_pairs(WELD_DISTANCE_METERS, output_type="ndarray")
    particles = connected_components(sparse.coo_array((np.ones(len(pairs)), pairs.T), (len(points),) * 2), False)[1]
    corners = corners[(np.diff(np.sort(particles[corners], 1), axis=1) > 0).all(1)]  # without collapsed quads
    used_particles, quads = np.unique(particles[corners], return_inverse=True)
    first_indices = np.unique(particles, return_index=True)[1][used_particles]
    quads, charts = quads.reshape(-1, 4), point_charts[first_indices]
    pinned_mask = np.bincount(particles, pinned_mask)[used_particles] > 0
    points = inflate_cloth(form, points[first_indices], quads, charts)
    radii = _compute_tether_radii(points, quads, charts, pinned_mask)
    layer = ClothLayer(points, quads, charts, pinned_mask, radii, lofts[first_indices], material)
    return SewnMesh(layer, point_charts[corners[:, 0]].astype(np.uint8), uv[corners], pixels[corners])


def _list_quads(panel: Panel, opening_mask: np.ndarray) -> np.ndarray:
    """Return the (quad, 4) indices of the flattened grid of `panel`, wound so that they face outward."""
    indices = np.arange(panel.pinned_mask.size).reshape(panel.pinned_mask.shape)
    quads = np.stack([indices[:-1, :-1], indices[:-1, 1:], indices[1:, 1:], indices[1:, :-1]], -1).reshape(-1, 4)
    if panel.chart == Chart.TORSO and not panel.is_back and not panel.pinned_mask[0].any():
        open_mask = sample_image(opening_mask.view(np.uint8), panel.pixels.astype(np.float32), cv2.INTER_NEAREST)
        quads = quads[~open_mask.view(bool).ravel()[quads].all(1)]
    corners = panel.points.reshape(-1, 3)[quads]
    faces_back = np.cross(corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1])[:, 2].sum() > 0
    return quads if faces_back == panel.is_back else quads[:, ::-1]


def _compute_tether_radii(
    points: np.ndarray, quads: np.ndarray, charts: np.ndarray, pinned_mask: np.ndarray
) -> np.ndarray:
    distances = compute_geodesics(points, list_edges(quads), pinned_mask)[0]
    max_radii = np.array([MAX_TETHERS_METERS[chart] for chart in charts])
    radii = np.minimum(PINNED_TETHER_METERS + TETHER_SLOPE * distances, max_radii)
    x, y, z = points.T
    chest_weights = (
        smoothstep(*CHEST_RAMP_X_METERS, np.abs(x)) * smoothstep(*CHEST_RAMP_Y_METERS, y) * (z < CHEST_MAX_Z_METERS)
    )
    radii *= 1 - CHEST_TETHER_REDUCTION * chest_weights * (charts == Chart.TORSO) * ~pinned_mask
    skirt_mask = (charts == Chart.TORSO) & ~np.isin(charts, LEG_CHARTS).any() & ~pinned_mask
    return radii + SKIRT_TETHER_SLOPE * np.maximum(points[:, 1], 0) * skirt_mask
