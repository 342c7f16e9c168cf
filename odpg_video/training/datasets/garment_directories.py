"""Layouts with one directory per garment: FashionTryOn, and custom datasets (layout `own`)."""

from pathlib import Path

from odpg_video.errors import InputError
from odpg_video.training.datasets.items import IMAGE_SUFFIXES, DatasetItem, PersonImage, list_non_hidden_paths

FASHION_TRY_ON_LAYOUT_DESCRIPTION = (
    "{train,test}/ITEM/, each with the garment as target.jpg and two or more other .jpg images"
)
CUSTOM_LAYOUT_DESCRIPTION = (
    "{train,test}/ITEM/, each with garment.jpg and a clip, or two or more images, of one person wearing it"
)
_CLIP_SUFFIXES = (".mp4", ".m4v", ".mov", ".webm", ".mkv", ".avi", ".gif")


def find_fashion_try_on_items(data_directory: Path, split: str) -> list[DatasetItem]:
    """Return one item per directory of `split` that contains a garment image, target.jpg."""
    items = []
    for garment_path in list_non_hidden_paths(data_directory / split, "*/target.jpg"):
        image_paths = list_non_hidden_paths(garment_path.parent, "*.jpg")
        person_images = [PersonImage(path) for path in image_paths if path.stem not in ("target", "mask")]
        items.append(DatasetItem(garment_path, person_images))
    return items


def find_custom_items(data_directory: Path, split: str) -> list[DatasetItem]:
    """Return one item per directory of `split`. Raises `InputError` unless each has exactly one garment image."""
    items = []
    for item_directory in list_non_hidden_paths(data_directory / split, "*/"):
        media_paths = [
            path
            for path in list_non_hidden_paths(item_directory)
            if path.suffix.lower() in IMAGE_SUFFIXES + _CLIP_SUFFIXES
        ]
        garment_paths = [path for path in media_paths if path.stem.lower() == "garment"]
        if len(garment_paths) != 1:
            raise InputError(
                f"{item_directory}: requires one image named garment, but has {len(garment_paths)}; use the layout "
                f"{CUSTOM_LAYOUT_DESCRIPTION}"
            )
        person_images = [PersonImage(path) for path in media_paths if path not in garment_paths]
        items.append(DatasetItem(garment_paths[0], person_images))
    return items
