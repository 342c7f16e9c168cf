"""Tests of the serialization and augmentation of prepared examples."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from odpg_video.model.config import ModelConfig
from odpg_video.refinement.odpg.inputs import ALPHA_CHANNEL_INDEX
from odpg_video.training.example_sampler import ExampleSampler
from odpg_video.training.prepared_examples import load_example, save_example
from tests.support.synthetic_buffers import make_relighting_example, make_synthetic_frame
from tests.support.tiny_model import TINY_MODEL_SETTINGS


@pytest.fixture(scope="module")
def example_path(tmp_path_factory):
    """Return the path of an example that is lit from the left and whose light map decreases from left to right."""
    path = tmp_path_factory.mktemp("example") / "a.npz"
    example = make_relighting_example(*make_synthetic_frame())
    light_map = (example.draft.alpha > 0) * np.linspace(1, -1, 96, dtype=np.float32)
    save_example(replace(example, target_light=light_map), path)
    return path


def test_save_example_round_trips_within_quantization_error(tmp_path):
    original = make_relighting_example(*make_synthetic_frame())
    save_example(original, tmp_path / "a.npz")
    loaded = load_example(tmp_path / "a.npz")
    assert np.array_equal(loaded.pose.heads, original.pose.heads)
    assert (loaded.person_jpeg, loaded.garment_jpeg) == (original.person_jpeg, b"")
    expected_arrays, actual_arrays = (
        (*example.draft.arrays, *example.draft.compute_geometry()[:2], example.target_light)
        for example in (original, loaded)
    )
    tolerances = (4, 0, 0, 0, 0, 0.002, 0, 0.13, 0.01, 0.013)
    for expected, actual, tolerance in zip(expected_arrays, actual_arrays, tolerances, strict=True):
        assert actual.dtype == expected.dtype
        assert np.abs(actual.astype(float) - expected).mean() <= tolerance


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 10_000))
def test_create_sample_keeps_target_consistent_with_light_direction(example_path, seed):
    sampler = ExampleSampler(example_path, ModelConfig(**TINY_MODEL_SETTINGS | {"draft_channels": 18}))
    batch = sampler.create_sample(np.random.default_rng(seed), condition_dropout=0)
    draft_channels = batch.frame_conditioning.draft[0]
    target = batch.target[0, 0]
    body_mask = draft_channels[ALPHA_CHANNEL_INDEX] > 0.9
    x = torch.arange(target.shape[1]).expand_as(target)[body_mask]
    light_direction = draft_channels[-1][body_mask].mean().sign()
    assert np.corrcoef(x, target[body_mask])[0, 1] * light_direction > 0.95
    assert not batch.loss_weight[0, 0][draft_channels[ALPHA_CHANNEL_INDEX] == 0].any()
