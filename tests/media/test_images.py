"""Tests of `load_image`."""

import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageOps

from odpg_video.errors import InputError
from odpg_video.media.images import composite_over_white, load_image
from tests.support.media_files import (
    QUADRANT_COLORS,
    capture_error_message,
    make_color_chart,
    make_video,
    sample_quadrant_colors,
)

IMAGE_SUFFIXES = ["png", "jpg", "webp", "avif", "heic", "bmp", "tiff", "gif"]


def save_image(path, image, **options):
    """Save an array or PIL image with Pillow's `options`, and return `path`."""
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return path


@pytest.mark.parametrize("suffix", IMAGE_SUFFIXES)
def test_load_image_detects_format_by_content(tmp_path, suffix):
    path = save_image(tmp_path / f"photo.{suffix}", make_color_chart()).rename(tmp_path / "写真 café %d.jpg")
    loaded_image = load_image(path)
    assert loaded_image.shape == (48, 64, 4) and (loaded_image[..., 3] == 255).all()
    assert np.abs(sample_quadrant_colors(loaded_image) - QUADRANT_COLORS).max() <= 6


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif", "heic", "tiff"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_load_image_applies_exif_orientation_once(tmp_path, suffix, orientation):
    image = Image.fromarray(make_color_chart())
    image.getexif()[0x0112] = orientation
    path = save_image(tmp_path / f"photo.{suffix}", make_color_chart(), exif=image.getexif().tobytes())
    expected = np.array(ImageOps.exif_transpose(image))
    loaded_image = load_image(path)
    assert loaded_image.shape[:2] == expected.shape[:2]
    assert np.abs(sample_quadrant_colors(loaded_image) - sample_quadrant_colors(expected)).max() <= 6


def test_load_image_ignores_invalid_exif_and_icc_profile(tmp_path):
    path = save_image(
        tmp_path / "photo.jpg", make_color_chart(), exif=b"Exif\0\0II*\0\xff\xff\0\0junk", icc_profile=b"junk"
    )
    assert np.abs(sample_quadrant_colors(load_image(path)) - QUADRANT_COLORS).max() <= 6


@pytest.mark.parametrize("mode", ["RGBA", "P", "LA"])
def test_alpha_is_preserved_and_composites_over_white(tmp_path, mode):
    rgba = np.dstack([make_color_chart(), np.full((48, 64), 255, np.uint8)])
    rgba[:, :32] = 0
    loaded_image = load_image(save_image(tmp_path / "cut-out.png", Image.fromarray(rgba).convert(mode)), max_side=32)
    assert sample_quadrant_colors(loaded_image[..., [3, 3, 3]])[..., 0].tolist() == [[0, 255], [0, 255]]
    assert (composite_over_white(loaded_image)[:, :12] == 255).all()


def test_load_image_supports_grayscale_16_bit_and_cmyk(tmp_path):
    assert load_image(save_image(tmp_path / "8.jpg", np.full((8, 8), 100, np.uint8)))[0, 0, :3].tolist() == [100] * 3
    assert (
        load_image(save_image(tmp_path / "16.png", np.full((8, 8), 25700, np.uint16)))[0, 0, :3].tolist() == [100] * 3
    )
    cmyk = load_image(save_image(tmp_path / "print.jpg", Image.fromarray(make_color_chart()).convert("CMYK")))
    assert np.abs(sample_quadrant_colors(cmyk) - QUADRANT_COLORS).max() <= 6


@pytest.mark.parametrize("suffix", ["png", "jpg", "heic"])
def test_load_image_converts_icc_profile_to_srgb(tmp_path, suffix):
    srgb_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    bgr_profile = srgb_profile.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ").replace(b"____", b"bXYZ")
    path = save_image(tmp_path / f"photo.{suffix}", make_color_chart()[..., ::-1], icc_profile=bgr_profile)
    assert np.abs(sample_quadrant_colors(load_image(path)) - QUADRANT_COLORS).max() <= 6


def test_load_image_downscales_50_megapixels(tmp_path):
    path = save_image(tmp_path / "large.jpg", Image.new("L", (8192, 6144), 90))
    assert load_image(path).shape == (1536, 2048, 4)


@pytest.mark.parametrize("side", [13_000, 100_000])
def test_load_image_rejects_excessive_size_from_header(tmp_path, side, recwarn):
    data = bytearray(save_image(tmp_path / "huge.png", make_color_chart()).read_bytes())
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "huge.png").write_bytes(data)
    assert "150 megapixels" in capture_error_message(load_image, tmp_path / "huge.png")
    assert not recwarn


def test_in_memory_image_matches_file_and_is_not_modified(tmp_path):
    image = Image.fromarray(make_color_chart())
    expected = load_image(save_image(tmp_path / "photo.png", image), 32)
    assert np.array_equal(load_image(image, 32), expected)
    assert np.array_equal(load_image(make_color_chart(), 32), expected)
    assert image.size == (64, 48)
    assert "uint8" in capture_error_message(load_image, make_color_chart() / 255)
    assert "no pixels" in capture_error_message(load_image, np.zeros((0, 4, 3), np.uint8))


def test_load_image_error_names_path_and_cause(tmp_path):
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "page.jpg").write_text("<html>Not found</html>")
    make_video(tmp_path / "dance.mp4")
    expected_causes = {"gone.jpg": "no such file", "empty.jpg": "is empty", "page.jpg": "not an image", "": "directory"}
    for filename, cause in (expected_causes | {"dance.mp4": "it is a video"}).items():
        message = capture_error_message(load_image, tmp_path / filename)
        assert message.startswith(str(tmp_path / filename)) and cause in message


@pytest.mark.parametrize("suffix", IMAGE_SUFFIXES)
def test_truncated_image_is_rejected_or_decoded_completely(tmp_path, suffix, capfd):
    path = save_image(tmp_path / f"photo.{suffix}", make_color_chart())
    data = path.read_bytes()
    expected = load_image(path)

    @settings(derandomize=True, deadline=None, max_examples=25)
    @given(st.integers(0, len(data) - 1))
    def check_truncation(byte_count):
        path.write_bytes(data[:byte_count])
        try:
            assert np.array_equal(load_image(path), expected)
        except InputError as error:
            assert str(error).startswith(str(path))

    check_truncation()
    assert not capfd.readouterr().err
