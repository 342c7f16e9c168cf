"""Construction of the task graph, in which work that several entries have in common is a single task."""

from collections.abc import Callable, Hashable
from typing import Any

from odpg_video.labels import GarmentKind
from odpg_video.lookbook import tasks
from odpg_video.lookbook.entry import CatalogueEntry
from odpg_video.lookbook.fingerprints import ContentHasher
from odpg_video.lookbook.task_graph import Task
from odpg_video.settings import GARMENT_SETTINGS, MODEL_LOADING_SETTINGS, Settings

TRACK_SETTINGS = ("start", "end", "fps", "dancer", "pose")


def build_task_graph(entries: list[CatalogueEntry], diffuse: bool, hasher: ContentHasher) -> dict[Task, CatalogueEntry]:
    """Return `entries` keyed by their render tasks, ordered so that few intermediate results are in memory at once."""
    tasks_by_key: dict[Hashable, Task] = {}

    def get_or_create_task(function: Callable[..., Any], *arguments: Any) -> Task:
        argument_keys = (
            tuple(argument) if isinstance(argument, Settings) else hasher.hash_source(argument)
            for argument in arguments
        )
        task = Task(function, arguments, uses_model=function is tasks.validate_model)
        return tasks_by_key.setdefault((function, *argument_keys), task)

    def get_garment_task(
        entry: CatalogueEntry, front_column: str, back_column: str, kind: GarmentKind | None, argument: str
    ) -> Task | None:
        # An annotation's image is an argument of its own, so that an executor sends the file to its worker.
        front, back = (entry.image_sources.get(column) for column in (front_column, back_column))
        annotations = (entry.annotations.get(column) for column in (front_column, back_column))
        if front is None:
            return None
        return get_or_create_task(tasks.preprocess_garment, front, back, kind, argument, *annotations)

    entries_by_task = {}
    shared_dependencies = {}
    for entry in entries:
        settings = entry.settings.resolve_model_paths()
        model_task = (
            get_or_create_task(tasks.validate_model, _select_settings(settings, *MODEL_LOADING_SETTINGS))
            if diffuse
            else None
        )
        person_task = get_or_create_task(tasks.preprocess_person, entry.person, _select_settings(settings, "size"))
        garment_tasks = (
            get_garment_task(entry, "garment", "back", settings.garment_type, "GARMENT"),
            get_garment_task(entry, "with", "", None, "--with"),
        )
        track_settings = _select_settings(settings, *TRACK_SETTINGS)
        track_task = get_or_create_task(tasks.preprocess_motion, entry.motion, track_settings)
        garment_settings = _select_settings(settings, *GARMENT_SETTINGS)
        avatar_task = get_or_create_task(tasks.assemble_avatar, person_task, *garment_tasks, garment_settings)
        render_task = Task(
            tasks.render_entry,
            (
                model_task,
                avatar_task,
                track_task,
                entry.clip_path,
                settings.background,
                settings,
                diffuse,
                entry.suffix,
            ),
            uses_model=diffuse,
        )
        entries_by_task[render_task] = entry
        shared_dependencies[render_task] = model_task, person_task, garment_tasks

    # Group by model, then by person or by outfit, whichever is more numerous, so that those results are freed early.
    model_ranks, person_ranks, outfit_ranks = (
        {dependency: rank for rank, dependency in enumerate(dependencies)}
        for dependencies in zip(*shared_dependencies.values(), strict=True)
    )
    is_person_major = len(person_ranks) > len(outfit_ranks)

    def get_sort_key(render_task: Task) -> tuple[int, ...]:
        model_task, person_task, garment_tasks = shared_dependencies[render_task]
        ranks = person_ranks[person_task], outfit_ranks[garment_tasks]
        return model_ranks[model_task], *(ranks if is_person_major else reversed(ranks))

    return {task: entries_by_task[task] for task in sorted(entries_by_task, key=get_sort_key)}


def _select_settings(settings: Settings, *field_names: str) -> Settings:
    """Return a copy of `settings` in which all fields except `field_names` have their defaults."""
    return Settings(**{name: getattr(settings, name) for name in field_names})
