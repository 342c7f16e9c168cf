"""Assembly of the skin and head textures of the fitted body."""

from dataclasses import replace

import numpy as np

from odpg_video.avatar.analysis.parsed_person import ParsedPerson
from odpg_video.avatar.body.head_texture import bake_head_texture, extract_head_observation
from odpg_video.avatar.body.skin_texture import (
    SkinObservation,
    bake_skin_texture,
    compute_feathered_mask,
    estimate_skin_tone,
)
from odpg_video.avatar.geometry.mesh import Mesh
from odpg_video.avatar.geometry.template_landmarks import (
    ARM_LENGTH_METERS,
    MOUTH_Y_METERS,
    NECK_BASE_Y_METERS,
)
from odpg_video.avatar.geometry.texture_projection import (
    DETAIL_SCALE_METERS,
    ChartProjection,
    ChartTexture,
    TexturedMesh,
)
from odpg_video.avatar.geometry.uv_charts import ARM_CHARTS, LEG_CHARTS, Chart
from odpg_video.avatar.hair.matting import find_hair_region
from odpg_video.imaging.filters import dilate_mask, fill_nearest
from odpg_video.labels import SemanticLabel
from odpg_video.utils.numeric import smoothstep

SKIN_FEATHER_METERS = 0.012
# Excludes watches and bracelets, and the fingers, which do not align with the template's.
MAX_OBSERVED_ARM_DISTANCE_METERS = ARM_LENGTH_METERS - 0.06
# Joins the chest to the neck, which is synthetic.
BELOW_NECK_RAMP_Y_METERS = (NECK_BASE_Y_METERS + 0.02, NECK_BASE_Y_METERS + 0.07)
MIN_UPPER_FACE_CONFIDENCE_FRACTION = 0.15


def bake_body_texture(parsed_person: ParsedPerson, mesh: Mesh) -> TexturedMesh:
    """Return the fitted body `mesh` with a texture for every chart except `FOOT_CHARTS`."""
    projections = {projection.chart: _pad_projection(projection) for projection in parsed_person.project_charts(mesh)}
    skin_mask = compute_feathered_mask(parsed_person, (SemanticLabel.SKIN,), SKIN_FEATHER_METERS)
    observations = {}
    for chart in (Chart.TORSO, *ARM_CHARTS, *LEG_CHARTS):
        projection = projections[chart]
        non_hand_mask = (chart not in ARM_CHARTS) | (projection.axial_distance < MAX_OBSERVED_ARM_DISTANCE_METERS)
        visible_mask = parsed_person.compute_visible_mask(projection) & non_hand_mask
        observation = SkinObservation.from_projection(parsed_person, projection, skin_mask, visible_mask)
        below_neck_weight = smoothstep(*BELOW_NECK_RAMP_Y_METERS, projection.template_positions[..., 1])
        observations[chart] = replace(observation, confidence=observation.confidence * below_neck_weight)
    head_observation = extract_head_observation(parsed_person, mesh, projections[Chart.HEAD])

    # Estimate the tone from above the mouth if possible, because a beard and the chin's shadow are darker than an arm.
    head_projection = head_observation.projection
    face_confidence = head_observation.confidence * head_projection.sample_bicubic(skin_mask)
    upper_face_confidence = face_confidence * (head_projection.template_positions[..., 1] < MOUTH_Y_METERS)
    if upper_face_confidence.sum() > MIN_UPPER_FACE_CONFIDENCE_FRACTION * face_confidence.sum():
        face_confidence = upper_face_confidence
    face_observation = SkinObservation(head_projection, head_observation.color, face_confidence)
    tone = estimate_skin_tone([face_observation, *(observations[chart] for chart in (Chart.TORSO, *ARM_CHARTS))])
    leg_tone = estimate_skin_tone([observations[chart] for chart in LEG_CHARTS], tone)

    hair_region = find_hair_region(parsed_person, mesh)
    strand_texture = hair_region.strand_texture if hair_region else None
    head_color, hair_weight = bake_head_texture(parsed_person, head_observation, tone, strand_texture)
    head_labels = np.where(hair_weight > 0.5, SemanticLabel.HAIR, SemanticLabel.SKIN)
    textures = {Chart.HEAD: _make_opaque_texture(head_color, head_labels, head_observation.confidence > 0.5)}
    for chart, observation in observations.items():
        color = bake_skin_texture(observation, leg_tone if chart in LEG_CHARTS else tone)
        textures[chart] = _make_opaque_texture(color, SemanticLabel.SKIN, observation.confidence > 0.5)
    return parsed_person.build_textured_mesh(mesh, textures)


def _pad_projection(projection: ChartProjection) -> ChartProjection:
    """Return `projection` extended by `DETAIL_SCALE_METERS`, so that chart seams are not visibility boundaries."""
    maps = np.dstack([projection.template_positions, projection.pixel_coordinates, projection.normal])
    maps = fill_nearest(maps, projection.coverage_mask)
    template_positions, pixel_coordinates, normal = map(np.ascontiguousarray, np.split(maps, [3, 5], -1))
    coverage_mask = dilate_mask(projection.coverage_mask, DETAIL_SCALE_METERS * projection.texels_per_meter)
    return ChartProjection(
        projection.chart, projection.texels_per_meter, coverage_mask, template_positions, pixel_coordinates, normal
    )


def _make_opaque_texture(
    color: np.ndarray, labels: np.ndarray | SemanticLabel, observed_mask: np.ndarray
) -> ChartTexture:
    shape = observed_mask.shape
    return ChartTexture(
        color.astype(np.float32), np.ones(shape, np.float32), np.full(shape, labels, np.uint8), observed_mask
    )
