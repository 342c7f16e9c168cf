"""Validation of the person and garment images, and the notices of automatic choices."""

import re
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image, ImageOps

import odpg_video
from odpg_video import Frame, InputError, Settings, film
from odpg_video.avatar.assembly.stages import load_garment
from odpg_video.media.clips import open_clip
from odpg_video.media.frame_writer import write_frames
from odpg_video.tryon.inputs import load_garment_image, load_input_images
from odpg_video.tryon.notices import list_avatar_notices
from tests.support.command_runner import DANCE, PERSON, SHIRT


def load_resized(path, max_side):
    return ImageOps.contain(Image.open(path), (max_side, max_side))


def paste_on_canvas(size, *placed_images):
    canvas = Image.new("RGB", size, "white")
    for image, position in placed_images:
        canvas.paste(image, position)
    return canvas


def make_two_people(left_height, right_height):
    left_image, right_image = load_resized(PERSON, left_height), load_resized(PERSON, right_height)
    return paste_on_canvas((800, 512), (left_image, (0, 512 - left_height)), (right_image, (410, 512 - right_height)))


def test_small_images_are_rejected_with_minimum_size():
    with pytest.raises(InputError, match=r"^PERSON .*30x40 pixels.* at least 128"):
        film(load_resized(PERSON, 40), None, "sway")
    with pytest.raises(InputError, match=r"^GARMENT .* at least 128"):
        film(PERSON, load_resized(SHIRT, 40), "sway")
    with pytest.raises(InputError, match=r"^--with .* at least 128"):
        film(PERSON, None, "sway", Settings(with_=load_resized(SHIRT, 127)))


def test_small_subject_in_large_enough_image_is_rejected():
    with pytest.raises(InputError, match=r"^PERSON .* shoulders to the hips, below the minimum of 50"):
        film(load_resized(PERSON, 150), None, "sway")
    assert load_input_images(load_resized(PERSON, 256), None, Settings()).person.detection.is_full_body
    canvas = paste_on_canvas((200, 200), (load_resized(SHIRT, 90), (55, 55)))
    with pytest.raises(InputError, match=r"^GARMENT .* below the minimum of 100"):
        load_garment(load_garment_image(canvas, "GARMENT"))


def test_back_view_is_rejected_and_front_view_is_accepted():
    frames = list(film(PERSON, None, "turntable", Settings(size=256, fps=1, background="studio"), diffuse=False).frames)
    assert not load_input_images(frames[0].image, None, Settings()).person.detection.is_back_view
    with pytest.raises(InputError, match=r"^PERSON .* seen from behind"):
        film(frames[len(frames) // 2].image, None, "sway")


@pytest.mark.parametrize(("heights", "is_left"), [((512, 400), True), ((400, 512), False)])
def test_larger_of_two_people_is_selected_and_reported(heights, is_left):
    person = load_input_images(make_two_people(*heights), None, Settings(size=512)).person
    assert (person.detection.landmarks[:, 0] < 400).mean() == is_left
    assert (person.detection.mask[:, :400].sum() > person.detection.mask[:, 400:].sum()) == is_left
    (notice,) = list_avatar_notices(person, [])
    assert f"2 people found; using the one at {2 if is_left else 7}" in notice


def test_garment_type_is_reported_on_every_run_unless_given():
    def list_notices(**options):
        notices = []
        film(PERSON, SHIRT, "sway", Settings(size=256, end=0.1, **options), diffuse=False, notify=notices.append)
        return [notice for notice in notices if "downloading" not in notice]

    expected = [f"GARMENT {SHIRT}: classified as top; --garment-type overrides GARMENT's type"]
    assert [list_notices(), list_notices(), list_notices(garment_type="top")] == [expected, expected, []]


def test_dancer_is_reported_unless_given(tmp_path):
    image, duration = np.array(make_two_people(400, 512)), Fraction(1, 10)
    write_frames(tmp_path / "two.mp4", [Frame(image, index * duration, duration) for index in range(2)])
    notices = []
    for dancer in (None, None, (150, 250)):
        settings = Settings(dancer=dancer)
        odpg_video.poses(tmp_path / "two.mp4", tmp_path / "out.json", settings, overwrite=True, notify=notices.append)
    assert len(notices) == 2 and notices[0] == notices[1]
    assert re.match(r"MOTION: 2 people found; following the one at (5[89]|6[01])\d,\d+; set --dancer", notices[0])


@pytest.mark.parametrize("mute", [False, True])
def test_mute_omits_audio(tmp_path, mute):
    settings = Settings(size=256, end=0.2, mute=mute)
    odpg_video.render(PERSON, None, DANCE, tmp_path / "video.mp4", settings, diffuse=False)
    odpg_video.poses(DANCE, tmp_path / "skeleton.mp4", settings)
    assert [open_clip(tmp_path / name).audio is None for name in ("video.mp4", "skeleton.mp4")] == [mute, mute]
