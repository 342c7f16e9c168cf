"""End-to-end renders of the samples, through the command and through the library."""

import re
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image, ImageDraw

import odpg_video
from odpg_video import InputError, OutputError, Settings, film
from odpg_video.avatar.assembly import stages
from odpg_video.labels import GarmentKind
from odpg_video.media.clips import open_clip
from tests.support.command_runner import DANCE, PERSON, ROOT, SHIRT, read_rgba, run_command

pytestmark = pytest.mark.usefixtures("downloaded_encoders")

SMALL_SETTINGS = {"size": 256, "end": 0.5, "seed": 7}


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    directory = tmp_path_factory.mktemp("render")
    result = run_command(
        "render", PERSON, SHIRT, DANCE, *(f"--{name}={value}" for name, value in SMALL_SETTINGS.items()), cwd=directory
    )
    assert (result.returncode, result.stdout) == (0, "person-shirt-dance.mp4\n")
    (notice,) = result.stderr.splitlines()
    assert notice.startswith(f"odpg-video: GARMENT {SHIRT}: classified as top; --garment-type")
    assert [path.name for path in directory.iterdir()] == ["person-shirt-dance.mp4"]
    return directory / "person-shirt-dance.mp4"


def render_drafts(motion, **settings):
    result = film(PERSON, SHIRT, motion, Settings(**SMALL_SETTINGS | settings), diffuse=False)
    return np.stack([frame.image for frame in result.frames])


@pytest.fixture(scope="module")
def transparent_frames(poses_file):
    return render_drafts(poses_file, background="transparent")


def is_red(images):
    return (images[..., 0] > 150) & (images[..., 1:3].max(-1) < 90)


def test_render_preserves_clip_timing_and_audio(video):
    actual, expected = (
        [(frame.time, frame.duration) for frame in clip.decode_frames(32)]
        for clip in (open_clip(video), open_clip(DANCE, end=0.5))
    )
    assert actual == expected and len(actual) == 12
    waveforms = []
    for path in (video, DANCE):
        with av.open(path) as container:
            waveforms.append(np.hstack([frame.to_ndarray()[0] for frame in container.decode(audio=0)]))
    assert len(waveforms[0]) / 44100 == pytest.approx(0.5, abs=0.03)
    assert np.corrcoef(waveforms[0][:20000], waveforms[1][:20000])[0, 1] > 0.99


def test_render_shows_moving_person_in_red_shirt(video):
    frames = read_rgba(video)
    assert frames.shape == (12, 256, 192, 4)
    for frame in frames:
        rows = np.nonzero(is_red(frame))[0]
        assert len(rows) > 1000 and 60 < rows.mean() < 125
    assert np.abs(frames[0].astype(int) - frames[-1]).mean() > 2


def test_render_is_byte_identical_for_same_seed(video, tmp_path):
    odpg_video.render(PERSON, SHIRT, DANCE, tmp_path / "again.mp4", Settings(**SMALL_SETTINGS))
    assert (tmp_path / "again.mp4").read_bytes() == video.read_bytes()


def test_render_from_pose_json_matches_source_clip(video, poses_file, tmp_path):
    odpg_video.render(PERSON, SHIRT, poses_file, tmp_path / "again.mp4", Settings(size=256, seed=7))
    assert np.array_equal(read_rgba(tmp_path / "again.mp4"), read_rgba(video))


def test_transparent_frames_composited_over_color_match_color_background(poses_file, transparent_frames):
    on_blue, alpha = render_drafts(poses_file, background="#2060ff"), transparent_frames[..., 3:] / 255
    assert 0.05 < (alpha == 1).mean() < 0.4 and ((alpha > 0) & (alpha < 1)).any()
    composited = transparent_frames[..., :3] * alpha + np.array([0x20, 0x60, 0xFF]) * (1 - alpha)
    assert np.abs(composited - on_blue)[:, :200].max() <= 3  # The ground shadow starts below row 200.


@pytest.mark.parametrize("interpolator", ["avatar", "flow"])
def test_interpolated_frames_preserve_transparency(poses_file, transparent_frames, interpolator):
    interpolated = render_drafts(
        poses_file, background="transparent", stride=2, interpolate=2, interpolator=interpolator
    )
    assert len(interpolated) == 2 * len(transparent_frames) and np.array_equal(
        interpolated[:20:4], transparent_frames[:10:2]
    )
    actual, expected = interpolated[2:20:4], transparent_frames[1:10:2]
    opaque_mask, expected_opaque_mask = actual[..., 3] > 127, expected[..., 3] > 127
    assert (opaque_mask & expected_opaque_mask).sum() > 0.9 * (opaque_mask | expected_opaque_mask).sum()
    assert actual[opaque_mask][:, :3].mean() == pytest.approx(expected[expected_opaque_mask][:, :3].mean(), abs=4)


def test_transparent_still_contains_whole_person(tmp_path):
    odpg_video.render(PERSON, SHIRT, PERSON, tmp_path / "out.png", Settings(size=256, background="transparent"))
    (still,) = read_rgba(tmp_path / "out.png")
    rows = np.nonzero(still[..., 3] == 255)[0]
    assert rows.min() < 20 and rows.max() > 235 and not still[:, :30, 3].any()


def test_second_garment_and_back_are_passed_to_avatar(poses_file, monkeypatch):
    trousers = Image.new("RGBA", (300, 500))
    outline = [(70, 20), (230, 20), (260, 480), (180, 480), (150, 170), (120, 480), (40, 480)]
    ImageDraw.Draw(trousers).polygon(outline, "green")
    back, built, build = np.array(Image.open(SHIRT))[..., ::-1], [], stages.build_dressed_avatar
    monkeypatch.setattr(
        stages, "build_dressed_avatar", lambda *arguments: built.append(arguments[1]) or build(*arguments)
    )
    frame = render_drafts(poses_file, with_=trousers, back=back, garment_type="top")[0].astype(int)
    top, lower = built[0]
    assert (top.kind, lower.kind, lower.back) == (GarmentKind.TOP, GarmentKind.TROUSERS, None)
    assert top.back is not None and not is_red(top.back.image).any()
    assert is_red(frame).sum() > 1000 and (frame[150:, :, 1] > 40 + frame[150:, :, 2]).sum() > 1000


def test_lookbook_video_is_byte_identical_to_render(video, tmp_path):
    (tmp_path / "looks.csv").write_text(f"person,garment,motion\n{PERSON},{SHIRT},{DANCE}\n{SHIRT},none,sway\n")
    options = [f"--{name}={value}" for name, value in SMALL_SETTINGS.items()]
    result = run_command("lookbook", "looks.csv", "-o", "book", "--workers=2", *options, cwd=tmp_path)
    assert (tmp_path / "book/looks" / video.name).read_bytes() == video.read_bytes()
    assert (result.returncode, result.stdout) == (1, "book/index.html: 1 made, 0 up to date, 1 failed\n")
    *lines, summary = result.stderr.splitlines()
    (cause,) = (line for line in lines if "classified as top" not in line)
    assert len(lines) == 2
    assert "row 3" in cause and "no person found" in cause and "failed: shirt-sway (row 3)" in summary


def test_compare_adds_inputs_and_skeleton_beside_unchanged_result(poses_file):
    plain, wide = render_drafts(poses_file), render_drafts(DANCE, compare=True)
    inputs, skeleton, result = np.split(wide, [-384, -192], axis=2)
    assert np.array_equal(result, plain) and is_red(inputs[0, 86:170]).mean() > 0.15
    assert np.array_equal(inputs[0, :170], inputs[-1, :170]) and (inputs[0, 170:] != inputs[-1, 170:]).mean() > 0.05
    skeleton_mask = skeleton.max(-1) > 100
    assert skeleton_mask.mean() > 0.01 and is_red(result)[:, 70:110][skeleton_mask[:, 70:110]].mean() > 0.25


@pytest.mark.parametrize("suffix", [".gif", ".webp"])
def test_built_in_motion_renders_seamless_loop(tmp_path, suffix):
    output_path = tmp_path / f"sway{suffix}"
    odpg_video.render(PERSON, SHIRT, "sway", output_path, Settings(size=256, fps=4, interpolate=2), diffuse=False)
    frames = read_rgba(output_path).astype(int)
    changes = np.abs(frames - np.roll(frames, 1, 0)).mean((1, 2, 3))
    with Image.open(output_path) as image:
        assert image.info["loop"] == 0 and len(frames) == 32
    assert 0.5 * changes[1:].min() < changes[0] < 1.2 * changes[1:].max()


def test_two_tops_are_rejected():
    with pytest.raises(InputError, match="shirt.jpg"):
        film(PERSON, SHIRT, DANCE, Settings(**SMALL_SETTINGS, with_=SHIRT), diffuse=False)


def test_back_without_garment_is_rejected():
    with pytest.raises(InputError, match="--back .*shirt.jpg: it requires GARMENT"):
        film(PERSON, None, DANCE, Settings(back=SHIRT))


@pytest.mark.parametrize("name", ["with", "back", "background"])
def test_render_never_overwrites_image_named_in_settings(tmp_path, name):
    (tmp_path / "picture.png").write_text("user data")
    (tmp_path / "settings.yaml").write_text(f"{name}: picture.png")
    settings = Settings.load(tmp_path / "settings.yaml")
    with pytest.raises(OutputError, match="also an input"):
        odpg_video.render(PERSON, SHIRT, DANCE, tmp_path / "picture.png", settings, overwrite=True)


def test_readme_library_example_runs(tmp_path, monkeypatch, capsys):
    (tmp_path / "samples").symlink_to(ROOT / "samples")
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    exec(example, {})
    assert read_rgba(tmp_path / "studio.mp4").shape == (12, 512, 384, 4)
    assert capsys.readouterr().out.splitlines() == [f"{Fraction(index, 24)} (512, 384, 3)" for index in range(12)]
