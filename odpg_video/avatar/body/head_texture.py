"""The head's texture: the face from the person image, blended into synthetic skin on the sides and the neck."""

from dataclasses import dataclass, replace

import numpy as np

from odpg_video.avatar.analysis.parsed_person import ParsedPerson
from odpg_video.avatar.body.skin_texture import (
    SkinObservation,
    apply_log_ratio,
    compute_feathered_mask,
    compute_log_ratio,
    limit_log_ratio,
    synthesize_skin_texture,
)
from odpg_video.avatar.geometry.mesh import Mesh
from odpg_video.avatar.geometry.rasterizer import interpolate_vertex_attributes, rasterize_mesh
from odpg_video.avatar.geometry.template_landmarks import (
    CHIN_Y_METERS,
    NECK_BASE_Y_METERS,
    compute_hairline_distance,
    compute_jawline_distance,
)
from odpg_video.avatar.geometry.template_maps import load_skin_detail_maps
from odpg_video.avatar.geometry.texture_projection import ChartProjection
from odpg_video.avatar.geometry.uv_charts import Chart
from odpg_video.avatar.hair.strand_texture import StrandTexture
from odpg_video.imaging.filters import blur_image
from odpg_video.imaging.inpainting import blur_downsampled
from odpg_video.imaging.skin_tint import SKIN_SHADING_EXPONENTS
from odpg_video.labels import SemanticLabel
from odpg_video.utils.numeric import smoothstep

# The features: the eyes and the forehead above them, and the nose and the mouth. Ramps are in template space.
UPPER_FACE_RAMP_Y_METERS = (-0.612, -0.628)
UPPER_FACE_RAMP_X_METERS = (0.068, 0.056)
NOSE_AND_MOUTH_RAMP_X_METERS = (0.038, 0.026)
MOUTH_RAMP_Y_METERS = (-0.558, -0.572)
FEATURE_RAMP_Z_METERS = (-0.08, -0.1)

# Beard detection. Samples are centered at (x, y) in template space.
CHIN_SAMPLE_METERS = (0.008, CHIN_Y_METERS - 0.006)
CHEEK_SAMPLE_METERS = (0.035, -0.628)
BEARD_SAMPLE_RADIUS_METERS = 0.011
BEARD_LOG_LIGHTNESS_RAMP = (-0.35, -0.55)  # of the chin over the cheeks
BEARD_RAMP_Z_METERS = (-0.04, -0.07)

# The jaw's shadow on the neck.
JAW_SHADOW_STRENGTH = 0.3
JAW_SHADOW_UPPER_RAMP_METERS = (-0.008, 0.008)  # distance below the jawline
JAW_SHADOW_LOWER_RAMP_METERS = (0.095, 0.015)
JAW_SHADOW_RAMP_Z_METERS = (0.01, -0.05)
JAW_SHADOW_RAMP_Y_METERS = (NECK_BASE_Y_METERS + 0.015, CHIN_Y_METERS)  # 0 at the boundary with the torso's chart


@dataclass(frozen=True)
class FaceObservationParameters:
    """Tuned values of `extract_head_observation`. A `*_ramp` holds the edges of a `smoothstep`."""

    max_visibility_error_meters: float = 0.02  # from a texel to the nearest surface at its pixel
    foreground_feather_meters: float = 0.003
    skin_feather_meters: float = 0.01  # excludes the shadow of adjacent hair
    cheek_facing_ramp: tuple[float, float] = (-0.3, -0.7)  # the normal's z
    feature_facing_ramp: tuple[float, float] = (0.1, -0.3)
    jawline_ramp_meters: tuple[float, float] = (0.002, -0.012)  # distance below the jawline
    normal_sigma_meters: float = 0.005
    far_side_difference_ramp: tuple[float, float] = (0.25, 0.5)  # the normal's z, minus that of the mirrored texel
    far_side_facing_ramp: tuple[float, float] = (-0.65, -0.4)
    sigma_meters: float = 0.0015


@dataclass(frozen=True)
class HeadTextureParameters:
    """Tuned values of `bake_head_texture`. A `*_ramp` holds the edges of a `smoothstep`."""

    mirror_sigma_meters: float = 0.006
    mirror_confidence_ramp: tuple[float, float] = (0.5, 0.1)
    # Removal of one-sided lighting and shadows.
    asymmetry_sigma_meters: float = 0.003
    asymmetry_ramp_x_meters: tuple[float, float] = (0.008, 0.032)
    max_asymmetry_removal: float = 0.85
    # Extrapolation of the face's color to the sides of the head and the neck.
    skin_log_lightness_ramp: tuple[float, float] = (-0.9, -0.5)  # excludes brows, glasses and hair
    extrapolation_sigma_meters: float = 0.011
    extrapolation_prior_weight: float = 0.12  # of the skin tone
    extrapolation_log_limits: tuple[float, float] = (0.35, 0.15)  # (lightness, chroma)
    # The scalp.
    hairline_noise_meters: float = 0.0015
    hairline_ramp_meters: tuple[float, float] = (-0.004, 0.009)
    observed_hair_ramp_meters: tuple[float, float] = (-0.02, -0.005)  # distance above the hairline
    bald_ramp_meters: tuple[float, float] = (-0.008, -0.03)
    bangs_ramp_y_meters: tuple[float, float] = (-0.655, -0.675)
    hair_facing_ramp: tuple[float, float] = (0.1, -0.1)  # the normal's z
    scalp_lightness_offset: float = -0.2


FACE_OBSERVATION = FaceObservationParameters()
HEAD_TEXTURE = HeadTextureParameters()


def extract_head_observation(parsed_person: ParsedPerson, mesh: Mesh, projection: ChartProjection) -> SkinObservation:
    """Return the observation of the face.

    The neck is excluded: in the image it has collars, necklaces, hair and the jaw's shadow for one head pose.
    """
    params = FACE_OBSERVATION
    positions = projection.template_positions
    points = parsed_person.skin_mesh(mesh)
    faces = mesh.faces[mesh.charts == Chart.HEAD]
    pix_to_face = rasterize_mesh(points, faces, *parsed_person.detection.size).pix_to_face
    nearest_positions = interpolate_vertex_attributes(pix_to_face, points, faces, mesh.template_vertices)
    position_error = np.linalg.norm(projection.sample_bicubic(nearest_positions) - positions, axis=2)

    def compute_confidence(labels: tuple[SemanticLabel, ...], feather: float, ramp: tuple[float, float]) -> np.ndarray:
        label_weight = projection.sample_bicubic(compute_feathered_mask(parsed_person, labels, feather)).clip(0, 1)
        return label_weight * smoothstep(*ramp, projection.normal[..., 2])

    # The features accept every foreground label, because glasses and beards are labeled inconsistently.
    foreground_labels = tuple(set(SemanticLabel) - {SemanticLabel.BACKGROUND})
    feature_confidence = _compute_feature_weight(positions) * compute_confidence(
        foreground_labels, params.foreground_feather_meters, params.feature_facing_ramp
    )
    cheek_confidence = compute_confidence((SemanticLabel.SKIN,), params.skin_feather_meters, params.cheek_facing_ramp)
    albedo = parsed_person.sample_albedo(projection, SemanticLabel.SKIN)
    # A beard extends to the face's outline, where a cheek would fade to synthetic skin.
    beard_confidence = compute_beard_weight(albedo, positions) * compute_confidence(
        (SemanticLabel.SKIN, SemanticLabel.HAIR), params.foreground_feather_meters, params.feature_facing_ramp
    )
    confidence = np.maximum.reduce([feature_confidence, cheek_confidence, beard_confidence])
    confidence *= position_error < params.max_visibility_error_meters
    confidence *= smoothstep(*params.jawline_ramp_meters, compute_jawline_distance(positions)[..., 0])
    confidence *= 1 - load_skin_detail_maps(projection).ear_mask[..., 0]
    # On a turned head, the far side is foreshortened, and the mirror image of the near side has more detail.
    normal_z = blur_downsampled(projection.normal[..., 2], params.normal_sigma_meters * projection.texels_per_meter)
    far_side_weight = smoothstep(*params.far_side_difference_ramp, normal_z - normal_z[:, ::-1])
    confidence *= 1 - far_side_weight * smoothstep(*params.far_side_facing_ramp, normal_z) * confidence[:, ::-1]
    confidence = blur_image(confidence, params.sigma_meters * projection.texels_per_meter)
    return SkinObservation(projection, albedo, confidence)


def bake_head_texture(
    parsed_person: ParsedPerson, observation: SkinObservation, tone: np.ndarray, strand_texture: StrandTexture | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (H, W, 3) color of the head chart, and the (H, W) fraction of each texel that is hair.

    `strand_texture` is None for a bald head.
    """
    params = HEAD_TEXTURE
    projection = observation.projection
    positions = projection.template_positions
    hair_probability_map = parsed_person.class_probabilities[..., SemanticLabel.HAIR].copy()
    hair_probability = projection.sample_bicubic(hair_probability_map).clip(0, 1)
    hairline_distance = compute_hairline_distance(positions)
    if strand_texture is None:
        # Stubble is observed only above the forehead, where it would appear as a patch.
        confidence = observation.confidence * smoothstep(*params.bald_ramp_meters, hairline_distance)
        texture = blend_face_into_skin(replace(observation, confidence=confidence), tone, hair_probability)
        return texture, np.zeros_like(hair_probability)
    texture = blend_face_into_skin(observation, tone, hair_probability)

    # Long hair moves relative to the cheeks and the neck, so only hair on the scalp and the forehead is copied.
    observed_hair_weight = hair_probability * smoothstep(*params.hair_facing_ramp, projection.normal[..., 2])
    observed_hair_weight *= np.maximum(
        smoothstep(*params.observed_hair_ramp_meters, hairline_distance),
        smoothstep(*params.bangs_ramp_y_meters, positions[..., 1]),
    )
    hairline_noise = params.hairline_noise_meters * strand_texture.sample_noise(positions)
    scalp_weight = smoothstep(*params.hairline_ramp_meters, hairline_distance + hairline_noise)
    hair_weight = np.maximum(scalp_weight * (1 - observation.confidence), observed_hair_weight)
    # Hair is rendered without lighting, so it uses the image's color instead of the albedo.
    image_color = projection.sample_bicubic(parsed_person.image) / np.float32(255)
    hair_color = strand_texture.sample_color(positions, params.scalp_lightness_offset)
    hair_color += observation.confidence[..., None] * (image_color - hair_color)
    return texture + hair_weight[..., None] * (hair_color - texture), hair_weight


def blend_face_into_skin(observation: SkinObservation, tone: np.ndarray, hair_probability: np.ndarray) -> np.ndarray:
    """Return the (H, W, 3) skin of the head chart: `observation`, fading to synthetic skin of the (3,) `tone`.

    Where one side of the face is unobserved, it is the mirror image of the other, except for (H, W) `hair_probability`.
    """
    params = HEAD_TEXTURE
    projection = observation.projection
    positions = projection.template_positions
    confidence = observation.confidence
    skin_weight = confidence * (1 - hair_probability)

    def blur_log_ratio(weight: np.ndarray, sigma_meters: float, prior_weight: float) -> np.ndarray:
        sigma = sigma_meters * projection.texels_per_meter
        weighted_sum = blur_downsampled(weight[..., None] * log_ratio, sigma)
        return weighted_sum / (blur_downsampled(weight, sigma)[..., None] + prior_weight)

    # A deviation from the tone on both sides, such as a beard, is albedo. One on a single side is lighting.
    log_ratio = compute_log_ratio(observation.color, tone)
    smooth_ratio = blur_log_ratio(skin_weight, params.asymmetry_sigma_meters, 1e-2)
    mirrored_ratio = smooth_ratio[:, ::-1]
    symmetric_ratio = smooth_ratio.clip(np.minimum(mirrored_ratio, 0), np.maximum(mirrored_ratio, 0))
    removal_weight = params.max_asymmetry_removal * (1 - _compute_feature_weight(positions))
    removal_weight *= smoothstep(*params.asymmetry_ramp_x_meters, np.abs(positions[..., 0]))
    log_ratio -= removal_weight[..., None] * (smooth_ratio - symmetric_ratio)

    local_confidence = blur_downsampled(confidence, params.mirror_sigma_meters * projection.texels_per_meter)
    mirror_weight = (
        skin_weight[:, ::-1] * (1 - confidence) * smoothstep(*params.mirror_confidence_ramp, local_confidence)
    )
    total_weight = confidence + mirror_weight
    log_ratio += (mirror_weight / (total_weight + 1e-6))[..., None] * (log_ratio[:, ::-1] - log_ratio)

    source_weight = (skin_weight + mirror_weight) * smoothstep(*params.skin_log_lightness_ramp, log_ratio.mean(-1))
    extrapolated_ratio = blur_log_ratio(
        source_weight, params.extrapolation_sigma_meters, params.extrapolation_prior_weight
    )
    texture = synthesize_skin_texture(projection, tone) * _compute_jaw_shadow(positions) ** SKIN_SHADING_EXPONENTS
    texture = apply_log_ratio(texture, limit_log_ratio(extrapolated_ratio, params.extrapolation_log_limits))
    return texture + total_weight[..., None] * (apply_log_ratio(tone, log_ratio) - texture)


def _compute_feature_weight(points: np.ndarray) -> np.ndarray:
    """Return (H, W) weights of (H, W, 3) template `points`: 1 on the forehead, the eyes, the nose and the mouth."""
    x, y, z = np.abs(points[..., 0]), points[..., 1], points[..., 2]
    upper_face_weight = smoothstep(*UPPER_FACE_RAMP_Y_METERS, y) * smoothstep(*UPPER_FACE_RAMP_X_METERS, x)
    nose_and_mouth_weight = smoothstep(*NOSE_AND_MOUTH_RAMP_X_METERS, x) * smoothstep(*MOUTH_RAMP_Y_METERS, y)
    return np.maximum(upper_face_weight, nose_and_mouth_weight) * smoothstep(*FEATURE_RAMP_Z_METERS, z)


def compute_beard_weight(albedo: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return (H, W) weights of (H, W, 3) template `points`: 1 on the lower face if the chin has a beard."""
    x, y, z = np.abs(points[..., 0]), points[..., 1], points[..., 2]
    chin_mask, cheek_mask = (
        (np.hypot(x - center_x, y - center_y) < BEARD_SAMPLE_RADIUS_METERS) & (z < BEARD_RAMP_Z_METERS[1])
        for center_x, center_y in (CHIN_SAMPLE_METERS, CHEEK_SAMPLE_METERS)
    )
    chin_color, cheek_color = np.median(albedo[chin_mask], 0), np.median(albedo[cheek_mask], 0)
    beard_weight = smoothstep(*BEARD_LOG_LIGHTNESS_RAMP, compute_log_ratio(chin_color, cheek_color).mean())
    return beard_weight * smoothstep(*BEARD_RAMP_Z_METERS, z) * (1 - smoothstep(*UPPER_FACE_RAMP_Y_METERS, y))


def _compute_jaw_shadow(points: np.ndarray) -> np.ndarray:
    """Return the (H, W, 1) gain at (H, W, 3) template `points` of the neck shadow that makes the jawline visible."""
    jawline_distance = compute_jawline_distance(points)
    upper_falloff = smoothstep(*JAW_SHADOW_UPPER_RAMP_METERS, jawline_distance)
    lower_falloff = smoothstep(*JAW_SHADOW_LOWER_RAMP_METERS, jawline_distance)
    lower_falloff *= smoothstep(*JAW_SHADOW_RAMP_Y_METERS, points[..., 1:2])
    front_weight = smoothstep(*JAW_SHADOW_RAMP_Z_METERS, points[..., 2:])
    return 1 - JAW_SHADOW_STRENGTH * upper_falloff * lower_falloff * front_weight
