"""The optimized refinement path, compared with unoptimized baselines."""

from copy import deepcopy

import numpy as np
import pytest
import torch

from odpg_video.model.config import Guidance, ModelConfig
from odpg_video.refinement.crop_window import CropWindow
from odpg_video.refinement.odpg import inputs
from odpg_video.refinement.odpg.loading import BUNDLED_MODEL_DIRECTORY, build_odpg_refiner
from odpg_video.refinement.odpg.refiners import REFINER_CLASSES
from odpg_video.refinement.odpg.serialization import load_model
from pipelines.benchmark.diffusion import benchmark_few_steps, get_all_branch_weights, run_baseline_loop
from tests.support.synthetic_buffers import make_synthetic_frame
from tests.support.tiny_model import TINY_MODEL_SETTINGS, TINY_PAPER_MODEL_SETTINGS, build_randomized_model

PERSON_IMAGE, GARMENT_IMAGE = np.random.default_rng(0).integers(0, 256, (2, 40, 30, 3), np.uint8)
CPU = torch.device("cpu")
PUBLISHED_CODE_GUIDANCE = Guidance(pose=2, full=2)
EQUATION_6_GUIDANCE = Guidance(pose=2, full=0, appearance=1, garment=1)


@pytest.mark.parametrize(
    ("build_model", "guidance"),
    [
        (lambda: load_model(BUNDLED_MODEL_DIRECTORY), Guidance()),
        (build_randomized_model, EQUATION_6_GUIDANCE),
        (lambda: build_randomized_model(TINY_PAPER_MODEL_SETTINGS), PUBLISHED_CODE_GUIDANCE),
        (lambda: build_randomized_model(TINY_PAPER_MODEL_SETTINGS | {"draft_channels": 12}), PUBLISHED_CODE_GUIDANCE),
    ],
    ids=["bundled", "12 channels", "paper", "paper with a draft"],
)
def test_optimized_refiner_matches_baseline_loop(build_model, guidance):
    model = build_model()
    diffusion_config = model.config.diffusion.model_copy(update={"guidance": guidance})
    posed_drafts = [make_synthetic_frame(44), make_synthetic_frame(52)]
    optimized_refiner = build_odpg_refiner(CPU, deepcopy(model), diffusion_config, seed=3)
    baseline_refiner = REFINER_CLASSES[model.config.output](model, diffusion_config, seed=3, batch_size=1)
    optimized_frames = optimized_refiner.refine_frames(PERSON_IMAGE, GARMENT_IMAGE, posed_drafts)
    baseline_frames = run_baseline_loop(baseline_refiner, PERSON_IMAGE, GARMENT_IMAGE, posed_drafts)
    for actual, expected, (draft, _) in zip(optimized_frames, baseline_frames, posed_drafts, strict=True):
        difference = np.abs(actual.color.astype(int) - expected.color)
        assert (actual.color != draft.color).any() and difference.max() <= 1 and difference.mean() < 0.001


def test_baseline_branch_count_matches_guidance_formula():
    guidance_values = (Guidance(), PUBLISHED_CODE_GUIDANCE, EQUATION_6_GUIDANCE)
    assert [len(get_all_branch_weights(guidance)) for guidance in guidance_values] == [1, 3, 4]


def test_benchmark_few_steps_adds_time_of_skipped_passes():
    diffusion_settings = TINY_PAPER_MODEL_SETTINGS["diffusion"] | {"steps": 50, "guidance": PUBLISHED_CODE_GUIDANCE}
    model = build_randomized_model(TINY_PAPER_MODEL_SETTINGS | {"diffusion": diffusion_settings})
    refiner = build_odpg_refiner(CPU, model, model.config.diffusion, 0)
    timings = benchmark_few_steps(refiner, PERSON_IMAGE, GARMENT_IMAGE, [make_synthetic_frame()])
    for estimated_loop, measured_loop, skipped_pass_count in [
        ("plain", "plain", 3 * 48),
        ("tuned", "tuned", 2 * 48),
        ("fast", "tuned", 2 * 8),
    ]:
        added_seconds = timings[f"estimated_{estimated_loop}_seconds"] - timings[f"{measured_loop}_seconds"]
        assert added_seconds == pytest.approx(skipped_pass_count * timings["pass_seconds"])


@pytest.mark.parametrize(
    "crop", [CropWindow(-40.3, -30.6, 180, 240), CropWindow(50.2, 20.1, 90, 120), CropWindow(30, 40, 30, 40)]
)
def test_draft_maps_within_avatar_bounds_match_full_window(crop, monkeypatch):
    config = ModelConfig(**TINY_MODEL_SETTINGS | {"height": 128, "width": 96, "draft_channels": 18})
    bounded_maps = inputs.build_frame_conditioning(*make_synthetic_frame(), crop, config).draft
    monkeypatch.setattr(inputs, "_compute_avatar_bounds", lambda *_, margin: (slice(0, 128), slice(0, 96)))
    full_window_maps = inputs.build_frame_conditioning(*make_synthetic_frame(), crop, config).draft
    difference = (bounded_maps - full_window_maps).abs()
    assert bounded_maps.any() and difference.max() < 0.03 and difference.mean() < 1e-5
