"""Skin textures: synthetic skin in the person's tone, with shading and detail from the person image where visible."""

from dataclasses import dataclass

import cv2
import numpy as np

from odpg_video.avatar.analysis.parsed_person import ParsedPerson
from odpg_video.avatar.body.skin_outliers import classify_skin_texels
from odpg_video.avatar.geometry.template_maps import load_skin_detail_maps
from odpg_video.avatar.geometry.texture_projection import DETAIL_SCALE_METERS, ChartProjection
from odpg_video.imaging.filters import blur_image, extrapolate_values
from odpg_video.imaging.inpainting import blur_downsampled
from odpg_video.imaging.skin_tint import SKIN_SHADING_EXPONENTS
from odpg_video.labels import SemanticLabel
from odpg_video.utils.numeric import smoothstep

# Observation confidence.
FACING_RAMP_NORMAL_Z = (-0.25, -0.6)
VISIBILITY_SIGMA_METERS = 0.2 * DETAIL_SCALE_METERS
MASK_EDGE_PIXELS = 1.5  # the boundary of a label, where it is mixed with adjacent labels

# Skin tone estimation.
DEFAULT_SKIN_COLOR = (0.76, 0.59, 0.49)
MIN_TONE_CONFIDENCE = 0.9
MIN_TONE_TEXEL_COUNT = 30
TONE_QUANTILE_RANGE = (0.45, 0.85)  # of lightness; excludes shadows, brows and glasses below, and highlights above
PRIOR_TONE_AREA_SQUARE_METERS = 0.006  # the observed area that has the same weight as the prior tone

# Skin synthesis.
REDNESS_TINT = np.array([0.985, 0.9, 0.89], np.float32)
EAR_REDNESS = 0.6
SKIN_NOISE_OCTAVES = ((0.03, 0.7), (0.009, 0.5), (0.0025, 0.6))  # (cell size in meters, amplitude)
REDNESS_NOISE_AMPLITUDE = 0.1
GAIN_NOISE_AMPLITUDE = 0.012
PALM_COLOR = np.array([0.86, 0.66, 0.58], np.float32)
PALM_LIGHTNESS_EXPONENT = 0.55  # palm lightness varies less between people than the skin tone does
MIN_PALM_GAIN = 1.02  # relative to the skin tone with `REDNESS_TINT`
PALM_BLEND_WEIGHT = 0.75

# The log ratio of observed skin to the tone, as low-frequency lighting plus detail.
MIN_LIGHTING_CONFIDENCE = 0.6
LIGHTING_SIGMA_DETAIL_SCALES = 1.5
OBSERVED_DENSITY_RAMP = (0, 0.6)
COLOR_RATIO_OFFSET = 0.02  # added to the numerator and the denominator, to bound ratios of dark colors
LIGHTING_RETENTION = 0.5  # the fraction that stays in the texture, where it moves with the limb
LIGHTING_LOG_LIMITS = (0.3, 0.1)  # (lightness, chroma)
DETAIL_LOG_LIMITS = (0.045, 0.01)


@dataclass(frozen=True)
class SkinObservation:
    """The skin colors of one chart, sampled from the person image."""

    projection: ChartProjection
    color: np.ndarray  # (H, W, 3) albedo
    confidence: np.ndarray  # (H, W) 0 to 1; low at grazing angles, label boundaries and occlusion boundaries

    @classmethod
    def from_projection(
        cls, parsed_person: ParsedPerson, projection: ChartProjection, skin_mask: np.ndarray, visible_mask: np.ndarray
    ) -> SkinObservation:
        """Sample the person image at the texels of `projection`.

        `skin_mask` is in image space, from `compute_feathered_mask`. (H, W) `visible_mask` marks unoccluded texels.
        """
        facing_weight = smoothstep(*FACING_RAMP_NORMAL_Z, projection.normal[..., 2])
        confidence = projection.sample_bicubic(skin_mask).clip(0, 1) * facing_weight
        confidence *= smoothstep(
            0.5, 1, blur_image(visible_mask, VISIBILITY_SIGMA_METERS * projection.texels_per_meter)
        )
        albedo = parsed_person.sample_albedo(projection, SemanticLabel.SKIN)
        return cls(projection, albedo, confidence.astype(np.float32))

    @property
    def confident_colors(self) -> np.ndarray:
        """(texel, 3) colors whose confidence exceeds `MIN_TONE_CONFIDENCE`."""
        return self.color[self.confidence > MIN_TONE_CONFIDENCE]


def compute_feathered_mask(
    parsed_person: ParsedPerson, labels: tuple[SemanticLabel, ...], feather_meters: float
) -> np.ndarray:
    """Return an (H, W) image-space mask that is 0 at the boundary of `labels` and 1 from `feather_meters` inside it.

    The feathering excludes the shadow that a cuff or a collar casts on adjacent skin.
    """
    edge_distance = cv2.distanceTransform(np.isin(parsed_person.labels, labels).astype(np.uint8), cv2.DIST_L2, 3)
    return smoothstep(MASK_EDGE_PIXELS, MASK_EDGE_PIXELS + parsed_person.to_pixels(feather_meters), edge_distance)


def estimate_skin_tone(observations: list[SkinObservation], prior_tone: np.ndarray | None = None) -> np.ndarray:
    """Return the (3,) trimmed mean of the confident colors, blended with `prior_tone` if the observed area is small."""
    colors = np.concatenate([observation.confident_colors for observation in observations])
    if len(colors) < MIN_TONE_TEXEL_COUNT:
        return np.array(DEFAULT_SKIN_COLOR, np.float32) if prior_tone is None else prior_tone
    sorted_colors = colors[np.argsort(colors.sum(1))]
    start, stop = (int(quantile * len(colors)) for quantile in TONE_QUANTILE_RANGE)
    tone = sorted_colors[start:stop].mean(0)
    area = len(colors) / observations[0].projection.texels_per_meter ** 2
    observed_weight = area / (area + PRIOR_TONE_AREA_SQUARE_METERS)
    return tone if prior_tone is None else prior_tone + observed_weight * (tone - prior_tone)


def synthesize_skin_texture(projection: ChartProjection, tone: np.ndarray) -> np.ndarray:
    """Return an (H, W, 3) texture of the (3,) `tone`, with the template's detail maps and low-amplitude noise."""
    detail_maps = load_skin_detail_maps(projection)
    height, width = projection.coverage_mask.shape
    noise = np.zeros((height, width, 2), np.float32)  # one channel for redness and one for gain
    rng = np.random.default_rng(int(projection.chart))
    for cell_size, amplitude in SKIN_NOISE_OCTAVES:
        grid_shape = [max(round(side / projection.texels_per_meter / cell_size), 2) for side in (height, width)]
        noise += amplitude * cv2.resize(rng.standard_normal((*grid_shape, 2), np.float32), (width, height))
    redness = detail_maps.redness + EAR_REDNESS * detail_maps.ear_mask + REDNESS_NOISE_AMPLITUDE * noise[..., :1]
    color = tone * (1 + redness * (REDNESS_TINT - 1))
    palm_color = np.maximum(
        PALM_COLOR * (tone.sum() / PALM_COLOR.sum()) ** PALM_LIGHTNESS_EXPONENT, MIN_PALM_GAIN * tone * REDNESS_TINT
    )
    color += PALM_BLEND_WEIGHT * detail_maps.palm_mask * (palm_color - color)
    gain = detail_maps.occlusion_gain + GAIN_NOISE_AMPLITUDE * noise[..., 1:]
    return (color * gain**SKIN_SHADING_EXPONENTS).astype(np.float32)


def compute_log_ratio(color: np.ndarray, reference_color: np.ndarray) -> np.ndarray:
    """Return the logarithm of (..., 3) `color` over `reference_color`, both offset by `COLOR_RATIO_OFFSET`."""
    return np.log((np.maximum(color, 0) + COLOR_RATIO_OFFSET) / (reference_color + COLOR_RATIO_OFFSET))


def apply_log_ratio(reference_color: np.ndarray, log_ratio: np.ndarray) -> np.ndarray:
    """Return the (..., 3) color whose `compute_log_ratio` with `reference_color` is `log_ratio`."""
    return (reference_color + COLOR_RATIO_OFFSET) * np.exp(log_ratio) - COLOR_RATIO_OFFSET


def limit_log_ratio(log_ratio: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    """Return (..., 3) `log_ratio` with its lightness and its chroma softly clamped to the two `limits`.

    Chroma is the deviation from the tint that a shadow of the same lightness has on skin.
    """
    lightness = log_ratio.mean(-1, keepdims=True)
    chroma = log_ratio - lightness * SKIN_SHADING_EXPONENTS
    lightness_limit, chroma_limit = limits
    shading = lightness_limit * np.tanh(lightness / lightness_limit) * SKIN_SHADING_EXPONENTS
    return shading + chroma_limit * np.tanh(chroma / chroma_limit)


def bake_skin_texture(observation: SkinObservation, tone: np.ndarray) -> np.ndarray:
    """Return (H, W, 3) synthetic skin of the (3,) `tone`, with the shading, detail and tattoos of `observation`.

    Shading and detail have a bounded contrast, so an occluder that is not detected leaves only a faint mark.
    """
    projection = observation.projection
    texture = synthesize_skin_texture(projection, tone)
    detail_scale = DETAIL_SCALE_METERS * projection.texels_per_meter
    confident_mask = observation.confidence > MIN_LIGHTING_CONFIDENCE
    if confident_mask.sum() < detail_scale**2:
        return texture
    log_ratio = compute_log_ratio(observation.color, tone)
    skin_weight, tattoo_weight = classify_skin_texels(log_ratio, confident_mask, projection)
    inlier_mask = confident_mask & (skin_weight > 0.5)
    if not inlier_mask.any():
        return texture
    sigma = LIGHTING_SIGMA_DETAIL_SCALES * detail_scale
    lighting = extrapolate_values(log_ratio, inlier_mask, sigma)
    proximity_weight = smoothstep(*OBSERVED_DENSITY_RAMP, blur_downsampled(inlier_mask, sigma))[..., None]
    detail = log_ratio - lighting
    detail = skin_weight[..., None] * limit_log_ratio(detail, DETAIL_LOG_LIMITS) + tattoo_weight[..., None] * detail
    retained_lighting = LIGHTING_RETENTION * proximity_weight * limit_log_ratio(lighting, LIGHTING_LOG_LIMITS)
    return apply_log_ratio(texture, retained_lighting + observation.confidence[..., None] * detail)
