"""A content-addressed disk cache with LRU eviction and expiry. A missing or corrupt entry is recomputed."""

import hashlib
import io
import json
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from functools import cache, lru_cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np
from platformdirs import user_cache_path
from pydantic import ConfigDict, TypeAdapter

from odpg_video.errors import SetupError
from odpg_video.utils.resources import PACKAGE_DIRECTORY

DIRECTORY_VARIABLE = "ODPG_VIDEO_CACHE"
LIMIT_VARIABLE = "ODPG_VIDEO_CACHE_MB"
DEFAULT_LIMIT_MB = 2000
MAX_UNUSED_DAYS = 30
EXPIRY_SCAN_INTERVAL_SECONDS = 3600
_ENTRY_SUFFIX = ".odpg-cache"  # eviction deletes only files with this suffix


def load_or_compute[Value](
    value_type: type[Value], key_parts: Iterable[object], compute: Callable[[], Value], *, is_cacheable: bool = True
) -> Value:
    """Return the cached value for `key_parts`, or store and return `compute()`.

    `key_parts` are arrays, or values that their `repr` identifies. `value_type` may nest arrays and JSON-compatible
    values in dataclasses, tuples, lists and dictionaries. Unless `is_cacheable`, no entry is read or written.
    """
    _delete_expired_entries_once(get_cache_directory(), time.time() // EXPIRY_SCAN_INTERVAL_SECONDS)
    if not (capacity_bytes := get_size_limit()) or not is_cacheable:
        return compute()
    entry = get_cache_directory() / f"{compute_key([value_type, *key_parts])}{_ENTRY_SUFFIX}"
    adapter = TypeAdapter(list[value_type], config=ConfigDict(arbitrary_types_allowed=True))  # type: ignore[valid-type]
    with suppress(Exception):  # A corrupt zip file raises errors that share no base class.
        value = _deserialize_value(entry, adapter)
        entry.touch()
        return value
    content = _serialize_value(value := compute(), adapter)
    if len(content) <= capacity_bytes:
        with suppress(OSError):  # On a full or read-only disk, the value is returned uncached.
            _store_entry(entry, content, capacity_bytes)
    return value


def get_cache_directory() -> Path:
    return Path(os.environ.get(DIRECTORY_VARIABLE) or user_cache_path("odpg-video", appauthor=False)).expanduser()


def get_size_limit() -> int:
    """Return the size limit in bytes. A limit of 0 disables the cache."""
    megabytes = os.environ.get(LIMIT_VARIABLE, "").strip() or str(DEFAULT_LIMIT_MB)
    if not megabytes.isdecimal():
        raise SetupError(f"{LIMIT_VARIABLE}={megabytes}: not a size; give whole megabytes, or 0 to keep nothing")
    return int(megabytes) * 10**6


def list_entries() -> dict[Path, int]:
    """Return the size in bytes of each entry, from most to least recently used."""
    statuses = {}
    for entry in get_cache_directory().glob(f"*{_ENTRY_SUFFIX}"):
        with suppress(FileNotFoundError):  # Another process evicted it.
            statuses[entry] = entry.stat()
    return {
        entry: statuses[entry].st_size for entry in sorted(statuses, key=lambda entry: -statuses[entry].st_mtime_ns)
    }


def evict_entries(capacity_bytes: int) -> None:
    """Delete the least recently used entries until the rest fit in `capacity_bytes`."""
    for entry, size in list_entries().items():
        if (capacity_bytes := capacity_bytes - size) < 0 or not size:
            entry.unlink(missing_ok=True)


def delete_expired_entries() -> None:
    """Delete the entries that have not been used for `MAX_UNUSED_DAYS`, because they contain people's images."""
    min_mtime = time.time() - timedelta(days=MAX_UNUSED_DAYS).total_seconds()
    for entry in get_cache_directory().glob(f"*{_ENTRY_SUFFIX}"):
        with suppress(OSError):  # Another process deleted it, or the disk is read-only.
            if entry.stat().st_mtime < min_mtime:
                entry.unlink()


@lru_cache(maxsize=1)
def _delete_expired_entries_once(_directory: Path, _interval_index: float) -> None:
    """Call `delete_expired_entries`, unless this process's last call had the same arguments."""
    delete_expired_entries()


def _store_entry(entry: Path, content: bytes, capacity_bytes: int) -> None:
    entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    evict_entries(capacity_bytes - len(content))
    # NamedTemporaryFile uses mode 0600, which is required because an avatar contains the person image.
    with NamedTemporaryFile(dir=entry.parent, suffix=_ENTRY_SUFFIX, delete_on_close=False) as file:
        file.write(content)
        file.close()
        Path(file.name).replace(entry)


def compute_key(key_parts: Iterable[object]) -> str:
    digest = hashlib.sha256(_get_installation_signature())
    for part in key_parts:
        if isinstance(part, np.ndarray):
            part = part.shape, part.dtype, hashlib.sha256(np.ascontiguousarray(part)).digest()
        digest.update(f"{part!a}\n".encode())
    return digest.hexdigest()[:32]


@cache
def _get_installation_signature() -> bytes:
    """Return the sizes and mtimes of the package's files, so that a change of code or weights changes every key."""
    files = sorted(file for file in map(str, PACKAGE_DIRECTORY.rglob("*.*")) if "__pycache__" not in file)
    return ascii([(status.st_size, status.st_mtime_ns) for status in map(os.stat, files)]).encode()


def _serialize_value(value: object, adapter: TypeAdapter) -> bytes:
    """Return an npz file, without pickle, of the arrays in `value` and a JSON layout that references them."""
    arrays: dict[str, Any] = {}

    def extract_array(array: np.ndarray) -> dict[str, str]:
        arrays[name := str(len(arrays))] = array
        return {"$array": name}

    layout = json.dumps(adapter.dump_python([value], warnings=False), default=extract_array)
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, layout=layout.encode(), **arrays)
    return file.getvalue()


def _deserialize_value(entry: Path, adapter: TypeAdapter) -> Any:
    with entry.open("rb") as file, np.load(file) as arrays:
        layout = json.loads(
            arrays["layout"].item(), object_hook=lambda item: arrays[item["$array"]][()] if "$array" in item else item
        )
    return adapter.validate_python(layout)[0]
