"""Saving and loading of ODPG models, and the options and errors of `load_odpg_refiner`."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import huggingface_hub
import numpy as np
import pytest
import torch

from odpg_video.errors import InputError, SetupError
from odpg_video.refinement.crop_window import CropWindow
from odpg_video.refinement.factory import load_refiner
from odpg_video.refinement.odpg.image_output import composite_generated_image
from odpg_video.refinement.odpg.loading import load_odpg_refiner
from odpg_video.refinement.odpg.serialization import CONFIG_FILE, WEIGHTS_FILE, load_model, save_model
from odpg_video.settings import Settings
from tests.support.synthetic_buffers import make_synthetic_frame
from tests.support.tiny_model import TINY_MODEL_SETTINGS, TINY_PAPER_MODEL_SETTINGS, build_randomized_model


@pytest.fixture
def model_directory(tmp_path):
    model = build_randomized_model()
    save_model(model.config, model.state_dict(), tmp_path)
    return tmp_path


def update_config_file(directory, **overrides):
    config_path = directory / CONFIG_FILE
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | overrides))


def save_nan_weights(directory):
    model = build_randomized_model()
    save_model(model.config, model.state_dict() | {"null_tokens": model.null_tokens * torch.nan}, directory)


def save_model_without_draft_input(directory):
    model = build_randomized_model(TINY_MODEL_SETTINGS | {"draft_channels": 0})
    save_model(model.config, model.state_dict(), directory)


def refine_with_saved_model(directory, model_settings, **options):
    """Save a random model to `directory`, load it with `options`, and return the color of one refined frame."""
    model = build_randomized_model(model_settings)
    save_model(model.config, model.state_dict(), directory)
    refiner = load_odpg_refiner(directory, device="cpu", **options)
    draft, pose = make_synthetic_frame()
    return next(refiner.refine_frames(draft.color, draft.color[::-1], [(draft, pose)])).color


def test_load_model_restores_saved_config_and_weights(model_directory):
    saved_model = build_randomized_model()
    loaded_model = load_model(model_directory)
    assert loaded_model.config == saved_model.config
    torch.testing.assert_close(loaded_model.state_dict(), saved_model.state_dict(), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("draft_channels", [0, 12])
def test_image_model_changes_avatar_and_preserves_background(tmp_path, draft_channels):
    draft, _ = make_synthetic_frame()
    color = refine_with_saved_model(tmp_path, TINY_PAPER_MODEL_SETTINGS | {"draft_channels": draft_channels})
    changed_mask = (color != draft.color).any(2)
    assert changed_mask[draft.alpha > 0].mean() > 0.95 and not changed_mask[draft.alpha == 0].any()


def test_image_model_output_depends_on_every_guidance_weight(tmp_path):
    guidance_values = [None, (1, 1, 1), (5, 1, 1), (1, 5, 1), (1, 1, 5)]
    distinct_outputs = {
        refine_with_saved_model(tmp_path, TINY_PAPER_MODEL_SETTINGS, guidance=guidance).tobytes()
        for guidance in guidance_values
    }
    assert len(distinct_outputs) == len(guidance_values)


def test_composite_generated_image_aligns_with_crop_window():
    draft, _ = make_synthetic_frame()
    crop = CropWindow(12, 8, 72, 112)
    patch = cv2.resize(draft.color[8:120, 12:84], (300, 300))
    color = composite_generated_image(replace(draft, color=0 * draft.color), patch, crop)
    assert np.abs(color.astype(int) - draft.color)[draft.alpha > 0].mean() < 4


def test_load_odpg_refiner_applies_seed_and_steps(model_directory):
    draft, pose = make_synthetic_frame()
    outputs = []
    for options in ({}, {"steps": 2}, {"steps": 3}, {"seed": 1}):
        refiner = load_odpg_refiner(model_directory, device="cpu", **options)
        outputs.append(next(refiner.refine_frames(draft.color, None, [(draft, pose)])).color.tobytes())
    assert outputs[0] == outputs[1] and len(set(outputs)) == 3


@pytest.mark.parametrize(
    ("corrupt_directory", "expected_message"),
    [
        (shutil.rmtree, "no such directory"),
        (lambda path: (path / WEIGHTS_FILE).unlink(), f"contains no {WEIGHTS_FILE}"),
        (lambda path: (path / WEIGHTS_FILE).write_text("version https://git-lfs"), "not readable as safetensors"),
        (lambda path: (path / CONFIG_FILE).write_text("{"), "not readable as JSON"),
        (lambda path: (path / CONFIG_FILE).write_text('{"model_type": "bert"}'), "not an odpg-video model"),
        (lambda path: update_config_file(path, format_version=2), "has format 2"),
        (lambda path: update_config_file(path, patch=0), "patch is 0"),
        (lambda path: update_config_file(path, patch=2), "does not match"),
        (save_nan_weights, "not finite"),
        (save_model_without_draft_input, "must relight a draft"),
    ],
)
def test_invalid_model_directory_raises_one_line_error(model_directory, corrupt_directory, expected_message):
    corrupt_directory(model_directory)
    with pytest.raises(InputError, match=expected_message) as error_info:
        load_odpg_refiner(model_directory)
    assert str(model_directory) in str(error_info.value) and "\n" not in str(error_info.value)


def test_load_odpg_refiner_rejects_invalid_device_and_steps(model_directory):
    with pytest.raises(SetupError, match="choose from .*cpu"):
        load_odpg_refiner(model_directory, device="cuda:99")
    with pytest.raises(InputError, match="steps is 0"):
        load_odpg_refiner(model_directory, steps=0)


def test_load_odpg_refiner_downloads_hub_name_but_not_mistyped_path(model_directory, monkeypatch):
    def find_cached_file(repository, filename, revision):
        return str(model_directory / filename) if repository == "someone/model" else None

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", find_cached_file)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", None)  # Any request fails.
    monkeypatch.chdir(model_directory)
    (model_directory / "runs").mkdir()
    assert load_odpg_refiner("someone/model").model.config == build_randomized_model().config
    with pytest.raises(SetupError, match="someone/else: cannot be downloaded.*--model"):
        load_odpg_refiner("someone/else")
    with pytest.raises(InputError, match="no such directory; give"):
        load_odpg_refiner("runs/compcat")


def test_load_model_skips_random_initialization_and_rebuilds_swin_masks(tmp_path):
    saved_model = build_randomized_model(TINY_PAPER_MODEL_SETTINGS)
    save_model(saved_model.config, saved_model.state_dict(), tmp_path)
    rng_state = torch.get_rng_state()
    loaded_model = load_model(tmp_path)
    assert torch.get_rng_state().equal(rng_state)
    assert list(saved_model.buffers())
    torch.testing.assert_close(dict(loaded_model.named_buffers()), dict(saved_model.named_buffers()))


@pytest.mark.parametrize(("use_cache", "expected_entry_count"), [(True, 2), (False, 0)])
def test_use_cache_controls_whether_image_features_are_stored(tmp_path, monkeypatch, use_cache, expected_entry_count):
    monkeypatch.setenv("ODPG_VIDEO_CACHE", str(tmp_path))
    draft, pose = make_synthetic_frame()
    refiner = load_refiner(Settings(device="cpu"), use_cache=use_cache).replace_seed(1).refiner
    next(refiner.refine_frames(draft.color, draft.color[::-1], [(draft, pose)]))
    assert len(list(tmp_path.iterdir())) == expected_entry_count


def test_cached_features_reproduce_frame_without_importing_encoders():
    draft, pose = make_synthetic_frame()
    color = next(load_odpg_refiner(device="cpu").refine_frames(draft.color, draft.color[::-1], [(draft, pose)])).color
    script = """
import sys
from synthetic_buffers import make_synthetic_frame
from odpg_video.refinement.odpg.loading import load_odpg_refiner
draft, pose = make_synthetic_frame()
color = next(load_odpg_refiner(device="cpu").refine_frames(draft.color, draft.color[::-1], [(draft, pose)])).color
print(color.sum(), *{"timm", "diffusers.models.autoencoders"} & set(sys.modules))
"""
    # Outside pytest, `tests` resolves to the top-level package of that name that torch-fidelity installs.
    support_directory = Path(__file__).parents[2] / "support"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([*sys.path, str(support_directory)])}
    stdout = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert stdout.split() == [str(color.sum())]
