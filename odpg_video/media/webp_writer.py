"""A streaming writer for animated WebP (RFC 9649).

The animation encoders of Pillow and libwebp buffer the entire clip in memory.
"""

import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from odpg_video.media.synthetic_mark import WEBP_XMP_CHUNK
from odpg_video.media.time_range import TimedItem
from odpg_video.media.transparency import has_alpha
from odpg_video.media.webp_chunks import (
    ALPHA_FLAG,
    ANIMATION_FLAG,
    CHUNK_HEADER_BYTES,
    XMP_FLAG,
    iter_chunks,
    pack_chunk,
    pack_size,
    pack_uint24,
    pack_vp8x_chunk,
)

FRAME_QUALITY = 90
COMPRESSION_METHOD = 2  # 0 is fastest, 6 is smallest
# Flags of the ANMF chunk: how a frame is combined with the previous canvas.
BLEND_MODE_ALPHA = b"\0"
BLEND_MODE_REPLACE = b"\2"


def write_webp(path: Path, images: Iterable[TimedItem[np.ndarray]]) -> None:
    """Write (H, W, 3 or 4) uint8 `images` as an infinitely looping animation.

    In RGB frames, unchanged pixels are encoded as transparent, so that lossy compression cannot make them flicker.
    """
    with path.open("wb") as file:
        file.write(b"RIFF\0\0\0\0WEBP")
        previous_image = None
        for image, _, duration in images:
            pil_image = Image.fromarray(image)
            is_opaque = not has_alpha(image)
            if previous_image is None:
                file.write(pack_vp8x_chunk(ALPHA_FLAG | XMP_FLAG | ANIMATION_FLAG, pil_image.size))
                # A white or transparent BGRA background, and a loop count of 0 (infinite).
                file.write(pack_chunk(b"ANIM", bytes([255, 255, 255, 255 * is_opaque, 0, 0])))
            elif is_opaque:
                pil_image.putalpha(Image.fromarray((image != previous_image).any(axis=2)).convert("L"))
            packed_offset = bytes(6)  # x = y = 0
            blend_mode = BLEND_MODE_ALPHA if is_opaque else BLEND_MODE_REPLACE
            frame_header = packed_offset + pack_size(pil_image.size) + pack_uint24(int(duration * 1000)) + blend_mode
            file.write(pack_chunk(b"ANMF", frame_header + _encode_frame_chunks(pil_image)))
            previous_image = image
        file.write(WEBP_XMP_CHUNK)
        riff_size = file.tell() - CHUNK_HEADER_BYTES
        file.seek(4)
        file.write(riff_size.to_bytes(4, "little"))


def _encode_frame_chunks(pil_image: Image.Image) -> bytes:
    """Encode `pil_image` as a still WebP, and return its chunks without the RIFF header and the VP8X chunk."""
    buffer = io.BytesIO()
    pil_image.save(buffer, "WEBP", quality=FRAME_QUALITY, method=COMPRESSION_METHOD)
    chunks = iter_chunks(buffer.getvalue())
    return b"".join(pack_chunk(fourcc, payload) for fourcc, payload in chunks if fourcc != b"VP8X")
