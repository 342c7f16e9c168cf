"""Application of the compact model's output: a light map, which scales brightness and so cannot blur a texture."""

from functools import cache

import cv2
import numpy as np

from odpg_video.imaging.skin_tint import SKIN_RELIGHTING_EXPONENTS
from odpg_video.labels import SemanticLabel, SourceImage
from odpg_video.refinement.crop_window import CropWindow
from odpg_video.render_buffers import RenderBuffers
from odpg_video.utils.jit import compile_kernel

LOG_GAIN_PER_LIGHT_UNIT = 0.25  # the natural logarithm of the gain for a light map value of 1
MAX_LIGHT_UNITS = 3.0
SHEEN_LEVELS_PER_LOG_GAIN = 36  # an additive reflection in gray levels, which makes folds visible on black cloth
MAX_SHADOW_LIGHT_UNITS = 0.9  # Deeper shadows look like stains on light cloth.
# RGB exponents of a shadow's gain, for other pixels and for skin.
_SHADOW_CHANNEL_EXPONENTS = np.array([(1, 1, 1), SKIN_RELIGHTING_EXPONENTS])
# A shadow's strength is `_WHITE_SHADOW_STRENGTH` at white, and rises linearly with the distance from white, up to 1.
_WHITE_SHADOW_STRENGTH = 0.6
_HEADROOM_LEVELS_PER_SHADOW_STRENGTH = 200
_MAX_LIGHT_LEVEL = 255  # `MAX_LIGHT_UNITS` after quantization; levels run from its negative to itself
_NO_SOURCE_IMAGE = int(SourceImage.NONE)
_SKIN_LABEL = int(SemanticLabel.SKIN)


def get_key_light_direction(is_from_right: bool) -> np.ndarray:
    """Return the (3,) unit vector toward the key light that the bundled model was trained with."""
    return np.array([0.5 if is_from_right else -0.5, -0.5, -(0.5**0.5)], np.float32)


def apply_light_map(draft: RenderBuffers, light_map: np.ndarray, crop: CropWindow) -> np.ndarray:
    """Return `draft.color` relit by `light_map`, a (height, width) patch of `crop`. Only avatar pixels change."""
    color = draft.color.copy()
    left, top, width, height = cv2.boundingRect(draft.alpha)
    if width:
        rows = slice(top, top + height)
        columns = slice(left, left + width)
        patch_levels = light_map * (_MAX_LIGHT_LEVEL / MAX_LIGHT_UNITS / 255)
        levels_per_alpha = crop.warp_to_frame(patch_levels, rows, columns, cv2.INTER_CUBIC)
        _relight_pixels(
            color, draft.alpha, draft.source_image, draft.labels, levels_per_alpha, left, top, _build_relighting_lut()
        )
    return color


@compile_kernel
def _relight_pixels(
    color: np.ndarray,
    alpha: np.ndarray,
    source_image: np.ndarray,
    labels: np.ndarray,
    levels_per_alpha: np.ndarray,
    left: int,
    top: int,
    lut: np.ndarray,
) -> None:
    """Relight the (H, W, 3) `color` in place, in the region of `levels_per_alpha` that starts at (`left`, `top`).

    A pixel's light level is `levels_per_alpha` times its uint8 `alpha`.
    """
    for y in range(top, top + levels_per_alpha.shape[0]):
        for x in range(left, left + levels_per_alpha.shape[1]):
            if alpha[y, x] and source_image[y, x] != _NO_SOURCE_IMAGE:
                level = round(levels_per_alpha[y - top, x - left] * np.float32(alpha[y, x]))
                level_index = min(max(level, -_MAX_LIGHT_LEVEL), _MAX_LIGHT_LEVEL) + _MAX_LIGHT_LEVEL
                is_skin = int(labels[y, x] == _SKIN_LABEL)
                for channel in range(3):
                    color[y, x, channel] = lut[level_index, is_skin, channel, color[y, x, channel]]


@cache
def _build_relighting_lut() -> np.ndarray:
    """Return the (511, 2, 3, 256) uint8 output levels, indexed by light level, is-skin, channel and input level."""
    light = np.linspace(-MAX_LIGHT_UNITS, MAX_LIGHT_UNITS, 2 * _MAX_LIGHT_LEVEL + 1)[:, None, None, None]
    shadow = (
        MAX_SHADOW_LIGHT_UNITS
        * np.tanh(np.minimum(light, 0) / MAX_SHADOW_LIGHT_UNITS)
        * _SHADOW_CHANNEL_EXPONENTS[..., None]
    )
    highlight_log_gain = LOG_GAIN_PER_LIGHT_UNIT * np.maximum(light, 0)
    input_levels = np.arange(256)
    headroom = np.arange(256, 0, -1)
    # A camera's response curve flattens toward white, which compresses both highlights and shadows on light cloth.
    unlimited_highlight = input_levels * np.expm1(highlight_log_gain) + SHEEN_LEVELS_PER_LOG_GAIN * highlight_log_gain
    highlight_offset = headroom * np.tanh(unlimited_highlight / headroom)
    shadow_strength = np.minimum(_WHITE_SHADOW_STRENGTH + headroom / _HEADROOM_LEVELS_PER_SHADOW_STRENGTH, 1)
    shadow_offset = input_levels * np.expm1(LOG_GAIN_PER_LIGHT_UNIT * shadow) * shadow_strength
    return np.rint(input_levels + highlight_offset + shadow_offset).clip(0, 255).astype(np.uint8)
