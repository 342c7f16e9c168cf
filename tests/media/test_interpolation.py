"""Tests of frame rate multiplication, strided rendering, and the optical flow and RIFE interpolators."""

from fractions import Fraction
from itertools import accumulate, count, islice, pairwise

import cv2
import numpy as np
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from odpg_video.errors import SetupError
from odpg_video.media.frame import Frame
from odpg_video.media.interpolation import multiply_frame_rate, render_strided_frames
from odpg_video.media.optical_flow import interpolate_with_flow
from odpg_video.media.rife import RifeInterpolator
from tests.support.media_files import capture_error_message

# Per frame: (duration in milliseconds, whether it starts a shot).
TIMELINES = st.lists(st.tuples(st.integers(1, 200), st.booleans()), min_size=1, max_size=25)
# A network with the inputs and output of RIFE v4 that computes a linear blend: first + (second - first) * time.
BLENDING_NETWORK = """7767517
9 12
Input in0 0 1 in0
Input in1 0 1 in1
Input in2 0 1 in2
Split first 1 2 in0 a0 a1
Split time 1 3 in2 t0 t1 t2
Concat times 3 1 t0 t1 t2 t
BinaryOp difference 2 1 in1 a0 d 0=1
BinaryOp step 2 1 d t s 0=2
BinaryOp sum 2 1 a1 s out0 0=0
"""
# A network that samples the first frame at an (x, y) offset of (8 * time, 4 * time) pixels.
WARPING_NETWORK = """7767517
8 9
Input in0 0 1 in0
Input in1 0 1 in1
Input in2 0 1 in2
Split time 1 2 in2 t0 t1
BinaryOp across 1 1 t0 x 0=2 1=1 2=8.0
BinaryOp down 1 1 t1 y 0=2 1=1 2=4.0
Concat flow 2 1 x y f
rife.Warp warp 2 1 in0 f out0
"""


def make_timestamp_frames(timeline):
    """Return frames whose scalar image is `time + 1000 * shot_index`, so that a blend can be checked exactly."""
    durations = [Fraction(duration, 1000) for duration, _ in timeline]
    times = accumulate(durations, initial=Fraction(0))
    shot_indices = accumulate(cut for _, cut in timeline)
    frame_fields = zip(times, durations, shot_indices, timeline, strict=False)
    return [
        Frame(np.array(float(time) + 1000 * shot_index), time, duration, cut)
        for time, duration, shot_index, (_, cut) in frame_fields
    ]


def blend_linearly(image_a, image_b, fractions, neighbors):
    """Interpolate scalar images, and assert that they and their `neighbors` belong to one shot."""
    assert abs(image_b - image_a) < 500, "blended across a cut"
    for neighbor, endpoint, sign in ((neighbors.before, image_a, -1), (neighbors.after, image_b, 1)):
        assert not neighbor or neighbor[0] == pytest.approx(endpoint + sign * neighbor[1] * (image_b - image_a))
    return [image_a + fraction * (image_b - image_a) for fraction in fractions]


def make_scene(x, size=(192, 144)):
    """Return an RGB image of a textured disk centered at column `x`, over a static textured background."""
    rng = np.random.default_rng(0)
    background, foreground = (
        cv2.GaussianBlur(rng.integers(0, 256, (*size, 3), np.uint8), (0, 0), 1.5) for _ in range(2)
    )
    disk_mask = cv2.circle(np.zeros(size, np.uint8), (x, 60), 24, 1, -1)[..., None]
    return np.where(disk_mask, np.roll(cv2.add(foreground, foreground) // 4, x, axis=1), background)


@settings(derandomize=True, deadline=None)
@given(TIMELINES, st.integers(1, 5))
def test_multiply_frame_rate_preserves_duration_and_cuts(timeline, factor):
    frames = make_timestamp_frames(timeline)
    output_frames = list(multiply_frame_rate(frames, factor, blend_linearly))
    assert len(output_frames) == factor * len(frames)
    assert sum(frame.duration for frame in output_frames) == sum(frame.duration for frame in frames)
    assert all(frame.time + frame.duration == next_frame.time for frame, next_frame in pairwise(output_frames))
    assert [(frame.time, frame.image) for frame in output_frames[::factor]] == [
        (frame.time, frame.image) for frame in frames
    ]
    assert [frame.time for frame in output_frames if frame.cut] == [frame.time for frame in frames if frame.cut]


@settings(derandomize=True, deadline=None)
@given(TIMELINES, st.integers(1, 6), st.booleans())
def test_render_strided_frames_interpolates_at_original_times(timeline, stride, is_eager):
    def render_keyframes(keyframes):
        return (keyframe.image for keyframe in (list(keyframes) if is_eager else keyframes))

    frames = make_timestamp_frames(timeline)
    output_frames = list(render_strided_frames(frames, stride, render_keyframes, blend_linearly))
    assert [(frame.time, frame.duration, frame.cut) for frame in output_frames] == [
        (frame.time, frame.duration, frame.cut) for frame in frames
    ]
    assert np.allclose([frame.image for frame in output_frames], [frame.image for frame in frames])


def test_render_strided_frames_renders_only_keyframes_lazily():
    rendered_times_ms = []

    def render_keyframes(keyframes):
        for keyframe in keyframes:
            rendered_times_ms.append(keyframe.time * 1000)
            yield keyframe.image

    list(
        render_strided_frames(
            make_timestamp_frames([(1, index == 6) for index in range(12)]), 4, render_keyframes, blend_linearly
        )
    )
    assert rendered_times_ms == [0, 4, 5, 6, 10, 11]
    numbers = count()
    infinite_frames = (Frame(np.array(0.0), Fraction(number), Fraction(1)) for number in numbers)
    list(islice(render_strided_frames(infinite_frames, 4, render_keyframes, blend_linearly), 6))
    assert next(numbers) <= 18


@pytest.mark.parametrize(("fraction", "x"), [(0.25, 53), (0.5, 56)])
def test_flow_follows_motion_and_preserves_background(fraction, x):
    image_a = make_scene(50)
    image_b = make_scene(62)
    (interpolated,) = interpolate_with_flow(image_a, image_b, [fraction])
    blended = cv2.addWeighted(image_a, 1 - fraction, image_b, fraction, 0)
    assert cv2.PSNR(interpolated, make_scene(x)) > cv2.PSNR(blended, make_scene(x)) + 3
    assert np.array_equal(interpolated[86:], image_a[86:]) and np.array_equal(interpolated[:, 88:], image_a[:, 88:])


def make_rgba_disk(x):
    """Return premultiplied RGBA of a dark textured disk, shifted right by `x`, on a transparent background."""
    pattern = cv2.resize(np.random.default_rng(0).integers(0, 60, (24, 32, 3), np.uint8), (192, 144))
    alpha = cv2.circle(np.zeros((144, 192), np.uint8), (30, 70), 20, 255, -1)
    return np.roll(np.dstack([pattern * (alpha[..., None] > 0), alpha]), x, 1)


def test_flow_moves_alpha_with_foreground():
    (interpolated,) = interpolate_with_flow(make_rgba_disk(50), make_rgba_disk(58), [0.5])
    blended = cv2.addWeighted(make_rgba_disk(50), 0.5, make_rgba_disk(58), 0.5, 0)
    assert cv2.PSNR(interpolated, make_rgba_disk(54)) > cv2.PSNR(blended, make_rgba_disk(54)) + 3


def test_flow_follows_accelerating_motion():
    frames = [Frame(make_scene(30 + 4 * time**2), Fraction(time), Fraction(1)) for time in range(4)]
    quadratic_image = list(multiply_frame_rate(frames, 2))[3].image
    (linear_image,) = interpolate_with_flow(frames[1].image, frames[2].image, [0.5])
    assert cv2.PSNR(quadratic_image, make_scene(39)) > cv2.PSNR(linear_image, make_scene(39)) + 1


@pytest.mark.parametrize("size", [(2, 2), (8, 600), (600, 8), (192, 144)])
def test_flow_supports_any_size_and_preserves_identical_frames(size):
    image_a = make_scene(50, size)
    assert all(np.array_equal(image, image_a) for image in interpolate_with_flow(image_a, image_a.copy(), [0.3, 0.6]))
    assert [image.shape for image in interpolate_with_flow(image_a, 255 - image_a, [0.5])] == [image_a.shape]


@pytest.fixture
def model_directory(tmp_path):
    """Return a directory with `BLENDING_NETWORK`, or skip the test if ncnn is not installed."""
    (tmp_path / "flownet.param").write_text(BLENDING_NETWORK)
    (tmp_path / "flownet.bin").touch()
    try:
        RifeInterpolator(tmp_path)
    except SetupError as error:
        pytest.skip(str(error))
    return tmp_path


def test_rife_interpolates_through_ncnn_binding(model_directory, capfd):
    image_a = make_scene(50, (100, 150))
    image_b = make_scene(62, (100, 150))
    for fraction, image in zip(
        [0.25, 0.5], RifeInterpolator(model_directory)(image_a, image_b, [0.25, 0.5]), strict=True
    ):
        assert cv2.absdiff(image, cv2.addWeighted(image_a, 1 - fraction, image_b, fraction, 0)).max() <= 2
    assert not capfd.readouterr().err


def test_rife_warp_layer_applies_network_flow(model_directory):
    (model_directory / "flownet.param").write_text(WARPING_NETWORK)
    image_a, image_b = np.random.default_rng(0).integers(0, 256, (2, 100, 150, 3), np.uint8)
    (interpolated,) = RifeInterpolator(model_directory)(image_a, image_b, [0.5])
    assert np.array_equal(interpolated[:-2, :-4], image_a[2:, 4:])


def test_rife_interpolates_alpha(model_directory):
    (interpolated,) = RifeInterpolator(model_directory)(make_rgba_disk(50), make_rgba_disk(58), [0.5])
    assert cv2.absdiff(interpolated, cv2.addWeighted(make_rgba_disk(50), 0.5, make_rgba_disk(58), 0.5, 0)).max() <= 2


def test_rife_worker_defaults_to_passive_openmp_wait_policy(model_directory, monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    interpolator = RifeInterpolator(model_directory)
    assert psutil.Process(interpolator.worker_process.pid).environ()["OMP_WAIT_POLICY"] == "PASSIVE"


def test_rife_rejects_unparsable_model_without_stderr_output(model_directory, capfd):
    (model_directory / "flownet.param").write_text("not a network")
    assert "cannot run this model" in capture_error_message(RifeInterpolator, model_directory)
    assert not capfd.readouterr().err


def test_rife_rejects_model_that_outputs_black(model_directory):
    (model_directory / "flownet.param").write_text(BLENDING_NETWORK.replace("out0 0=0", "out0 0=2"))
    assert "cannot run this model" in capture_error_message(RifeInterpolator, model_directory)


def test_rife_error_names_option_missing_file_and_model_source(tmp_path):
    message = capture_error_message(RifeInterpolator, tmp_path)
    assert message.startswith(f"--rife-model {tmp_path}") and "flownet.param" in message
    assert "models/rife-v4.6" in message and "github.com/nihui/rife-ncnn-vulkan" in message
