"""Tiny training configs, and randomly initialized Stable Diffusion and Swin weights in their published layouts."""

import torch
import yaml
from diffusers import AutoencoderKL, UNet2DConditionModel
from safetensors.torch import load_file, save_file
from timm.models.swin_transformer import SwinTransformer

from tests.support.tiny_model import TINY_PAPER_MODEL_SETTINGS

TINY_TRAINING_CONFIG = {
    "steps": 4,
    "batch_size": 2,
    "learning_rate": 0.005,
    "warmup_steps": 3,
    "weight_decay": 0.01,
    "average_decay": 0.5,
    "condition_dropout": 0.2,
    "seed": 0,
}
DIFFUSERS_WEIGHTS_FILE = "diffusion_pytorch_model.safetensors"
_LEGACY_VAE_KEY_NAMES = {".to_q.": ".query.", ".to_k.": ".key.", ".to_v.": ".value.", ".to_out.0.": ".proj_attn."}


def write_image_training_config(directory, model=TINY_PAPER_MODEL_SETTINGS, training=None, **sections):
    """Write a config for synthetic data, and return its path. `training` and `sections` override the defaults."""
    path = directory / "image_training.yaml"
    config = {"layout": "synthetic", "model": model, "training": TINY_TRAINING_CONFIG | (training or {})} | sections
    path.write_text(yaml.safe_dump(config))
    return path


def write_stable_diffusion_weights(
    directory,
    unet_widths=(8, 16),
    unet_layer_count=1,
    head_count=2,
    norm_group_count=4,
    cross_attention_dim=16,
    vae_widths=(4, 4, 8),
    vae_layer_count=1,
):
    """Write `unet/` and `vae/`, the latter with the published legacy keys, and return `directory` as a string."""
    torch.manual_seed(1)
    UNet2DConditionModel(
        sample_size=64,
        block_out_channels=unet_widths,
        down_block_types=["CrossAttnDownBlock2D"] * (len(unet_widths) - 1) + ["DownBlock2D"],
        up_block_types=["UpBlock2D"] + ["CrossAttnUpBlock2D"] * (len(unet_widths) - 1),
        layers_per_block=unet_layer_count,
        attention_head_dim=head_count,
        norm_num_groups=norm_group_count,
        cross_attention_dim=cross_attention_dim,
    ).save_pretrained(directory / "unet")
    AutoencoderKL(
        sample_size=512,
        block_out_channels=vae_widths,
        down_block_types=["DownEncoderBlock2D"] * len(vae_widths),
        up_block_types=["UpDecoderBlock2D"] * len(vae_widths),
        layers_per_block=vae_layer_count,
        norm_num_groups=norm_group_count,
    ).save_pretrained(directory / "vae")
    transform_weights_file(
        directory / "vae" / DIFFUSERS_WEIGHTS_FILE,
        lambda weights: {_to_legacy_vae_key(key): tensor for key, tensor in weights.items()},
    )
    return str(directory)


def write_swin_weights(path, network=None):
    """Write `network` and return `path` as a string. The default's window size, like Swin-B's, is not the model's."""
    network = network or SwinTransformer(96, embed_dim=4, depths=(2, 1, 1, 1), num_heads=(1, 1, 2, 2), window_size=3)
    save_file(network.state_dict(), path)
    return str(path)


def transform_weights_file(path, transform):
    """Replace the state dict in the safetensors file `path` with `transform(state_dict)`."""
    save_file(transform({key: tensor.clone() for key, tensor in load_file(path).items()}), path, {"format": "pt"})


def _to_legacy_vae_key(key):
    for current_name, legacy_name in _LEGACY_VAE_KEY_NAMES.items():
        key = key.replace(current_name, legacy_name)
    return key
