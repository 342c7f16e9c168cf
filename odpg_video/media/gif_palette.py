"""Quantization to a 256-color GIF palette that is temporally stable in static regions."""

import numpy as np
from PIL import Image

from odpg_video.media.transparency import has_alpha

# Ordered dithering depends only on the pixel position; error diffusion would flicker whenever anything moves.
# The mean of 1.5 compensates for Pillow, which rounds down to a multiple of 4 before the palette lookup.
BAYER_MATRIX = np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]], np.int16) // 2 - 2
MAX_COLOR_COUNT = 255  # The next index is transparent; in an opaque GIF it marks unchanged pixels.
MIN_OPAQUE_ALPHA = 128  # GIF has 1-bit transparency.
KMEANS_CONVERGENCE_THRESHOLD = 2000  # Pillow's `kmeans` argument
OUTLIER_THRESHOLD_LEVELS = 40  # A pixel is an outlier if a channel differs by more from its palette color.
# The palette is rebuilt when the outlier fraction exceeds the baseline times the ratio, plus the tolerance.
MAX_OUTLIER_GROWTH_RATIO = 2
OUTLIER_TOLERANCE_FRACTION = 0.001


class PaletteQuantizer:
    """Quantizes consecutive frames with one palette, which is rebuilt when too many pixels are outliers."""

    def __init__(self) -> None:
        self.palette_image: Image.Image | None = None
        self.baseline_outlier_fraction = 0.0

    def quantize_image(self, image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return (H, W) uint8 indices and their (256, 4) uint8 ARGB table for an (H, W, 3 or 4) uint8 `image`."""
        transparent_mask = image[..., 3] < MIN_OPAQUE_ALPHA if has_alpha(image) else False
        image = np.ascontiguousarray(image[..., :3])
        max_outlier_fraction = MAX_OUTLIER_GROWTH_RATIO * self.baseline_outlier_fraction + OUTLIER_TOLERANCE_FRACTION
        if self.palette_image is None or self._compute_outlier_fraction(image) > max_outlier_fraction:
            self.palette_image = Image.fromarray(image).quantize(
                MAX_COLOR_COUNT, Image.Quantize.MAXCOVERAGE, kmeans=KMEANS_CONVERGENCE_THRESHOLD
            )
            self.baseline_outlier_fraction = self._compute_outlier_fraction(image)
        height, width = image.shape[:2]
        dither = np.tile(BAYER_MATRIX, (height // 4 + 1, width // 4 + 1))[:height, :width, None]
        indexed_image = self._map_to_palette((image + dither).clip(0, 255).astype(np.uint8))
        colors = np.array(indexed_image.getpalette(), np.uint8).reshape(-1, 3)[:MAX_COLOR_COUNT]
        color_table = np.zeros((256, 4), np.uint8)
        color_table[: len(colors), 0] = 255
        color_table[: len(colors), 1:] = colors
        transparent_index = np.uint8(len(colors))
        return np.where(transparent_mask, transparent_index, np.asarray(indexed_image)), color_table

    def _map_to_palette(self, image: np.ndarray) -> Image.Image:
        return Image.fromarray(image).quantize(palette=self.palette_image, dither=Image.Dither.NONE)

    def _compute_outlier_fraction(self, image: np.ndarray) -> float:
        """Return the fraction of pixels whose quantization error exceeds `OUTLIER_THRESHOLD_LEVELS`."""
        subsampled_image = image[::2, ::2]
        error = np.abs(np.asarray(self._map_to_palette(subsampled_image).convert("RGB"), np.int16) - subsampled_image)
        return float((error.max(axis=2) > OUTLIER_THRESHOLD_LEVELS).mean())
