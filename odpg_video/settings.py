"""Render settings, with the same names for command options, YAML files and the library."""

import os
import re
from contextlib import suppress
from enum import Enum
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from PIL import Image, ImageColor
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    PlainValidator,
    ValidationError,
    field_validator,
    model_validator,
)

from odpg_video.labels import ClothType, GarmentFit, GarmentKind, Tuck
from odpg_video.media.animations import is_still_image
from odpg_video.media.garment_annotation import GarmentAnnotation, list_garment_paths
from odpg_video.utils.yaml_config import (
    CaseInsensitive,
    SettingsError,
    normalize_case,
    read_settings,
    resolve_relative_path,
    validate_settings,
)

MIN_SIDE_PIXELS = 64
MAX_SIDE_PIXELS = 4096
NTSC_RATE_TOLERANCE_FPS = 0.005
MIN_LENGTH_SCALE = 0.5
MAX_LENGTH_SCALE = 1.5
MODEL_LOADING_SETTINGS = (
    "model",
    "device",
    "quality",
    "steps",
    "guidance",
    "strength",
)  # a change reloads the model
MODEL_SETTINGS = (*MODEL_LOADING_SETTINGS, "seed")  # ignored by a preview
STYLE_SETTINGS = ("garment_fit", "length_scale", "tuck", "cloth_type")  # applied after a garment is segmented
GARMENT_SETTINGS = ("garment_type", *STYLE_SETTINGS)


class Scene(Enum):
    KEEP = "keep"
    STUDIO = "studio"
    TRANSPARENT = "transparent"


ImageSetting = Path | Image.Image | np.ndarray  # an `ImageInput` after validation
GarmentSetting = ImageSetting | GarmentAnnotation  # a `GarmentInput` after validation
Background = Scene | tuple[int, int, int] | ImageSetting


def _parse_timestamp(value: Any) -> Any:
    """Convert `H:MM:SS` or `M:SS` text to seconds, and return any other `value` unchanged."""
    if isinstance(value, str) and re.fullmatch(r"\d+(:[0-5]\d){1,2}(\.\d+)?", value.strip()):
        return sum(float(part) * 60**power for power, part in enumerate(reversed(value.split(":"))))
    return value


def _parse_image_input(value: Any) -> ImageSetting:
    if isinstance(value, str | os.PathLike) and value:
        return Path(value)
    if not isinstance(value, ImageSetting):
        raise ValueError("give the file name of one image")
    return value


def _parse_garment_input(value: Any) -> GarmentSetting:
    return value if isinstance(value, GarmentAnnotation) else _parse_image_input(value)


def parse_background(value: Any) -> Background:
    """Parse `value` as a `Scene`, a color or a path, in that order: a file named `red` must be given as `./red`."""
    if isinstance(value, Scene):
        return value
    if isinstance(value, list | tuple):
        return _parse_color(f"rgb({','.join(map(str, value))})")
    if not isinstance(value, str):
        return _parse_image_input(value)
    text = value.strip().lower()
    if text in [scene.value for scene in Scene]:
        return Scene(text)
    if re.fullmatch(r"[0-9a-f]{6}", text):  # The # is optional, because it starts a comment in a shell.
        text = f"#{text}"
    return _parse_image_input(value) if re.search(r"[/\\]|\.[a-z]\w*$", text) else _parse_color(text)


def _parse_color(text: str) -> tuple[int, int, int]:
    remedy = "give keep, studio, transparent, a color such as ivory or '#ffe4c4', or an image such as beach.jpg"
    try:
        red, green, blue = ImageColor.getrgb(text)  # type: ignore[misc]  # RGBA raises ValueError here
    except ValueError as error:
        raise ValueError(remedy) from error
    if max(red, green, blue) > 255:
        raise ValueError(remedy)
    return red, green, blue


Seconds = Annotated[float, BeforeValidator(_parse_timestamp), Field(ge=0, allow_inf_nan=False)]


class Settings(BaseModel):
    """The options in docs/options.md. `--with` is `with_`, because `with` is a Python keyword."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, str_strip_whitespace=True, arbitrary_types_allowed=True, populate_by_name=True
    )

    size: tuple[int | None, int] = (None, 768)  # width and height; a width of None keeps the image's aspect ratio
    start: Seconds | None = None
    end: Seconds | None = None
    fps: Fraction | None = None
    mute: bool = False
    dancer: tuple[float, float] | None = None
    pose: Annotated[Literal["mediapipe", "openpose"], CaseInsensitive] = "mediapipe"
    garment_type: Annotated[GarmentKind, CaseInsensitive] | None = None
    garment_fit: Annotated[GarmentFit, CaseInsensitive] | None = None
    length_scale: float = 1.0
    tuck: Annotated[Tuck, CaseInsensitive] = Tuck.OUT
    cloth_type: Annotated[ClothType, CaseInsensitive] | None = None
    with_: Annotated[GarmentSetting, PlainValidator(_parse_garment_input)] | None = Field(
        default=None, validation_alias="with"
    )
    back: Annotated[GarmentSetting, PlainValidator(_parse_garment_input)] | None = None
    background: Annotated[Background, PlainValidator(parse_background)] = Scene.KEEP
    interpolate: int = Field(default=1, ge=1, le=8)
    stride: int = Field(default=1, ge=1, le=8)
    interpolator: Annotated[Literal["avatar", "flow", "rife"], CaseInsensitive] = "avatar"
    rife_model: Path | None = None
    compare: bool = False
    model: str | Path | None = None
    device: Annotated[str, CaseInsensitive] | None = None
    seed: int = Field(default=0, ge=0, lt=2**32)
    quality: Annotated[Literal["fast", "standard", "best"], CaseInsensitive] = "standard"
    steps: int | None = Field(default=None, ge=1)
    guidance: tuple[FiniteFloat, FiniteFloat, FiniteFloat] | None = None  # of the pose, the appearance and the garment
    strength: float | None = Field(default=None, ge=0, le=1)
    _config_path: Path | None = None

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise SettingsError.from_exception_data(error.title, error.errors()) from None  # type: ignore[arg-type]

    @classmethod
    def load(cls, config: str | os.PathLike | None = None, **options: Any) -> Settings:
        """Return the settings in the YAML file `config`, if given, overridden by the `options` that are not None."""
        file = None if config is None else Path(config)
        settings = cls.merge_values(cls.read_values(file) if file else {}, options, "options")
        settings._config_path = file
        return settings

    @classmethod
    def read_values(cls, file: Path) -> dict[str, Any]:
        """Return the values that the YAML `file` sets, with paths resolved against its directory."""
        settings = read_settings(file, cls)
        values = {}
        for name in settings.model_fields_set:
            value = getattr(settings, name)
            is_path = isinstance(value, Path) or (name == "model" and resolve_relative_path(file, value).exists())
            values[name] = resolve_relative_path(file, value) if is_path else value
        return values

    @classmethod
    def merge_values(cls, defaults: dict[str, Any], overrides: dict[str, Any], source: str) -> Settings:
        """Return `defaults` updated with the `overrides` that are not None. Error messages name `source`."""
        if normalize_case(overrides.get("interpolator")) in ("avatar", "flow"):
            defaults = defaults | {"rife_model": None}
        values = defaults | {name: value for name, value in overrides.items() if value is not None}
        return validate_settings({name.rstrip("_"): value for name, value in values.items()}, cls, source)

    @property
    def is_transparent(self) -> bool:
        return self.background is Scene.TRANSPARENT

    @property
    def input_paths(self) -> list[Path]:
        """The config file and the images that the settings name. No output may overwrite them."""
        sources = (self._config_path, *list_garment_paths(self.with_), *list_garment_paths(self.back), self.background)
        return [source for source in sources if isinstance(source, Path)]

    @field_validator("size", mode="before")
    @classmethod
    def _parse_size(cls, value: Any) -> tuple[int | None, int]:
        text = "x".join(str(side) for side in value if side is not None) if isinstance(value, list | tuple) else value
        match = re.fullmatch(r"(?:(\d+)\s*[x×]\s*)?(\d+)p?", str(text).strip(), re.IGNORECASE)
        if not match or not all(MIN_SIDE_PIXELS <= int(side) <= MAX_SIDE_PIXELS for side in match.groups() if side):
            raise ValueError(
                f"give a height such as 768 or a shape such as 1080x1920, from {MIN_SIDE_PIXELS} to {MAX_SIDE_PIXELS}"
            )
        if any(int(side) % 2 for side in match.groups() if side):
            raise ValueError("video needs even sizes; add or subtract one pixel")
        return int(match[1]) if match[1] else None, int(match[2])

    @field_validator("fps", mode="before")
    @classmethod
    def _parse_frame_rate(cls, value: Any) -> Fraction | None:
        if value is None:
            return None
        if not re.fullmatch(r"\d+(\.\d+|/[1-9]\d*)?", str(value).strip()):
            raise ValueError("give a rate such as 24, 29.97 or 30000/1001")
        rate = Fraction(str(value))
        ntsc_rate = round(rate) * Fraction(1000, 1001)  # the exact value of 23.976, 29.97 or 59.94
        return ntsc_rate if rate.denominator > 1 and abs(rate - ntsc_rate) < NTSC_RATE_TOLERANCE_FPS else rate

    @field_validator("length_scale", mode="before")
    @classmethod
    def _parse_length_scale(cls, value: Any) -> float:
        text = str(value).strip()
        with suppress(ValueError):
            scale = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
            if MIN_LENGTH_SCALE <= scale <= MAX_LENGTH_SCALE:
                return scale
        raise ValueError(f"give a factor from {MIN_LENGTH_SCALE} to {MAX_LENGTH_SCALE}, such as 0.9 for 10% shorter")

    @field_validator("dancer", mode="before")
    @classmethod
    def _parse_point(cls, value: Any) -> Any:
        if isinstance(value, str):
            if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)\s*,\s*(\d+(?:\.\d+)?)", value.strip())):
                raise ValueError("give X,Y in pixels of the first frame, such as 320,240")
            return match.groups()
        return value

    @field_validator("guidance", mode="before")
    @classmethod
    def _parse_guidance(cls, value: Any) -> Any:
        weights = value.split(",") if isinstance(value, str) else value
        if isinstance(weights, list | tuple) and len(weights) != 3:
            raise ValueError("give three weights, for the pose, the appearance and the garment, such as 2,1,1")
        return weights

    @model_validator(mode="after")
    def _check_rife_options(self) -> Self:
        if (self.interpolator == "rife") != (self.rife_model is not None):
            raise ValueError("--interpolator rife and --rife-model DIRECTORY go together; give both or neither")
        return self

    def resolve_model_paths(self) -> Settings:
        """Return a copy with absolute model paths, for a process with another working directory."""
        models = {name: Path(value) for name in ("model", "rife_model") if (value := getattr(self, name))}
        return self.model_copy(update={name: path.absolute() for name, path in models.items() if path.exists()})

    def get_default_suffix(self, motion: str | os.PathLike) -> str:
        """Return the output suffix for `motion` when no output path is given."""
        return ".png" if is_still_image(Path(motion)) else ".webm" if self.is_transparent else ".mp4"

    def compute_frame_size(self, image_width: int, image_height: int) -> tuple[int, int]:
        width, height = self.size
        if width is None:
            scale = min(1, MAX_SIDE_PIXELS * image_height / (image_width * height))
            width, height = (
                2 * max(round(scale * side / 2), 1) for side in (height * image_width / image_height, height)
            )
        return width, height
