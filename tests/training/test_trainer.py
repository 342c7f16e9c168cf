"""Tests of the training loop, with a relighting model and prepared examples."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

from odpg_video.errors import InputError, OutputError
from odpg_video.refinement.odpg.loading import BUNDLED_MODEL_DIRECTORY, load_odpg_refiner
from odpg_video.refinement.odpg.serialization import load_model
from odpg_video.training.config import ExperimentConfig
from odpg_video.training.data_loader import SeededBatchDataset, iterate_batches
from odpg_video.training.data_sources import RelightingData
from odpg_video.training.example_sampler import ExampleSampler
from odpg_video.training.prepared_examples import TRAIN_SPLIT, VALIDATION_SPLIT, save_example
from odpg_video.training.run_directory import HISTORY_FILE
from odpg_video.training.trainer import train
from odpg_video.training.trainer_state import CHECKPOINT_FILE
from odpg_video.utils.yaml_config import read_settings
from tests.support.command_runner import ROOT
from tests.support.synthetic_buffers import make_relighting_example, make_synthetic_frame
from tests.support.tiny_configs import TINY_TRAINING_CONFIG
from tests.support.tiny_model import TINY_MODEL_SETTINGS


def write_relighting_config(directory, **training_overrides):
    """Write a config for the examples in `directory / "prepared"`, and return its path."""
    path = directory / "tiny.yaml"
    config = {
        "data": str(directory / "prepared"),
        "model": TINY_MODEL_SETTINGS,
        "training": TINY_TRAINING_CONFIG | training_overrides,
    }
    path.write_text(yaml.safe_dump(config))
    return path


@pytest.fixture
def config_path(tmp_path):
    """Write two training examples and one validation example, and return the path of a config for them."""
    for split, x_positions in ((TRAIN_SPLIT, (44, 52)), (VALIDATION_SPLIT, (48,))):
        split_directory = tmp_path / "prepared" / split
        split_directory.mkdir(parents=True)
        for x in x_positions:
            save_example(make_relighting_example(*make_synthetic_frame(x)), split_directory / f"{x}.npz")
    return write_relighting_config(tmp_path)


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA gradient summation is nondeterministic")
def test_resumed_run_equals_uninterrupted_run(config_path, tmp_path):
    train(config_path, tmp_path / "uninterrupted")
    assert train(config_path, tmp_path / "resumed", steps=2).step == 2
    progress_calls = []
    train(config_path, tmp_path / "resumed", progress=lambda *arguments: progress_calls.append(arguments))
    assert progress_calls == [(3, 4), (4, 4)]
    expected, actual = (load_file(tmp_path / run_name / CHECKPOINT_FILE) for run_name in ("uninterrupted", "resumed"))
    assert expected["model/unet.conv_out.weight"].any()
    torch.testing.assert_close(actual, expected, atol=0, rtol=0)


def test_iterate_batches_is_independent_of_worker_count(config_path):
    config = read_settings(config_path, ExperimentConfig)
    data = RelightingData(config, [ExampleSampler(config.data / TRAIN_SPLIT / "44.npz", config.model)], [])
    dataset = SeededBatchDataset(data, config.training, process_index=0)
    serial_batches, parallel_batches = (
        list(iterate_batches(dataset, 1, torch.device("cpu"), worker_count)) for worker_count in (0, 2)
    )
    assert len(serial_batches) == 3
    assert not serial_batches[0][0].target.equal(serial_batches[1][0].target)
    torch.testing.assert_close(parallel_batches, serial_batches, atol=1e-5, rtol=0)


def test_train_reduces_relighting_error_and_saves_usable_model(config_path, tmp_path):
    result = train(write_relighting_config(tmp_path, batch_size=4), tmp_path / "run", steps=80)
    assert result.validation_metrics.error_ratio < 0.95
    assert json.loads((result.output_directory / HISTORY_FILE).read_text().splitlines()[-1])["step"] == 80
    draft, pose = make_synthetic_frame()
    draft = replace(draft, observed=0 * draft.observed)
    refined_frame = next(load_odpg_refiner(result.output_directory).refine_frames(draft.color, None, [(draft, pose)]))
    assert (refined_frame.color != draft.color).any()


def test_train_stops_at_time_limit_and_saves_model(config_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = train("tiny.yaml", data="prepared", minutes=1e-6)
    assert (result.output_directory, result.step, result.total_steps) == (Path("runs/tiny"), 1, 4)
    assert load_model(result.output_directory).unet.conv_out.weight.any()


def test_train_rejects_mismatched_corrupt_or_missing_checkpoint(config_path, tmp_path):
    run_directory = train(config_path, tmp_path / "run", steps=1).output_directory
    with pytest.raises(InputError, match="other settings"):
        train(write_relighting_config(tmp_path, seed=1), run_directory)
    (run_directory / CHECKPOINT_FILE).write_bytes(b"truncated")
    with pytest.raises(InputError, match="not a readable checkpoint"):
        train(config_path, run_directory)
    (run_directory / CHECKPOINT_FILE).unlink()
    with pytest.raises(OutputError, match="no checkpoint"):
        train(config_path, run_directory)


def test_train_rejects_invalid_data_and_limits_before_writing(config_path, tmp_path):
    run_directory = tmp_path / "run"
    with pytest.raises(InputError, match="not a prepared directory"):
        train(config_path, run_directory, data=tmp_path)
    with pytest.raises(InputError, match="minutes is -1"):
        train(config_path, run_directory, minutes=-1)
    example_path = tmp_path / "prepared" / TRAIN_SPLIT / "44.npz"
    example_path.write_bytes(example_path.read_bytes()[:500])
    with pytest.raises(InputError, match="44.npz: not a prepared example"):
        train(config_path, run_directory)
    assert not run_directory.exists()


def test_compact_config_matches_bundled_model():
    config = read_settings(ROOT / "configs/compact.yaml", ExperimentConfig)
    assert config.model == load_model(BUNDLED_MODEL_DIRECTORY).config
