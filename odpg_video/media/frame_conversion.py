"""Conversion of decoded video frames for display: upright, with square pixels, in sRGB."""

from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter

from odpg_video.media.color_spaces import ColorSpace, convert_signal_to_srgb
from odpg_video.media.images import composite_over_white, fit_size

# Without these flags, the output of swscale is one or two 8-bit levels too dark.
ACCURATE_SCALER_FLAGS = (
    Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT | Interpolation.FULL_CHR_H_INP
)
# Planar, because swscale outputs wrong chroma in packed rgb48le when it converts 4:2:0 at an unchanged height.
HDR_PIXEL_FORMAT = "gbrp16le"
UNSPECIFIED_COLORSPACE = 2  # AVCOL_SPC_UNSPECIFIED
MAX_STANDARD_DEFINITION_SIDE_PIXELS = 576  # of the shorter side


@dataclass(frozen=True)
class DisplayTransform:
    """The scaling, transposition and mirroring from a stream's stored pixels to display pixels."""

    size: tuple[int, int]  # display width and height
    is_transposed: bool
    step_x: int  # slice step after transposition: 1, or -1 to mirror
    step_y: int

    @classmethod
    def from_frame(cls, frame: av.VideoFrame, sample_aspect_ratio: Fraction) -> DisplayTransform:
        """Return the transform for the display matrix of `frame`, rounded to a multiple of 90 degrees."""
        matrix = frame.side_data.get("DISPLAYMATRIX")
        # The matrix maps a stored point (p, q) to the display point (a p + c q, b p + d q).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        width = max(1, round(frame.width * sample_aspect_ratio))
        height = frame.height
        if abs(b) > abs(a):
            return cls((height, width), True, -1 if c < 0 else 1, -1 if b < 0 else 1)
        return cls((width, height), False, -1 if a < 0 else 1, -1 if d < 0 else 1)

    def convert_frame(self, frame: av.VideoFrame, max_side: int | None, reformatter: VideoReformatter) -> np.ndarray:
        """Return `frame` as upright (H, W, 3) uint8 RGB with no side above `max_side`."""
        width, height = fit_size(self.size, max_side)
        if self.is_transposed:
            image = _to_srgb(frame, height, width, reformatter).swapaxes(0, 1)
        else:
            image = _to_srgb(frame, width, height, reformatter)
        return np.ascontiguousarray(image[:: self.step_y, :: self.step_x])


def _to_srgb(frame: av.VideoFrame, width: int, height: int, reformatter: VideoReformatter) -> np.ndarray:
    """Return `frame` as (height, width, 3) uint8 sRGB, with HDR tone-mapped and alpha composited over white."""
    color_space = ColorSpace(frame.color_primaries, frame.color_trc)
    has_alpha = any(component.is_alpha for component in frame.format.components)
    color_matrix = None
    if frame.colorspace == UNSPECIFIED_COLORSPACE:  # Infer the matrix from the resolution, as players do.
        is_high_definition = min(frame.width, frame.height) > MAX_STANDARD_DEFINITION_SIDE_PIXELS
        color_matrix = Colorspace.ITU709 if is_high_definition else Colorspace.ITU601
    pixel_format = HDR_PIXEL_FORMAT if color_space.is_hdr else "rgba" if has_alpha else "rgb24"
    image = reformatter.reformat(
        frame, width, height, pixel_format, src_colorspace=color_matrix, interpolation=ACCURATE_SCALER_FLAGS
    ).to_ndarray()
    if color_space.is_hdr:
        return convert_signal_to_srgb(image, color_space)
    return composite_over_white(image) if has_alpha else image
