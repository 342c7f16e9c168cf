"""The schema and the builder of `manifest.json`, from which the HTML page is also rendered."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from odpg_video.errors import InputError
from odpg_video.lookbook.catalogue import Catalogue
from odpg_video.lookbook.entry import CatalogueEntry
from odpg_video.lookbook.fingerprints import ContentHasher
from odpg_video.lookbook.output_store import THUMBNAILS_DIRECTORY, OutputStore, RenderRecord, get_file_paths
from odpg_video.lookbook.redaction import build_unique_labels, redact_cause
from odpg_video.media.frame_writer import encode_thumbnail
from odpg_video.media.images import load_image
from odpg_video.settings import ImageSetting

THUMBNAIL_SIDE_PIXELS = 640
OWN_OUTFIT_LABEL = "own outfit"


class ManifestEntry(BaseModel):
    """A rendered entry. Paths are relative to the output directory. The template reads these attributes by name."""

    name: str
    row: int | None
    person: str
    garment: str
    motion: str
    video: str
    poster: str
    photos: dict[str, str]  # thumbnail paths by role: person, garment, with and back
    width: int
    height: int
    seconds: float
    bytes: int
    is_named: bool = Field(exclude=True)  # `name` comes from the catalogue, not from the input file names

    @property
    def caption(self) -> str:
        return self.name if self.is_named else self.garment

    @property
    def byline(self) -> str:
        return " · ".join([self.person, *[self.garment] * self.is_named, self.motion])


class FailedEntry(BaseModel):
    """An entry that could not be rendered."""

    name: str
    row: int | None
    cause: str

    @classmethod
    def from_entry(cls, entry: CatalogueEntry, cause: str) -> FailedEntry:
        return cls(name=replace_surrogates(entry.name), row=entry.row, cause=replace_surrogates(cause))

    @property
    def display_name(self) -> str:
        return self.name if self.row is None else f"{self.name} (row {self.row})"


class LookbookManifest(BaseModel):
    """The content of `manifest.json`."""

    format: Literal[1] = 1
    title: str
    looks: list[ManifestEntry]
    failed: list[FailedEntry]


def replace_surrogates(text: str) -> str:
    """Replace with "?" the lone surrogates that represent undecodable bytes in file names."""
    return text.encode(errors="replace").decode()


class ManifestBuilder:
    """Builds manifest entries, and writes thumbnails of their input images without GPS or camera metadata.

    Unless `show_sources`, an image that is the person of any entry in `catalogue` gets no thumbnail, in any role.
    """

    def __init__(self, store: OutputStore, catalogue: Catalogue, hasher: ContentHasher, show_sources: bool) -> None:
        entries = catalogue.entries
        self._store = store
        self._hasher = hasher
        self._base_directory = catalogue.base_directory
        self._thumbnail_paths = set[str]()
        self._private_hashes = set() if show_sources else {hasher.hash_source(entry.person) for entry in entries}
        self._person_labels = build_unique_labels((entry.person for entry in entries), self._base_directory)
        self._garment_labels = build_unique_labels(
            filter(None, (entry.garment_photo for entry in entries)), self._base_directory
        )
        self._motion_labels = build_unique_labels((entry.motion for entry in entries), self._base_directory)

    def build_entry(self, entry: CatalogueEntry, video_filename: str, record: RenderRecord) -> ManifestEntry:
        """Return the manifest entry of a rendered `entry`, and write its missing thumbnails."""
        thumbnail_paths = {
            role: self._ensure_thumbnail(source)
            for role, source in entry.image_sources.items()
            if role != "background" and self._hasher.hash_source(source) not in self._private_hashes
        }
        file_paths = get_file_paths(video_filename)
        return ManifestEntry(
            name=replace_surrogates(entry.name),
            row=entry.row,
            person=replace_surrogates(self._person_labels[entry.person]),
            garment=replace_surrogates(self._garment_labels[photo])
            if (photo := entry.garment_photo)
            else OWN_OUTFIT_LABEL,
            motion=replace_surrogates(self._motion_labels[entry.motion]),
            video=file_paths.video,
            poster=file_paths.poster,
            photos={role: path for role, path in thumbnail_paths.items() if path},
            width=record.width,
            height=record.height,
            seconds=record.seconds,
            bytes=record.video_bytes,
            is_named=bool(entry.explicit_name),
        )

    def build_failures(self, causes: dict[CatalogueEntry, str]) -> list[FailedEntry]:
        """Return a failure for each entry in `causes`, without local paths."""
        # Entries with identical inputs share a task, so one entry's cause may name another entry's file.
        paths_by_cause = defaultdict[str, set[Path]](set)
        for entry, cause in causes.items():
            paths_by_cause[cause] |= entry.input_paths | entry.model_paths
        public_causes = {
            cause: redact_cause(cause, paths, self._base_directory) for cause, paths in paths_by_cause.items()
        }
        return [FailedEntry.from_entry(entry, public_causes[cause]) for entry, cause in causes.items()]

    def delete_unused_thumbnails(self) -> None:
        """Delete thumbnails that no built entry uses, so that a person removed from the catalogue is unpublished."""
        for path in (self._store.directory / THUMBNAILS_DIRECTORY).iterdir():
            if (
                re.fullmatch(r"[0-9a-f]{32}\.webp", path.name)
                and f"{THUMBNAILS_DIRECTORY}/{path.name}" not in self._thumbnail_paths
            ):
                path.unlink()

    def _ensure_thumbnail(self, source: ImageSetting) -> str | None:
        """Write the thumbnail of `source` if it is missing; return its relative path, or None on a read error."""
        relative_path = f"{THUMBNAILS_DIRECTORY}/{self._hasher.hash_source(source)}.webp"
        if relative_path not in self._thumbnail_paths and not (self._store.directory / relative_path).exists():
            try:
                image = load_image(source, THUMBNAIL_SIDE_PIXELS)
                self._store.write_file(relative_path, encode_thumbnail(image, THUMBNAIL_SIDE_PIXELS))
            except InputError:  # `source` was deleted after its entry was rendered.
                return None
        self._thumbnail_paths.add(relative_path)
        return relative_path
