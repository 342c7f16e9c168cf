"""Hugging Face Hub downloads: announced, without telemetry, and with no request for files that are cached."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from odpg_video.errors import SetupError
from odpg_video.utils.progress import NotifyCallback, ignore_message

SWIN_TINY = "swin_tiny_patch4_window7_224.ms_in1k"
DINO_SMALL = "vit_small_patch14_dinov2.lvd142m"
# The shipped decoders and the compact model were trained on the features of exactly these weights.
PINNED_REVISIONS = {
    f"timm/{SWIN_TINY}": "4cc3a7275b50b53a7bec45f32c236ebe64227cff",
    f"timm/{DINO_SMALL}": "4610ca143709d58a633b6397a74412c2c3842454",
}
_WEIGHTS_FILE = "model.safetensors"
_WEIGHTS_REMEDY = "connect to the internet once, or set HF_HOME to a cache that contains it or to a disk with space"
_METADATA_TIMEOUT_SECONDS = 30
_MAX_TIMEOUT_SECONDS = 86_400  # `poll` raises OverflowError for a timeout of more than 24 days.


def fetch_encoders(notify: NotifyCallback) -> None:
    """Download the two image encoders unless they are cached."""
    for name in (SWIN_TINY, DINO_SMALL):
        fetch_weights(f"timm/{name}", notify)


def fetch_weights(repository: str, notify: NotifyCallback = ignore_message) -> Path:
    """Return the local path of the safetensors weights of `repository`."""
    return fetch_files(repository, [_WEIGHTS_FILE], _WEIGHTS_REMEDY, notify)[0]


def fetch_files(
    repository: str, filenames: Sequence[str], remedy: str, notify: NotifyCallback = ignore_message
) -> list[Path]:
    """Return the local paths of `filenames`, downloading them from one revision unless all are cached.

    A failure raises a `SetupError` that ends in `remedy`.
    """
    cached_paths = [path for filename in filenames if (path := find_cached_file(repository, filename, remedy))]
    if len(cached_paths) == len(filenames):
        return cached_paths
    with open_hub(repository, remedy) as hub:
        # Without a connection this fails immediately, whereas a download would retry silently for minutes.
        urls = (hub.hf_hub_url(repository, name, revision=PINNED_REVISIONS.get(repository)) for name in filenames)
        total_bytes = sum(hub.get_hf_file_metadata(url, timeout=_METADATA_TIMEOUT_SECONDS).size or 0 for url in urls)
    cache_directory = hub.constants.HF_HUB_CACHE
    notify(f"downloading {repository} ({total_bytes / 10**6:.0f} MB) to {cache_directory}; this happens only once")
    return [download_file(repository, filename, remedy) for filename in filenames]


def find_cached_file(repository: str, filename: str, remedy: str) -> Path | None:
    """Return the cached `filename` of the pinned revision of `repository`, or else of its main branch, or None."""
    with open_hub(repository, remedy) as hub:
        for revision in (PINNED_REVISIONS.get(repository), "main"):
            if isinstance(path := hub.try_to_load_from_cache(repository, filename, revision=revision), str):
                return Path(path)
    return None


def download_file(repository: str, filename: str, remedy: str) -> Path:
    with open_hub(repository, remedy) as hub:
        return Path(hub.hf_hub_download(repository, filename, revision=PINNED_REVISIONS.get(repository)))


@contextmanager
def open_hub(repository: str, remedy: str) -> Iterator[ModuleType]:
    """Yield `huggingface_hub` with its telemetry and logging off, and translate any error to a `SetupError`."""
    import huggingface_hub  # Imported here to keep this module fast to import.
    from huggingface_hub import constants

    constants.HF_HUB_DISABLE_TELEMETRY = True
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    logger = logging.getLogger("huggingface_hub")
    original_level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield huggingface_hub
    except Exception as error:  # The library raises unrelated types for network, server and disk errors.
        raise SetupError(f"{repository}: cannot be downloaded ({type(error).__name__}); {remedy}") from error
    finally:
        logger.setLevel(original_level)
