"""Loading of diffusers' pipeline one component at a time, so that only the configured safetensors files are read."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import diffusers
import torch
from safetensors.torch import load_file

from odpg_video.errors import InputError, OdpgError, SetupError
from odpg_video.refinement.devices import select_device
from odpg_video.refinement.sd15 import hardware
from odpg_video.refinement.sd15.config import SD15Config
from odpg_video.refinement.sd15.download import fetch_component_files
from odpg_video.refinement.sd15.refiner import MAX_ERROR_CAUSE_LENGTH, SD15Refiner, suppress_library_logs
from odpg_video.utils.progress import NotifyCallback

SCHEDULER_CLASS_NAMES = {
    "unipc": "UniPCMultistepScheduler",
    "dpm": "DPMSolverMultistepScheduler",
    "ddim": "DDIMScheduler",
    "euler": "EulerDiscreteScheduler",
    "lcm": "LCMScheduler",
}


def download_components(config: SD15Config, device: str | None, notify: NotifyCallback) -> dict[str, Path]:
    """Return each component's local file, after passing the CPU run time and the download size to `notify`."""
    if not all(map(find_spec, ("transformers", "peft"))):
        raise SetupError("sd15 is not installed; run: pip install '.[sd15]' in odpg-video's directory")
    if select_device(device, notify).type == "cpu" and config.effective_step_count:
        unet_pass_count = config.effective_step_count * (2 if config.is_guided else 1)
        notify(hardware.build_cpu_runtime_warning(unet_pass_count))
    return fetch_component_files(config, notify)


def load_sd15_refiner(config: SD15Config, device: str | None, seed: int, notify: NotifyCallback) -> SD15Refiner:
    """Download any missing components of `config`, and load them onto `device`."""
    component_paths = download_components(config, device, notify)
    torch_device = select_device(device)
    if torch_device.type == "cpu":
        hardware.check_available_memory(component_paths.values())
    with suppress_library_logs(), hardware.translate_sd15_oom_errors(torch_device):
        pipeline = _load_pipeline(config, component_paths, hardware.choose_dtype(torch_device))
        pipeline.to(torch_device)
    return SD15Refiner(pipeline, config, seed, hardware.choose_sd15_batch_size(torch_device), notify)


def _load_pipeline(config: SD15Config, component_paths: dict[str, Path], dtype: torch.dtype) -> Any:
    """Return the ControlNet image-to-image pipeline on the CPU, with the IP-Adapter loaded and any LoRA fused."""
    import transformers
    from diffusers.pipelines.stable_diffusion.safety_checker import StableDiffusionSafetyChecker

    network_classes = {
        "unet": diffusers.UNet2DConditionModel,
        "vae": diffusers.AutoencoderKL,
        "controlnet": diffusers.ControlNetModel,
        "text_encoder": transformers.CLIPTextModel,
        "image_encoder": transformers.CLIPVisionModelWithProjection,
        "safety_checker": StableDiffusionSafetyChecker,
    }
    weightless_classes = {
        "tokenizer": transformers.CLIPTokenizer,
        "feature_extractor": transformers.CLIPImageProcessor,
        "scheduler": getattr(diffusers, SCHEDULER_CLASS_NAMES[config.scheduler]),
    }
    components = {
        name: _load_network(network_class, component_paths[name], dtype)
        for name, network_class in network_classes.items()
    }
    for name, component_class in weightless_classes.items():
        directory = component_paths[name].parent
        with _translate_load_errors(directory):
            components[name] = component_class.from_pretrained(directory, local_files_only=True)
    pipeline: Any = diffusers.StableDiffusionControlNetImg2ImgPipeline(**components)
    pipeline.set_progress_bar_config(disable=True)
    if config.lora:
        with _translate_load_errors(component_paths["lora"]):
            pipeline.load_lora_weights(load_file(component_paths["lora"]))
            if not pipeline.get_list_adapters():
                raise ValueError("it contains no LoRA for this model")
            pipeline.fuse_lora(lora_scale=config.lora_scale)
            pipeline.unload_lora_weights()
    adapter_path = component_paths["ip_adapter"]
    with _translate_load_errors(adapter_path):
        pipeline.load_ip_adapter(
            str(adapter_path.parent), "", adapter_path.name, image_encoder_folder=None, local_files_only=True
        )
        pipeline.set_ip_adapter_scale(config.garment_scale)
    return pipeline


def _load_network(network_class: Any, weights_path: Path, dtype: torch.dtype) -> Any:
    """Load a diffusers or transformers network, and raise `InputError` if any of its weights is missing."""
    options = {"use_safetensors": True, "local_files_only": True, "output_loading_info": True}
    if not issubclass(network_class, diffusers.ModelMixin):
        options["use_kernels"] = False  # By default, transformers downloads and runs kernels from the Hub.
    with _translate_load_errors(weights_path):
        variant = "fp16" if ".fp16." in weights_path.name else None
        network, loading_info = network_class.from_pretrained(
            weights_path.parent, variant=variant, dtype=dtype, **options
        )
        # Missing weights would stay random, and a safety checker would then accept any image.
        if missing_keys := loading_info["missing_keys"]:
            raise ValueError(f"it lacks {len(missing_keys)} of a {network_class.__name__}'s weights")
    return network


@contextmanager
def _translate_load_errors(path: Path) -> Iterator[None]:
    """Re-raise a library's error as an `InputError` that names `path`, or as a `SetupError` if out of memory."""
    try:
        with hardware.translate_sd15_oom_errors(torch.device("cpu")):
            yield
    except OdpgError, MemoryError:
        raise
    except Exception as error:  # diffusers and transformers raise many unrelated types for an invalid file.
        cause = str(error).strip().partition("\n")[0][:MAX_ERROR_CAUSE_LENGTH]
        raise InputError(
            f"{path}: cannot be loaded ({cause}); download it again, or give one made for Stable Diffusion 1.5"
        ) from error
