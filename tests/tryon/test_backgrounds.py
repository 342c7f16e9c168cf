from fractions import Fraction

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from odpg_video import Frame, OutputError, Settings
from odpg_video.media.frame_writer import write_frames
from odpg_video.media.output_files import ALPHA_SUFFIXES
from odpg_video.media.transparency import unpremultiply_alpha
from odpg_video.tryon.inputs import load_input_images
from tests.support.command_runner import PERSON, read_rgba

ORANGE = (250, 120, 30)
FRAME_DURATION = Fraction(1, 25)


def load_background_image(background):
    return load_input_images(PERSON, None, Settings(size="100x200", background=background)).background


def make_moving_circle_frames(frame_count):
    images = (
        cv2.circle(np.zeros((96, 128, 4), np.uint8), (30 + 30 * index, 48), 20, (*ORANGE, 255), -1, cv2.LINE_AA)
        for index in range(frame_count)
    )
    return [
        Frame(unpremultiply_alpha(image), index * FRAME_DURATION, FRAME_DURATION) for index, image in enumerate(images)
    ]


def test_studio_background_is_smooth_and_brightest_at_center():
    studio = load_background_image("studio").astype(int)
    assert studio.shape == (200, 100, 3) and studio.min() > 170
    assert max(np.abs(np.diff(studio, axis=axis)).max() for axis in (0, 1)) <= 3
    assert studio[70, 50].mean() > studio[0, 0].mean() + 20


def test_image_background_is_cropped_without_stretching():
    wide = cv2.circle(np.zeros((100, 400, 3), np.uint8), (200, 50), 20, (255, 255, 255), -1)
    left, top, width, height = cv2.boundingRect((load_background_image(wide)[..., 0] > 127).view(np.uint8))
    assert (left, top, width, height) == pytest.approx((10, 60, 82, 82), abs=2)


def test_color_background_is_exact_and_keep_loads_none():
    assert (load_background_image("ivory") == (255, 255, 240)).all() and load_background_image("keep") is None


@pytest.mark.parametrize("suffix", ALPHA_SUFFIXES)
def test_write_frames_preserves_alpha_without_ghosting_or_dark_edges(tmp_path, suffix):
    frames = make_moving_circle_frames(1 if suffix == ".png" else 3)
    write_frames(tmp_path / f"out{suffix}", frames)
    decoded, alpha = read_rgba(tmp_path / f"out{suffix}").astype(int), np.stack([f.image[..., 3] for f in frames])
    assert np.abs(decoded[..., 3] - (255 * (alpha > 127) if suffix == ".gif" else alpha)).max() < 32
    assert np.abs(decoded[alpha > 127][:, :3] - ORANGE).max() < 32


@pytest.mark.parametrize("suffix", [".mp4", ".jpg"])
def test_write_frames_rejects_alpha_in_opaque_format(tmp_path, suffix):
    with pytest.raises(OutputError, match="no transparency"):
        write_frames(tmp_path / f"out{suffix}", make_moving_circle_frames(1))
    assert not list(tmp_path.iterdir())


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 2**32 - 1))
def test_unpremultiply_alpha_inverts_compositing_over_black(seed):
    straight = np.random.default_rng(seed).integers(0, 256, (12, 12, 4))
    premultiplied = np.dstack([np.rint(straight[..., :3] * straight[..., 3:] / 255), straight[..., 3]]).astype(np.uint8)
    result = unpremultiply_alpha(premultiplied)
    assert np.array_equal(result[..., 3], premultiplied[..., 3])
    assert np.abs(result[..., :3] * (result[..., 3:] / 255) - premultiplied[..., :3]).max() <= 1
