"""Tests of images whose color space is tagged by an `nclx` box or a `cICP` chunk."""

import io
import struct
import subprocess
import sys

import numpy as np
import pillow_heif
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from odpg_video.errors import InputError
from odpg_video.media.clips import open_clip
from odpg_video.media.color_spaces import CHROMATICITIES, ColorSpace, convert_signal_to_srgb
from odpg_video.media.images import load_image
from tests.support.media_files import make_video, save_tagged_image

TAGGED_SUFFIXES = ["heic", "avif", "png"]
DISPLAY_P3 = (12, 13)  # H.273 primaries and transfer function
P3_RED = (200, 60, 60)
P3_RED_IN_SRGB = (217, 42, 52)
TOLERANCE_LEVELS = 3  # for the rounding of 8-bit YCbCr
HDR_TOLERANCE_LEVELS = 8  # Pillow decodes to 8 bits, and one level of PQ is up to three of sRGB.


def make_solid_image(color, dtype=np.uint8):
    return np.full((32, 32, len(color)), color, dtype)


def assert_color(image, expected_color, tolerance=TOLERANCE_LEVELS):
    assert image[16, 16, : len(expected_color)].tolist() == pytest.approx(expected_color, abs=tolerance)


@pytest.mark.parametrize("suffix", TAGGED_SUFFIXES)
@pytest.mark.parametrize(
    ("code_points", "stored_color", "expected_color"),
    [
        (DISPLAY_P3, P3_RED, P3_RED_IN_SRGB),
        (DISPLAY_P3, (255, 0, 0), (255, 0, 0)),  # outside the sRGB gamut
        ((9, 14), (160, 110, 90), (184, 101, 85)),  # BT.2020
        ((9, 16), (148, 148, 148), (248, 248, 248)),  # PQ diffuse white, which is 0.94 after tone mapping
        ((9, 18), (191, 191, 191), (248, 248, 248)),  # HLG diffuse white
        ((1, 8), (55, 55, 55), (128, 128, 128)),  # linear
    ],
)
def test_load_image_converts_tagged_color_to_srgb(tmp_path, suffix, code_points, stored_color, expected_color):
    path = save_tagged_image(tmp_path / f"a.{suffix}", make_solid_image((*stored_color, 128)), *code_points)
    assert_color(load_image(path), (*expected_color, 128))


@pytest.mark.parametrize("suffix", TAGGED_SUFFIXES)
@pytest.mark.parametrize("code_points", [(1, 13), (1, 1), (2, 2)])
def test_srgb_or_unspecified_tag_leaves_pixels_unchanged(tmp_path, suffix, code_points):
    noise = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    path = save_tagged_image(tmp_path / f"a.{suffix}", noise, *code_points)
    with Image.open(path) as image:
        assert np.array_equal(load_image(path)[..., :3], image)


@pytest.mark.parametrize("suffix", TAGGED_SUFFIXES)
def test_icc_profile_takes_precedence_over_tag(tmp_path, suffix):
    srgb_profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    path = save_tagged_image(tmp_path / f"a.{suffix}", make_solid_image(P3_RED), *DISPLAY_P3, icc_profile=srgb_profile)
    assert_color(load_image(path), P3_RED)


@pytest.mark.parametrize("transfer", [16, 18])
def test_10_bit_hdr_image_matches_video(tmp_path, transfer):
    signal = make_solid_image((33000, 28000, 25000), np.uint16)
    heif_file = pillow_heif.from_bytes("RGB;16", (32, 32), signal.tobytes())
    heif_file.save(tmp_path / "a.heic", quality=-1, color_primaries=9, transfer_characteristics=transfer)
    video_path = make_video(
        tmp_path / "a.mp4",
        make_image=lambda _: signal,
        pixel_format="yuv420p10le",
        color_matrix="BT2020",
        codec_attributes={"colorspace": 9, "color_primaries": 9, "color_trc": transfer},
    )
    video_image = next(open_clip(video_path).decode_frames()).image
    assert_color(load_image(tmp_path / "a.heic"), video_image[16, 16].tolist(), HDR_TOLERANCE_LEVELS)


def test_narrow_range_png_is_expanded(tmp_path):
    path = save_tagged_image(tmp_path / "a.png", make_solid_image((16, 126, 235)), 1, 13, is_full_range=False)
    assert_color(load_image(path), (0, 128, 255), tolerance=0)


@pytest.mark.parametrize("suffix", TAGGED_SUFFIXES)
def test_pillow_image_matches_file_on_every_load(tmp_path, suffix):
    path = save_tagged_image(tmp_path / f"a.{suffix}", make_solid_image(P3_RED), *DISPLAY_P3)
    with Image.open(io.BytesIO(path.read_bytes())) as stream_image, Image.open(path) as decoded_image:
        decoded_image.load()
        for image in (stream_image, stream_image, decoded_image):
            assert np.array_equal(load_image(image), load_image(path))


@pytest.mark.parametrize("suffix", ["avif", "png"])
def test_open_clip_converts_every_frame_of_tagged_animation(tmp_path, suffix):
    other_images = [Image.fromarray(make_solid_image(color)) for color in ((90, 90, 90), P3_RED)]
    path = save_tagged_image(
        tmp_path / f"a.{suffix}", make_solid_image(P3_RED), *DISPLAY_P3, save_all=True, append_images=other_images
    )
    expected_colors = [P3_RED_IN_SRGB, (90, 90, 90), P3_RED_IN_SRGB]
    for frame, expected_color in zip(open_clip(path).decode_frames(), expected_colors, strict=True):
        assert_color(frame.image, expected_color)


def test_avif_tag_of_another_item_is_ignored(tmp_path):
    path = save_tagged_image(tmp_path / "a.avif", make_solid_image(P3_RED), *DISPLAY_P3)
    data = bytearray(path.read_bytes())
    (ipma_byte_count,) = struct.unpack_from(">I", data, ipma_offset := data.index(b"ipma") - 4)
    data[ipma_offset + ipma_byte_count - 1] = 0  # Remove the item's last association, which is the `colr` box.
    path.write_bytes(data)
    assert_color(load_image(path), P3_RED)


@pytest.mark.parametrize("suffix", ["avif", "png"])
def test_corrupt_header_gives_image_or_input_error(tmp_path, suffix):
    path = save_tagged_image(tmp_path / f"a.{suffix}", make_solid_image(P3_RED), *DISPLAY_P3)
    data = path.read_bytes()

    @settings(derandomize=True, deadline=None, max_examples=60)
    @given(st.integers(0, len(data) - 1), st.integers(0, 255))
    def check_corruption(offset, value):
        path.write_bytes(data[:offset] + bytes([value]) + data[offset + 1 :])
        try:
            assert load_image(path).shape[2] == 4
        except InputError as error:
            assert str(error).startswith(str(path))

    check_corruption()


@pytest.mark.parametrize("primaries", CHROMATICITIES)
def test_gamut_conversion_preserves_grays(primaries):
    grays = np.tile(np.arange(256, dtype=np.uint8)[None, :, None], 3)
    assert np.array_equal(convert_signal_to_srgb(grays, ColorSpace(primaries, 13)), grays)


def test_tagged_image_loads_without_av(tmp_path):
    path = save_tagged_image(tmp_path / "a.avif", make_solid_image((148, 148, 148)), 9, 16)
    script = (
        "import sys; sys.modules['av'] = None\n"
        "from odpg_video.media.images import load_image\n"
        "assert load_image(sys.argv[1]).min() > 225"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)
