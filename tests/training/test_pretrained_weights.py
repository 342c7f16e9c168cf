"""Tests of initializing a model from Stable Diffusion and Swin weights."""

import json

import pytest
import timm
import torch
import yaml
from safetensors.torch import load_file

from odpg_video.backbones import SWIN_TINY, load_backbone
from odpg_video.errors import InputError
from odpg_video.model.config import ModelConfig
from odpg_video.model.odpg import ODPG
from odpg_video.refinement.odpg.loading import load_odpg_refiner
from odpg_video.training import data_sources
from odpg_video.training.config import ExperimentConfig, PretrainedWeightsConfig
from odpg_video.training.pretrained_weights import load_pretrained_weights
from odpg_video.training.trainer import train
from odpg_video.utils.yaml_config import read_settings
from tests.support.command_runner import ROOT
from tests.support.synthetic_buffers import make_synthetic_frame
from tests.support.tiny_configs import (
    DIFFUSERS_WEIGHTS_FILE,
    transform_weights_file,
    write_stable_diffusion_weights,
    write_swin_weights,
)
from tests.support.tiny_model import TINY_PAPER_MODEL_SETTINGS

PAPER_CONFIG_PATH = ROOT / "configs/paper.yaml"


def build_pretrained_model(model_settings=TINY_PAPER_MODEL_SETTINGS, **weight_sources):
    model = ODPG(ModelConfig(**model_settings)).eval()
    load_pretrained_weights(model, PretrainedWeightsConfig(**weight_sources))
    return model


def test_load_pretrained_weights_initializes_unet_vae_and_swin(tmp_path):
    model = build_pretrained_model(
        stable_diffusion=write_stable_diffusion_weights(tmp_path),
        swin=write_swin_weights(tmp_path / "swin.safetensors"),
    )
    torch.testing.assert_close(dict(model.unet.state_dict()), load_file(tmp_path / "unet" / DIFFUSERS_WEIGHTS_FILE))
    vae_weight = load_file(tmp_path / "vae" / DIFFUSERS_WEIGHTS_FILE)["decoder.mid_block.attentions.0.query.weight"]
    assert model.vae.decoder.mid_block.attentions[0].to_q.weight.equal(vae_weight)
    swin_weight = load_file(tmp_path / "swin.safetensors")["layers.3.blocks.0.attn.qkv.weight"]
    assert model.swin.network.layers[3].blocks[0].attn.qkv.weight.equal(swin_weight)


def test_draft_input_weights_are_zero_initialized_and_trainable(tmp_path):
    model = build_pretrained_model(
        TINY_PAPER_MODEL_SETTINGS | {"draft_channels": 12}, stable_diffusion=write_stable_diffusion_weights(tmp_path)
    )
    model.freeze_unet_backbone()
    latent_weight, draft_weight = model.unet.conv_in.weight.split([4, 12 * 16], dim=1)
    assert latent_weight.equal(load_file(tmp_path / "unet" / DIFFUSERS_WEIGHTS_FILE)["conv_in.weight"])
    assert not draft_weight.any()
    assert draft_weight.requires_grad


def test_pretrained_swin_features_match_timm():
    architecture = {"depths": [2, 2, 6, 2], "heads": [3, 6, 12, 24], "window": 7, "drop_path": 0.2}
    swin_settings = {"trained": architecture, "channels": [96, 192, 384, 768], "picture_size": 224, "normalise": False}
    image = torch.rand(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    backbone = load_backbone()
    with torch.no_grad():
        model = build_pretrained_model(TINY_PAPER_MODEL_SETTINGS | {"swin": swin_settings}, swin=SWIN_TINY)
        features_by_stage = model.swin(backbone.normalize_images(image))
    torch.testing.assert_close(list(features_by_stage.values()), backbone(image), atol=1e-3, rtol=1e-3)


def set_mismatched_attention_head_dim(directory):
    path = directory / "unet/config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"attention_head_dim": 4}))


@pytest.mark.parametrize(
    ("corrupt_weights", "expected_message"),
    [
        (
            lambda directory: (directory / "vae" / DIFFUSERS_WEIGHTS_FILE).unlink(),
            f"contains no vae/{DIFFUSERS_WEIGHTS_FILE}",
        ),
        (
            lambda directory: (directory / "unet" / DIFFUSERS_WEIGHTS_FILE).write_text("version https://git-lfs"),
            "cannot load it",
        ),
        (
            lambda directory: transform_weights_file(
                directory / "unet" / DIFFUSERS_WEIGHTS_FILE, lambda weights: dict(list(weights.items())[1:])
            ),
            "is missing",
        ),
        (
            lambda directory: transform_weights_file(
                directory / "vae" / DIFFUSERS_WEIGHTS_FILE, lambda weights: weights | {"x": torch.ones(1)}
            ),
            "x is unexpected",
        ),
        (
            lambda directory: write_stable_diffusion_weights(directory, cross_attention_dim=24),
            "does not match the model at",
        ),
        (set_mismatched_attention_head_dim, "attention_head_dim is 4"),
        (lambda directory: (directory / "swin.safetensors").write_text(""), "not readable as safetensors"),
    ],
)
def test_invalid_weights_raise_single_line_error(tmp_path, corrupt_weights, expected_message):
    weight_sources = {
        "stable_diffusion": write_stable_diffusion_weights(tmp_path),
        "swin": write_swin_weights(tmp_path / "swin.safetensors"),
    }
    corrupt_weights(tmp_path)
    with pytest.raises(InputError, match=expected_message) as exception_info:
        build_pretrained_model(**weight_sources)
    assert str(tmp_path) in str(exception_info.value)
    assert "\n" not in str(exception_info.value)


def test_paper_config_matches_published_architecture():
    with torch.device("meta"):
        model = ODPG(read_settings(PAPER_CONFIG_PATH, ExperimentConfig).model)
    parameter_counts = [sum(weight.numel() for weight in module.parameters()) for module in (model.unet, model.vae)]
    assert parameter_counts == [859_520_964, 83_653_863]  # Stable Diffusion 1.5
    blocks = [stage.blocks[1] for stage in model.swin.network.layers]
    assert [(block.window_size[0], block.shift_size[0]) for block in blocks] == [(16, 8), (16, 8), (16, 0), (8, 0)]
    model.freeze_unet_backbone()
    assert sum(weight.requires_grad for weight in model.unet.parameters()) == 18


@pytest.mark.slow
def test_full_size_model_trains_one_step_and_refines_frame(tmp_path, monkeypatch):
    """Requires 14 GB of memory and 10 GB of disk space."""
    config = yaml.safe_load(PAPER_CONFIG_PATH.read_text())
    config["pretrained"] = {
        "stable_diffusion": write_stable_diffusion_weights(
            tmp_path / "sd",
            unet_widths=(320, 640, 1280, 1280),
            unet_layer_count=2,
            head_count=8,
            norm_group_count=32,
            cross_attention_dim=768,
            vae_widths=(128, 256, 512, 512),
            vae_layer_count=2,
        ),
        "swin": write_swin_weights(tmp_path / "swin.safetensors", timm.create_model(config["pretrained"]["swin"])),
    }
    config["layout"] = "synthetic"
    config["model"]["diffusion"]["steps"] = 1
    config["training"] |= {"steps": 1, "batch_size": 1, "accumulation": 1}
    (tmp_path / "paper.yaml").write_text(yaml.safe_dump(config))
    monkeypatch.setattr(data_sources, "_VALIDATION_TRIPLET_COUNT", 1)
    run_directory = train(tmp_path / "paper.yaml", tmp_path / "run").output_directory
    assert 0 < json.loads((run_directory / "history.jsonl").read_text())["loss"] < 10

    draft, pose = make_synthetic_frame(192, 256, 400, (512, 384))
    image = next(load_odpg_refiner(run_directory).refine_frames(draft.color, draft.color, [(draft, pose)])).color
    assert (image != draft.color).any(2)[draft.alpha > 0].mean() > 0.95
    assert image[draft.alpha > 0].std() > 1
