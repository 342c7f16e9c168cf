"""Tests of reading and writing OpenPose JSON, in the format of `write_poses` and those of other tools."""

import json
from dataclasses import replace
from fractions import Fraction
from itertools import accumulate

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from odpg_video.errors import InputError
from odpg_video.motion.formats.skeleton_video import render_skeleton_frames
from odpg_video.motion.formats.track_conversion import write_poses
from odpg_video.motion.retargeting.pose_transfer import retarget_track
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.coco_keypoints import KEYPOINT_COLORS
from odpg_video.motion.sources import open_motion
from tests.support.synthetic_tracks import (
    FRAME_SIZE,
    add_noise,
    compute_max_joint_errors,
    compute_wave_angles,
    make_clean_track,
    make_dancer_landmarks,
    make_frame_times,
    make_person_detection,
    to_openpose_keypoints,
)

TIMES = make_frame_times(1)
EXPECTED_LANDMARKS = make_dancer_landmarks(TIMES, arm_abduction=compute_wave_angles(TIMES))
CANVAS_FIELDS = {"canvas_width": FRAME_SIZE[0], "canvas_height": FRAME_SIZE[1]}


def make_json_frames(*people, keypoint_count=18, **extra_fields):
    """Return OpenPose JSON frames for `people`, each of which is a (frame, 33, 3) array of landmarks."""
    return [
        {
            "version": 1.3,
            "people": [{"pose_keypoints_2d": to_openpose_keypoints(person, keypoint_count)} for person in frame],
            **extra_fields,
        }
        for frame in zip(*people, strict=True)
    ]


def load_track(path, **options):
    return open_motion(path, **options).load_track(None)


def write_json_file(directory, document):
    (path := directory / "poses.json").write_text(json.dumps(document))
    return path


def write_json_directory(directory, frames, name_template="clip_{:012}_keypoints.json"):
    """Write one numbered file per frame, skipping frames that are None."""
    for number, frame in enumerate(frames):
        if frame:
            (directory / name_template.format(number)).write_text(json.dumps(frame))
    return directory


def get_error_message(path, **options):
    """Assert that reading `path` raises a one-line InputError with the path and a remedy; return its message."""
    with pytest.raises(InputError) as exception_info:
        load_track(path, **options)
    message = str(exception_info.value)
    assert message.startswith(str(path)) and "\n" not in message and "; " in message
    return message


@pytest.fixture
def exported_track(tmp_path):
    """Return a variable-frame-rate track with a cut and a gap, and the path of its JSON file."""
    raw_landmarks = add_noise(EXPECTED_LANDMARKS)
    raw_landmarks[5:8] = np.nan
    durations = tuple(Fraction(1001, 30000) * (1 + index % 3) for index in range(len(raw_landmarks)))
    times = tuple(accumulate(durations[:-1], initial=Fraction(0)))
    track = replace(make_clean_track(raw_landmarks, cuts=[20]), times=times, durations=durations)
    write_poses(tmp_path / "exported.json", track)
    return track, tmp_path / "exported.json"


def test_exported_file_round_trips_poses_and_timing(exported_track):
    track, path = exported_track
    loaded_track = load_track(path)
    detection = make_person_detection()
    for name, value in vars(track).items():
        assert np.array_equal(value, getattr(loaded_track, name)), name
    expected_motion = retarget_track(track, detection)
    loaded_motion = retarget_track(loaded_track, detection)
    assert expected_motion.view_box == loaded_motion.view_box
    assert np.array_equal(expected_motion.poses.rotations, loaded_motion.poses.rotations)


def test_exported_file_contains_standard_coco_18_keypoints(exported_track):
    track, path = exported_track
    frame = json.loads(path.read_text())[12]
    points = np.reshape(frame["people"][0]["pose_keypoints_2d"], (18, 3))
    assert (frame["canvas_width"], frame["canvas_height"]) == FRAME_SIZE
    assert np.abs(points[:, :2] - np.reshape(to_openpose_keypoints(track.points[12]), (18, 3))[:, :2]).max() < 3


def test_time_range_applies_to_exported_file_and_preserves_cut(exported_track):
    _, path = exported_track
    track = load_track(path, start=1, end=1.8, fps=Fraction(5))
    assert track.times == tuple(Fraction(index, 5) for index in range(4))
    assert track.cuts == (False, False, True, False)


def test_read_poses_accepts_numbers_as_strings(exported_track):
    track, path = exported_track
    loaded_track = load_track(
        write_json_file(path.parent, json.loads(path.read_text(), parse_int=str, parse_float=str))
    )
    assert np.array_equal(loaded_track.points, track.points) and loaded_track.times == track.times


def test_read_poses_rejects_newer_format_version(exported_track):
    _, path = exported_track
    path.write_text(path.read_text().replace('"format":1', '"format":2'))
    assert "format is not 1" in get_error_message(path)


def test_edited_keypoints_override_odpg_landmarks(exported_track):
    track, path = exported_track
    frames = json.loads(path.read_text())
    for frame in frames:
        frame["people"][0]["pose_keypoints_2d"][3 * 4] -= 30  # the right wrist's x
    edited_track = load_track(write_json_file(path.parent, frames))
    assert (edited_track.points - track.points)[:, lm.WRISTS[1], 0].mean() == pytest.approx(-30, abs=1)
    assert edited_track.times == track.times


def test_skeleton_video_has_track_timing_and_openpose_colors(exported_track):
    track, _ = exported_track
    frames = list(render_skeleton_frames(track))
    assert tuple(frame.time for frame in frames) == track.times
    x, y = track.points[0, lm.WRISTS[0], :2].astype(int)
    assert frames[0].image.shape == (480, 640, 3) and tuple(frames[0].image[y, x]) == KEYPOINT_COLORS[7]


@pytest.mark.parametrize("keypoint_count", [18, 25])
@pytest.mark.parametrize("write_frames", [write_json_file, write_json_directory])
def test_read_poses_accepts_body_25_and_coco_18_in_file_or_directory(tmp_path, keypoint_count, write_frames):
    track = load_track(write_frames(tmp_path, make_json_frames(EXPECTED_LANDMARKS, keypoint_count=keypoint_count)))
    assert compute_max_joint_errors(track.points, EXPECTED_LANDMARKS).max() < 3
    assert track.times == tuple(Fraction(index, 30) for index in range(30))


def test_frame_files_are_sorted_numerically_and_gaps_preserve_timing(tmp_path):
    frames = make_json_frames(EXPECTED_LANDMARKS)
    frames[14] = None
    track = load_track(write_json_directory(tmp_path, frames, "{}.JSON"))
    assert compute_max_joint_errors(track.points, EXPECTED_LANDMARKS).max() < 3


@pytest.mark.parametrize(
    "encode_keypoints",
    [
        lambda points: (points / (*FRAME_SIZE, 1)).ravel().tolist(),
        lambda points: points.tolist(),
        lambda points: points[:, :2].tolist(),
        lambda points: [*points[:-1].tolist(), None],
        lambda points: points.ravel().astype(str).tolist(),
    ],
    ids=["normalized", "triples", "pairs", "null", "text"],
)
def test_read_poses_accepts_alternative_keypoint_encodings(tmp_path, encode_keypoints):
    frame_keypoints = [np.reshape(to_openpose_keypoints(landmarks), (18, 3)) for landmarks in EXPECTED_LANDMARKS]
    frames = [
        {"people": [{"pose_keypoints_2d": encode_keypoints(points)}], **CANVAS_FIELDS} for points in frame_keypoints
    ]
    track = load_track(write_json_file(tmp_path, frames))
    assert compute_max_joint_errors(track.points, EXPECTED_LANDMARKS).max() < 3


@pytest.mark.parametrize("missing_keypoint", [[0, 0, 0], [-1, -1, 0], [5, 5, 0.01], [None] * 3, [float("nan")] * 3])
def test_missing_keypoint_is_interpolated(tmp_path, missing_keypoint):
    frames = make_json_frames(EXPECTED_LANDMARKS)
    for frame in frames[10:14]:
        frame["people"][0]["pose_keypoints_2d"][12:15] = missing_keypoint
    track = load_track(write_json_file(tmp_path, frames))
    assert compute_max_joint_errors(track.points, EXPECTED_LANDMARKS).max() < 3


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_read_poses_accepts_windows_text_encodings(tmp_path, encoding):
    (tmp_path / "p.json").write_text(
        json.dumps(make_json_frames(EXPECTED_LANDMARKS), indent=1), encoding, newline="\r\n"
    )
    assert compute_max_joint_errors(load_track(tmp_path / "p.json").points, EXPECTED_LANDMARKS).max() < 3


def test_file_fps_takes_precedence_over_fps_option(tmp_path):
    path_without_fps = write_json_file(tmp_path, make_json_frames(EXPECTED_LANDMARKS))
    assert sum(load_track(path_without_fps, fps=Fraction(15)).durations) == 2
    path_with_fps = write_json_file(tmp_path, {"fps": 10, "frames": make_json_frames(EXPECTED_LANDMARKS)})
    assert sum(load_track(path_with_fps).durations) == 3 == sum(load_track(path_with_fps, fps=Fraction(20)).durations)


@pytest.mark.parametrize(("point", "expected_index"), [(None, 0), ((500, 300), 1)])
def test_tracker_keeps_identity_when_people_cross_and_order_varies(tmp_path, point, expected_index):
    times = make_frame_times(3)
    people = (
        make_dancer_landmarks(times, x=140 + 120 * times),
        make_dancer_landmarks(times, x=500 - 120 * times, torso_length=88, arm_abduction=80),
    )
    frames = make_json_frames(*people, **CANVAS_FIELDS)
    for frame in frames[::3]:
        frame["people"].reverse()
    track = load_track(write_json_file(tmp_path, frames), dancer=point)
    assert compute_max_joint_errors(track.points, people[expected_index]).max() < 5


def test_tracker_keeps_identity_through_occlusion(tmp_path):
    times = make_frame_times(3)
    dancer_landmarks = make_dancer_landmarks(times, x=200)
    frames = make_json_frames(dancer_landmarks, make_dancer_landmarks(times, x=420, torso_length=90), **CANVAS_FIELDS)
    for frame in frames[30:60]:
        del frame["people"][0]
    track = load_track(write_json_file(tmp_path, frames))
    assert np.abs(lm.compute_centroid(track.points, lm.HIPS)[:, 0] - 200).max() < 2


def test_invalid_dancer_point_error_lists_detected_positions(tmp_path):
    path = write_json_file(tmp_path, make_json_frames(EXPECTED_LANDMARKS, **CANVAS_FIELDS))
    assert "found: 320," in get_error_message(path, dancer=(10, 10))


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ([], "no frames"),
        ([{"people": []}], "no person"),
        ({"name": "a package"}, "people"),
        ([[1, 2, 3]], "not an object"),
        ([{"people": [{"pose_keypoints_2d": [100, 100, 1] * 17}]}], "51 numbers"),
        ([{"people": [{"pose_keypoints_2d": [0.5, 0.4, 1] * 18}]}], "canvas_width"),
        ([{"people": [{"pose_keypoints_2d": ["1,5", 100, 1] * 18}]}], "valid number"),
        (make_json_frames(EXPECTED_LANDMARKS[:1], canvas_width=64, canvas_height=48), "outside"),
        (make_json_frames(EXPECTED_LANDMARKS[:1], canvas_width=640), "only one"),
    ],
)
def test_read_poses_rejects_invalid_document_with_cause(tmp_path, document, cause):
    assert cause in get_error_message(write_json_file(tmp_path, document))


def test_read_poses_rejects_missing_empty_truncated_or_duplicate_key_file(tmp_path):
    assert "No such file" in get_error_message(path := tmp_path / "poses.json")
    path.touch()
    assert "empty" in get_error_message(path)
    path.write_text(json.dumps(make_json_frames(EXPECTED_LANDMARKS))[:-40])
    assert "line 1, column" in get_error_message(path)
    path.write_text('{"people": [], "people": []}')
    assert "twice" in get_error_message(path)


def test_read_poses_rejects_empty_or_mixed_directory(tmp_path):
    assert "no .json files" in get_error_message(tmp_path)
    for name_template in ("salsa_{}.json", "tango_{}.json"):
        write_json_directory(tmp_path, make_json_frames(EXPECTED_LANDMARKS[:3]), name_template)
    assert "not one numbered series" in get_error_message(tmp_path)


JSON_SCALARS = st.one_of(st.floats(), st.floats(0, 500), st.integers(), st.none(), st.booleans())
JSON_VALUES = st.recursive(
    JSON_SCALARS | st.text(max_size=3), lambda children: st.lists(children, max_size=3), max_leaves=4
)


@settings(derandomize=True, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_mutated_file_yields_finite_track_or_one_line_error(exported_track, data):
    _, path = exported_track
    frames = json.loads(path.read_text())[:2]
    if data.draw(st.booleans()):
        del frames[0]["odpg"], frames[1]["odpg"]
    container = frames
    key = data.draw(st.sampled_from([0, 1]))
    while isinstance(container[key], dict | list) and data.draw(st.integers(0, 5)):
        container = container[key]
        key = data.draw(st.sampled_from(list(container) if isinstance(container, dict) else range(len(container))))
    container[key] = data.draw(JSON_VALUES)
    try:
        assert np.isfinite(load_track(write_json_file(path.parent, frames)).points).all()
    except InputError as error:
        assert "\n" not in str(error)
