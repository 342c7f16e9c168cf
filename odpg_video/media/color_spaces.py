"""Conversion to sRGB from a color space that is identified by code points (CICP, ITU-T H.273), with tone mapping."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

BT709_PRIMARIES = 1  # also those of sRGB
BT2020_PRIMARIES = 9
# Code point -> CIE 1931 (x, y) of red, green and blue. Every white point is taken to be D65.
CHROMATICITIES = {
    BT709_PRIMARIES: ((0.640, 0.330), (0.300, 0.600), (0.150, 0.060)),
    5: ((0.640, 0.330), (0.290, 0.600), (0.150, 0.060)),  # BT.601, 625 lines
    6: ((0.630, 0.340), (0.310, 0.595), (0.155, 0.070)),  # BT.601, 525 lines
    BT2020_PRIMARIES: ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046)),
    11: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),  # DCI-P3
    12: ((0.680, 0.320), (0.265, 0.690), (0.150, 0.060)),  # Display P3
}
D65_CHROMATICITY = (0.3127, 0.3290)
MATRIX_DECIMAL_COUNT = 4  # the precision of the matrices in ITU-R BT.2407

PQ_TRANSFER = 16
HLG_TRANSFER = 18
HDR_TRANSFERS = (PQ_TRANSFER, HLG_TRANSFER)
# Code point -> exponent. Every other SDR transfer function, including BT.709's, is decoded as sRGB.
TRANSFER_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0}

DIFFUSE_WHITE_NITS = 203  # HDR reference white (ITU-R BT.2408)
PQ_PEAK_NITS = 10000
HLG_PEAK_NITS = 1000
HLG_LUMA_EXPONENT = 0.2  # the system gamma at `HLG_PEAK_NITS`, minus 1
# Linear values above this fraction of diffuse white are compressed. It is high so that white cloth stays nearly white.
TONE_MAP_KNEE_FRACTION = 0.88
BT2020_LUMA_WEIGHTS = np.array([0.2627, 0.6780, 0.0593], np.float32)
NARROW_RANGE_FRACTIONS = (16 / 255, 235 / 255)  # the signal levels of black and of white


class ColorSpace(NamedTuple):
    """The code points of an RGB signal. An unknown or unspecified one means sRGB's, or BT.2020 primaries for HDR."""

    primaries: int
    transfer: int
    is_full_range: bool = True

    @property
    def is_hdr(self) -> bool:
        return self.transfer in HDR_TRANSFERS

    @property
    def effective_primaries(self) -> int:
        default_primaries = BT2020_PRIMARIES if self.is_hdr else BT709_PRIMARIES
        return self.primaries if self.primaries in CHROMATICITIES else default_primaries

    @property
    def is_srgb(self) -> bool:
        has_srgb_transfer = not self.is_hdr and self.transfer not in TRANSFER_GAMMAS
        return has_srgb_transfer and self.effective_primaries == BT709_PRIMARIES and self.is_full_range


def convert_signal_to_srgb(signal: np.ndarray, color_space: ColorSpace) -> np.ndarray:
    """Convert (H, W, 3) uint8 or uint16 RGB to uint8 sRGB. HDR is tone-mapped, and out-of-gamut colors are clipped."""
    linear = _build_linearization_lut(color_space, np.iinfo(signal.dtype).max + 1)[signal]
    if color_space.transfer == HLG_TRANSFER:  # HLG system gamma
        linear *= (linear @ BT2020_LUMA_WEIGHTS)[..., None] ** HLG_LUMA_EXPONENT * (HLG_PEAK_NITS / DIFFUSE_WHITE_NITS)
    linear = np.maximum(cv2.transform(linear, _compute_gamut_matrix(color_space.effective_primaries)), 0)
    linear = _compress_highlights(linear) if color_space.is_hdr else np.minimum(linear, 1)
    return _build_srgb_lut()[(linear * 65535).astype(np.uint16)]


def _compress_highlights(linear: np.ndarray) -> np.ndarray:
    """Map (H, W, 3) linear RGB, where diffuse white is 1, to the range 0 to 1, preserving midtones and hue."""
    peak = np.maximum(np.maximum(linear[..., 0], linear[..., 1]), np.maximum(linear[..., 2], TONE_MAP_KNEE_FRACTION))
    excess = (peak - TONE_MAP_KNEE_FRACTION) / (1 - TONE_MAP_KNEE_FRACTION)
    compressed_peak = TONE_MAP_KNEE_FRACTION + (1 - TONE_MAP_KNEE_FRACTION) * excess / (1 + excess)
    return linear * (compressed_peak / peak)[..., None]


@cache
def _compute_gamut_matrix(primaries: int) -> np.ndarray:
    """Return the (3, 3) matrix from linear RGB in `primaries` to linear sRGB."""
    matrix = np.linalg.solve(_compute_xyz_matrix(BT709_PRIMARIES), _compute_xyz_matrix(primaries))
    return matrix.round(MATRIX_DECIMAL_COUNT)


def _compute_xyz_matrix(primaries: int) -> np.ndarray:
    """Return the (3, 3) matrix from linear RGB in `primaries` to CIE XYZ (SMPTE RP 177)."""
    xyz = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*CHROMATICITIES[primaries], D65_CHROMATICITY)]).T
    return xyz[:, :3] * np.linalg.solve(xyz[:, :3], xyz[:, 3])


@cache
def _build_linearization_lut(color_space: ColorSpace, level_count: int) -> np.ndarray:
    """Return the (level_count,) float32 linear value of each signal level.

    PQ values are relative to diffuse white, and HLG values to the peak (ITU-R BT.2100).
    """
    signal = np.linspace(0, 1, level_count)
    if not color_space.is_full_range:
        signal = np.interp(signal, NARROW_RANGE_FRACTIONS, (0, 1))
    if color_space.transfer == PQ_TRANSFER:
        root = signal ** (1 / 78.84375)
        linear = (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
        linear = linear * PQ_PEAK_NITS / DIFFUSE_WHITE_NITS
    elif color_space.transfer == HLG_TRANSFER:
        linear = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    elif color_space.transfer in TRANSFER_GAMMAS:
        linear = signal ** TRANSFER_GAMMAS[color_space.transfer]
    else:
        linear = np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)
    return linear.astype(np.float32)


@cache
def _build_srgb_lut() -> np.ndarray:
    """Return the (65536,) uint8 sRGB encoding of each 16-bit linear value."""
    linear = np.linspace(0, 1, 65536)
    signal = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return (signal * 255).round().astype(np.uint8)
