"""The editable description of a garment image, and its JSON format, which docs/corrections.md describes."""

import json
import os
import re
import zlib
from collections import Counter
from contextlib import suppress
from difflib import get_close_matches
from itertools import batched
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from PIL import ExifTags, Image
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    PrivateAttr,
    ValidationError,
    field_validator,
    model_validator,
)

from odpg_video.errors import InputError, UnexpectedContentError, label_input_errors
from odpg_video.labels import ClothType, GarmentKind, GarmentLandmark
from odpg_video.media.file_hashing import compute_file_digest
from odpg_video.media.images import ImageInput, NamedImage, describe_source, open_image, translate_decoding_errors
from odpg_video.media.landmark_validation import find_landmark_order_error, find_landmark_set_error
from odpg_video.utils.yaml_config import CaseInsensitive

FORMAT_VERSION = 1
MAX_FILE_BYTES = 10**6
MIN_POLYGON_POINT_COUNT = 3
POINTS_PER_LINE = 8
MIN_TYPO_SIMILARITY = 0.75  # `difflib` ratio between an unknown key and a known one
MAX_QUOTED_VALUE_LENGTH = 40  # characters of an invalid value in an error message
TRANSPOSING_EXIF_ORIENTATIONS = (5, 6, 7, 8)
ATTRIBUTE_FIELDS = ("cloth_type", "is_flat", "has_hood")
POINT_FIELDS = ("landmarks", "outline", "neck_interior")
IN_MEMORY_NAME = "the annotation in memory"


def _check_point(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if not isinstance(value, list | tuple) or len(value) != 2 or any(isinstance(item, bool) for item in value):
        raise ValueError("give a point as [x, y]")
    return value


def _check_polygon(points: list[tuple[float, float]]) -> list[tuple[float, float]]:
    if len(set(points)) < MIN_POLYGON_POINT_COUNT:
        raise ValueError(f"give a polygon of at least {MIN_POLYGON_POINT_COUNT} different points")
    return points


Point = Annotated[tuple[FiniteFloat, FiniteFloat], BeforeValidator(_check_point)]
Polygon = Annotated[list[Point], AfterValidator(_check_polygon)]


def compute_checksum(points: dict[GarmentLandmark, Point] | list[Polygon] | None) -> str:
    """Return a checksum of landmarks or polygons that is independent of key order and number formatting."""
    parsed = json.loads(json.dumps(points), parse_int=float)
    return f"{zlib.crc32(json.dumps(parsed, sort_keys=True).encode()):08x}"


class GarmentAnnotation(BaseModel):
    """What a garment image shows. Points are (x, y) in pixels of the upright `photo`; a None field is detected."""

    model_config = ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True)

    photo: Path | Image.Image | np.ndarray = Field(exclude=True)
    photo_size: tuple[int, int]  # width and height
    photo_sha256: Annotated[str, CaseInsensitive] | None = None
    garment_type: Annotated[GarmentKind, CaseInsensitive] | None = None
    cloth_type: Annotated[ClothType, CaseInsensitive] | None = None
    is_flat: bool | None = None
    has_hood: bool | None = None
    landmarks: dict[GarmentLandmark, Point] | None = None
    outline: list[Polygon] | None = None  # a polygon inside another is a hole
    neck_interior: list[Polygon] | None = None
    checksums: dict[str, Annotated[str, CaseInsensitive]] = {}  # of `POINT_FIELDS` as detected, by name
    _name: str = PrivateAttr(IN_MEMORY_NAME)

    @classmethod
    def load(cls, path: str | os.PathLike) -> GarmentAnnotation:
        """Read the JSON file `path`. `check_photo` validates the image that it names."""
        path = Path(path)
        try:
            if path.stat().st_size > MAX_FILE_BYTES or not path.is_file():
                raise UnexpectedContentError(
                    f"{path}: it is not a file of at most {MAX_FILE_BYTES // 10**6} MB; give the JSON from `inspect`"
                )
            content = path.read_bytes()
        except FileNotFoundError as error:
            raise InputError(f"{path}: no such file; check the name and the directory") from error
        except OSError as error:
            raise InputError(
                f"{path}: cannot be read ({error.strerror}); check the path and its permissions"
            ) from error
        values = _parse_json(content, str(path))
        if not isinstance(photo := values.get("photo"), str) or not photo.strip() or "\0" in photo:
            raise InputError(f'{path}: "photo" is not a file name; give the path of the image, relative to this file')
        directory = (path.resolve() if path.is_symlink() else path).parent
        photo_path = directory / (photo if os.path.lexists(directory / photo) else photo.strip().replace("\\", "/"))
        return cls._validate_values(values | {"photo": photo_path}, str(path))

    @classmethod
    def from_json(cls, text: str | bytes, photo: ImageInput) -> GarmentAnnotation:
        """Parse `text` as an annotation of `photo`. The "photo" key of `text` is ignored, so it names no file."""
        return cls._validate_values(_parse_json(text, IN_MEMORY_NAME) | {"photo": photo}, IN_MEMORY_NAME)

    @classmethod
    def _validate_values(cls, values: dict[str, Any], name: str) -> GarmentAnnotation:
        try:
            annotation = cls.model_validate(values)
        except ValidationError as error:
            raise InputError(f"{name}: {_format_validation_error(error)}") from error
        annotation._name = name
        return annotation

    @property
    def name(self) -> str:
        """The file that this annotation was read from, or else its photo, for messages."""
        return describe_source(self.photo) if self._name == IN_MEMORY_NAME else self._name

    def to_json(self, directory: str | os.PathLike | None = None) -> str:
        """Return the content of a JSON file in `directory`. Without `directory`, it does not name the photo."""
        values: dict[str, Any] = {"format": FORMAT_VERSION}
        if directory is not None:
            if not isinstance(self.photo, Path):
                raise InputError(f"{describe_source(self.photo)}: a JSON file cannot name it; save it to a file first")
            photo_path = self.photo.parent.resolve() / self.photo.name
            with suppress(ValueError):  # On Windows, a path on another drive stays absolute.
                photo_path = photo_path.relative_to(Path(directory).resolve(), walk_up=True)
            values["photo"] = photo_path.as_posix()
        return _format_json(values | self.model_dump(mode="json", exclude_none=True)) + "\n"

    def replace_fields(self, **fields: Any) -> GarmentAnnotation:
        """Return a validated copy with `fields` replaced."""
        return self._validate_values(dict(self) | fields, self._name)

    def move_landmark(self, name: str, x: float, y: float) -> GarmentAnnotation:
        """Return a validated copy in which the landmark `name` is at (`x`, `y`)."""
        return self.replace_fields(landmarks={**(self.landmarks or {}), name: (x, y)})

    def override_type(self, kind: GarmentKind) -> GarmentAnnotation:
        """Return a copy of type `kind`, without the edited landmarks if they are not a valid set for it."""
        edited_landmarks = self.get_edited_points().get("landmarks")
        is_valid = not edited_landmarks or not find_landmark_set_error(edited_landmarks, kind)
        return self.replace_fields(garment_type=kind, landmarks=self.landmarks if is_valid else None)

    def get_attributes(self) -> dict[str, Any]:
        """Return the `ATTRIBUTE_FIELDS` that are set."""
        return {name: value for name in ATTRIBUTE_FIELDS if (value := getattr(self, name)) is not None}

    def get_edited_points(self) -> dict[str, Any]:
        """Return the `POINT_FIELDS` that are set and differ from what was detected. The others are detected again."""
        return {
            name: points
            for name in POINT_FIELDS
            if (points := getattr(self, name)) is not None and compute_checksum(points) != self.checksums.get(name)
        }

    def compute_content_key(self) -> str:
        """Return text that identifies all that affects a render, except the photo. Lookbooks store its hash."""
        values = {"garment_type": self.garment_type, "photo_size": self.photo_size}
        return json.dumps(values | self.get_attributes() | self.get_edited_points(), sort_keys=True)

    def check_photo(self) -> None:
        """Raise `InputError` unless `photo` is readable and is the image that was inspected."""
        with label_input_errors(f"{self._name}: its photo"):
            width, height = read_upright_size(self.photo)
            photo_name = describe_source(self.photo)
            if (width, height) != self.photo_size:
                raise InputError(
                    f"{photo_name} is {width}x{height} pixels, but photo_size is "
                    f"{self.photo_size[0]}x{self.photo_size[1]}; run `odpg-video inspect` on the photo again"
                )
            if (
                self.photo_sha256
                and isinstance(self.photo, Path)
                and compute_file_digest(self.photo) != self.photo_sha256
            ):
                raise InputError(
                    f"{photo_name} has changed since it was inspected; run `odpg-video inspect` on it again, "
                    'or remove "photo_sha256" if the garment has not moved'
                )

    @field_validator("landmarks", mode="before")
    @classmethod
    def _check_landmark_names(cls, value: Any) -> Any:
        """Reject unknown names, and remove the landmarks that are null."""
        if not isinstance(value, dict):
            return value
        if unknown_names := [name for name in value if name not in GarmentLandmark]:
            raise ValueError(_describe_unknown_key(unknown_names[0], [*GarmentLandmark]))
        return {name: point for name, point in value.items() if point is not None}

    @model_validator(mode="after")
    def _check_points(self) -> Self:
        width, height = self.photo_size
        named_points = [
            *(self.landmarks or {}).items(),
            *(
                (name, point)
                for name in ("outline", "neck_interior")
                for polygon in getattr(self, name) or []
                for point in polygon
            ),
        ]
        for name, (x, y) in named_points:
            if not (0 <= x <= width and 0 <= y <= height):
                raise ValueError(
                    f"{name} has the point [{x:g}, {y:g}], outside the photo; "
                    f"give x from 0 to {width} and y from 0 to {height}"
                )
        if self.outline == []:
            raise ValueError('outline is empty; give a polygon, or remove "outline" to detect it again')
        if (landmarks := self.get_edited_points().get("landmarks")) is not None:
            if self.garment_type is None:
                raise ValueError("garment_type is missing; add it, because it determines the set of landmarks")
            set_error = find_landmark_set_error(landmarks, self.garment_type)
            if message := set_error or find_landmark_order_error(landmarks):
                raise ValueError(f"landmarks: {message}")
        return self


class AnnotatedImage(NamedTuple):
    """A `NamedImage` of a garment, with its annotation."""

    pixels: np.ndarray
    name: str
    is_cacheable: bool
    annotation: GarmentAnnotation


GarmentImage = NamedImage | AnnotatedImage
GarmentInput = ImageInput | GarmentAnnotation  # a path may name an image or an annotation's JSON file


def resolve_garment_source(source: GarmentInput) -> tuple[ImageInput, GarmentAnnotation | None]:
    """Return the image that `source` is or names, and its annotation if `source` is one or is a JSON file."""
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() == ".json":
        source = GarmentAnnotation.load(source)
    return (source.photo, source) if isinstance(source, GarmentAnnotation) else (source, None)


def describe_garment_source(source: GarmentInput) -> str:
    """Return the name of `source` for use in messages."""
    return source.name if isinstance(source, GarmentAnnotation) else describe_source(source)


def list_garment_paths(source: GarmentInput | None) -> list[Path]:
    """Return the files that `source` consists of. An invalid JSON file names no image."""
    sources = [source]
    with suppress(InputError):
        sources += [] if source is None else [resolve_garment_source(source)[0]]
    return list(dict.fromkeys(Path(item) for item in sources if isinstance(item, str | os.PathLike)))


def read_upright_size(source: ImageInput) -> tuple[int, int]:
    """Return the width and height of `source` at full resolution, after its EXIF orientation is applied."""
    if isinstance(source, np.ndarray) and source.ndim >= 2:
        return source.shape[1], source.shape[0]
    if isinstance(source, Image.Image):
        with translate_decoding_errors(describe_source(source)):
            is_transposed = source.getexif().get(ExifTags.Base.Orientation) in TRANSPOSING_EXIF_ORIENTATIONS
        return (source.height, source.width) if is_transposed else source.size
    if isinstance(source, np.ndarray) or (image := open_image(source)) is None:
        raise InputError(f"{describe_source(source)}: not an image, or a corrupt one; give a JPEG, PNG, WebP or HEIC")
    with image:
        return read_upright_size(image)


def _parse_json(content: str | bytes, name: str) -> dict[str, Any]:
    """Return the keys of the UTF-8, UTF-16 or UTF-32 `content` other than "format", which must be supported."""

    def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if duplicates := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
            raise InputError(f"{name}: {duplicates[0]} is set twice; keep one")
        return dict(pairs)

    try:
        values = json.loads(content, object_pairs_hook=reject_duplicate_keys)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}: line {error.lineno}, column {error.colno} is not valid JSON ({error.msg}); "
            "check the commas, quotes and brackets"
        ) from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{name}: not readable as JSON; save it as UTF-8") from error
    if not isinstance(values, dict) or not values.keys() & {"photo", "photo_size"}:
        raise UnexpectedContentError(f"{name}: it does not describe a garment; give the JSON from `odpg-video inspect`")
    if (version := values.pop("format", "missing")) not in (FORMAT_VERSION, str(FORMAT_VERSION)):
        raise InputError(f"{name}: format is {version}, but this version of odpg-video reads format {FORMAT_VERSION}")
    return values


def _describe_unknown_key(key: object, known_keys: list[str]) -> str:
    suggestions = get_close_matches(str(key).lower(), known_keys, 1, MIN_TYPO_SIMILARITY)
    remedy = (
        f"write {suggestions[0]}, or remove it" if suggestions else f"remove it, or use one of {', '.join(known_keys)}"
    )
    return f"{key} is not a known key; {remedy}"


def _format_validation_error(error: ValidationError) -> str:
    """Describe an unknown key of `error` if there is one, since it may be a missing one, or else its first problem."""
    problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    location = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
    cause = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        return _describe_unknown_key(location, [*GarmentAnnotation.model_fields])
    if problem["type"] == "missing":
        return f"{location} is missing; add it"
    if isinstance(problem["input"], dict) or len(value := repr(problem["input"])) > MAX_QUOTED_VALUE_LENGTH:
        return f"{location}: {cause}" if location else cause
    return f"{location} is {value}: {cause}"


def _format_json(value: Any, indent: str = "") -> str:
    """Return `value` as indented JSON with each point on one line, and `POINTS_PER_LINE` of a polygon's together."""
    inner_indent = f"{indent}  "
    if value and isinstance(value, dict):
        lines = [f'"{key}": {_format_json(item, inner_indent)}' for key, item in value.items()]
    elif value and isinstance(value, list) and isinstance(value[0], list):
        items = [_format_json(item, inner_indent) for item in value]
        batch_size = 1 if isinstance(value[0][0], list) else POINTS_PER_LINE
        lines = [", ".join(batch) for batch in batched(items, batch_size, strict=False)]
    else:
        text = json.dumps(value, ensure_ascii=False)
        return re.sub(r"\.0\b", "", text) if isinstance(value, list) else text
    opening, closing = "{}" if isinstance(value, dict) else "[]"
    return f"{opening}\n{inner_indent}" + f",\n{inner_indent}".join(lines) + f"\n{indent}{closing}"
