"""Tests of the synthetic mark, read from the location that each format defines for XMP."""

import io
from fractions import Fraction
from xml.etree import ElementTree

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageSequence

from odpg_video.media.frame import Frame
from odpg_video.media.frame_writer import encode_poster, encode_thumbnail, write_frames
from odpg_video.media.image_writer import write_image
from odpg_video.media.synthetic_mark import add_synthetic_mark_to_webp
from odpg_video.training.evaluation.report import GRID_FILE, EvaluationReport
from tests.support.media_files import make_color_chart

NOTICE = "Synthetic media, made with odpg-video"


def assert_marked(xmp):
    attributes = ElementTree.fromstring(xmp).find(".//{*}Description").attrib
    assert attributes["{http://ns.adobe.com/xap/1.0/}Label"] == NOTICE
    assert (
        attributes["{http://iptc.org/std/Iptc4xmpExt/2008-02-29/}DigitalSourceType"]
        == "http://cv.iptc.org/newscodes/digitalsourcetype/compositeSynthetic"
    )


def write_clip(path, channel_count=3):
    images = np.random.default_rng(0).integers(0, 256, (3, 48, 64, channel_count), np.uint8)
    write_frames(path, [Frame(image, Fraction(index, 25), Fraction(1, 25)) for index, image in enumerate(images)])
    return path


def decode_webp(content):
    """Return the mode, pixels and duration of each frame, and the other metadata."""
    with Image.open(io.BytesIO(content)) as image:
        frames = [(frame.mode, frame.tobytes(), frame.info["duration"]) for frame in ImageSequence.Iterator(image)]
        return frames, image.size, image.info.get("exif")


@pytest.mark.parametrize(
    ("suffix", "channel_count"), [(".png", 3), (".png", 4), (".jpg", 3), (".webp", 3), (".webp", 4)]
)
def test_image_formats_have_xmp(tmp_path, suffix, channel_count):
    with Image.open(write_clip(tmp_path / f"out{suffix}", channel_count)) as image:
        assert_marked(image.info["xmp"])


@pytest.mark.parametrize(("suffix", "channel_count"), [(".mp4", 3), (".mov", 3), (".mov", 4), (".webm", 3)])
def test_video_formats_have_notice_and_xmp(tmp_path, suffix, channel_count):
    with av.open(write_clip(tmp_path / f"out{suffix}", channel_count), options={"export_xmp": "1"}) as container:
        metadata = {key.lower(): value for key, value in container.metadata.items()}
        assert len(list(container.decode(video=0))) == 3
    assert metadata["comment"] == NOTICE
    if suffix != ".webm":
        assert_marked(metadata["xmp"])


@pytest.mark.parametrize("channel_count", [3, 4])
def test_gif_has_xmp_that_decoders_skip(tmp_path, channel_count):
    path = write_clip(tmp_path / "out.gif", channel_count)
    extension = path.read_bytes().split(b"\x21\xff\x0bXMP DataXMP")[1]
    assert_marked(extension[:-259])
    assert list(extension[-259:]) == [1, *range(255, -1, -1), 0, 0x3B]
    with Image.open(path) as image, av.open(path) as container:
        assert image.n_frames == len(list(container.decode(video=0))) == 3


def test_poster_is_marked_and_thumbnail_is_not():
    poster = Image.open(io.BytesIO(encode_poster(make_color_chart(), 32)))
    assert poster.size == (32, 24)
    assert_marked(poster.info["xmp"])
    assert "xmp" not in Image.open(io.BytesIO(encode_thumbnail(make_color_chart(), 32))).info


def test_image_grids_of_odd_size_are_marked(tmp_path):
    image_grid = make_color_chart(33, 21)
    write_image(tmp_path / "samples.png", image_grid)
    EvaluationReport({}, {}, image_grid).write_files(tmp_path, False)
    for filename in ("samples.png", GRID_FILE):
        with Image.open(tmp_path / filename) as image:
            assert np.array_equal(image, image_grid)
            assert_marked(image.info["xmp"])


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(
    shape=st.tuples(st.integers(1, 3), st.integers(1, 20), st.integers(1, 20), st.integers(3, 4)),
    is_lossless=st.booleans(),
    metadata=st.sampled_from([{}, {"xmp": b"<a/>"}, {"exif": b"II*\0\x08\0\0\0\0\0\0"}]),
)
def test_marking_webp_is_lossless_and_idempotent(shape, is_lossless, metadata):
    first_image, *other_images = map(Image.fromarray, np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    buffer = io.BytesIO()
    first_image.save(buffer, "WEBP", append_images=other_images, duration=40, lossless=is_lossless, **metadata)
    marked_content = add_synthetic_mark_to_webp(buffer.getvalue())
    assert_marked(Image.open(io.BytesIO(marked_content)).info["xmp"])
    assert decode_webp(marked_content) == decode_webp(buffer.getvalue())
    assert add_synthetic_mark_to_webp(marked_content) == marked_content


@pytest.mark.filterwarnings("ignore:image file could not be identified")
@pytest.mark.parametrize("byte_count", [0, 10, 40, -4])
def test_marking_truncated_webp_raises_os_error(byte_count):
    with pytest.raises(OSError):
        add_synthetic_mark_to_webp(encode_thumbnail(make_color_chart(), 32)[:byte_count])
