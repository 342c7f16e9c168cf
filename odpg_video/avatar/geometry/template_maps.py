"""Baked template data in addition to the meshes: body texture coordinates, face landmarks and skin detail maps."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from odpg_video.avatar.geometry.mesh import TEMPLATE_PATH, Mesh, load_template
from odpg_video.avatar.geometry.texture_projection import ChartProjection
from odpg_video.avatar.geometry.uv_charts import MIRROR_CHARTS, Chart

DETAIL_MAP_CHARTS = (Chart.TORSO, Chart.HEAD, Chart.LEFT_ARM, Chart.LEFT_LEG)
DETAIL_MAP_MAX_VALUE = 252  # the maps are stored in the high 6 bits of a uint8
NEUTRAL_OCCLUSION_VALUE = 0.75  # the stored value, scaled to [0, 1], that gives an `occlusion_gain` of 1
DEFAULT_OCCLUSION_STRENGTH = 0.45
ARM_OCCLUSION_STRENGTH = 0.75
EAR_EXTRA_OCCLUSION_STRENGTH = 0.55


class SkinDetailMaps(NamedTuple):
    """The (H, W, 1) skin detail maps of one chart."""

    occlusion_gain: np.ndarray  # 1 on unoccluded skin, less in creases and between fingers
    redness: np.ndarray  # 0 to 1, on knuckles, elbows and knees
    palm_mask: np.ndarray  # 0 to 1, on palms and nails
    ear_mask: np.ndarray  # 0 to 1


@cache
def _load_template_array(key: str) -> np.ndarray:
    with np.load(TEMPLATE_PATH) as arrays:
        return arrays[key]


def load_body_mesh() -> Mesh:
    """Return the template's body with the baked `uv`, in which the hands are flattened into the arm charts."""
    return replace(load_template().body, uv=_load_template_array("body_uv"))


def load_template_face_landmarks() -> np.ndarray:
    """Return the (468, 3) FaceMesh landmarks in template space."""
    return _load_template_array("face_points")


def load_skin_detail_maps(projection: ChartProjection) -> SkinDetailMaps:
    """Return the detail maps of `projection.chart` at its resolution. A right limb uses the left limb's maps."""
    chart = projection.chart if projection.chart in DETAIL_MAP_CHARTS else MIRROR_CHARTS[projection.chart]
    maps = _load_template_array(f"body_details_{chart.name.lower()}") / np.float32(DETAIL_MAP_MAX_VALUE)
    occlusion, redness, palm_mask, ear_mask = np.split(cv2.resize(maps, projection.coverage_mask.shape[::-1]), 4, -1)
    strength = (
        ARM_OCCLUSION_STRENGTH
        if chart == Chart.LEFT_ARM
        else DEFAULT_OCCLUSION_STRENGTH + EAR_EXTRA_OCCLUSION_STRENGTH * ear_mask
    )
    return SkinDetailMaps(1 + strength * (occlusion - NEUTRAL_OCCLUSION_VALUE), redness, palm_mask, ear_mask)
