from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from pydantic import ValidationError

from odpg_video import InputError, Settings
from odpg_video.cli import render
from odpg_video.settings import Scene
from tests.support.command_runner import ROOT

FIELD_NAMES = set(Settings.model_fields)


def test_settings_fields_are_documented_options():
    assert {option.name for option in render.params} - FIELD_NAMES == {
        *("person", "garment", "motion", "output", "overwrite", "config")
    }
    assert {option.name for option in render.params} >= FIELD_NAMES
    manual = (ROOT / "docs" / "options.md").read_text()
    assert not [flag for option in render.params for flag in option.opts if flag[0] == "-" and flag not in manual]


def test_load_overrides_example_file_with_options():
    loaded = Settings.load(ROOT / "configs" / "render.yaml", interpolate="3", seed=None)
    assert (loaded.size, loaded.background, loaded.end, loaded.interpolate) == ((720, 1280), Scene.STUDIO, 4, 3)


def test_load_resolves_only_file_paths_against_config_directory(tmp_path):
    (tmp_path / "mine").mkdir()
    file = tmp_path / "look.yaml"
    file.write_text("with: a.jpg\nback: ~/b.jpg\nbackground: scenes/c.jpg\nmodel: mine")
    loaded = Settings.load(file)
    assert loaded.input_paths == [file, tmp_path / "a.jpg", Path.home() / "b.jpg", tmp_path / "scenes/c.jpg"]
    assert loaded.model == tmp_path / "mine"
    assert Settings.load(file, with_="d.jpg").with_ == Path("d.jpg")


def test_load_preserves_hub_name_and_unquoted_hex_color(tmp_path):
    (tmp_path / "look.yaml").write_text("model: someone/model\nbackground: #ff8800\n")
    loaded = Settings.load(tmp_path / "look.yaml")
    assert (loaded.model, loaded.background) == ("someone/model", (255, 136, 0))


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("background", " Studio", Scene.STUDIO),
        ("background", "SkyBlue", (135, 206, 235)),
        ("background", "#fa0", (255, 170, 0)),
        ("background", "ff8800", (255, 136, 0)),
        ("background", ["1", "2", "3"], (1, 2, 3)),
        ("background", "./red", Path("red")),
        ("background", "Beach.JPG", Path("Beach.JPG")),
        ("size", "720p", (None, 720)),
        ("size", "1080X1920", (1080, 1920)),
        ("start", "1:30.5", 90.5),
        ("fps", "29.97", Fraction(30000, 1001)),
        ("dancer", "320, 240", (320, 240)),
        ("garment_type", "Outerwear", "outerwear"),
        ("garment_fit", " Oversized", "oversized"),
        ("length_scale", ".5", 0.5),
        ("length_scale", "110 %", 1.1),
        ("tuck", "IN", "in"),
        ("cloth_type", "Denim", "denim"),
    ],
)
def test_load_parses_common_notations(name, text, value):
    assert getattr(Settings.load(**{name: text}), name) == value


@pytest.mark.parametrize(
    ("name", "text", "remedy"),
    [
        ("background", "blu", "a color such as"),
        ("background", "#ff880080", "a color such as"),
        ("background", "rgb(300,0,0)", "a color such as"),
        ("with_", "", "file name"),
        ("size", "767", "even"),
        ("size", "99999", "4096"),
        ("garment_type", "hat", "'dress'"),
        ("garment_fit", "baggy", "'oversized'"),
        *(("length_scale", text, "from 0.5 to 1.5") for text in ("0.49", "1.51", "90", "nan", "long", True)),
        ("tuck", "yes", "'in' or 'out'"),
        ("cloth_type", "cotton", "'woven'"),
        ("interpolator", "rife", "--rife-model"),
    ],
)
def test_invalid_value_error_names_remedy(name, text, remedy):
    with pytest.raises(InputError, match=remedy):
        Settings.load(**{name: text})


def test_constructor_error_is_input_error_and_validation_error():
    with pytest.raises(InputError, match="^size is 767: video needs even sizes") as raised:
        Settings(size=767)
    assert isinstance(raised.value, ValidationError) and raised.value.errors()[0]["loc"] == ("size",)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(sorted(FIELD_NAMES)), st.text("0123456789.:,/x-e# ab~", max_size=9) | st.text(max_size=5))
def test_load_rejects_text_in_one_line_or_round_trips_it(name, text):
    try:
        loaded = Settings.load(**{name: text})
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert Settings.load(**dict(loaded)) == loaded


@settings(derandomize=True, deadline=None)
@given(st.integers(32, 2048), st.integers(1, 5000), st.integers(1, 5000))
def test_frame_size_is_even_and_within_limit(half_height, image_width, image_height):
    size = Settings(size=2 * half_height).compute_frame_size(image_width, image_height)
    assert all(side % 2 == 0 and 2 <= side <= 4096 for side in size)


@pytest.mark.parametrize("suffix", ["png", "webp", "gif"])
def test_default_suffix_depends_on_motion_content(tmp_path, suffix):
    red, blue = (Image.new("RGB", (8, 8), color) for color in ("red", "blue"))
    red.save(tmp_path / f"still.{suffix}")
    red.save(tmp_path / f"moving.{suffix}", save_all=True, append_images=[blue])
    suffixes = [Settings().get_default_suffix(tmp_path / f"{name}.{suffix}") for name in ("still", "moving", "absent")]
    assert suffixes == [".png", ".mp4", ".mp4"]
