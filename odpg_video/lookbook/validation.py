"""Validation of input files and models before rendering starts. Each distinct input is checked once."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from odpg_video.errors import OdpgError, label_input_errors
from odpg_video.lookbook.entry import CatalogueEntry
from odpg_video.media.clips import open_clip
from odpg_video.media.garment_annotation import GarmentInput, resolve_garment_source
from odpg_video.media.images import ImageInput, load_image
from odpg_video.motion.sources import open_motion
from odpg_video.refinement.factory import prefetch_model
from odpg_video.settings import MODEL_LOADING_SETTINGS
from odpg_video.utils.progress import NotifyCallback, ProgressCallback, report_progress

KeyedCheck = tuple[Hashable, Callable[[], object]]  # a deduplication key, and a function that raises OdpgError

VALIDATION_IMAGE_SIDE_PIXELS = 64  # images are decoded only to detect errors


def find_input_errors(entries: list[CatalogueEntry], progress: ProgressCallback) -> list[tuple[CatalogueEntry, str]]:
    """Return an (entry, message) pair for each image or motion of `entries` that cannot be opened."""
    return _collect_errors(report_progress(entries, "Checking", len(entries), progress), _iter_input_checks)


def find_model_errors(
    entries: list[CatalogueEntry], notify: NotifyCallback, is_local: bool
) -> list[tuple[CatalogueEntry, str]]:
    """Return an (entry, message) pair for each entry whose model is unavailable. If `is_local`, download the models."""

    def get_model_checks(entry: CatalogueEntry) -> list[KeyedCheck]:
        key = tuple(getattr(entry.settings, name) for name in MODEL_LOADING_SETTINGS)
        return [(key, partial(prefetch_model, entry.settings, notify, is_local))]

    return _collect_errors(entries, get_model_checks)


def _collect_errors(
    entries: Iterable[CatalogueEntry], get_checks: Callable[[CatalogueEntry], Iterable[KeyedCheck]]
) -> list[tuple[CatalogueEntry, str]]:
    """Run the checks of `entries`, once per key, and return an (entry, message) pair for each failure."""
    messages_by_key: dict[Hashable, str | None] = {}
    errors = []
    for entry in entries:
        for key, check in get_checks(entry):
            if key not in messages_by_key:
                messages_by_key[key] = _run_check(check)
            if message := messages_by_key[key]:
                errors.append((entry, message))
    return errors


def _iter_input_checks(entry: CatalogueEntry) -> Iterator[KeyedCheck]:
    """Yield a check for each image of `entry`, and one for its motion. An error message starts with the column name."""
    sources: dict[str, Any] = {**entry.image_sources, **entry.garment_sources}
    for column, source in sources.items():
        key = column, source if isinstance(source, Path) else id(source)
        check = _check_garment if column in entry.garment_sources else _check_image
        yield key, label_input_errors(column)(partial(check, source))
    time_range = start, end, fps = entry.settings.start, entry.settings.end, entry.settings.fps
    # A clip is only opened here. Detecting a person in it requires the tracker, which runs in the workers.
    motion_check = (
        partial(open_clip, entry.clip_path, *time_range)
        if entry.clip_path
        else partial(open_motion, entry.motion, start=start, end=end, fps=fps, dancer=entry.settings.dancer)
    )
    yield (entry.motion, *time_range, entry.settings.dancer), label_input_errors("motion")(motion_check)


def _check_image(source: ImageInput) -> None:
    load_image(source, VALIDATION_IMAGE_SIDE_PIXELS)


def _check_garment(source: GarmentInput) -> None:
    photo, annotation = resolve_garment_source(source)
    if annotation:
        annotation.check_photo()
    _check_image(photo)


def _run_check(check: Callable[[], object]) -> str | None:
    """Return the message of the OdpgError that `check` raises, or None."""
    try:
        check()
    except OdpgError as error:
        return str(error)
    return None
