"""A catalogue entry: the inputs and settings of one video. Messages to users call it a "look"."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from odpg_video.errors import InputError
from odpg_video.media.garment_annotation import GarmentAnnotation, resolve_garment_source
from odpg_video.media.output_files import ALPHA_SUFFIXES
from odpg_video.motion.procedural.keyframes import BuiltIn
from odpg_video.motion.sources import is_pose_json_path
from odpg_video.settings import GarmentSetting, ImageSetting, Settings
from odpg_video.tryon.inputs import check_back_has_front

BROWSER_FORMATS = ("mp4", "webm", "gif", "webp")
MAX_LISTED_ROWS = 30  # row numbers in one error message


@dataclass(frozen=True, eq=False)
class CatalogueEntry:
    """The inputs and settings of one video. Entries are compared and hashed by identity."""

    person: Path
    garment: Path | None
    motion: Path | BuiltIn
    settings: Settings
    file_format: str | None = None
    explicit_name: str = ""  # the `name` cell
    row: int | None = None  # None in a directory catalogue

    def __post_init__(self) -> None:
        check_back_has_front(self.garment, self.settings)
        check_format(self.file_format)
        if self.settings.is_transparent and self.suffix not in ALPHA_SUFFIXES:
            raise InputError(f"format {self.file_format} has no transparency; choose webm, webp or gif")

    @property
    def name(self) -> str:
        sources = (self.person, self.garment_photo, self.motion)
        return self.explicit_name or "-".join(Path(source).stem for source in sources if source)

    @cached_property
    def suffix(self) -> str:
        """The output file's suffix. `file_format` does not apply to a still image."""
        default_suffix = self.settings.get_default_suffix(self.motion)
        return f".{self.file_format}" if self.file_format and default_suffix != ".png" else default_suffix

    @property
    def clip_path(self) -> Path | None:
        """`motion` if it is a media file; None for a built-in motion or OpenPose JSON."""
        return self.motion if isinstance(self.motion, Path) and not is_pose_json_path(self.motion) else None

    @property
    def garment_sources(self) -> dict[str, GarmentSetting]:
        """The garment images, JSON files and annotations, as given, by column name."""
        candidates = {"garment": self.garment, "with": self.settings.with_, "back": self.settings.back}
        return {column: source for column, source in candidates.items() if source is not None}

    @cached_property
    def annotations(self) -> dict[str, GarmentAnnotation]:
        """The valid annotations in `garment_sources`. `find_input_errors` reports the invalid ones."""
        annotations = {}
        for column, source in self.garment_sources.items():
            with suppress(InputError):
                if annotation := resolve_garment_source(source)[1]:
                    annotations[column] = annotation
        return annotations

    @property
    def garment_photo(self) -> Path | None:
        """`garment`, or the image that it annotates. It names the entry, so that a correction renames nothing."""
        photo = self.image_sources.get("garment")
        return photo if isinstance(photo, Path) else None

    @property
    def image_sources(self) -> dict[str, ImageSetting]:
        """The input images by column name, with each annotation replaced by its image."""
        candidates = {
            "person": self.person,
            **self.garment_sources,
            **{column: annotation.photo for column, annotation in self.annotations.items()},
            "background": self.settings.background,
        }
        return {column: source for column, source in candidates.items() if isinstance(source, ImageSetting)}

    @property
    def input_paths(self) -> set[Path]:
        """The paths of the images, their annotations and the motion."""
        sources = (*self.image_sources.values(), *self.garment_sources.values(), self.motion)
        return {source for source in sources if isinstance(source, Path)}

    @property
    def model_paths(self) -> set[Path]:
        return {Path(model) for model in (self.settings.model, self.settings.rife_model) if model}


def check_format(file_format: str | None) -> None:
    if file_format not in (None, *BROWSER_FORMATS):
        raise InputError(f"format is {file_format!r}: choose from {', '.join(BROWSER_FORMATS)}")


def format_row_problem(catalogue_path: Path, rows: Iterable[int | None], problem: str) -> str:
    """Return `problem` prefixed with `catalogue_path` and `rows`, or unchanged if all `rows` are None."""
    row_numbers = sorted({row for row in rows if row is not None})
    if not row_numbers:
        return problem
    listed_rows = ", ".join(map(str, row_numbers[:MAX_LISTED_ROWS]))
    remainder = f" and {len(row_numbers) - MAX_LISTED_ROWS} more" if row_numbers[MAX_LISTED_ROWS:] else ""
    return f"{catalogue_path}: row{'s' * (len(row_numbers) > 1)} {listed_rows}{remainder}: {problem}"
