"""Anatomical coordinates of the template, and masks and weights of its regions.

Template space is in meters. Its origin is between the hips, x points to the body's left, y down and z to the back.
A `*_RAMP_*` pair holds the edges of a `smoothstep`: the input at which it is 0, then the input at which it is 1.
"""

import numpy as np

from odpg_video.utils.numeric import smoothstep

HEAD_CENTER_METERS = np.array([0, -0.636, -0.034])
CRANIUM_CENTER_Y_METERS = -0.665
CRANIUM_CENTER_Z_METERS = -0.035
MOUTH_Y_METERS = -0.6
NAPE_Y_METERS = -0.585
CHIN_Y_METERS = -0.55
NECK_BASE_Y_METERS = -0.515
CHEST_Y_METERS = -0.35  # the origin of axial distances in the torso's chart
ARMPIT_Y_METERS = -0.33
WAISTBAND_Y_METERS = -0.15
WAIST_Y_METERS = -0.13
LOW_WAISTBAND_Y_METERS = -0.095
CROTCH_Y_METERS = 0.09
KNEE_Y_METERS = 0.396
ANKLE_Y_METERS = 0.79
SHOULDER_HALF_WIDTH_METERS = 0.165  # from the midline to the armhole
ARM_LENGTH_METERS = 0.48  # from the shoulder joint to the wrist
SOLE_Y_METERS = 0.876  # the underside of a shoe

# Head regions.
FACE_LOWER_RAMP_Y_METERS = (-0.47, -0.51)
FACE_UPPER_RAMP_Y_METERS = (-0.71, -0.67)
FOREHEAD_RAMP_Y_METERS = (-0.66, -0.72)
HEAD_RAMP_Y_METERS = (-0.46, -0.54)
BELOW_EAR_RAMP_Y_METERS = (-0.63, -0.58)
ABOVE_NAPE_RAMP_Y_METERS = (NAPE_Y_METERS + 0.03, NAPE_Y_METERS)

# The jawline, from the chin to the ear.
JAWLINE_Z_METERS = (-0.11, -0.075, -0.045, -0.025)
JAWLINE_Y_METERS = (CHIN_Y_METERS + 0.004, CHIN_Y_METERS - 0.008, CHIN_Y_METERS - 0.028, CHIN_Y_METERS - 0.065)

# The hairline of a short haircut, by azimuth from the front: forehead, temple, sideburn, ear and nape.
HAIRLINE_AZIMUTH_DEGREES = (25, 48, 60, 70, 79, 86, 104, 118, 140, 180)
HAIRLINE_Y_METERS = (
    *(-0.728, -0.715, -0.685, -0.664, -0.645, -0.668, -0.665, -0.62),
    *(NAPE_Y_METERS - 0.005, NAPE_Y_METERS),
)

# Torso and leg regions.
SHOULDER_INNER_RAMP_X_METERS = (0.045, 0.11)
SHOULDER_OUTER_RAMP_X_METERS = (0.3, 0.2)
SHOULDER_RAMP_Y_METERS = (-0.34, -0.46)
SHOULDER_MIN_Y_METERS = -0.56
UPPER_BODY_HALF_WIDTH_METERS = 0.23  # includes the shoulders and excludes the forearms
CHEST_FRONT_Z_METERS = -0.06
CHEST_UPPER_RAMP_Y_METERS = (NECK_BASE_Y_METERS, -0.45)
CHEST_LOWER_RAMP_Y_METERS = (0.1, -0.1)
FOOT_RAMP_Y_METERS = (0.76, 0.82)


def compute_face_weight(y: np.ndarray) -> np.ndarray:
    """Return 1 where `y` is between the brows and the neck's base, falling to 0 on the forehead and the chest."""
    return smoothstep(*FACE_LOWER_RAMP_Y_METERS, y) * smoothstep(*FACE_UPPER_RAMP_Y_METERS, y)


def compute_shoulder_weight(points: np.ndarray) -> np.ndarray:
    """Return (...) weights of (..., 3) template `points`: 1 on top of the shoulders and 0 away from them."""
    x, y = np.abs(points[..., 0]), points[..., 1]
    x_weight = smoothstep(*SHOULDER_INNER_RAMP_X_METERS, x) * smoothstep(*SHOULDER_OUTER_RAMP_X_METERS, x)
    return x_weight * smoothstep(*SHOULDER_RAMP_Y_METERS, y) * (y > SHOULDER_MIN_Y_METERS)


def compute_chest_protrusion(points: np.ndarray) -> np.ndarray:
    """Return the (...) meters from `CHEST_FRONT_Z_METERS` forward to (..., 3) `points`, faded at the neck and hips."""
    y, z = points[..., 1], points[..., 2]
    protrusion = np.maximum(CHEST_FRONT_Z_METERS - z, 0)
    return protrusion * smoothstep(*CHEST_UPPER_RAMP_Y_METERS, y) * smoothstep(*CHEST_LOWER_RAMP_Y_METERS, y)


def compute_jawline_distance(points: np.ndarray) -> np.ndarray:
    """Return the (..., 1) vertical distance in meters of (..., 3) `points` from the jawline, positive below it."""
    return points[..., 1:2] - np.interp(points[..., 2:], JAWLINE_Z_METERS, JAWLINE_Y_METERS)


def compute_hairline_distance(points: np.ndarray) -> np.ndarray:
    """Return the (...) vertical distance in meters of (..., 3) `points` from the hairline, positive on the scalp."""
    x, y, z = np.moveaxis(points, -1, 0)
    azimuth_degrees = np.degrees(np.arctan2(np.abs(x), CRANIUM_CENTER_Z_METERS - z))
    return np.interp(azimuth_degrees, HAIRLINE_AZIMUTH_DEGREES, HAIRLINE_Y_METERS) - y
