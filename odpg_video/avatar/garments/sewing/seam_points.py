"""Points on the template's left side, from which seams are placed with `DressForm.to_form_space`."""

import numpy as np

from odpg_video.avatar.geometry.template_landmarks import ANKLE_Y_METERS, WAISTBAND_Y_METERS

# From the neck outward.
SHOULDER_LINE_METERS = np.array(
    [(0.062, -0.524, -0.002), (0.11, -0.51, 0), (0.145, -0.499, -0.004), (0.172, -0.486, -0.008)]
)
SHOULDER_TIP_METERS = (0.182, -0.479, -0.008)  # the width of the shoulders as an outline shows it
NECK_BASE_METERS = np.array([(0, -0.482, -0.068), (0, -0.532, 0.048)])  # front and back
NECK_TOP_METERS = np.array([(0, -0.535, -0.072), (0, -0.578, 0.04)])
NECK_TOP_SIDE_METERS = (0.058, -0.564, -0.014)
ARMPIT_RANGE_METERS = np.array([(0.16, -0.335, -0.01), (0.15, -0.23, -0.01)])  # the highest and the lowest
CHEST_METERS = (0, -0.31, -0.13)
WAISTBAND_METERS = (0.13, WAISTBAND_Y_METERS, -0.02)
WAISTBAND_RANGE_METERS = np.array([(0.13, -0.17, -0.02), (0.14, -0.085, -0.02)])  # of trousers
HIP_METERS = (0.17, 0.05, -0.01)
CROTCH_METERS = (0, 0.122, -0.012)
ANKLE_METERS = (0.17, ANKLE_Y_METERS, 0)
