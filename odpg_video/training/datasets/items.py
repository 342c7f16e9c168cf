"""The records and file helpers that all on-disk dataset layouts share."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from odpg_video.media.images import composite_over_white, load_image

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".heic", ".heif", ".avif", ".bmp", ".tif", ".tiff")
MAX_SIDE_PIXELS = 1280


@dataclass(frozen=True, eq=False)
class PersonImage:
    """A file that shows a person, and its keypoints."""

    path: Path  # an image or, before `annotate_keypoints`, a clip
    keypoints: np.ndarray | None = None  # (18, 3) as in `PersonView`; None if not yet annotated


@dataclass(frozen=True)
class DatasetItem:
    """A garment image, and images of one person wearing the garment."""

    garment_path: Path
    person_images: list[PersonImage]


def read_dataset_image(path: Path) -> np.ndarray:
    """Return the image as (H, W, 3) uint8 RGB, composited over white and at most `MAX_SIDE_PIXELS` per side."""
    return composite_over_white(load_image(path, MAX_SIDE_PIXELS))


def list_non_hidden_paths(directory: Path, pattern: str = "*") -> list[Path]:
    """Return the sorted matches of the glob `pattern` in `directory`, except names that start with a dot."""
    return sorted(path for path in directory.glob(pattern) if not path.name.startswith("."))
