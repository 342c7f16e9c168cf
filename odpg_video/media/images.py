"""Validation and decoding of image files and in-memory images to upright sRGB arrays."""

import io
import os
import re
import stat
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms

from odpg_video.errors import InputError, UnexpectedContentError
from odpg_video.media.color_spaces import ColorSpace, convert_signal_to_srgb
from odpg_video.media.color_tags import load_color_space

ImageInput = str | os.PathLike | Image.Image | np.ndarray

MAX_IMAGE_PIXELS = 150_000_000
MAX_FRAME_PIXELS = 8192 * 4608
DEFAULT_MAX_SIDE_PIXELS = 2048
# An allowlist, because Pillow would pass EPS to Ghostscript and identify MPEG video as an image.
IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "GIF", "BMP", "TIFF", "JPEG2000", "PPM")
# Pillow's decoders have no common exception class.
DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, RuntimeError, IndexError, struct.error)
# Keyed by EXIF orientation. `ImageOps.exif_transpose` also rewrites the EXIF block, which fails on malformed tags.
EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()


class NamedImage(NamedTuple):
    """A decoded input image."""

    pixels: np.ndarray  # (H, W, 3 or 4) uint8
    name: str  # for messages
    is_cacheable: bool = False  # whether data derived from it may be written to the cache


def describe_source(source: ImageInput) -> str:
    """Return the name of `source` for use in messages."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    return getattr(source, "filename", "") or "the image in memory"


def load_image(source: ImageInput, max_side: int = DEFAULT_MAX_SIDE_PIXELS) -> np.ndarray:
    """Return `source` as upright (H, W, 4) uint8 RGBA in sRGB, with no side above `max_side`."""
    if isinstance(source, np.ndarray):
        source = _convert_array_to_image(source)
    if isinstance(source, Image.Image):
        with translate_decoding_errors(describe_source(source)):
            return to_rgba(source, max_side)
    path = Path(source)
    image = open_image(source)
    if image is None:
        raise _create_not_an_image_error(path)
    with image, translate_decoding_errors(describe_source(source)):
        if image.format in ("JPEG", "MPO"):  # These formats can be decoded at 1/2, 1/4 or 1/8 scale.
            image.draft(None, fit_size(image.size, max_side))
        return to_rgba(image, max_side)


def composite_over_white(rgba: np.ndarray) -> np.ndarray:
    """Composite (H, W, 4) uint8 `rgba` over white, and return (H, W, 3) uint8 RGB."""
    image = Image.fromarray(rgba)
    return np.array(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB"))


def fit_size(size: tuple[int, int], max_side: int | None) -> tuple[int, int]:
    """Return `size` scaled down, at the same aspect ratio, so that no side exceeds `max_side`."""
    scale = 1 if max_side is None else min(1, max_side / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def check_frame_size(path: Path, width: int, height: int) -> None:
    """Raise `InputError` if a frame has more than `MAX_FRAME_PIXELS` pixels."""
    if width * height > MAX_FRAME_PIXELS:
        raise InputError(f"{path}: its frames are larger than the limit of 8K; export a smaller copy")


def open_image(source: str | os.PathLike) -> Image.Image | None:
    """Open `source` without decoding it. Return None if the file is readable but not in `IMAGE_FORMATS`."""
    path = _validate_input_file(source)
    with translate_decoding_errors(str(path)):
        try:
            image = Image.open(path, formats=IMAGE_FORMATS)
        except Image.UnidentifiedImageError:
            return None
    if image.width * image.height > MAX_IMAGE_PIXELS:
        image.close()
        raise _create_size_limit_error(str(path))
    return image


@contextmanager
def translate_decoding_errors(source_name: str) -> Iterator[None]:
    """Translate Pillow's errors to `InputError`, and suppress its warnings about image size and malformed metadata."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Image.DecompressionBombError as error:
        raise _create_size_limit_error(source_name) from error
    except DECODING_ERRORS as error:
        raise InputError(f"{source_name}: the image is truncated or corrupt; copy or export it again") from error


def to_rgba(image: Image.Image, max_side: int | None) -> np.ndarray:
    """Return the current frame of `image` as upright (H, W, 4) uint8 RGBA in sRGB, with no side above `max_side`."""
    if not image.width or not image.height:
        raise InputError(f"{describe_source(image)}: it has no pixels; give a non-empty image")
    color_space = load_color_space(image)  # before `load`, which releases the file object
    image.load()
    icc_profile = image.info.get("icc_profile")
    transpose_method = EXIF_TRANSPOSES.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    image = _convert_to_8bit(image)
    # Resize first, because the cost of the remaining steps is proportional to the pixel count.
    image = image.resize(fit_size(image.size, max_side), Image.Resampling.LANCZOS, reducing_gap=2)
    upright_image = image if transpose_method is None else image.transpose(transpose_method)
    return np.array(_convert_to_srgb(upright_image, icc_profile, color_space))


def _convert_to_8bit(image: Image.Image) -> Image.Image:
    """Return `image` in an 8-bit mode that supports resampling and still matches its ICC profile."""
    if image.mode.startswith("I"):  # 16-bit grayscale, which `Image.convert` would clip
        return Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.mode == "F":
        return Image.fromarray((np.asarray(image).clip(0, 1) * 255).round().astype(np.uint8))
    if image.mode in ("1", "L", "LA"):
        mode = "LA" if image.has_transparency_data else "L"
    elif image.mode == "CMYK":
        mode = "CMYK"
    else:
        mode = "RGBA" if image.has_transparency_data else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _convert_to_srgb(image: Image.Image, icc_profile: bytes | None, color_space: ColorSpace | None) -> Image.Image:
    """Return `image` as RGBA in sRGB.

    `icc_profile` takes precedence over `color_space`. As in image viewers, an invalid or mismatched one is ignored.
    """
    if icc_profile:
        color_channels = image.convert(image.mode.removesuffix("A"))
        try:
            srgb_image = ImageCms.profileToProfile(
                color_channels, io.BytesIO(icc_profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
            )
        except ImageCms.PyCMSError:
            srgb_image = None
        if srgb_image:
            srgb_image.putalpha(image.getchannel("A") if image.has_transparency_data else 255)
            return srgb_image
    if color_space is None or color_space.is_srgb:
        return image.convert("RGBA")
    rgba = np.array(image.convert("RGBA"))
    rgba[..., :3] = convert_signal_to_srgb(rgba[..., :3], color_space)
    return Image.fromarray(rgba)


def _convert_array_to_image(array: np.ndarray) -> Image.Image:
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise InputError(
            f"{describe_source(array)}: it is {array.dtype} {array.shape}; give uint8 (H, W), (H, W, 3) or (H, W, 4)"
        )
    return Image.fromarray(array)


def _validate_input_file(source: str | os.PathLike) -> Path:
    """Return `source` as a path, or raise `InputError` unless it is a readable, non-empty regular file."""
    if re.match(r"\w{2,}:/", os.fspath(source)) and not os.path.lexists(source):
        raise InputError(f"{describe_source(source)}: URLs are never opened; download the file and give its path")
    path = Path(source)
    try:
        file_status = path.stat()
        if not stat.S_ISREG(file_status.st_mode):
            raise InputError(f"{path}: it is a directory, pipe or device; give a file")
        path.open("rb").close()
    except FileNotFoundError as error:
        raise InputError(f"{path}: no such file; check the name and the directory") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}); check the path and its permissions") from error
    if not file_status.st_size:
        raise InputError(f"{path}: the file is empty; copy or export it again")
    return path


def _create_not_an_image_error(path: Path) -> InputError:
    """Return the error for a file in no supported image format, with a specific message if it is a video."""
    from odpg_video.media.containers import is_video  # Imported lazily, so that images load without `av`.

    if is_video(path):
        return UnexpectedContentError(f"{path}: it is a video, where an image is expected; give a still image")
    return InputError(f"{path}: not an image, or a corrupt one; give a JPEG, PNG, WebP, HEIC or AVIF")


def _create_size_limit_error(source_name: str) -> InputError:
    return InputError(
        f"{source_name}: it is larger than the limit of {MAX_IMAGE_PIXELS // 10**6} megapixels; save a smaller copy"
    )
