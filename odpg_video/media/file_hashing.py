"""Content hashes of files: the digest changes when a file is replaced, but not when it is moved."""

import hashlib
from pathlib import Path


def compute_file_digest(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest. Lookbooks and datasets store it, so another hash would invalidate them."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
