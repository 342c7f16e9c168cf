"""Saving and loading of a model directory: `config.json` and float16 safetensors, without any frozen Swin."""

import json
import re
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from odpg_video.errors import InputError, OutputError
from odpg_video.media.output_files import write_atomically
from odpg_video.model.config import ModelConfig
from odpg_video.model.odpg import ODPG
from odpg_video.refinement.odpg.inputs import DRAFT_CHANNELS, validate_relighting_config
from odpg_video.utils.hub import fetch_files
from odpg_video.utils.progress import NotifyCallback, ignore_message
from odpg_video.utils.yaml_config import validate_settings

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
FORMAT_VERSION = 1
_MODEL_DIRECTORY_HINT = "give a directory created by `odpg-video train`"
_HUB_REPOSITORY_PATTERN = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def resolve_model_directory(model: str | Path, filenames: list[str], notify: NotifyCallback = ignore_message) -> Path:
    """Return the directory `model` or, for a string that is a Hugging Face Hub name, download its `filenames`."""
    path = Path(model).expanduser()
    if path.is_dir():
        return path
    # If the directory `runs` exists, `runs/compcat` is a mistyped path, so make no network request for it.
    if isinstance(model, str) and _HUB_REPOSITORY_PATTERN.fullmatch(model) and not path.parent.exists():
        remedy = "it is not a directory either, so check the --model name and the connection"
        return fetch_files(model, filenames, remedy, notify)[0].parents[filenames[0].count("/")]
    cause = "is a file" if path.exists() else "no such directory"
    raise InputError(
        f"{model}: {cause}; give the directory that contains {filenames[0]}, or a hub name such as owner/model"
    )


def validate_inference_config(config: ModelConfig, config_path: Path) -> None:
    """Raise `InputError` if the channel counts of `config` do not match the inputs that rendering provides."""
    if config.output == "light":
        validate_relighting_config(config, config_path)
    elif config.draft_channels not in (0, DRAFT_CHANNELS):
        raise InputError(f"{config_path}: a draft has {DRAFT_CHANNELS} channels; set draft_channels to that, or to 0")


def save_tensors(tensors: dict[str, Tensor], path: Path, metadata: dict[str, str] | None = None) -> None:
    """Write a safetensors file atomically, with no in-memory copy of its bytes: the paper's model is too large."""
    with write_atomically(path, overwrite=True) as temporary_path:
        file_mode = temporary_path.stat().st_mode
        try:
            save_file({name: x.detach().cpu().contiguous() for name, x in tensors.items()}, temporary_path, metadata)
        except SafetensorError as error:
            raise OutputError(f"{path}: cannot be written ({error}); free some space, or use another disk") from error
        temporary_path.chmod(file_mode)  # `save_file` makes the file readable only by its owner.


def save_model(config: ModelConfig, weights: dict[str, Tensor], directory: Path) -> None:
    """Write `weights` as float16, and `config`, into `directory`."""
    save_tensors({name: tensor.to("cpu", torch.float16) for name, tensor in weights.items()}, directory / WEIGHTS_FILE)
    with write_atomically(directory / CONFIG_FILE, overwrite=True) as temporary_path:
        values = {"format_version": FORMAT_VERSION, **config.model_dump()}
        temporary_path.write_text(json.dumps(values, indent=2) + "\n")


def load_model(directory: Path) -> ODPG:
    """Return the model in `directory`: float32, on the CPU, in evaluation mode and without gradients."""
    for filename in (CONFIG_FILE, WEIGHTS_FILE):
        if not (directory / filename).is_file():
            raise InputError(f"{directory}: contains no {filename}; {_MODEL_DIRECTORY_HINT}")
    model = _build_uninitialized_model(_read_config(directory / CONFIG_FILE))
    weights_path = directory / WEIGHTS_FILE
    try:
        weights = load_file(weights_path)
        model.load_state_dict(weights)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{weights_path}: not readable as safetensors; copy or download it again") from error
    except RuntimeError as error:
        raise InputError(
            f"{weights_path}: does not match the {CONFIG_FILE} in its directory; use both from the same training run"
        ) from error
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise InputError(
            f"{weights_path}: contains weights that are not finite; train again with a lower learning_rate"
        )
    return model.requires_grad_(False).eval()


def _build_uninitialized_model(config: ModelConfig) -> ODPG:
    """Return a model with uninitialized weights, because random initialization is slower than loading the weights."""
    with torch.device("meta"):
        model = ODPG(config)
    for module in model.to_empty(device="cpu").modules():
        # Swin's attention masks are not in the weights file.
        if initialize_buffers := getattr(module, "init_non_persistent_buffers", None):
            initialize_buffers()
    return model


def _read_config(path: Path) -> ModelConfig:
    """Parse and validate a `config.json`, which must have the current `FORMAT_VERSION`."""
    try:
        values = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: not readable as JSON; {_MODEL_DIRECTORY_HINT}") from error
    if not isinstance(values, dict) or "format_version" not in values:
        raise InputError(f"{path}: not an odpg-video model; {_MODEL_DIRECTORY_HINT}")
    if (format_version := values.pop("format_version")) != FORMAT_VERSION:
        raise InputError(
            f"{path}: has format {format_version!r}, and this odpg-video reads format {FORMAT_VERSION}; "
            "use the release that trained it, or train it again"
        )
    return validate_settings(values, ModelConfig, str(path))
