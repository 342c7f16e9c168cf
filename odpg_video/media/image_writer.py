"""Writing of generated still images. Training imports this module on servers without PyAV."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from odpg_video.media.output_files import STILL_SUFFIXES, check_suffix, write_atomically
from odpg_video.media.synthetic_mark import build_marked_save_options

JPEG_QUALITY = 95


def write_image(path: Path, image: np.ndarray, overwrite: bool = False) -> None:
    """Write an (H, W, 3 or 4) uint8 `image` of any size to a PNG or JPEG file, marked as synthetic."""
    check_suffix(path, STILL_SUFFIXES)
    with write_atomically(path, overwrite) as temporary_path:
        temporary_path.write_bytes(encode_still_image(image, path.suffix))


def encode_still_image(image: np.ndarray, suffix: str) -> bytes:
    """Encode and mark `image` in memory, because Pillow does not report a disk that fills during its last write."""
    file_format = "PNG" if suffix.lower() == ".png" else "JPEG"
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, file_format, quality=JPEG_QUALITY, subsampling=0, **build_marked_save_options())
    return buffer.getvalue()
