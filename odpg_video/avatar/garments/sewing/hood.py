"""A hood that is worn down: a roll of cloth around the neck that widens into a pouch on the back."""

import numpy as np
from scipy.interpolate import PchipInterpolator

from odpg_video.avatar.cloth.dress_form import DressForm
from odpg_video.avatar.garments.sewing.curves import resample_curve
from odpg_video.avatar.garments.sewing.panels import Panel, build_panel_pair
from odpg_video.avatar.geometry.uv_charts import Chart
from odpg_video.utils.numeric import smoothstep

ROW_COUNT = 9
COLUMN_COUNT = 19
FRONT_COLUMN_COUNT = 6  # on each side
SEAM_OFFSET_METERS = (0, -0.002, 0)  # keeps the hood from being welded to the collar, whose normals oppose it
CHART_LENGTH_METERS = 0.2
# Template points along the left half, from the middle of the front to the middle of the back: where the hood's edge
# rests on the body, and how far the cloth bulges between there and the neck.
RIM_METERS = np.array(
    [(0, -0.462, -0.088), (0.08, -0.485, -0.066), (0.125, -0.507, 0), (0.115, -0.39, 0.092), (0, -0.3, 0.092)]
)
BULGES_METERS = np.array(
    [(0, 0, -0.002), (0.008, -0.016, -0.018), (0.016, -0.036, 0), (0.02, -0.035, 0.05), (0, -0.025, 0.07)]
)
TAPER_RAMP = (0.25, 0.8)  # of the way from the throat to the side of the neck
BULGE_EXPONENT = 0.7


def build_hood(form: DressForm, neck_points: np.ndarray) -> list[Panel]:
    """Return the panels of a hood on the (front or back, point, 3) seam `neck_points`. No pixel maps to them."""
    signs = np.linspace(-1, 1, COLUMN_COUNT)
    turns = np.stack([np.abs(signs), 2 - np.abs(signs)]) / 2
    rims, bulges = (
        PchipInterpolator(np.linspace(0, 1, len(values)), values)(turns) for values in (RIM_METERS, BULGES_METERS)
    )
    for values in (rims, bulges):
        values[..., 0] *= np.sign(signs)
    seam = np.array([resample_curve(half, COLUMN_COUNT) for half in neck_points]) + SEAM_OFFSET_METERS
    rims = form.to_form_space(rims)
    # Toward its ends, the roll narrows to the seam.
    tapers = np.ones((2, COLUMN_COUNT, 1))
    tapers[0, :, 0] = smoothstep(*TAPER_RAMP, np.abs(signs))
    rims, bulges = seam + tapers * (rims - seam), tapers * bulges
    fractions = np.linspace(0, 1, ROW_COUNT)[:, None]
    profile = (4 * fractions * (1 - fractions)) ** BULGE_EXPONENT
    points = np.linspace(seam, rims, ROW_COUNT, axis=1) + profile[..., None] * bulges[:, None]
    pixels = np.zeros((ROW_COUNT, COLUMN_COUNT, 2))
    front, back = build_panel_pair(Chart.HEAD, points, pixels, CHART_LENGTH_METERS * fractions, pinned_mask=True)
    # The hood ends on each side of the throat, whose opening is the image's.
    return [
        back,
        front.select_columns(slice(FRONT_COLUMN_COUNT)),
        front.select_columns(slice(-FRONT_COLUMN_COUNT, None)),
    ]
