"""sd15 configs, downloads from a fake hub, and invalid components."""

import shutil
from types import SimpleNamespace

import huggingface_hub as hub
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from odpg_video import InputError, OdpgError, Settings, SetupError
from odpg_video.lookbook.entry import CatalogueEntry
from odpg_video.lookbook.fingerprints import ContentHasher
from odpg_video.refinement.factory import load_refiner, resolve_sd15_config
from odpg_video.refinement.sd15 import hardware
from odpg_video.refinement.sd15.config import SD15Config, load_sd15_config
from odpg_video.refinement.sd15.download import fetch_component_files
from odpg_video.utils.progress import ignore_message
from tests.support.command_runner import ROOT, run_command
from tests.support.synthetic_buffers import make_synthetic_frame


@pytest.fixture
def copied_directory(model_directory, tmp_path):
    """Return a copy of `model_directory` that the test may modify."""
    return shutil.copytree(model_directory, tmp_path / "models")


@pytest.fixture
def hub_events(model_directory, tmp_path, monkeypatch):
    """Replace the hub with a fake that copies the tiny models into a cache. Return the list of downloaded filenames."""
    events = []
    cache_directory = tmp_path / "cache"

    def get_model_info(repository, files_metadata):
        source_directory = model_directory / repository
        filenames = [path.relative_to(source_directory).as_posix() for path in source_directory.rglob("*.*")]
        files = [{"rfilename": name, "size": 10**8 * name.endswith("safetensors")} for name in filenames]
        files += [{"rfilename": name, "size": 10**10} for name in ("v1-5.safetensors", "unet/model.bin")]
        return hub.ModelInfo(id=repository, siblings=files, cardData={"license": f"{repository[:3]}-license"})

    def download_file(repository, filename, revision):
        events.append(filename)
        repository_cache = cache_directory / f"models--{repository.replace('/', '--')}"
        snapshot_path = repository_cache / "snapshots/abc" / filename
        ref_path = repository_cache / "refs/main"
        for path in (snapshot_path, ref_path):
            path.parent.mkdir(parents=True, exist_ok=True)
        ref_path.write_text("abc")
        return shutil.copy(model_directory / repository / filename, snapshot_path)

    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(cache_directory))
    monkeypatch.setattr(hub, "model_info", get_model_info)
    monkeypatch.setattr(hub, "hf_hub_download", download_file)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**9))
    return events


def refine_with_model(model):
    """Return the color of one synthetic frame, refined with the `--model` value `model`."""
    refiner = load_refiner(Settings(model=model, device="cpu", steps=4, strength=0.75)).refiner
    return next(refiner.refine_frames(np.zeros((8, 8, 3), np.uint8), None, [make_synthetic_frame()])).color


def write_custom_config(directory, extra_lines):
    """Write a copy of `sd15.yaml` with `extra_lines` appended, and return its path."""
    config_path = directory / "custom.yaml"
    config_path.write_text((directory / "sd15.yaml").read_text() + extra_lines)
    return config_path


def test_download_reports_size_and_licenses_first_and_is_cached(hub_events, model_directory, monkeypatch):
    load_refiner(Settings(model="sd15", device="cpu"), hub_events.append)
    runtime_warning, download_notice, *filenames = hub_events
    assert "s a frame" in runtime_warning and "0.7 GB" in download_notice
    assert all(f"({prefix}-license)" in download_notice for prefix in ("sta", "lll", "h94"))
    assert [filename for filename in filenames if "unet/" in filename] == [
        "unet/config.json",
        "unet/diffusion_pytorch_model.fp16.safetensors",
    ]
    hub_events.clear()
    monkeypatch.setattr(hub, "model_info", None)  # Any further request fails.
    assert np.array_equal(refine_with_model("sd15"), refine_with_model(model_directory)) and not hub_events


def test_transformers_networks_are_loaded_without_hub_kernels(model_directory, monkeypatch):
    from transformers import PreTrainedModel

    kernel_settings = []
    monkeypatch.setattr("transformers.modeling_utils._kernels_enabled", lambda: True)  # as if `kernels` were installed
    monkeypatch.setattr(PreTrainedModel, "set_use_kernels", lambda _, value, *__: kernel_settings.append(value))
    load_refiner(Settings(model=model_directory, device="cpu"))
    assert kernel_settings == [False] * 3


@pytest.mark.parametrize("function_name", ["model_info", "hf_hub_download"])
def test_failed_download_raises_one_line_error(hub_events, monkeypatch, function_name):
    def raise_connection_error(*_, **__):
        raise ConnectionError("one\ntwo")

    monkeypatch.setattr(hub, function_name, raise_connection_error)
    with pytest.raises(SetupError, match="^h94/IP-Adapter: cannot be downloaded .*run again.*$"):
        fetch_component_files(SD15Config(), ignore_message)


def test_insufficient_disk_or_memory_fails_before_loading(hub_events, model_directory, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**8))
    with pytest.raises(SetupError, match="0.1 GB are free"):
        fetch_component_files(SD15Config(), ignore_message)
    assert not hub_events
    for function_name in ("virtual_memory", "swap_memory"):
        monkeypatch.setattr(hardware.psutil, function_name, lambda: SimpleNamespace(available=0, free=0))
    with pytest.raises(SetupError, match="GB of memory"):
        refine_with_model(model_directory)


def test_config_lora_scheduler_and_vae_change_output(copied_directory):
    from diffusers import AutoencoderKL

    vae_config = AutoencoderKL.load_config(copied_directory / "stable-diffusion-v1-5/stable-diffusion-v1-5/vae")
    AutoencoderKL.from_config(vae_config).save_pretrained(copied_directory / "my vae")
    lcm_lines = "scheduler: LCM\nguidance-scale: 1\n"
    variants = ["", "vae: .\\my vae", lcm_lines, lcm_lines + "lora: lora.safetensors"]
    variants += [f"scheduler: {name}" for name in ("dpm", "ddim", "euler")]
    distinct_outputs = {refine_with_model(write_custom_config(copied_directory, lines)).tobytes() for lines in variants}
    assert len(distinct_outputs) == len(variants)


def test_loader_rejects_pickled_weights(copied_directory):
    (weights_path,) = copied_directory.glob("lllyasviel/*/*.safetensors")
    weights_path.rename(weights_path.with_suffix(".bin"))
    with pytest.raises(InputError, match="needs config.json and diffusion_pytorch_model.safetensors"):
        refine_with_model(copied_directory)
    (copied_directory / "lora.ckpt").touch()
    with pytest.raises(InputError, match="lora.ckpt: other weight formats can run code"):
        refine_with_model(write_custom_config(copied_directory, "lora: lora.ckpt"))


@pytest.mark.parametrize("stem", ["safety_checker/model", "ip-adapter-plus_sd15", "lora"])
def test_mismatched_weights_raise_one_line_error(copied_directory, stem):
    (weights_path,) = copied_directory.rglob(f"{stem}.safetensors")
    save_file({"other": torch.zeros(1)}, weights_path, {"format": "pt"})
    with pytest.raises(InputError, match=f"^[^\n]*{stem}.safetensors: cannot be loaded[^\n]*$"):
        refine_with_model(write_custom_config(copied_directory, "lora: lora.safetensors"))


@pytest.mark.parametrize(
    ("extra_lines", "expected_message"),
    [("vae: h94/gone", "no such file or directory"), ("strenght: 1", "not a setting")],
)
def test_invalid_config_raises_error_naming_file(copied_directory, extra_lines, expected_message):
    with pytest.raises(InputError, match=f"custom.yaml: .*{expected_message}"):
        load_sd15_config(write_custom_config(copied_directory, extra_lines))


@pytest.mark.parametrize("options", [{"strength": 0.5}, {"model": "sd15", "guidance": "1,1,1"}])
def test_resolve_sd15_config_rejects_option_of_other_model(options):
    with pytest.raises(OdpgError, match="only"):
        resolve_sd15_config(Settings(**options))


def test_lookbook_fingerprint_depends_on_component_weights(copied_directory):
    settings = Settings(model=copied_directory / "sd15.yaml")
    entry = CatalogueEntry(ROOT / "samples/person.jpg", None, ROOT / "samples/dance.mp4", settings)
    original_fingerprint = ContentHasher().compute_fingerprint(entry, True)
    next(copied_directory.glob("lllyasviel/*/*.safetensors")).write_bytes(b"retrained")
    assert ContentHasher().compute_fingerprint(entry, True) != original_fingerprint


def test_example_config_matches_defaults_and_help_states_real_weights_are_untested():
    assert load_sd15_config(ROOT / "configs/sd15.yaml") == load_sd15_config("SD15") == SD15Config()
    help_text = " ".join(run_command("render", "--help").stdout.split())
    assert "never been run with its real weights" in help_text and f"[default: {SD15Config().strength}]" in help_text
