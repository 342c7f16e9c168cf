"""Lookup and download of exactly the files that a config's components require. Weights must be safetensors."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from huggingface_hub import constants

from odpg_video.errors import InputError, SetupError
from odpg_video.refinement.sd15.config import SD15Config, parse_hub_location
from odpg_video.utils.hub import download_file, find_cached_file, open_hub
from odpg_video.utils.progress import NotifyCallback

_DOWNLOAD_REMEDY = (
    "check the name, the connection and the free space and run again, or give the path of a local copy in "
    "a YAML file for --model"
)
_find_cached_file = partial(find_cached_file, remedy=_DOWNLOAD_REMEDY)
CandidateFilenames = tuple[str, ...]  # the alternative names of one file, in order of preference


def _list_network_files(stem: str) -> tuple[CandidateFilenames, ...]:
    return ("config.json",), (f"{stem}.fp16.safetensors", f"{stem}.safetensors")


DIFFUSERS_FILES = _list_network_files("diffusion_pytorch_model")
TRANSFORMERS_FILES = _list_network_files("model")
TOKENIZER_FILES = (
    ("tokenizer_config.json",),
    ("special_tokens_map.json", "tokenizer_config.json"),
    ("tokenizer.json", "merges.txt"),
    ("tokenizer.json", "vocab.json"),
)


@dataclass(frozen=True)
class _ComponentSpec:
    """The location and the required files of one pipeline component."""

    location: str | Path
    subdirectory: str  # relative to `location`
    required_files: tuple[CandidateFilenames, ...]  # empty if `location` is the file itself

    def resolve_file_paths(self, root: PurePosixPath, file_exists: Callable[[str], object]) -> list[str] | None:
        """Return the path of each required file under `root`, the weights last, or None if one is missing."""
        candidate_paths = [
            [str(root / self.subdirectory / filename) for filename in candidates] for candidates in self.required_files
        ] or [[str(root)]]
        paths = [next(filter(file_exists, candidates), "") for candidates in candidate_paths]
        return paths if all(paths) else None

    @property
    def missing_files_error(self) -> InputError:
        if not self.required_files:
            return InputError(f"{self.location}: no such file; give the path of a .safetensors file")
        paths = " and ".join(
            str(PurePosixPath(self.subdirectory, candidates[-1])) for candidates in self.required_files
        )
        return InputError(f"{self.location}: it needs {paths}; give a model in diffusers' layout, saved as safetensors")


def fetch_component_files(config: SD15Config, notify: NotifyCallback, should_download: bool = True) -> dict[str, Path]:
    """Return the local path of each pipeline component's last required file. Cached files need no connection.

    A download's size and licenses are passed to `notify` first. Unless `should_download`, nothing is downloaded, and
    the result omits the missing components.
    """
    specs = _build_component_specs(config)
    local_paths = {name: _find_local_file(spec) for name, spec in specs.items()}
    missing_repositories = {
        parse_hub_location(str(specs[name].location)).repository for name, path in local_paths.items() if path is None
    }
    download_sizes: dict[tuple[str, str], int] = {}  # (repository, filename) to bytes; 0 for a cached file
    licenses = []
    for repository in sorted(missing_repositories):
        with open_hub(repository, _DOWNLOAD_REMEDY) as hub:
            model_info = hub.model_info(repository, files_metadata=True)
        file_sizes = {file.rfilename: file.size or 0 for file in model_info.siblings or []}
        license_name = model_info.card_data and model_info.card_data.license or "no license stated"
        licenses.append(f"{repository} ({license_name})")
        # Request all of a repository's required files, cached or not, so that they come from one revision.
        for spec in specs.values():
            if (
                isinstance(spec.location, str)
                and (hub_location := parse_hub_location(spec.location)).repository == repository
            ):
                filenames = spec.resolve_file_paths(PurePosixPath(hub_location.path), file_sizes.__contains__)
                if filenames is None:
                    raise spec.missing_files_error
                download_sizes |= {
                    (repository, filename): 0 if _find_cached_file(repository, filename) else file_sizes[filename]
                    for filename in filenames
                }
    if download_sizes:
        total_bytes = sum(download_sizes.values())
        cache_directory = Path(constants.HF_HUB_CACHE)
        notify(f"sd15 needs a download of {total_bytes / 1e9:.1f} GB, under these licenses: {', '.join(licenses)}")
        if should_download:
            _download_files(list(download_sizes), total_bytes, cache_directory)
            local_paths = {name: _find_local_file(spec) for name, spec in specs.items()}
    return {name: path for name, path in local_paths.items() if path}


def _build_component_specs(config: SD15Config) -> dict[str, _ComponentSpec]:
    """Return the spec of each pipeline component, by name."""
    single_file_locations = {"ip_adapter": config.ip_adapter} | ({"lora": config.lora} if config.lora else {})
    for location in single_file_locations.values():
        if not str(location).endswith(".safetensors"):
            raise InputError(f"{location}: other weight formats can run code; give the path of a .safetensors file")
    vae_spec = (
        _ComponentSpec(config.vae, "", DIFFUSERS_FILES)
        if config.vae
        else _ComponentSpec(config.base, "vae", DIFFUSERS_FILES)
    )
    return {
        "unet": _ComponentSpec(config.base, "unet", DIFFUSERS_FILES),
        "vae": vae_spec,
        "text_encoder": _ComponentSpec(config.base, "text_encoder", TRANSFORMERS_FILES),
        "tokenizer": _ComponentSpec(config.base, "tokenizer", TOKENIZER_FILES),
        "scheduler": _ComponentSpec(config.base, "scheduler", (("scheduler_config.json",),)),
        "controlnet": _ComponentSpec(config.controlnet, "", DIFFUSERS_FILES),
        "image_encoder": _ComponentSpec(config.image_encoder, "", TRANSFORMERS_FILES),
        "safety_checker": _ComponentSpec(config.safety_checker, "safety_checker", TRANSFORMERS_FILES),
        "feature_extractor": _ComponentSpec(
            config.safety_checker, "feature_extractor", (("preprocessor_config.json",),)
        ),
    } | {name: _ComponentSpec(location, "", ()) for name, location in single_file_locations.items()}


def _find_local_file(spec: _ComponentSpec) -> Path | None:
    """Return the local path of the last required file of `spec`, or None if any of its files must be downloaded."""
    if isinstance(spec.location, Path):
        paths = spec.resolve_file_paths(PurePosixPath(spec.location), lambda path: Path(path).is_file())
        if paths is None:
            raise spec.missing_files_error
        return Path(paths[-1])
    repository, root = parse_hub_location(spec.location)
    filenames = spec.resolve_file_paths(PurePosixPath(root), lambda filename: _find_cached_file(repository, filename))
    return _find_cached_file(repository, filenames[-1]) if filenames else None


def _download_files(files: list[tuple[str, str]], total_bytes: int, cache_directory: Path) -> None:
    """Download each (repository, filename) of `files`, if the disk of `cache_directory` has `total_bytes` free."""
    existing_directory = next(path for path in (cache_directory, *cache_directory.absolute().parents) if path.exists())
    free_bytes = shutil.disk_usage(existing_directory).free
    if free_bytes < total_bytes:
        raise SetupError(
            f"{cache_directory}: only {free_bytes / 1e9:.1f} GB are free; "
            "free some space, or set HF_HOME to another disk"
        )
    for repository, filename in files:
        download_file(repository, filename, _DOWNLOAD_REMEDY)
