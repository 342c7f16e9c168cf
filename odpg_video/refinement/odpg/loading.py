"""Loading of an ODPG refiner from a model directory or a Hugging Face Hub name."""

from dataclasses import replace
from pathlib import Path

import torch

from odpg_video.model.config import DiffusionConfig, Guidance, ModelConfig
from odpg_video.model.layer_fusion import fuse_upsampling_layers
from odpg_video.model.odpg import ODPG
from odpg_video.model.sampling import compute_branch_weights
from odpg_video.refinement.devices import choose_batch_size, select_device
from odpg_video.refinement.odpg.quality import apply_quality_preset
from odpg_video.refinement.odpg.refiners import REFINER_CLASSES, ODPGRefiner, translate_odpg_oom_errors
from odpg_video.refinement.odpg.serialization import (
    CONFIG_FILE,
    WEIGHTS_FILE,
    load_model,
    resolve_model_directory,
    validate_inference_config,
)
from odpg_video.utils.progress import NotifyCallback, ignore_message
from odpg_video.utils.resources import ASSET_DIRECTORY
from odpg_video.utils.yaml_config import validate_settings

BUNDLED_MODEL_DIRECTORY = ASSET_DIRECTORY / "compact"
# A high estimate of a UNet pass's peak memory, in activation maps of the size of the finest level's.
_PEAK_ACTIVATION_MAP_COUNT = 64


def load_odpg_refiner(
    model: str | Path | None = None,
    *,
    device: str | None = None,
    seed: int = 0,
    quality: str = "standard",
    steps: int | None = None,
    guidance: tuple[float, float, float] | None = None,
    use_cache: bool = True,
    notify: NotifyCallback = ignore_message,
) -> ODPGRefiner:
    """Load `model`: a directory, a Hugging Face Hub name (as a string), or None for the bundled model.

    `steps` and `guidance` (the pose, appearance and garment weights) override the values in the model's config.
    """
    torch_device = select_device(device, notify)
    model_directory = (
        BUNDLED_MODEL_DIRECTORY
        if model is None
        else resolve_model_directory(model, [CONFIG_FILE, WEIGHTS_FILE], notify)
    )
    network = load_model(model_directory)
    validate_inference_config(network.config, model_directory / CONFIG_FILE)
    network.config = apply_quality_preset(network.config, quality)
    diffusion_config = network.config.diffusion
    if guidance is not None:
        pose_weight, appearance_weight, garment_weight = guidance
        guidance_weights = Guidance(pose=pose_weight, full=0, appearance=appearance_weight, garment=garment_weight)
        diffusion_config = diffusion_config.model_copy(update={"guidance": guidance_weights})
    if steps is not None:
        values = diffusion_config.model_dump() | {"steps": steps}
        diffusion_config = validate_settings(values, DiffusionConfig, "sampling")
    return replace(build_odpg_refiner(torch_device, network, diffusion_config, seed), use_cache=use_cache)


def build_odpg_refiner(device: torch.device, model: ODPG, diffusion_config: DiffusionConfig, seed: int) -> ODPGRefiner:
    """Return a refiner on `device`. `model` is modified in place, and can no longer be trained or saved."""
    dtype = torch.float16 if device.type == "cuda" else torch.float32
    fuse_upsampling_layers(model)
    with translate_odpg_oom_errors(device):
        model.to(device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    branch_count = len(compute_branch_weights(diffusion_config.guidance))
    frame_bytes = dtype.itemsize * branch_count * _estimate_activation_count(model.config)
    return REFINER_CLASSES[model.config.output](model, diffusion_config, seed, choose_batch_size(device, frame_bytes))


def _estimate_activation_count(config: ModelConfig) -> int:
    """Return the estimated peak number of tensor elements in one UNet pass over one frame."""
    row_count, column_count = config.grid_shape
    return _PEAK_ACTIVATION_MAP_COUNT * row_count * column_count * config.unet.widths[0]
