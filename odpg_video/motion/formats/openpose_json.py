"""Parsing and validation of OpenPose JSON files. docs/motion.md describes the format."""

import json
import re
from collections import Counter
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import AfterValidator, AliasChoices, BaseModel, BeforeValidator, Field, ValidationError, model_validator

from odpg_video.errors import InputError
from odpg_video.motion.skeleton import landmarks as lm

FORMAT_VERSION = 1
MAX_FILE_BYTES = 256 * 10**6
MAX_FRAME_COUNT = 200_000
MAX_SIDE_PIXELS = 100_000
MAX_KEYPOINT_MAGNITUDE = 10 * MAX_SIDE_PIXELS
MAX_LANDMARK_MAGNITUDE = 100 * MAX_SIDE_PIXELS
MAX_FPS = 240
MIN_CONFIDENCE = 0.05  # a keypoint with a lower confidence is missing
COCO_KEYPOINT_COUNT = 18
# By the length of the flat list: empty, COCO-18 and BODY_25 with confidence, then the same two without.
VALUES_PER_KEYPOINT_BY_LENGTH = {0: 3, 54: 3, 75: 3, 36: 2, 50: 2}
FRAME_NUMBER_STEP_QUANTILE = 0.25  # of the differences between file numbers; this one counts as one frame


def _flatten_keypoints(values: Any) -> Any:
    """Flatten the nested form that some tools write: one list per keypoint, and null for a missing keypoint."""
    if not isinstance(values, list) or not (lengths := {len(point) for point in values if isinstance(point, list)}):
        return values or []
    if (
        len(lengths) > 1
        or not lengths <= {2, 3}
        or not all(point is None or isinstance(point, list) for point in values)
    ):
        raise ValueError("its points are not all [x, y] or all [x, y, confidence]")
    return [number for point in values for number in point or [None] * min(lengths)]


def _parse_keypoints(numbers: list[float | None]) -> np.ndarray:
    """Return (18 or 25, 3) keypoints as x, y and confidence, NaN where missing."""
    if len(numbers) not in VALUES_PER_KEYPOINT_BY_LENGTH:
        raise ValueError(f"it has {len(numbers)} numbers, where COCO-18 has 54 and BODY_25 has 75")
    values = np.array(numbers, float).reshape(-1, VALUES_PER_KEYPOINT_BY_LENGTH[len(numbers)])
    keypoints = np.ones((len(values) or COCO_KEYPOINT_COUNT, 3))
    keypoints[: len(values), : values.shape[1]] = values
    sentinel_mask = (keypoints[:, :2] == 0).all(1) | (keypoints[:, :2] == -1).all(1)
    missing_mask = sentinel_mask | (keypoints[:, 2] < MIN_CONFIDENCE) | np.isnan(keypoints).any(1) | (not numbers)
    keypoints[missing_mask] = np.nan
    if (np.abs(keypoints) > MAX_KEYPOINT_MAGNITUDE).any():
        raise ValueError("it has a number too large to be a position in pixels")
    return keypoints


def _parse_seconds(text: Any) -> Fraction:
    if not isinstance(text, str) or not re.fullmatch(r"\d{1,18}(/[1-9]\d{0,17})?", text):
        raise ValueError('it should be seconds written as a fraction, such as "1/30"')
    return Fraction(text)


def _parse_landmarks(numbers: list[float]) -> np.ndarray:
    return np.reshape(numbers, (lm.LANDMARK_COUNT, 3))


Coordinate = Annotated[float, Field(ge=-MAX_LANDMARK_MAGNITUDE, le=MAX_LANDMARK_MAGNITUDE)]
Seconds = Annotated[Fraction, BeforeValidator(_parse_seconds)]
CanvasSide = Annotated[int, Field(gt=0, le=MAX_SIDE_PIXELS)]


class OpenPosePerson(BaseModel):
    """One item of a frame's "people". After validation, `keypoints` is an (18 or 25, 3) array."""

    keypoints: Annotated[list[float | None], BeforeValidator(_flatten_keypoints), AfterValidator(_parse_keypoints)] = (
        Field(validation_alias=AliasChoices("pose_keypoints_2d", "pose_keypoints"))
    )


class OdpgPoseExtension(BaseModel):
    """A frame's "odpg" object: the fields of `Track` that OpenPose keypoints cannot represent."""

    time: Seconds
    duration: Seconds
    cut: bool
    torso: Annotated[float, Field(gt=0, le=MAX_LANDMARK_MAGNITUDE)]  # torso length in pixels
    landmarks: Annotated[list[Coordinate], Field(min_length=99, max_length=99), AfterValidator(_parse_landmarks)]
    seen: Annotated[str, Field(pattern="^[01]{33}$")]  # `Track.visible_mask`, one digit per landmark

    @model_validator(mode="before")
    @classmethod
    def _validate_format_version(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("format") not in (FORMAT_VERSION, str(FORMAT_VERSION)):
            raise ValueError(f"its format is not {FORMAT_VERSION}, the one that this version of odpg-video reads")
        return values


class OpenPoseFrame(BaseModel):
    """One frame of OpenPose JSON."""

    people: Annotated[list[OpenPosePerson], BeforeValidator(lambda people: [] if people is None else people)]
    canvas_width: CanvasSide | None = None
    canvas_height: CanvasSide | None = None
    fps: Annotated[float, Field(ge=1, le=MAX_FPS)] | None = None
    odpg: OdpgPoseExtension | None = None

    @model_validator(mode="after")
    def _validate_canvas_size(self) -> Self:
        if (self.canvas_width is None) != (self.canvas_height is None):
            raise ValueError("it has only one of canvas_width and canvas_height")
        return self

    @property
    def size(self) -> tuple[int, int] | None:
        return (self.canvas_width, self.canvas_height) if self.canvas_width and self.canvas_height else None


def read_openpose_frames(path: Path) -> list[OpenPoseFrame]:
    """Return the frames of the file `path`, or of the files in the directory `path` in numeric order."""
    try:
        frames = _read_directory(path) if path.is_dir() else _read_file(path)
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}; check the path and its permissions") from error
    if not frames:
        raise InputError(f"{path}: it contains no frames; give OpenPose JSON with at least one")
    return frames


def _read_directory(directory: Path) -> list[OpenPoseFrame]:
    """Return the frames of all JSON files in `directory`, with an empty frame for each gap in their numbering."""
    paths = [path for path in directory.iterdir() if path.suffix.lower() == ".json" and not path.name.startswith(".")]
    if not paths:
        raise InputError(
            f"{directory}: the directory contains no .json files; give a clip, or a directory of OpenPose frames"
        )
    _check_frame_count(directory, len(paths))
    frames: list[OpenPoseFrame] = []
    for path, skipped_count in _sort_frame_files(paths):
        _check_frame_count(directory, len(frames) + skipped_count)
        frames += [OpenPoseFrame(people=[])] * skipped_count + _read_file(path)
    return frames


def _sort_frame_files(paths: list[Path]) -> list[tuple[Path, int]]:
    """Return `paths` in numeric order, each with the number of frames that the numbering skips before it."""
    paths_by_pattern = {re.sub(r"\d+", "#", path.stem.lower()): path for path in sorted(paths)}
    has_single_pattern = len(paths_by_pattern) == 1
    numbered_paths = sorted(([int(digits) for digits in re.findall(r"\d+", path.stem)], path) for path in paths)
    # (file, number in its name)
    numbers = np.array([row for row, _ in numbered_paths], object) if has_single_pattern else np.empty((0, 0))
    differences = np.diff(numbers, axis=0).astype(float)
    if not has_single_pattern or not differences.any(1).all() or differences.any(0).sum() > 1:
        examples = [numbered_paths[0][1], numbered_paths[-1][1]] if has_single_pattern else [*paths_by_pattern.values()]
        raise InputError(
            f"{examples[0].parent}: files such as {examples[0].name} and {examples[1].name} are not one numbered "
            "series; keep one clip's frames in the directory, with names that differ in only one number"
        )
    number_steps = differences.sum(1)
    skipped_counts = [0]
    if len(number_steps):
        frame_steps = number_steps / np.quantile(number_steps, FRAME_NUMBER_STEP_QUANTILE, method="lower")
        skipped_counts += [max(0, round(step) - 1) for step in frame_steps]
    return [(path, count) for (_, path), count in zip(numbered_paths, skipped_counts, strict=True)]


def _read_file(path: Path) -> list[OpenPoseFrame]:
    """Return the frames of a file that contains one frame, a list of frames, or an object with a "frames" key."""
    if path.stat().st_size > MAX_FILE_BYTES or not path.is_file():
        raise InputError(f"{path}: it is not a regular file within the limit of {MAX_FILE_BYTES // 10**6} MB; split it")
    if not path.stat().st_size:
        raise InputError(f"{path}: the file is empty; export it again")
    try:
        document = json.loads(path.read_bytes(), object_pairs_hook=_reject_duplicate_keys)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}: line {error.lineno}, column {error.colno} is not valid JSON ({error.msg}); "
            "export it again, as one frame or a list of frames"
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not readable as JSON ({error}); export it again, as UTF-8") from error
    common_fields = document if isinstance(document, dict) and "frames" in document else {}
    frames = common_fields.pop("frames", document)
    frames = frames if isinstance(frames, list) else [frames]
    _check_frame_count(path, len(frames))
    for index, fields in enumerate(frames):
        if not isinstance(fields, dict):
            raise InputError(f'{path}: frame {index + 1} is not an object with "people"; give OpenPose JSON')
        try:
            frames[index] = OpenPoseFrame.model_validate(common_fields | fields)
        except ValidationError as error:
            first_error = error.errors()[0]
            location = ", ".join([f"frame {index + 1}", ".".join(map(str, first_error["loc"]))]).rstrip(", ")
            cause = first_error["msg"].removeprefix("Value error, ")
            raise InputError(f"{path}: {location}: {cause}; give OpenPose JSON, BODY_25 or COCO-18") from error
    return frames


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return `pairs` as a dictionary, or raise a ValueError if a key is repeated."""
    values = dict(pairs)
    if len(values) < len(pairs):
        raise ValueError(f"{Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is given twice")
    return values


def _check_frame_count(path: Path, frame_count: int) -> None:
    if frame_count > MAX_FRAME_COUNT:
        raise InputError(f"{path}: it has more than the limit of {MAX_FRAME_COUNT:,} frames; split it")
