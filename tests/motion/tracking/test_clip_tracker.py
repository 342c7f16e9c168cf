"""Tests of BlazePose tracking on clips composed from samples/dance.mp4."""

import subprocess
import sys
from fractions import Fraction
from functools import cache
from itertools import islice

import av
import cv2
import numpy as np
import pytest

from odpg_video.errors import InputError
from odpg_video.media.clips import open_clip
from odpg_video.motion.retargeting.pose_transfer import retarget_track
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.sources import open_motion
from odpg_video.motion.tracking.frame_differences import FrameChangeDetector
from odpg_video.motion.tracking.person_detection import detect_person
from tests.support.command_runner import ROOT
from tests.support.synthetic_tracks import compute_max_joint_errors

SAMPLE_CLIP_PATH = ROOT / "samples/dance.mp4"
FPS = 12


@cache
def load_sample_images():
    """Return the first two seconds of the sample clip as (426, 288, 3) images."""
    frames = open_clip(SAMPLE_CLIP_PATH, fps=Fraction(FPS)).decode_frames()
    return [cv2.resize(frame.image, (288, 426), interpolation=cv2.INTER_AREA) for frame in islice(frames, 2 * FPS)]


def make_background_image():
    return np.repeat(load_sample_images()[0][:, :1], 288, 1)


def write_clip(directory, images):
    with av.open(path := directory / "clip.mp4", "w") as container:
        height, width = images[0].shape[:2]
        stream = container.add_stream("libx264", FPS, {"crf": "16", "preset": "veryfast"}, width=width, height=height)
        for image in [*images, None]:
            container.mux(stream.encode(None if image is None else av.VideoFrame.from_ndarray(image.copy(), "rgb24")))
    return path


def compute_hip_x(track):
    return lm.compute_centroid(track.points, lm.HIPS)[:, 0]


@pytest.fixture(scope="module")
def solo_track(tmp_path_factory):
    return open_motion(write_clip(tmp_path_factory.mktemp("solo"), load_sample_images())).load_track(None)


@pytest.fixture(scope="module")
def two_person_images():
    """Return images with the dancer on the left and a smaller, mirrored copy with swapped channels on the right."""
    scaled_images = (
        cv2.resize(image[:, ::-1, ::-1], (216, 320), interpolation=cv2.INTER_AREA) for image in load_sample_images()
    )
    distractor_images = [cv2.copyMakeBorder(image, 90, 16, 36, 36, cv2.BORDER_REPLICATE) for image in scaled_images]
    return [np.hstack(pair) for pair in zip(load_sample_images(), distractor_images, strict=True)]


def test_load_track_returns_all_landmarks_per_frame_and_reports_progress(tmp_path):
    reports = []
    track = open_motion(write_clip(tmp_path, load_sample_images()[:6])).load_track(
        lambda *report: reports.append(report)
    )
    assert reports == [("Tracking", completed_count, 6) for completed_count in range(1, 7)]
    assert track.times == tuple(Fraction(index, FPS) for index in range(6)) and track.size == (288, 426)
    assert track.visible_mask.all()
    assert (track.points[:, lm.SHOULDERS[0], 0] > track.points[:, lm.SHOULDERS[1], 0]).all()


def test_track_of_static_dancer_has_no_jitter_under_sensor_noise(tmp_path):
    noise = np.random.default_rng(0).normal(0, 4, (18, *load_sample_images()[0].shape))
    images = list((load_sample_images()[0] + noise).clip(0, 255).astype(np.uint8))
    track = open_motion(write_clip(tmp_path, images)).load_track(None)
    assert np.abs(np.diff(track.points, axis=0)).max() < 0.02


def test_tracker_selects_most_prominent_person(tmp_path, two_person_images, solo_track):
    track = open_motion(write_clip(tmp_path, two_person_images)).load_track(None)
    assert np.abs(compute_hip_x(track) - compute_hip_x(solo_track)).max() < 10


def test_dancer_option_selects_person_at_point(tmp_path, two_person_images, solo_track):
    track = open_motion(write_clip(tmp_path, two_person_images), dancer=(432, 230)).load_track(None)
    assert np.abs(compute_hip_x(track) - (540 - 0.75 * compute_hip_x(solo_track))).max() < 10


def test_occluded_dancer_is_interpolated_without_identity_switch(tmp_path, two_person_images, solo_track):
    images = [
        np.hstack([make_background_image(), image[:, 288:]]) if 8 <= index < 14 else image
        for index, image in enumerate(two_person_images)
    ]
    track = open_motion(write_clip(tmp_path, images)).load_track(None)
    assert compute_hip_x(track).max() < 288
    assert np.abs(compute_hip_x(track) - compute_hip_x(solo_track))[16:].max() < 10
    assert not track.visible_mask[9:14].any() and track.visible_mask[-1].all()


def test_tracker_finds_dancer_absent_from_first_frames(tmp_path, solo_track):
    images = [make_background_image()] * 6 + load_sample_images()[6:]
    track = open_motion(write_clip(tmp_path, images)).load_track(None)
    assert len(track) == len(solo_track)
    assert compute_max_joint_errors(track.points[12:], solo_track.points[12:]).mean() < 8


def test_tracker_detects_cut_and_reacquires_dancer(tmp_path, solo_track):
    first_shot = [np.hstack([image, make_background_image() // 3]) for image in load_sample_images()[:12]]
    second_shot = [np.hstack([make_background_image() // 3, image]) for image in load_sample_images()[12:]]
    track = open_motion(write_clip(tmp_path, first_shot + second_shot)).load_track(None)
    assert np.flatnonzero(track.cuts).tolist() == [12]
    assert np.abs(compute_hip_x(track) - compute_hip_x(solo_track) - np.repeat([0, 288], 12)).max() < 10


def test_cut_detection_ignores_motion_flash_and_fade():
    detector = FrameChangeDetector()
    gains = [1] * 8 + [1.6] + [1] * 5 + list(np.linspace(1, 0.1, 10))
    images = (cv2.convertScaleAbs(image, alpha=gain) for image, gain in zip(load_sample_images(), gains, strict=True))
    assert not any(detector.detect_change(image).is_cut for image in images)


def test_track_retargeted_to_its_first_frame_is_aligned(solo_track):
    detection = detect_person(cv2.resize(load_sample_images()[0], (576, 852)), "first frame")
    retargeted_motion = retarget_track(solo_track, detection)
    assert retargeted_motion.view_box == (0, 0, 576, 852)
    assert np.abs(retargeted_motion.poses.heads[:, 0, 0] - 2 * compute_hip_x(solo_track)).max() < 8


def test_still_image_motion_retargets_to_source_pose():
    image = load_sample_images()[0]
    assert retarget_track(open_motion(image).load_track(None), detect_person(image, "image")).is_source_pose


def test_detection_rejects_missing_person_and_invalid_dancer_point(tmp_path):
    with pytest.raises(InputError, match=r"clip\.mp4: no person found"):
        open_motion(write_clip(tmp_path, [make_background_image()] * FPS))
    with pytest.raises(InputError, match="nobody is at --dancer 2,2 in the first frame, which is 432x640"):
        open_motion(SAMPLE_CLIP_PATH, dancer=(2, 2))
    with pytest.raises(InputError, match="wall.jpg: no person found"):
        detect_person(make_background_image(), "wall.jpg")


def test_open_motion_prints_nothing():
    script = "import sys, odpg_video.motion.sources as s; s.open_motion(sys.argv[1])"
    result = subprocess.run([sys.executable, "-c", script, SAMPLE_CLIP_PATH], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("", "")
