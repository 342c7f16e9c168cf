"""Initialization of a model from published Stable Diffusion and Swin weights. Only safetensors files are read."""

from pathlib import Path
from typing import Any

from diffusers.models.autoencoders.autoencoder_kl import AutoencoderKL
from diffusers.models.unets.unet_2d_condition import UNet2DConditionModel
from diffusers.utils import logging
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.layers import resize_rel_pos_bias_table_simple
from torch import Tensor, nn
from torch.nn import functional

from odpg_video.errors import InputError
from odpg_video.model.odpg import ODPG
from odpg_video.refinement.odpg.serialization import resolve_model_directory
from odpg_video.training.config import PretrainedWeightsConfig
from odpg_video.utils.hub import fetch_weights

_COMPONENT_CLASSES: dict[str, Any] = {"unet": UNet2DConditionModel, "vae": AutoencoderKL}
_REQUIRED_FILES = [
    f"{component_name}/{filename}"
    for component_name in _COMPONENT_CLASSES
    for filename in ("config.json", "diffusion_pytorch_model.safetensors")
]
# Config keys that change a UNet's output but not its weights' shapes, so a shape check misses a mismatch.
_SHAPE_INDEPENDENT_CONFIG_KEYS = ("attention_head_dim", "norm_num_groups")


def load_pretrained_weights(model: ODPG, config: PretrainedWeightsConfig) -> None:
    """Load the weights that `config` names into `model`. Raises `InputError` if they are unreadable or mismatched."""
    if config.stable_diffusion:
        _load_stable_diffusion(model, resolve_model_directory(config.stable_diffusion, _REQUIRED_FILES))
    if config.swin and model.swin:
        _load_swin(model.swin.network, config.swin)


def _load_stable_diffusion(model: ODPG, directory: Path) -> None:
    """Load `model.unet` and `model.vae` from `directory`, which is in diffusers' layout."""
    for relative_path in _REQUIRED_FILES:
        if not (directory / relative_path).is_file():
            raise InputError(f"{directory}: contains no {relative_path}; use Stable Diffusion 1.5 in diffusers' layout")
    for component_name, component_class in _COMPONENT_CLASSES.items():
        component_directory = directory / component_name
        component = getattr(model, component_name)
        pretrained_component = _load_component(component_class, component_directory)
        for key in _SHAPE_INDEPENDENT_CONFIG_KEYS:
            if (value := pretrained_component.config.get(key)) != component.config.get(key):
                raise InputError(
                    f"{component_directory}: its {key} is {value}; change model.{component_name} in the config to match"
                )
        weights = pretrained_component.state_dict()
        if component_name == "unet" and model.config.draft_channels:
            # Zero padding: the draft's input channels initially have no effect.
            extra_channel_count = component.config.in_channels - model.config.channels
            weights["conv_in.weight"] = functional.pad(weights["conv_in.weight"], (0, 0, 0, 0, 0, extra_channel_count))
        _load_state_dict_strict(component, weights, str(component_directory), component_name)


def _load_component(component_class: Any, directory: Path) -> Any:
    """Load a component with diffusers' `from_pretrained`, which renames the published VAE's legacy keys."""
    previous_verbosity = logging.get_verbosity()
    logging.set_verbosity(logging.CRITICAL)  # The one-line errors below replace diffusers' log messages.
    try:
        component, loading_info = component_class.from_pretrained(
            directory, use_safetensors=True, output_loading_info=True
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{directory}: diffusers cannot load it ({type(error).__name__}); download it again"
        ) from error
    finally:
        logging.set_verbosity(previous_verbosity)
    for key_status in ("missing", "unexpected"):
        if keys := sorted(loading_info[f"{key_status}_keys"]):
            raise InputError(
                f"{directory}: {keys[0]} is {key_status} in its weights; download Stable Diffusion 1.5 again"
            )
    return component


def _load_swin(network: Any, source: str) -> None:
    """Load `network` from `source`, a timm model name or a safetensors file, without the classifier head."""
    is_file = source.endswith(".safetensors") or "/" in source
    try:
        pretrained_weights = load_file(Path(source).expanduser() if is_file else fetch_weights(f"timm/{source}"))
    except (OSError, SafetensorError) as error:
        raise InputError(f"{source}: not readable as safetensors; give a Swin's timm name or its file") from error
    weights = {
        name: tensor
        for name, tensor in pretrained_weights.items()
        if not name.startswith(("norm.", "head.")) and not name.endswith(("attn_mask", "relative_position_index"))
    }
    # The pretrained window size may differ, so the position bias tables are resized bicubically.
    for name, layer in network.named_modules():
        if (key := f"{name}.relative_position_bias_table") in weights:
            table_shape = layer.relative_position_bias_table.shape
            weights[key] = resize_rel_pos_bias_table_simple(weights[key], layer.window_size, table_shape)
    _load_state_dict_strict(network, weights, source, "swin")


def _load_state_dict_strict(network: nn.Module, weights: dict[str, Tensor], source: str, config_section: str) -> None:
    """Load `weights` into `network`, or raise an `InputError` that names the first mismatched key or shape."""
    actual_shapes, expected_shapes = (
        {(name, tensor.shape) for name, tensor in state_dict.items()} for state_dict in (weights, network.state_dict())
    )
    if mismatches := sorted(actual_shapes ^ expected_shapes):
        raise InputError(
            f"{source}: does not match the model at {mismatches[0][0]}; change model.{config_section} in the config"
        )
    network.load_state_dict(weights)
