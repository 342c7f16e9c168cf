"""Shape fitting of the unclothed body."""

import numpy as np

from odpg_video.avatar.analysis.girth_estimation import estimate_girths
from odpg_video.avatar.analysis.parsed_person import ParsedPerson
from odpg_video.avatar.analysis.silhouette_fitting import (
    fit_silhouette,
    measure_silhouette_offsets,
)
from odpg_video.avatar.body.head_fitting import fit_head
from odpg_video.avatar.geometry.girth import Section, apply_girths
from odpg_video.avatar.geometry.mesh import Mesh
from odpg_video.avatar.geometry.skinning import HAND_BONES, get_rest_pose
from odpg_video.avatar.geometry.template_landmarks import (
    CROTCH_Y_METERS,
    FOOT_RAMP_Y_METERS,
    SHOULDER_HALF_WIDTH_METERS,
    SHOULDER_RAMP_Y_METERS,
    UPPER_BODY_HALF_WIDTH_METERS,
    compute_chest_protrusion,
    compute_face_weight,
    compute_jawline_distance,
    compute_shoulder_weight,
)
from odpg_video.avatar.geometry.template_maps import load_body_mesh
from odpg_video.avatar.geometry.uv_charts import Chart
from odpg_video.labels import CLOTHING_LABELS, SemanticLabel
from odpg_video.utils.numeric import smoothstep

CHEST_FLATTENING_FRACTION = 0.3
HAND_SIZE_PER_FOREARM_GIRTH = 0.25  # relative change of the hand's size

# Shoulder height.
SHOULDER_EASE_METERS = 0.004
DEFAULT_SHOULDER_DROP_METERS = 0.012  # below the template's shoulders
MAX_SHOULDER_DROP_METERS = 0.025
MIN_SHOULDER_SAMPLE_WEIGHT = 0.8
SHOULDER_SAMPLE_COUNT_THRESHOLD = 3

# Bounds of the offsets in silhouette fitting, for the regions that the girths do not describe.
SILHOUETTE_OFFSET_RANGE_METERS = (-0.018, 0.028)
FOOT_OFFSET_SCALE = 0.4
MAX_NECK_NARROWING_METERS = 0.012
BELOW_JAW_RAMP_METERS = (0, 0.025)  # distance below the jawline
MAX_LEG_OFFSET_METERS = 0.005  # for the shape of the calves; more would turn pose errors into bulges


def fit_body(parsed_person: ParsedPerson) -> Mesh:
    """Return the body mesh, with the person's girths, head, shoulders and feet."""
    girths = estimate_girths(parsed_person.girth_measurements)
    mesh = _scale_hands(apply_girths(load_body_mesh(), girths), HAND_SIZE_PER_FOREARM_GIRTH * girths[Section.FOREARM])
    mesh = _flatten_chest(fit_head(parsed_person, mesh))
    mesh = _fit_shoulder_height(parsed_person, mesh)

    x, y, _ = mesh.template_vertices.T
    offset_scale = (1 - compute_face_weight(y)) * smoothstep(*SHOULDER_RAMP_Y_METERS, y)
    offset_scale *= smoothstep(UPPER_BODY_HALF_WIDTH_METERS, SHOULDER_HALF_WIDTH_METERS, np.abs(x))
    offset_scale += FOOT_OFFSET_SCALE * smoothstep(*FOOT_RAMP_Y_METERS, y)
    body_mask = np.isin(parsed_person.labels, (SemanticLabel.SKIN, SemanticLabel.SHOES))
    min_offsets, max_offsets = np.outer(SILHOUETTE_OFFSET_RANGE_METERS, offset_scale)
    leg_offsets = MAX_LEG_OFFSET_METERS * (y > CROTCH_Y_METERS)
    min_offsets, max_offsets = np.minimum(min_offsets, -leg_offsets), np.maximum(max_offsets, leg_offsets)
    min_offsets = np.minimum(min_offsets, -MAX_NECK_NARROWING_METERS * _compute_neck_weight(mesh.template_vertices))
    return fit_silhouette(parsed_person, mesh, body_mask, min_offsets, max_offsets)


def _compute_neck_weight(points: np.ndarray) -> np.ndarray:
    """Return (vertex,) weights of (vertex, 3) template `points`: 1 from below the jaw to the top of the chest."""
    below_jaw_weight = smoothstep(*BELOW_JAW_RAMP_METERS, compute_jawline_distance(points)[:, 0])
    upper_body_mask = np.abs(points[:, 0]) < SHOULDER_HALF_WIDTH_METERS
    return below_jaw_weight * upper_body_mask * smoothstep(*SHOULDER_RAMP_Y_METERS, points[:, 1])


def _scale_hands(mesh: Mesh, size_change: float) -> Mesh:
    """Return `mesh` with each hand scaled about its wrist by 1 + `size_change`."""
    wrist_offsets = mesh.vertices[:, None] - get_rest_pose().heads[HAND_BONES]
    return mesh.displace_vertices(size_change * (mesh.weights[:, HAND_BONES, None] * wrist_offsets).sum(1))


def _flatten_chest(mesh: Mesh) -> Mesh:
    """Return `mesh` with a flatter chest.

    A frontal image does not constrain depth, and the template's chest is convex enough to distort prints on a shirt.
    """
    torso_mask = mesh.compute_vertex_charts() == Chart.TORSO
    z_shifts = CHEST_FLATTENING_FRACTION * compute_chest_protrusion(mesh.template_vertices) * torso_mask
    return mesh.displace_vertices(z_shifts[:, None] * (0, 0, 1))


def _fit_shoulder_height(parsed_person: ParsedPerson, mesh: Mesh) -> Mesh:
    """Return `mesh` with its shoulders lowered to lie inside the silhouette of the clothing and skin.

    Both shoulders move by the same distance, because hair often occludes one.
    """
    shoulder_weight = compute_shoulder_weight(mesh.template_vertices)
    person_mask = np.isin(parsed_person.labels, (*CLOTHING_LABELS, SemanticLabel.SKIN))
    offsets, confidence = measure_silhouette_offsets(parsed_person, mesh, person_mask)
    samples = offsets[(confidence > 0) & (shoulder_weight > MIN_SHOULDER_SAMPLE_WEIGHT)]
    has_enough_samples = len(samples) > SHOULDER_SAMPLE_COUNT_THRESHOLD
    y_shift = SHOULDER_EASE_METERS - np.median(samples) if has_enough_samples else DEFAULT_SHOULDER_DROP_METERS
    return mesh.displace_vertices(np.clip(y_shift, 0, MAX_SHOULDER_DROP_METERS) * shoulder_weight[:, None] * (0, 1, 0))
