"""The lighting model: a soft key light from above and in front, and screen-space occlusion."""

from dataclasses import dataclass

import cv2
import numpy as np

from odpg_video.avatar.geometry.rasterizer import FAR_DEPTH
from odpg_video.avatar.geometry.template_landmarks import HEAD_RAMP_Y_METERS
from odpg_video.imaging.filters import blur_image, blur_masked, erode_mask
from odpg_video.imaging.skin_tint import SKIN_SHADING_RGB_WEIGHTS
from odpg_video.labels import SemanticLabel
from odpg_video.utils.jit import compile_inline, compile_kernel
from odpg_video.utils.numeric import smoothstep

LightDirection = tuple[float, float, float]  # the unit vector toward the light

SKIN_LABEL = int(SemanticLabel.SKIN)
HAIR_LABEL = int(SemanticLabel.HAIR)

# The key light.
LIGHT_ELEVATION_SINE = 0.42
MIN_LIGHT_COSINE = -0.15
CLOTH_DIFFUSE_STRENGTH = 0.33
CLOTH_SHEEN = 0.06  # additive, so that folds show on black cloth
SKIN_DIFFUSE_STRENGTH = 0.34
SKIN_GRAZING_DARKENING = 0.05
SPECULAR_STRENGTH = 0.07
SPECULAR_EXPONENT = 20
SPECULAR_BASELINE = 0.25
HEAD_LIGHTING_REDUCTION = 0.65
AMBIENT_LIGHTING_REDUCTION = 0.45

# Screen-space occlusion.
CONTACT_RADIUS_METERS = 0.045
CREASE_RADIUS_METERS = 0.016
CONTACT_OCCLUSION_BIAS = -0.6  # in units of `CONTACT_RADIUS_METERS`
CONTACT_OCCLUSION_STRENGTH = 0.32
CREASE_OCCLUSION_STRENGTH = 0.36
SELF_SHADOW_STRENGTH = 0.14
# (12, 2) points of a golden-angle spiral in the unit disk.
_CONTACT_TAP_OFFSETS = (
    np.array([(np.cos(2.4 * i), np.sin(2.4 * i)) for i in range(12)]) * np.sqrt(np.arange(1, 13) / 12)[:, None]
)
_CREASE_TAP_OFFSETS = np.array([(1, 0), (0.45, 0.45), (0, 0.8), (-0.45, 0.45)])
_SHADOW_RAY_DISTANCES_METERS = np.linspace(0.04, 0.2, 6)[:, None]
_PENUMBRA_OFFSETS = np.pad(0.2 * _CONTACT_TAP_OFFSETS[6:], ((0, 0), (0, 1)))  # (6, 3) jitter of the ray directions


@dataclass(frozen=True)
class LightEstimationParameters:
    """Tuned values of `estimate_light_direction`."""

    sample_spacing_meters: float = 0.008
    black_level: int = 12  # added to 8-bit intensities before the logarithm
    label_weights: tuple[tuple[SemanticLabel, int], ...] = (
        (SemanticLabel.SKIN, 3),
        (SemanticLabel.UPPER, 1),
        (SemanticLabel.LOWER, 1),
        (SemanticLabel.DRESS, 1),
    )
    mask_sigma_meters: float = 0.03
    normal_scale_meters: float = 0.07  # converts the gradient of the blurred mask to the x of a normal
    local_mean_sigma_meters: float = 0.06
    max_log_contrast: float = 0.4
    slope_gain: int = 7
    max_light_x: float = 0.45


LIGHT_ESTIMATION = LightEstimationParameters()


def estimate_light_direction(image: np.ndarray, labels: np.ndarray, pixels_per_meter: float) -> LightDirection:
    """Estimate the key light from an (H, W, 3) uint8 `image` and its (H, W) `labels`.

    The elevation is fixed. x comes from a regression of the local contrast of skin and clothing on the x of their
    normals, which is approximated from each label's mask.
    """
    params = LIGHT_ESTIMATION
    stride = max(round(params.sample_spacing_meters * pixels_per_meter), 1)
    log_intensity = np.log(image[::stride, ::stride].mean(-1) + params.black_level)
    labels = labels[::stride, ::stride]
    samples_per_meter = pixels_per_meter / stride
    mean_sigma = params.local_mean_sigma_meters * samples_per_meter
    covariance = variance = 0.0
    for label, label_weight in params.label_weights:
        mask = erode_mask(labels == label, 1)
        mask_gradient = np.gradient(blur_image(mask, params.mask_sigma_meters * samples_per_meter), axis=1)
        normal_x = -params.normal_scale_meters * samples_per_meter * mask_gradient * mask
        local_mean = blur_masked(log_intensity, mask, mean_sigma)
        contrast = (log_intensity - local_mean).clip(-params.max_log_contrast, params.max_log_contrast)
        covariance += label_weight * float((contrast * normal_x).sum())
        variance += label_weight * float(np.square(normal_x).sum())
    light_x = params.max_light_x * float(np.tanh(params.slope_gain * covariance / (variance + 1)))
    return light_x, -LIGHT_ELEVATION_SINE, -float(np.sqrt(1 - light_x**2 - LIGHT_ELEVATION_SINE**2))


def compute_skin_lighting_weights(template_y: np.ndarray, ambient_light: np.ndarray) -> np.ndarray:
    """Return the float32 fraction of the lighting that is applied to skin at each `template_y`.

    It is lower on the head, which keeps most of the source image's lighting, and with bright (3,) `ambient_light`.
    """
    region_weight = 1 - HEAD_LIGHTING_REDUCTION * smoothstep(*HEAD_RAMP_Y_METERS, template_y)
    ambient_weight = 1 - AMBIENT_LIGHTING_REDUCTION * ambient_light.mean()
    return (region_weight * ambient_weight).astype(np.float32)


@compile_inline
def compute_lighting(x: float, y: float, z: float, label: int, light: LightDirection) -> tuple[float, float]:
    """Return the diffuse gain and the additive white specular term for the unnormalized normal (`x`, `y`, `z`).

    The gain is 1 on a surface that faces the camera.
    """
    inverse_length = 1 / np.sqrt(x * x + y * y + z * z + 1e-9)
    light_cosine = (x * light[0] + y * light[1] + z * light[2]) * inverse_length
    relative_diffuse = max(light_cosine, MIN_LIGHT_COSINE) + light[2]
    if label != SKIN_LABEL:
        return 1 + CLOTH_DIFFUSE_STRENGTH * relative_diffuse, CLOTH_SHEEN * relative_diffuse * (label != HAIR_LABEL)
    half_vector_cosine = max(light_cosine - z * inverse_length, 0.0) / np.sqrt(2 - 2 * light[2])
    gain = 1 + SKIN_DIFFUSE_STRENGTH * relative_diffuse - SKIN_GRAZING_DARKENING * (1 + z * inverse_length) ** 2
    return gain, SPECULAR_STRENGTH * (half_vector_cosine**SPECULAR_EXPONENT - SPECULAR_BASELINE)


@compile_inline
def compute_channel_gain(gain: float, label: int, channel: int) -> float:
    """Return the diffuse `gain` for one RGB `channel`: tinted on skin, 1 on hair and unchanged otherwise."""
    if label == HAIR_LABEL:
        return 1.0  # Hair keeps the source image's highlights, because its mesh is too coarse to light.
    return 1 - (1 - gain) * SKIN_SHADING_RGB_WEIGHTS[channel] if label == SKIN_LABEL else gain


@compile_kernel
def remove_lighting(
    colors: np.ndarray, normals: np.ndarray, skin_lighting_weights: np.ndarray, label: int, light: LightDirection
) -> np.ndarray:
    """Return the (H, W, 3) albedo from which the fragment shader reproduces `colors` at (H, W, 3) `normals`.

    (H, W) `skin_lighting_weights` come from `compute_skin_lighting_weights` and apply only if `label` is skin.
    """
    albedo = np.empty(normals.shape, np.float32)
    for row, column in np.ndindex(skin_lighting_weights.shape):
        gain, specular = compute_lighting(
            normals[row, column, 0], normals[row, column, 1], normals[row, column, 2], label, light
        )
        if label == SKIN_LABEL:
            gain = 1 + (gain - 1) * skin_lighting_weights[row, column]
            specular = specular * skin_lighting_weights[row, column]
        for channel in range(3):
            diffuse = max(colors[row, column, channel] - specular, 0.0)
            albedo[row, column, channel] = diffuse / compute_channel_gain(gain, label, channel)
    return albedo


def compute_contact_shading(depth: np.ndarray, pixels_per_meter: float, light: LightDirection) -> np.ndarray:
    """Return the (H, W) fraction of light at each pixel of `depth`, after contact, crease and shadow occlusion."""
    radius = CONTACT_RADIUS_METERS * pixels_per_meter
    contact_taps = np.rint((_CONTACT_TAP_OFFSETS + 0.5 * np.array(light[:2])) * radius).astype(int)
    crease_taps = np.rint(_CREASE_TAP_OFFSETS * CREASE_RADIUS_METERS * pixels_per_meter).astype(int)
    # (tap, 3) offsets toward the key light.
    shadow_rays = _SHADOW_RAY_DISTANCES_METERS * pixels_per_meter * (np.array(light) + _PENUMBRA_OFFSETS)
    shadow_taps = shadow_rays[:, :2].astype(int)
    margin = int(np.abs(np.vstack([contact_taps, crease_taps, shadow_taps])).max())
    padded_depth = cv2.copyMakeBorder(depth, margin, margin, margin, margin, cv2.BORDER_REPLICATE)

    contact_biases = np.full(len(contact_taps), CONTACT_OCCLUSION_BIAS)
    contact = _compute_mean_occlusion(padded_depth, margin, contact_taps, contact_taps, contact_biases, 0.5 / radius)
    # Opposite taps cancel on a planar slope, so only concavities are occluded.
    crease_biases = np.zeros(len(crease_taps))
    crease = _compute_mean_occlusion(padded_depth, margin, crease_taps, -crease_taps, crease_biases, 1 / radius)
    shadow_biases = shadow_rays[:, 2] / radius
    shadow = _compute_mean_occlusion(padded_depth, margin, shadow_taps, shadow_taps, shadow_biases, 0.5 / radius)
    shading = (
        (1 - CONTACT_OCCLUSION_STRENGTH * contact)
        * (1 - CREASE_OCCLUSION_STRENGTH * crease)
        * (1 - SELF_SHADOW_STRENGTH * np.minimum(2 * shadow, 1))
    )
    return np.where(depth < FAR_DEPTH, shading, np.float32(1))


@compile_kernel
def _compute_mean_occlusion(
    padded_depth: np.ndarray,
    margin: int,
    first_offsets: np.ndarray,
    second_offsets: np.ndarray,
    biases: np.ndarray,
    scale: float,
) -> np.ndarray:
    """Return the (H, W) mean over taps of `clip(scale * difference + biases[tap], 0, 1)`.

    `difference` is a pixel's depth minus the depth at an offset, summed over both (tap, 2) arrays of offsets.
    """
    occlusion = np.zeros((padded_depth.shape[0] - 2 * margin, padded_depth.shape[1] - 2 * margin), np.float32)
    gain = np.float32(scale)
    tap_weight = np.float32(1 / len(biases))
    for row in range(len(occlusion)):
        center_row = padded_depth[margin + row, margin:]
        occlusion_row = occlusion[row]
        for tap in range(len(biases)):
            first_row = padded_depth[margin + row + first_offsets[tap, 1], margin + first_offsets[tap, 0] :]
            second_row = padded_depth[margin + row + second_offsets[tap, 1], margin + second_offsets[tap, 0] :]
            bias = np.float32(biases[tap])
            for column in range(len(occlusion_row)):
                difference = (center_row[column] - first_row[column]) + (center_row[column] - second_row[column])
                occlusion_row[column] += tap_weight * min(max(difference * gain + bias, np.float32(0)), np.float32(1))
    return occlusion
