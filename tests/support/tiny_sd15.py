"""Tiny random models, saved with the directory, file and tensor names of the published ones."""

import json
import re
import string

import torch
from diffusers import AutoencoderKL, ControlNetModel, PNDMScheduler, UNet2DConditionModel
from diffusers.pipelines.stable_diffusion.safety_checker import StableDiffusionSafetyChecker
from safetensors.torch import load_file, save_file
from transformers import CLIPConfig, CLIPTextConfig, CLIPTextModel, CLIPVisionConfig, CLIPVisionModelWithProjection

HIDDEN_SIZE = 32
IMAGE_SIZE_PIXELS = 32
CLIP_SETTINGS = {"hidden_size": HIDDEN_SIZE, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
CLIP_VISION_SETTINGS = CLIP_SETTINGS | {"image_size": IMAGE_SIZE_PIXELS, "patch_size": 8, "projection_dim": HIDDEN_SIZE}
BASE_REPOSITORY = "stable-diffusion-v1-5/stable-diffusion-v1-5"
CONTROLNET_REPOSITORY = "lllyasviel/control_v11p_sd15_openpose"
SD15_CONFIG_YAML = f"""
base: {BASE_REPOSITORY}
controlnet: {CONTROLNET_REPOSITORY}
ip_adapter: h94/IP-Adapter/models/ip-adapter-plus_sd15.safetensors
image_encoder: h94/IP-Adapter/models/image_encoder
safety_checker: {BASE_REPOSITORY}
"""


def save_tiny_components(directory):
    """Save each repository under its hub name in `directory`, with a LoRA and `sd15.yaml`, and return `directory`."""
    torch.manual_seed(0)
    unet = UNet2DConditionModel(
        sample_size=16,
        block_out_channels=(16, 32),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=HIDDEN_SIZE,
        attention_head_dim=2,
        norm_num_groups=4,
    )
    _save_base_model(directory / BASE_REPOSITORY, unet)
    controlnet = ControlNetModel.from_unet(unet, conditioning_embedding_out_channels=(8, 8, 8))
    for name, weight in controlnet.named_parameters():
        if name.startswith("controlnet_"):  # Initialized at or near zero, these would ignore the pose.
            torch.nn.init.normal_(weight, std=0.3)
    controlnet.save_pretrained(directory / CONTROLNET_REPOSITORY)
    adapter_directory = directory / "h94/IP-Adapter/models"
    CLIPVisionModelWithProjection(CLIPVisionConfig(**CLIP_VISION_SETTINGS)).save_pretrained(
        adapter_directory / "image_encoder"
    )
    save_file(_make_ip_adapter_weights(unet), adapter_directory / "ip-adapter-plus_sd15.safetensors")
    save_file(_make_lora_weights(unet), directory / "lora.safetensors")
    (directory / "sd15.yaml").write_text(SD15_CONFIG_YAML)
    return directory


def _save_base_model(directory, unet):
    """Save `unet` and the other components of the base repository, with its legacy weight keys."""
    unet.save_pretrained(directory / "unet")
    unet.save_pretrained(directory / "unet", variant="fp16")
    block_types = {"down_block_types": ["DownEncoderBlock2D"] * 3, "up_block_types": ["UpDecoderBlock2D"] * 3}
    AutoencoderKL(block_out_channels=(8, 8, 8), norm_num_groups=4, **block_types).save_pretrained(directory / "vae")
    legacy_names = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}
    _rename_weight_keys(
        directory / "vae/diffusion_pytorch_model.safetensors",
        "|".join(legacy_names),
        lambda match: legacy_names[match[0]],
    )
    PNDMScheduler(beta_start=0.00085, beta_end=0.012, beta_schedule="scaled_linear", steps_offset=1).save_pretrained(
        directory / "scheduler"
    )

    vocabulary = [character + suffix for character in string.ascii_lowercase + "," for suffix in ("", "</w>")]
    vocabulary += ["<|startoftext|>", "<|endoftext|>"]
    _write_json(directory / "tokenizer/vocab.json", {token: index for index, token in enumerate(vocabulary)})
    _write_json(
        directory / "tokenizer/tokenizer_config.json", {"model_max_length": 77, "tokenizer_class": "CLIPTokenizer"}
    )
    (directory / "tokenizer/merges.txt").write_text("#version: 0.2\n")
    text_settings = CLIP_SETTINGS | {"vocab_size": len(vocabulary), "bos_token_id": 0, "eos_token_id": 2}
    CLIPTextModel(CLIPTextConfig(**text_settings)).save_pretrained(directory / "text_encoder")
    _rename_weight_keys(directory / "text_encoder/model.safetensors", r"^(text_model\.)?", "text_model.")

    safety_checker = StableDiffusionSafetyChecker(
        CLIPConfig(text_config=text_settings, vision_config=CLIP_VISION_SETTINGS, projection_dim=HIDDEN_SIZE)
    )
    safety_checker.save_pretrained(directory / "safety_checker")
    _rename_weight_keys(
        directory / "safety_checker/model.safetensors", r"^(vision_model\.)+", "vision_model.vision_model."
    )
    preprocessor_settings = {
        "size": IMAGE_SIZE_PIXELS,
        "crop_size": IMAGE_SIZE_PIXELS,
        "feature_extractor_type": "CLIPFeatureExtractor",
    }
    _write_json(directory / "feature_extractor/preprocessor_config.json", preprocessor_settings)


def _make_ip_adapter_weights(unet):
    """Return IP-Adapter Plus weights: a resampler with 16 queries, and each cross-attention's keys and values."""
    shapes = {"latents": (1, 16, HIDDEN_SIZE)}
    for name in ("proj_in", "proj_out"):
        shapes |= {f"{name}.weight": (HIDDEN_SIZE, HIDDEN_SIZE), f"{name}.bias": (HIDDEN_SIZE,)}
    norm_names = ["norm_out"]
    for layer in (f"layers.{index}" for index in range(4)):
        norm_names += [f"{layer}.0.norm1", f"{layer}.0.norm2", f"{layer}.1.0"]
        linear_shapes = {"0.to_q": (64, HIDDEN_SIZE), "0.to_kv": (128, HIDDEN_SIZE), "0.to_out": (HIDDEN_SIZE, 64)}
        linear_shapes |= {"1.1": (4 * HIDDEN_SIZE, HIDDEN_SIZE), "1.3": (HIDDEN_SIZE, 4 * HIDDEN_SIZE)}
        shapes |= {f"{layer}.{name}.weight": shape for name, shape in linear_shapes.items()}
    shapes |= {f"{norm}.{parameter}": (HIDDEN_SIZE,) for norm in norm_names for parameter in ("weight", "bias")}
    shapes = {f"image_proj.{name}": shape for name, shape in shapes.items()}
    for index, name in enumerate(unet.attn_processors):
        if "attn2" in name:
            shape = unet.get_submodule(name.removesuffix(".processor")).to_k.weight.shape
            shapes |= {f"ip_adapter.{index}.to_{projection}_ip.weight": shape for projection in "kv"}
    return {name: 0.4 * torch.randn(shape) for name, shape in shapes.items()}


def _make_lora_weights(unet):
    """Return rank-2 LoRA weights for `unet`, in the key layout of the LCM LoRA."""
    weights = {}
    for name, layer in unet.named_modules():
        if name.endswith("to_v"):
            key = f"lora_unet_{name.replace('.', '_')}"
            out_features, in_features = layer.weight.shape
            weights[f"{key}.lora_down.weight"] = torch.randn(2, in_features)
            weights[f"{key}.lora_up.weight"] = torch.randn(out_features, 2)
            weights[f"{key}.alpha"] = torch.tensor(2.0)
    return weights


def _rename_weight_keys(path, pattern, replacement):
    weights = {re.sub(pattern, replacement, name): tensor.clone() for name, tensor in load_file(path).items()}
    save_file(weights, path, {"format": "pt"})


def _write_json(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))
