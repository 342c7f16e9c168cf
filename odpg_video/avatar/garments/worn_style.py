"""Changes of length and fit to a garment that was reconstructed from a wearer."""

from dataclasses import replace

import numpy as np

from odpg_video.avatar.analysis.silhouette_fitting import compute_smoothed_normals
from odpg_video.avatar.garments.garment_image import GarmentStyle
from odpg_video.avatar.geometry.mesh import Mesh
from odpg_video.avatar.geometry.template_landmarks import (
    ARMPIT_Y_METERS,
    CROTCH_Y_METERS,
    NECK_BASE_Y_METERS,
    WAISTBAND_Y_METERS,
)
from odpg_video.avatar.geometry.texture_projection import ChartTexture, TexturedMesh
from odpg_video.avatar.geometry.uv_charts import CHART_CYLINDERS, LEG_CHARTS, Chart
from odpg_video.labels import UPPER_GARMENT_KINDS, GarmentFit, GarmentKind
from odpg_video.utils.numeric import smoothstep

# The distance from the base mesh, which fits closely.
FIT_OFFSETS_METERS = {
    GarmentFit.SLIM: 0,
    GarmentFit.REGULAR: 0.008,
    GarmentFit.LOOSE: 0.022,
    GarmentFit.OVERSIZED: 0.04,
}
EASE_RAMP_METERS = 0.2  # below the shoulders or the waistband
MIN_HANGING_LENGTH_METERS = 0.03


def apply_style(surface: TexturedMesh, base_mesh: Mesh, kind: GarmentKind, style: GarmentStyle) -> TexturedMesh:
    """Return `surface`, which was fitted from `base_mesh`, with the fit and the length of `style`."""
    is_upper = kind in UPPER_GARMENT_KINDS
    top_y = NECK_BASE_Y_METERS if is_upper else WAISTBAND_Y_METERS
    mesh, textures = surface.mesh, dict(surface.textures)
    if style.fit:
        normals = compute_smoothed_normals(base_mesh)
        weights = smoothstep(top_y, top_y + EASE_RAMP_METERS, mesh.template_vertices[:, 1])
        offsets = ((mesh.vertices - base_mesh.vertices) * normals).sum(1)
        typical_offset = np.median(offsets[surface.compute_vertex_alpha() > 0.5])
        changes = np.maximum(FIT_OFFSETS_METERS[style.fit] - typical_offset, -np.maximum(offsets, 0))
        mesh = mesh.displace_vertices((weights * changes)[:, None] * normals)
    if style.length_scale != 1:
        has_legs = kind in (GarmentKind.TROUSERS, GarmentKind.SHORTS)
        fixed_y = CROTCH_Y_METERS if has_legs else ARMPIT_Y_METERS if is_upper else top_y
        for chart in textures.keys() & (LEG_CHARTS if has_legs else {Chart.TORSO}):
            textures[chart] = _scale_length(textures[chart], chart, top_y, fixed_y, style.length_scale)
    return replace(surface, mesh=mesh, textures=textures)


def _scale_length(texture: ChartTexture, chart: Chart, top_y: float, fixed_y: float, scale: float) -> ChartTexture:
    """Stretch the rows of `texture` below `fixed_y`, so that its hem is `scale` times as far from `top_y`."""
    cylinder, row_count = CHART_CYLINDERS[chart], len(texture.alpha)
    ys = cylinder.origin[1] - cylinder.cap_arc_length + np.linspace(0, cylinder.size[1], row_count)
    hem_y = ys[texture.alpha.mean(1) > 0.5].max(initial=fixed_y + MIN_HANGING_LENGTH_METERS)
    new_hem_y = max(top_y + scale * (hem_y - top_y), fixed_y + MIN_HANGING_LENGTH_METERS)
    source_ys = np.minimum(ys, fixed_y) + np.maximum(ys - fixed_y, 0) * (hem_y - fixed_y) / (new_hem_y - fixed_y)
    rows = np.interp(source_ys, ys, np.arange(row_count)).round().astype(int)
    stretched = ChartTexture(*(values[rows] for values in vars(texture).values()))
    return replace(stretched, alpha=stretched.alpha * (source_ys <= ys[-1] + 1e-6)[:, None])
