"""The cache of keypoints and drafts. It is inside the data directory, so that both can be copied to a server."""

from collections.abc import Mapping
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from odpg_video.errors import InputError, OutputError
from odpg_video.media.file_hashing import compute_file_digest
from odpg_video.media.output_files import write_atomically

CACHE_DIRECTORY = "odpg-cache"
_SHORT_DIGEST_LENGTH = 20  # characters


def create_cache_directory(data_directory: Path) -> Path:
    """Create the cache directory in `data_directory` if it is missing, and return its path."""
    try:
        (data_directory / CACHE_DIRECTORY).mkdir(exist_ok=True)
    except OSError as error:
        raise OutputError(
            f"{data_directory}: cannot create the pose cache in it ({error.strerror}); use a writable directory with "
            "links to its contents"
        ) from error
    return data_directory / CACHE_DIRECTORY


def compute_short_digest(path: Path) -> str:
    """Return the truncated content digest of `path`, for use in a cache entry's filename."""
    try:
        return compute_file_digest(path)[:_SHORT_DIGEST_LENGTH]
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}; make it readable, or remove it from the dataset") from error


def write_cache_entry(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """Write `arrays` atomically to the .npz file `path`."""
    with write_atomically(path, overwrite=True) as temporary_path:
        np.savez_compressed(temporary_path, allow_pickle=False, **arrays)


def read_cache_entry(path: Path) -> dict[str, np.ndarray]:
    """Return the arrays in the .npz file `path`. Raises `InputError` if it is unreadable."""
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            return dict(arrays)
    except (OSError, EOFError, ValueError, BadZipFile) as error:
        raise InputError(f"{path}: this cache entry is corrupt; delete it") from error
