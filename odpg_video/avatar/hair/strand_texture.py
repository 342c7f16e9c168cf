"""A procedural texture for unobserved hair: strand or curl noise, mapped to the colors of the observed hair."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from scipy.special import ndtr

from odpg_video.imaging.filters import blur_image, erode_mask, sample_image
from odpg_video.utils.numeric import smoothstep

# Strand noise.
STRAND_ORIGIN_METERS = np.array([0, -0.67, -0.02], np.float32)  # strands radiate from the pole above this point
SKULL_RADIUS_METERS = 0.1
HAIR_CIRCUMFERENCE_METERS = 0.65
NOISE_OCTAVES = ((0.002, 0.45), (0.006, 0.42), (0.02, 0.5))  # (width in meters, amplitude) of strands, wisps and locks
NOISE_LATTICE_ROWS = 128
NOISE_ROW_OFFSET = 17
STRAIGHT_HAIR_EXTRA_STRETCH = 13  # of the noise along a strand
WAVE_AMPLITUDE_TURNS = 0.002
CURL_EXTRA_AMPLITUDE_TURNS = 0.006
WAVE_CELL_LENGTH_METERS = 0.04
WAVE_LATTICE_COLUMNS = 14

# Palette.
MASK_EROSION_METERS = 0.006
MIN_ERODED_AREA_FRACTION = 0.3
PALETTE_QUANTILES = np.linspace(0.05, 0.9, 24)  # of lightness; the range excludes scalp, highlights and background
PALETTE_SMOOTHING_DIVISOR = 30  # the pixel count divided by the length of the box filter
PALETTE_NOISE_CONTRAST = 0.8

# Gain grids, which cover the xy plane of template space. Prior weights are fractions of the hair's pixel count.
GAIN_GRID_ORIGIN_METERS = (-0.4, -0.9)
GAIN_GRID_SPACING_METERS = 0.01
GAIN_GRID_SIDE_CELLS = 80
GAIN_RATIO_OFFSET = 0.02  # added to the numerator and the denominator, to bound ratios of dark colors
BACK_GAIN_SIGMA_CELLS = 2
BACK_GAIN_PRIOR_WEIGHT = 0.004  # of a gain of 1
FRONT_GAIN_SIGMA_CELLS = 1.5
FRONT_GAIN_PRIOR_WEIGHT = 2e-4  # of the back gain
BACK_GAIN_RAMP_Z_METERS = (-0.03, 0.06)

# Curliness estimation.
LOG_INTENSITY_OFFSET = 0.05
STRUCTURE_TENSOR_SIGMA_METERS = 0.01
CURLINESS_COHERENCE_RAMP = (0.55, 0.25)


@dataclass(frozen=True)
class StrandTexture:
    """A solid texture in template space: noise selects a palette color, which a low-frequency gain multiplies."""

    palette: np.ndarray  # (level, 3) from dark to light
    gain_grids: np.ndarray  # (2, row, column, 3) front and back; they model dark roots, dyed ends, lighting and hats
    curliness: float  # 0 for straight hair, 1 for tight curls

    @classmethod
    def from_image(
        cls, image: np.ndarray, hair_mask: np.ndarray, template_positions: np.ndarray, pixels_per_meter: float
    ) -> StrandTexture:
        """Fit the texture to (H, W) `hair_mask` in a float `image`, whose pixels are at `template_positions`."""
        eroded_mask = erode_mask(hair_mask, MASK_EROSION_METERS * pixels_per_meter)
        hair_mask = eroded_mask if eroded_mask.sum() > MIN_ERODED_AREA_FRACTION * hair_mask.sum() else hair_mask
        lightness_order = np.argsort(image[hair_mask].sum(1))
        colors = image[hair_mask][lightness_order]
        columns, rows = _to_gain_grid_coordinates(template_positions[hair_mask][lightness_order]).round().astype(int).T

        # Accumulate the RGB gain and the weight of each grid cell, excluding the lightest pixels.
        inliers = slice(0, int(PALETTE_QUANTILES[-1] * len(colors)) + 1)
        gains = (colors + GAIN_RATIO_OFFSET) / (colors[inliers].mean(0) + GAIN_RATIO_OFFSET)
        cell_sums = np.zeros((GAIN_GRID_SIDE_CELLS, GAIN_GRID_SIDE_CELLS, 4), np.float32)
        np.add.at(
            cell_sums, (rows[inliers], columns[inliers]), np.c_[gains, np.ones(len(gains))][inliers] / len(colors)
        )
        # The back is unobserved, so its gain depends only on the row.
        row_sums = blur_image(cell_sums.sum(1, keepdims=True), BACK_GAIN_SIGMA_CELLS) + BACK_GAIN_PRIOR_WEIGHT
        back_gain = np.broadcast_to(
            row_sums[..., :3] / row_sums[..., 3:], (GAIN_GRID_SIDE_CELLS, GAIN_GRID_SIDE_CELLS, 3)
        )
        local_sums = blur_image(cell_sums, FRONT_GAIN_SIGMA_CELLS)
        front_weight = local_sums[..., 3:] + FRONT_GAIN_PRIOR_WEIGHT
        front_gain = (local_sums[..., :3] + FRONT_GAIN_PRIOR_WEIGHT * back_gain) / front_weight

        base_colors = colors / front_gain[rows, columns]
        filter_length = len(base_colors) // PALETTE_SMOOTHING_DIVISOR + 1
        sorted_colors = cv2.blur(base_colors[np.argsort(base_colors.sum(1))], (1, filter_length))
        palette = sorted_colors[(PALETTE_QUANTILES * len(sorted_colors)).astype(int)]
        return cls(palette, np.stack([front_gain, back_gain]), _estimate_curliness(image, hair_mask, pixels_per_meter))

    def sample_noise(self, points: np.ndarray, octaves: tuple[tuple[float, float], ...] = NOISE_OCTAVES) -> np.ndarray:
        """Return (H, W) noise at (H, W, 3) template `points`, summed over (width in meters, amplitude) `octaves`.

        With the default `octaves`, the standard deviation is on the order of 1.
        """
        x, y, z = np.moveaxis(points - STRAND_ORIGIN_METERS, -1, 0)
        azimuth_turns = np.arctan2(x, -z) / np.float32(2 * np.pi) + 0.5
        strand_distance = np.where(y < 0, SKULL_RADIUS_METERS * np.arctan2(y, np.hypot(x, z)), y).astype(np.float32)
        wave_amplitude = WAVE_AMPLITUDE_TURNS + CURL_EXTRA_AMPLITUDE_TURNS * self.curliness
        wave_noise = _sample_value_noise(azimuth_turns, strand_distance / WAVE_CELL_LENGTH_METERS, WAVE_LATTICE_COLUMNS)
        azimuth_turns = azimuth_turns + wave_amplitude * wave_noise
        stretch = 1 + STRAIGHT_HAIR_EXTRA_STRETCH * (1 - self.curliness) ** 2
        layers = []
        for width, amplitude in octaves:
            rows = strand_distance / (width * stretch) + NOISE_ROW_OFFSET
            layers.append(
                amplitude * _sample_value_noise(azimuth_turns, rows, round(HAIR_CIRCUMFERENCE_METERS / width))
            )
        return np.sum(layers, 0)

    def sample_color(self, points: np.ndarray, lightness_offset: np.ndarray | float = 0.0) -> np.ndarray:
        """Return (H, W, 3) colors at template `points`. `lightness_offset` is in standard deviations of the palette."""
        quantiles = ndtr(PALETTE_NOISE_CONTRAST * self.sample_noise(points) + lightness_offset)
        palette_indices = (quantiles * (len(PALETTE_QUANTILES) - 1)).round().astype(int)
        front_gain, back_gain = (sample_image(grid, _to_gain_grid_coordinates(points)) for grid in self.gain_grids)
        gain = front_gain + smoothstep(*BACK_GAIN_RAMP_Z_METERS, points[..., 2:]) * (back_gain - front_gain)
        return (self.palette[palette_indices] * gain).astype(np.float32)


def _to_gain_grid_coordinates(points: np.ndarray) -> np.ndarray:
    """Return the (..., 2) column and row of (..., 3) template `points`, clamped to the gain grid."""
    coordinates = (points[..., :2] - GAIN_GRID_ORIGIN_METERS) / GAIN_GRID_SPACING_METERS
    return np.ascontiguousarray(coordinates.clip(0, GAIN_GRID_SIDE_CELLS - 1), np.float32)


def _estimate_curliness(image: np.ndarray, hair_mask: np.ndarray, pixels_per_meter: float) -> float:
    """Return 0 to 1 from the mean coherence of the structure tensor in `hair_mask`, which is high for straight hair."""
    log_intensity = np.log(image.mean(-1) + LOG_INTENSITY_OFFSET)
    dx, dy = (cv2.Scharr(log_intensity, -1, *order) * hair_mask for order in ((1, 0), (0, 1)))
    sigma = STRUCTURE_TENSOR_SIGMA_METERS * pixels_per_meter
    xx, xy, yy = (blur_image(product, sigma)[hair_mask] for product in (dx * dx, dx * dy, dy * dy))
    coherence = np.hypot(xx - yy, 2 * xy) / (xx + yy + 1e-6)
    return float(smoothstep(*CURLINESS_COHERENCE_RAMP, np.mean(coherence)))


@cache
def _get_noise_lattice(column_count: int) -> np.ndarray:
    return np.random.default_rng(column_count).standard_normal((NOISE_LATTICE_ROWS, column_count), np.float32)


def _sample_value_noise(azimuth_turns: np.ndarray, rows: np.ndarray, column_count: int) -> np.ndarray:
    """Return (H, W) bicubic samples of a periodic noise lattice that has `column_count` columns per turn."""
    coordinates = (azimuth_turns * column_count).astype(np.float32), rows.astype(np.float32)
    return cv2.remap(_get_noise_lattice(column_count), *coordinates, cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP)
