"""Orchestration of a lookbook run: validate the catalogue, render outdated entries, write the manifest and page."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from odpg_video.errors import CatalogueError, InputError
from odpg_video.lookbook.archive import Archive
from odpg_video.lookbook.catalogue import Catalogue, read_catalogue
from odpg_video.lookbook.entry import CatalogueEntry, format_row_problem
from odpg_video.lookbook.fingerprints import ContentHasher, assign_file_stems
from odpg_video.lookbook.html_page import render_page
from odpg_video.lookbook.local_executor import LocalExecutor, count_gpus, get_default_worker_count
from odpg_video.lookbook.manifest import FailedEntry, LookbookManifest, ManifestBuilder, replace_surrogates
from odpg_video.lookbook.output_store import (
    MANIFEST_FILENAME,
    PAGE_FILENAME,
    VIDEOS_DIRECTORY,
    OutputStore,
    RenderRecord,
    open_output_store,
)
from odpg_video.lookbook.planning import build_task_graph
from odpg_video.lookbook.ray_executor import RayExecutor
from odpg_video.lookbook.task_graph import TaskFailure, run_task_graph
from odpg_video.lookbook.tasks import EncodedVideo
from odpg_video.lookbook.validation import find_input_errors, find_model_errors
from odpg_video.settings import Settings
from odpg_video.tryon.pipeline import DEFAULT_SETTINGS
from odpg_video.utils.hub import fetch_encoders
from odpg_video.utils.progress import NotifyCallback, ProgressCallback, ignore_message, ignore_progress

FOREIGN_FILE_REMEDY = "move that file, or give the look another name"
INPUT_NOTICE_PATTERN = re.compile(r"(PERSON|GARMENT|MOTION|--[a-z]+) ")  # it starts with the input's argument


@dataclass(frozen=True)
class Lookbook:
    """The result of `make_lookbook`."""

    page: Path
    manifest: Path
    made: list[Path]  # videos rendered by this run
    kept: list[Path]  # videos that were already up to date, or were restored from the archive
    failed: list[FailedEntry]


def make_lookbook(
    catalogue: str | os.PathLike,
    folder: str | os.PathLike,
    settings: Settings = DEFAULT_SETTINGS,
    *,
    diffuse: bool = True,
    file_format: str | None = None,
    title: str | None = None,
    show_sources: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    progress: ProgressCallback = ignore_progress,
    notify: NotifyCallback = ignore_message,
) -> Lookbook:
    """Render the entries of `catalogue` that are missing or outdated in the output directory `folder`.

    An entry that fails raises no exception: it is reported through `notify` and listed in `Lookbook.failed`.
    The person images are published only if `show_sources`. Videos that the page no longer shows are moved to the
    sibling directory `<folder>.unpublished`.
    """
    catalogue_path = Path(catalogue)
    output_directory = Path(folder)
    if workers is not None and workers < 1:
        raise InputError(f"--workers {workers} is too few; give 1 or more")
    parsed_catalogue = read_catalogue(catalogue_path, settings, file_format)
    _validate_catalogue(catalogue_path, parsed_catalogue, progress, notify)
    with open_output_store(output_directory, parsed_catalogue.input_paths) as store:
        builder = _LookbookBuilder(catalogue_path, parsed_catalogue, store, diffuse, progress, notify)
        builder.restore_videos()
        builder.mark_posters()
        up_to_date_entries = set(builder.records)
        try:
            if pending_entries := builder.get_valid_pending_entries(is_local=ray is None):
                if ray is None:
                    fetch_encoders(notify)  # Download once here instead of in each worker.
                with closing(_create_executor(pending_entries, diffuse, workers, ray, store)) as executor:
                    builder.render_entries(pending_entries, executor)
        finally:  # An interrupted run also writes a page, with the completed entries.
            builder.write_manifest_and_page(title or catalogue_path.resolve().stem, show_sources)
            builder.archive_unused_videos()
    video_paths = {
        entry: output_directory / VIDEOS_DIRECTORY / builder.video_filenames[entry]
        for entry in parsed_catalogue.entries
        if entry in builder.records
    }
    return Lookbook(
        page=output_directory / PAGE_FILENAME,
        manifest=output_directory / MANIFEST_FILENAME,
        made=[path for entry, path in video_paths.items() if entry not in up_to_date_entries],
        kept=[path for entry, path in video_paths.items() if entry in up_to_date_entries],
        failed=[FailedEntry.from_entry(entry, cause) for entry, cause in builder.get_failure_causes().items()],
    )


def _validate_catalogue(
    catalogue_path: Path, catalogue: Catalogue, progress: ProgressCallback, notify: NotifyCallback
) -> None:
    """If `catalogue` has problems, raise a CatalogueError with them and all input errors; else report its notices."""
    if catalogue.problems:
        input_errors = [(entry.row, cause) for entry, cause in find_input_errors(catalogue.entries, progress)]
        problems = sorted([*catalogue.problems, *input_errors], key=lambda problem: problem[0] or 0)
        raise CatalogueError(list(_format_problems(catalogue_path, problems)))
    for notice in catalogue.notices:
        notify(notice)


def _format_problems(catalogue_path: Path, problems: Iterable[tuple[int | None, str]]) -> Iterator[str]:
    """Return one line per distinct message in the (row, message) pairs `problems`, listing all its rows."""
    rows_by_message = defaultdict(list)
    for row, message in problems:
        rows_by_message[message].append(row)
    return (format_row_problem(catalogue_path, rows, message) for message, rows in rows_by_message.items())


def _create_executor(
    entries: list[CatalogueEntry], diffuse: bool, worker_count: int | None, ray_address: str | None, store: OutputStore
) -> LocalExecutor | RayExecutor:
    """Return a Ray executor if `ray_address` is set, and otherwise a local one with at most one worker per entry."""
    has_large_model = diffuse and any(entry.settings.model is not None for entry in entries)
    if ray_address is not None:
        return RayExecutor(ray_address, worker_count, has_large_model)
    # GPUs are distributed among the workers only if no entry selects a specific device.
    gpu_count = count_gpus() if diffuse and all(entry.settings.device in (None, "cuda") for entry in entries) else 0
    worker_count = min(worker_count or get_default_worker_count(gpu_count, has_large_model), len(entries))
    return LocalExecutor(worker_count, store.scratch_directory, gpu_count)


class _LookbookBuilder:
    """The state of one run: each entry's fingerprint, file name, and render record or failure cause."""

    def __init__(
        self,
        catalogue_path: Path,
        catalogue: Catalogue,
        store: OutputStore,
        diffuse: bool,
        progress: ProgressCallback,
        notify: NotifyCallback,
    ) -> None:
        self._catalogue_path = catalogue_path
        self._entries = catalogue.entries
        self._catalogue = catalogue
        self._store = store
        self._archive = Archive(store, notify)
        self._diffuse = diffuse
        self._progress = progress
        self._notify = notify
        self._hasher = ContentHasher()
        self._fingerprints = {entry: self._hasher.compute_fingerprint(entry, diffuse) for entry in self._entries}
        self._failure_causes: dict[CatalogueEntry, str] = {}
        stems = assign_file_stems(self._entries, catalogue.base_directory)
        self.video_filenames = {entry: stem + entry.suffix for entry, stem in stems.items()}
        self.records: dict[CatalogueEntry, RenderRecord] = {
            entry: record
            for entry in self._entries
            if (record := store.load_valid_record(self.video_filenames[entry], self._fingerprints[entry]))
        }

    def restore_videos(self) -> None:
        """Reuse archived and renamed videos. First record as failed each entry whose file name a foreign file has."""
        self._record_failures(
            [
                (entry, f"{path.name}: it already exists in {path.parent.name} with no record; {FOREIGN_FILE_REMEDY}")
                for entry, filename in self.video_filenames.items()
                if (path := self._store.find_foreign_file(filename))
            ]
        )
        entries_by_filename = {self.video_filenames[entry]: entry for entry in self._get_pending_entries()}
        if entries_by_filename:
            restored_records = self._archive.restore_videos(
                {filename: self._fingerprints[entry] for filename, entry in entries_by_filename.items()},
                used_filenames=[self.video_filenames[entry] for entry in self.records],
            )
            self.records |= {entries_by_filename[filename]: record for filename, record in restored_records.items()}

    def mark_posters(self) -> None:
        """Add the synthetic mark to the existing posters that lack it."""
        for entry, record in self.records.items():
            self._store.ensure_poster_marked(self.video_filenames[entry], record)

    def archive_unused_videos(self) -> None:
        """Archive the videos of removed and failed entries. Those of an interrupted run's pending entries remain."""
        self._archive.archive_unused_videos(
            self.video_filenames[entry] for entry in self._entries if entry not in self._failure_causes
        )

    def get_failure_causes(self) -> dict[CatalogueEntry, str]:
        """Return the cause of each failed entry, in catalogue order."""
        return {entry: self._failure_causes[entry] for entry in self._entries if entry in self._failure_causes}

    def get_valid_pending_entries(self, is_local: bool) -> list[CatalogueEntry]:
        """Return the unrendered entries whose inputs and model are available, and record the others as failed."""
        self._record_failures(find_input_errors(self._get_pending_entries(), self._progress))
        if self._diffuse:
            self._record_failures(find_model_errors(self._get_pending_entries(), self._notify, is_local))
        return self._get_pending_entries()

    def _get_pending_entries(self) -> list[CatalogueEntry]:
        return [entry for entry in self._entries if entry not in self.records and entry not in self._failure_causes]

    def _record_failures(self, failures: list[tuple[CatalogueEntry, str]]) -> None:
        """Report all (entry, cause) `failures`, and store the first cause of each entry."""
        for line in _format_problems(self._catalogue_path, ((entry.row, cause) for entry, cause in failures)):
            self._notify(line)
        self._failure_causes |= dict(reversed(failures))

    def render_entries(self, entries: list[CatalogueEntry], executor: LocalExecutor | RayExecutor) -> None:
        """Render `entries`, saving each video as it completes and reporting each distinct cause and notice once."""
        entries_by_task = build_task_graph(entries, self._diffuse, self._hasher)
        reported_causes = set()
        notify_once = cache(self._notify)
        restore_paths = executor.restore_source_paths if isinstance(executor, RayExecutor) else str
        self._progress("Rendering", 0, len(entries))
        for completed_count, (task, result) in enumerate(run_task_graph(list(entries_by_task), executor), 1):
            entry = entries_by_task[task]
            if not isinstance(result, TaskFailure):
                encoded_video: EncodedVideo = result.deserialize_value()
                filename = self.video_filenames[entry]
                self.records[entry] = self._store.save_video(filename, self._fingerprints[entry], encoded_video)
                for notice in map(restore_paths, encoded_video.notices):
                    # A notice about an input is the same for all entries that use it.
                    notify_once(notice if INPUT_NOTICE_PATTERN.match(notice) else f"{filename}: {notice}")
            else:
                self._failure_causes[entry] = cause = restore_paths(result.cause)
                if cause not in reported_causes:
                    reported_causes.add(cause)
                    self._notify(format_row_problem(self._catalogue_path, [entry.row], cause))
            self._progress("Rendering", completed_count, len(entries))

    def write_manifest_and_page(self, title: str, show_sources: bool) -> None:
        """Write the manifest, the page and the thumbnails for the entries that have completed or failed."""
        manifest_builder = ManifestBuilder(self._store, self._catalogue, self._hasher, show_sources)
        manifest = LookbookManifest(
            title=replace_surrogates(title),
            looks=[
                manifest_builder.build_entry(entry, self.video_filenames[entry], self.records[entry])
                for entry in self._entries
                if entry in self.records
            ],
            failed=manifest_builder.build_failures(self.get_failure_causes()),
        )
        self._store.write_file(MANIFEST_FILENAME, manifest.model_dump_json(indent=1).encode())
        self._store.write_file(PAGE_FILENAME, render_page(manifest).encode())
        manifest_builder.delete_unused_thumbnails()
