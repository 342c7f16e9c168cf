"""Output file names, and the content fingerprints that determine whether an output is up to date."""

import hashlib
import os
import re
import unicodedata
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from odpg_video.errors import InputError
from odpg_video.lookbook.entry import CatalogueEntry
from odpg_video.lookbook.path_resolver import normalize_filename
from odpg_video.media.file_hashing import compute_file_digest
from odpg_video.media.garment_annotation import GarmentAnnotation
from odpg_video.media.images import load_image
from odpg_video.refinement.sd15.config import load_sd15_config
from odpg_video.settings import MAX_SIDE_PIXELS, MODEL_SETTINGS, GarmentSetting, Settings

HASH_HEX_LENGTH = 32
STEM_HASH_HEX_LENGTH = 6  # of the suffix that disambiguates entries with the same name
MAX_STEM_BYTES = 150
WINDOWS_RESERVED_NAME_PATTERN = re.compile(r"con|prn|aux|nul|(com|lpt)\d", re.IGNORECASE)


def _hash_value(value: object) -> str:
    """Return the truncated SHA-256 of `ascii(value)`, so any change to a `repr` changes stored fingerprints."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:HASH_HEX_LENGTH]


class ContentHasher:
    """Hashes inputs by content, independently of their paths and modification times. Each file is read once."""

    def __init__(self) -> None:
        self._file_digests: dict[Path, str] = {}
        self._model_digests: dict[str | Path, object] = {}

    def hash_source(self, source: object) -> object:
        """Return the content hash of an image, annotation, file or directory, and any other `source` unchanged."""
        if isinstance(source, GarmentAnnotation):
            return _hash_value((self.hash_source(source.photo), source.compute_content_key()))
        if isinstance(source, Image.Image | np.ndarray):
            image = load_image(source, MAX_SIDE_PIXELS)
            return _hash_value((image.shape, hashlib.sha256(image).digest()))
        if not isinstance(source, Path):
            return source
        if source not in self._file_digests:
            self._file_digests[source] = self._hash_path(source)
        return self._file_digests[source]

    def compute_fingerprint(self, entry: CatalogueEntry, diffuse: bool) -> str:
        """Return a hash of all inputs and settings that affect the video of `entry`."""
        ignored_settings = ("device",) if diffuse else MODEL_SETTINGS
        hashed_settings = {
            name: self.hash_source(entry.annotations.get(name.rstrip("_"), value))
            for name, value in _get_non_default_settings(entry.settings).items()
            if name not in ignored_settings
        }
        if diffuse and entry.settings.model:
            hashed_settings["model"] = self._hash_model(entry.settings.model)
        garment = entry.annotations.get("garment", entry.garment)
        hashed_sources = [self.hash_source(source) for source in (entry.person, garment, entry.motion)]
        return _hash_value((hashed_sources, sorted(hashed_settings.items()), entry.suffix, diffuse))

    def _hash_model(self, model: str | Path) -> object:
        """Identify `model` by its Hub name or content hash, plus the hashes of the local files in an SD 1.5 config."""
        if model not in self._model_digests:
            sources: list[str | Path] = [Path(model) if Path(model).exists() else model]
            with suppress(InputError):  # An invalid config is reported when the model is loaded.
                sources += config.local_paths if (config := load_sd15_config(model)) else []
            self._model_digests[model] = [self.hash_source(source) for source in sources]
        return self._model_digests[model]

    def _hash_path(self, path: Path) -> str:
        """Return the hash of a file's content, or of the relative paths and contents of a directory's files."""
        if path.is_dir():
            files = (file for file in path.rglob("[!.]*") if file.is_file())
            return _hash_value(sorted((file.relative_to(path).as_posix(), self.hash_source(file)) for file in files))
        with suppress(OSError):
            if path.is_file():
                return compute_file_digest(path)[:HASH_HEX_LENGTH]
        return _hash_value(path)  # `find_input_errors` reports an unreadable file.


def assign_file_stems(entries: list[CatalogueEntry], base_directory: Path) -> dict[CatalogueEntry, str]:
    """Return a portable file stem for each entry. The stems are unique ignoring case, and independent of row order."""
    entries_by_name = defaultdict(list)
    for entry in entries:
        entries_by_name[normalize_filename(_sanitize_stem(entry.name))].append(entry)
    stem_counts = Counter[str]()
    stems = {}
    for group in entries_by_name.values():
        attribute_sets = [_describe_attributes(entry, base_directory) for entry in group]
        common_attributes = set.intersection(*attribute_sets)
        for entry, attributes in zip(group, attribute_sets, strict=True):
            stem = _sanitize_stem(entry.name)
            if len(group) > 1:
                # A sanitized stem never contains "--", so this cannot collide with another entry's name.
                stem += f"--{_hash_value(sorted(attributes - common_attributes))[:STEM_HASH_HEX_LENGTH]}"
            key = normalize_filename(stem)
            stem_counts[key] += 1
            stems[entry] = stem if stem_counts[key] == 1 else f"{stem}-{stem_counts[key]}"
    return stems


def _describe_attributes(entry: CatalogueEntry, base_directory: Path) -> set[str]:
    """Return a "name value" string for each input and non-default setting of `entry`."""
    values = {
        "person": entry.person,
        "garment": entry.garment,
        "motion": entry.motion,
        **_get_non_default_settings(entry.settings),
    }
    return {
        f"{name} {_get_relative_path(base_directory, value) if isinstance(value, GarmentSetting) else value}"
        for name, value in values.items()
    }


def _get_non_default_settings(settings: Settings) -> dict[str, object]:
    """Return the fields that differ from their defaults, so that adding an option invalidates no fingerprint."""
    fields = Settings.model_fields
    return {
        name: value for name, value in settings if isinstance(value, GarmentSetting) or value != fields[name].default
    }


def _get_relative_path(base_directory: Path, source: GarmentSetting) -> str:
    """Return `source` relative to `base_directory`, or "" unless it is a `Path` on the same drive."""
    if isinstance(source, Path) and source.drive == base_directory.drive:
        return os.path.relpath(source, base_directory)
    return ""


def _sanitize_stem(name: str) -> str:
    """Return the words of `name` joined by hyphens, as a file stem that is valid on every operating system."""
    words = "".join(
        character if unicodedata.category(character)[0] in "LMN" or character == "_" else " "
        for character in unicodedata.normalize("NFC", name)
    ).split()
    stem = "-".join(words).encode()[:MAX_STEM_BYTES].decode(errors="ignore").rstrip("-") or "look"
    return f"{stem}_" if WINDOWS_RESERVED_NAME_PATTERN.fullmatch(stem) else stem
