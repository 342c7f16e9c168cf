"""Sleeves: tubes from the armholes along the arms."""

import numpy as np
from scipy import ndimage

from odpg_video.avatar.cloth.draping import SKIN_CLEARANCE_METERS
from odpg_video.avatar.cloth.dress_form import DressForm
from odpg_video.avatar.garments.sewing.curves import (
    build_coons_patch,
    compute_arc_lengths,
    resample_curve,
)
from odpg_video.avatar.garments.sewing.cut import SIDE_SIGNS, ProductImage
from odpg_video.avatar.garments.sewing.outline import SAMPLE_COUNT, Edge, find_edge, find_opening_edge
from odpg_video.avatar.garments.sewing.panels import Panel, build_panel_pair, count_grid_points
from odpg_video.avatar.garments.sewing.sizing import UpperSize
from odpg_video.avatar.garments.sewing.torso import Torso
from odpg_video.avatar.geometry.skinning import FOREARM_BONES, UPPER_ARM_BONES
from odpg_video.avatar.geometry.uv_charts import ARM_CHARTS
from odpg_video.motion.skeleton.vector_math import normalize_vectors
from odpg_video.utils.numeric import smoothstep

MAX_INNER_BULGE_METERS = 0.03  # more is the torso, which the sleeve touches
MIN_WIDTH_METERS = 0.02
INNER_SEARCH_FRACTION = 0.7  # of the way to the outer edge
CUFF_INSET_METERS = 0.002
REACH_FRACTION = 0.9  # of the outer edge's length, which is curved and has slack
SHOULDER_CAP_METERS = 0.012  # of the outer edge, above the shoulder joint
# In arm lengths, flat and on a mannequin. A longer sleeve is meant to reach the wrist; a flat one is often wrinkled.
FULL_LENGTH_RAMPS = {True: (0.7, 0.82), False: (0.88, 0.98)}
BEYOND_WRIST_METERS = 0.035  # in the rest pose; a cuff rides up when the arm is lowered or bent
MIN_UNDERARM_METERS = 0.012
BULGE_SIGMA_SAMPLES = 3
DELTOID_BULGE_METERS = 0.014  # by which the outline of a plain sleeve is convex
DELTOID_BULGE_SLOPE = 0.07  # by its length
EASE_LOFT_FRACTION = 0.5  # of the gap to the arm; without it, a wide sleeve would hang against the arm's upper side
ARM_SECTION_HALF_LENGTH_METERS = 0.015
MIN_SECTION_DISTANCE_METERS = 0.1  # from the shoulder joint; nearer, the arm merges with the torso
MAX_ARC_TO_CHORD_RATIO = 1.06
EASE_LOFT_LENGTH_RAMP = (0.7, 1)  # in arm lengths; a long sleeve is heavy enough to hang against the arm
EASE_LOFT_EXPONENT = 0.7
MIN_ROW_COUNT = 4
CUFF_EASE_METERS = 0.004
OVERSIZE_EASE_METERS = 0.02  # at a short sleeve's opening; a long one has a cuff
MAX_EASE_LOFT_METERS = 0.02
START_AXIAL_DISTANCE_METERS = -0.06  # in the arm's chart


def build_sleeves(product: ProductImage, form: DressForm, torso: Torso, size: UpperSize) -> list[Panel]:
    """Return the panels of both sleeves, which get the same shape and their own pixels."""
    silhouette, scale = product.masks.silhouette, size.meters_per_pixel
    outer_cuffs, inner_cuffs = product.get_points("outer_cuff"), product.get_points("inner_cuff")
    edges = []
    for sign, armhole, outer_cuff, inner_cuff in zip(
        SIDE_SIGNS, torso.armhole_pixels, outer_cuffs, inner_cuffs, strict=True
    ):
        outward = (
            armhole[-1] + outer_cuff - armhole[0] - inner_cuff + (sign * np.linalg.norm(armhole[-1] - armhole[0]), 0)
        )
        outer = find_edge(silhouette, armhole[-1], outer_cuff, outward)
        widths = np.linalg.norm(outer.points - np.linspace(armhole[0], inner_cuff, SAMPLE_COUNT), axis=1)
        inner_range = MIN_WIDTH_METERS / scale - widths * INNER_SEARCH_FRACTION, MAX_INNER_BULGE_METERS / scale
        inner = find_edge(silhouette, armhole[0], inner_cuff, -outward, inner_range)
        cuff_direction = inner_cuff + outer_cuff - armhole[0] - armhole[-1]
        cuff = find_opening_edge(silhouette, inner_cuff, outer_cuff, cuff_direction)
        edges.append((inner, outer, cuff._replace(offsets=cuff.offsets - CUFF_INSET_METERS / scale)))
    # A sleeve that is folded or cropped in the image only looks shorter.
    length = (
        REACH_FRACTION * scale * max(_measure_length(inner, outer) for inner, outer, _ in edges) - SHOULDER_CAP_METERS
    )
    arm_length = np.linalg.norm(form.pose.tails[FOREARM_BONES[0]] - form.pose.heads[UPPER_ARM_BONES[0]])
    full_weight = smoothstep(*FULL_LENGTH_RAMPS[product.garment.attributes.is_flat], length / arm_length)
    length += full_weight * (arm_length + BEYOND_WRIST_METERS - length)
    bulges = np.min([inner.offsets + outer.offsets for inner, outer, _ in edges], 0) * scale
    bulges = ndimage.gaussian_filter1d(bulges, BULGE_SIGMA_SAMPLES)
    radius_ratio = (torso.fit_gain if product.garment.style.fit else np.sqrt(torso.fit_gain)) / (
        np.pi if product.garment.attributes.is_flat else 2
    )
    cuff_radius = radius_ratio * scale * np.linalg.norm(outer_cuffs - inner_cuffs, axis=1).mean()
    min_gap = CUFF_EASE_METERS + OVERSIZE_EASE_METERS * size.oversize_weight * (1 - full_weight)
    puff_radii = (
        np.maximum(bulges - DELTOID_BULGE_METERS - DELTOID_BULGE_SLOPE * length, 0) / 2
    )  # A gathered sleeve never lies flat.

    panels = []
    for side, (inner, outer, cuff) in enumerate(edges):
        limb = 1 - side  # Limbs are listed left first.
        points, lofts = _build_sleeve(form, limb, torso.armhole_points[side], length, cuff_radius, min_gap, puff_radii)
        _, row_count, column_count, _ = points.shape
        first, last = (resample_curve(edge.points, row_count) for edge in (inner, outer))
        pixels = build_coons_patch(torso.armhole_pixels[side], resample_curve(cuff.points, column_count), first, last)
        distances = START_AXIAL_DISTANCE_METERS + compute_arc_lengths(points[0, :, -1])[:, None]
        panels += build_panel_pair(ARM_CHARTS[limb], points, pixels, distances, lofts=lofts)
    return panels


def _measure_length(inner: Edge, outer: Edge) -> float:
    """Return a sleeve's length in pixels. A bend, which moves both edges, adds to it; a puff moves only the outer."""
    chord_length = compute_arc_lengths(outer.chord)[-1]
    bent_length = compute_arc_lengths(outer._replace(offsets=-inner.offsets).points)[-1]
    return float(min(compute_arc_lengths(outer.points)[-1], max(MAX_ARC_TO_CHORD_RATIO * chord_length, bent_length)))


def _build_sleeve(
    form: DressForm,
    limb: int,
    armhole: np.ndarray,
    length: float,
    cuff_radius: float,
    min_gap: float,
    puff_radii: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (front or back, row, column, 3) points of a sleeve from `armhole`, and their (row, 1) lofts."""
    joint = form.pose.heads[UPPER_ARM_BONES[limb]]
    arm = form.pose.tails[FOREARM_BONES[limb]] - joint
    arm_length = np.linalg.norm(arm)
    axis = arm / arm_length

    arm_offsets = form.points[form.select_particles(ARM_CHARTS[limb])] - joint
    distances = np.abs(arm_offsets @ axis - np.clip(length, MIN_SECTION_DISTANCE_METERS, arm_length))
    section = arm_offsets[distances < distances.min() + ARM_SECTION_HALF_LENGTH_METERS]
    section -= np.outer(section @ axis, axis)
    center = (section.min(0) + section.max(0)) / 2
    arm_radius = np.linalg.norm(section - center, axis=1).mean()
    cuff_radius = max(cuff_radius, arm_radius + SKIN_CLEARANCE_METERS + min_gap)

    up = normalize_vectors(np.array([0, -1, 0]) + axis[1] * axis)
    forward = np.cross(up, axis)
    forward *= -np.sign(forward[2])
    angles = np.linspace(0, np.pi, armhole.shape[1])[:, None]
    radial_directions = np.array([-np.cos(angles) * up + sign * np.sin(angles) * forward for sign in (1, -1)])
    cuff_distances = np.maximum(length, (armhole - joint) @ axis + MIN_UNDERARM_METERS)
    cuff = joint + center + cuff_distances[..., None] * axis + cuff_radius * radial_directions
    row_count = count_grid_points(np.linalg.norm(cuff - armhole, axis=-1).mean() + puff_radii.max(), MIN_ROW_COUNT)
    radii = np.interp(np.linspace(0, 1, row_count), np.linspace(0, 1, SAMPLE_COUNT), puff_radii)
    radii[[0, -1]] = 0
    # A puff stands on top of the arm; the torso leaves it no room below.
    top_weights = 1 - np.cos(angles) / 2
    points = (
        np.linspace(armhole, cuff, row_count, axis=1)
        + radii[:, None, None] * (top_weights * radial_directions)[:, None]
    )
    ease_lofts = EASE_LOFT_FRACTION * (cuff_radius - arm_radius - SKIN_CLEARANCE_METERS)
    ease_lofts *= np.interp(length / arm_length, EASE_LOFT_LENGTH_RAMP, (1, 0))
    ease_lofts = np.minimum(ease_lofts, MAX_EASE_LOFT_METERS) * np.linspace(0, 1, row_count) ** EASE_LOFT_EXPONENT
    return points, (radii + ease_lofts)[:, None] * top_weights.T
