"""Construction of a triplet dataset from a layout name and a data directory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

from odpg_video.errors import InputError
from odpg_video.model.config import ModelConfig
from odpg_video.training.datasets import deepfashion, garment_directories
from odpg_video.training.datasets.cache import create_cache_directory
from odpg_video.training.datasets.draft_rendering import ensure_cached_draft, load_cached_draft
from odpg_video.training.datasets.items import DatasetItem, PersonImage, read_dataset_image
from odpg_video.training.datasets.pose_estimation import annotate_keypoints
from odpg_video.training.datasets.synthetic_triplets import SyntheticTripletDataset
from odpg_video.training.triplets import PersonView, Triplet, TripletDataset
from odpg_video.utils.progress import ProgressCallback, report_progress

TEST_SPLIT = "test"
_LAYOUT_READERS: dict[str, tuple[Callable[[Path, str], list[DatasetItem]], str]] = {
    "deepfashion": (deepfashion.find_items, deepfashion.LAYOUT_DESCRIPTION),
    "fashiontryon": (
        garment_directories.find_fashion_try_on_items,
        garment_directories.FASHION_TRY_ON_LAYOUT_DESCRIPTION,
    ),
    "own": (garment_directories.find_custom_items, garment_directories.CUSTOM_LAYOUT_DESCRIPTION),
}


class _TripletFiles(NamedTuple):
    """The files from which one `Triplet` is loaded."""

    source: PersonImage
    target: PersonImage
    garment_path: Path
    draft_paths: tuple[Path | None, ...] = (None, None)  # cache entries of the source and the target


@dataclass(frozen=True)
class ImageTripletDataset:
    """A `TripletDataset` that reads its images from disk on each access."""

    files: list[_TripletFiles]

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> Triplet:
        source, target, garment_path, draft_paths = self.files[index]
        return Triplet(
            _load_person_view(source, draft_paths[0]),
            _load_person_view(target, draft_paths[1]),
            read_dataset_image(garment_path),
        )


def open_triplet_dataset(
    layout: str,
    data_directory: Path | None,
    split: str,
    config: ModelConfig,
    progress: ProgressCallback,
    is_garment_swapped: bool = False,
) -> TripletDataset:
    """Return a triplet for every ordered pair of each item's views, caching their keypoints and drafts first.

    If `is_garment_swapped`, each triplet's garment differs from the one that the person wears.
    """
    if layout == "synthetic":
        if config.draft_channels:
            raise InputError(f"layout {layout}: does not support drafts; set draft_channels to 0")
        return SyntheticTripletDataset(is_held_out=split == TEST_SPLIT, is_garment_swapped=is_garment_swapped)
    find_items, layout_description = _LAYOUT_READERS[layout]
    if data_directory is None:
        raise InputError(
            f"layout {layout}: requires a data directory; pass --data with one that contains {layout_description}"
        )
    if not (items := find_items(data_directory, split)):
        cause = f"contains no {split} items in the {layout} layout" if data_directory.is_dir() else "no such directory"
        raise InputError(f"{data_directory}: {cause}; it should contain {layout_description}")
    if is_garment_swapped:
        items = _swap_garments(items, data_directory)

    cache_directory = create_cache_directory(data_directory)
    crop_aspect_ratio = config.aspect_ratio if layout == "own" else None  # The published datasets are already cropped.
    triplet_files = []
    for item in report_progress(items, f"Poses for {split}", len(items), progress):
        annotated_images = [
            annotated_image
            for person_image in item.person_images
            for annotated_image in annotate_keypoints(person_image, cache_directory, crop_aspect_ratio)
        ]
        triplet_files += [
            _TripletFiles(source, target, item.garment_path) for source, target in permutations(annotated_images, 2)
        ]
    if config.draft_channels:
        files_with_drafts = (
            _add_draft_paths(files, cache_directory, config)
            for files in report_progress(triplet_files, f"Drafts for {split}", len(triplet_files), progress)
        )
        triplet_files = [files for files in files_with_drafts if all(files.draft_paths)]
    if not triplet_files:
        raise InputError(
            f"{data_directory}: no {split} item has two views in which a person is detected; it should contain "
            f"{layout_description}"
        )
    return ImageTripletDataset(triplet_files)


def _swap_garments(items: list[DatasetItem], data_directory: Path) -> list[DatasetItem]:
    """Return `items`, each with the garment of the next item, cyclically."""
    if len(items) < 2:
        raise InputError(f"{data_directory}: has one test item, but swapping garments requires two; add another")
    return [
        replace(item, garment_path=items[(index + 1) % len(items)].garment_path) for index, item in enumerate(items)
    ]


def _add_draft_paths(files: _TripletFiles, cache_directory: Path, config: ModelConfig) -> _TripletFiles:
    """Return `files` with the cached drafts of the source's avatar in the source pose and the target pose."""
    source, target, garment_path, _ = files
    draft_paths = (
        ensure_cached_draft(source.path, garment_path, view.path, cache_directory, config) for view in (source, target)
    )
    return files._replace(draft_paths=tuple(draft_paths))


def _load_person_view(person_image: PersonImage, draft_path: Path | None) -> PersonView:
    assert person_image.keypoints is not None
    image = read_dataset_image(person_image.path)
    return PersonView(image, person_image.keypoints, load_cached_draft(draft_path) if draft_path else None)
