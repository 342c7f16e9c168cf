"""Tests of training an image-generating model on synthetic triplets."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import load_file

from odpg_video.errors import InputError
from odpg_video.media.images import composite_over_white, load_image
from odpg_video.model.config import ModelConfig
from odpg_video.model.sampling import FULLY_CONDITIONED_BRANCH, PARTIAL_BRANCHES, make_scheduler
from odpg_video.refinement.odpg.loading import load_odpg_refiner
from odpg_video.training.config import ExperimentConfig, TrainingConfig
from odpg_video.training.datasets.synthetic_triplets import SyntheticTripletDataset
from odpg_video.training.loss import compute_diffusion_loss
from odpg_video.training.muon import orthogonalize_matrices
from odpg_video.training.trainer import train
from odpg_video.training.trainer_state import CHECKPOINT_FILE, compute_learning_rate
from odpg_video.training.triplets import create_training_sample
from odpg_video.utils.yaml_config import read_settings
from tests.support.command_runner import ROOT
from tests.support.synthetic_buffers import make_synthetic_frame
from tests.support.tiny_configs import TINY_TRAINING_CONFIG, write_image_training_config, write_stable_diffusion_weights
from tests.support.tiny_model import TINY_PAPER_MODEL_SETTINGS, build_randomized_model

CONFIG_DIRECTORY = ROOT / "configs"
TRIPLET = SyntheticTripletDataset(is_held_out=False, is_garment_swapped=False)[0]
skip_on_cuda = pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA gradient summation is nondeterministic")


class SimulatedCrash(BaseException):
    """Raised from the progress callback to abort training."""


@skip_on_cuda
@pytest.mark.parametrize(
    "overrides",
    [
        {"unet": "keys-and-values", "accumulation": 2, "gradient_checkpointing": True, "precision": "bf16"},
        {"optimiser": "muon", "decay": "cosine", "decay_steps": 3},
    ],
    ids=["paper", "toy"],
)
def test_train_resumed_after_crash_equals_uninterrupted_run(tmp_path, overrides):
    def raise_at_step_2(step, _):
        if step == 2:
            raise SimulatedCrash

    pretrained = {"stable_diffusion": write_stable_diffusion_weights(tmp_path / "sd")}
    overrides = overrides | {"steps": 3, "batch_size": 1}
    train(write_image_training_config(tmp_path, training=overrides, pretrained=pretrained), tmp_path / "uninterrupted")
    config_path = write_image_training_config(
        tmp_path, training=overrides | {"save_minutes": 1e-9}, pretrained=pretrained
    )
    with pytest.raises(SimulatedCrash):
        train(config_path, tmp_path / "resumed", progress=raise_at_step_2)
    reported_steps = []
    train(config_path, tmp_path / "resumed", progress=lambda step, _: reported_steps.append(step))
    assert reported_steps == [2, 3]
    for filename in (CHECKPOINT_FILE, "model.safetensors"):
        actual, expected = (load_file(tmp_path / run_name / filename) for run_name in ("resumed", "uninterrupted"))
        torch.testing.assert_close(actual, expected, atol=0, rtol=0)


def test_train_writes_run_files_and_updates_only_unet_keys_and_values(tmp_path):
    pretrained = {"stable_diffusion": write_stable_diffusion_weights(tmp_path / "sd")}
    config_path = write_image_training_config(tmp_path, training={"unet": "keys-and-values"}, pretrained=pretrained)
    run_directory = train(config_path, tmp_path / "run").output_directory
    pretrained_weights = load_file(next((tmp_path / "sd/unet").glob("*.safetensors")))
    trained_weights = load_file(run_directory / "model.safetensors")
    changed_keys = {
        key for key, weight in pretrained_weights.items() if not trained_weights[f"unet.{key}"].equal(weight.half())
    }
    assert changed_keys == {
        f"up_blocks.1.attentions.{index}.transformer_blocks.0.attn2.to_{projection}.weight"
        for index in "01"
        for projection in "kv"
    }
    checkpoint = load_file(run_directory / CHECKPOINT_FILE)
    saved_modules = {key.split("/")[1].split(".")[0] for key in checkpoint if key.startswith("model/")}
    assert saved_modules == {"unet", "swin", "garment_decoder", "appearance_encoder", "pose_encoder", "null_tokens"}
    assert json.loads((run_directory / "history.jsonl").read_text()).keys() == {"step", "loss", "ssim", "psnr"}
    with Image.open(run_directory / "samples/0000004.png") as grid, Image.open(run_directory / "loss.png") as loss_plot:
        assert grid.size == (8 * 24, 5 * 32)
        assert np.ptp(loss_plot.convert("L")) > 100


@skip_on_cuda
@pytest.mark.skipif(sys.platform != "linux", reason="uses the name of Linux's loopback interface")
def test_distributed_training_synchronizes_gradients_without_av(tmp_path):
    config_path = write_image_training_config(tmp_path, training={"steps": 2, "accumulation": 2})
    script_path = tmp_path / "run.py"
    script_path.write_text(
        "import os, sys\n"
        "sys.modules['av'] = None\n"
        "import odpg_video.training.evaluation.evaluate\n"
        "from odpg_video.cli import main\n"
        "from odpg_video.training.trainer_state import TrainerState\n"
        "apply_gradients = TrainerState.apply_gradients\n"
        "def apply_gradients_and_save(state, loss):\n"
        "    apply_gradients(state, loss)\n"
        "    state.save_checkpoint(state.experiment_config.data / os.environ['RANK'])\n"
        "TrainerState.apply_gradients = apply_gradients_and_save\n"
        "main()\n"
    )
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    command = [*launcher, script_path, "train", config_path, "--data", tmp_path, "-o", tmp_path / "distributed"]
    process = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert (process.returncode, process.stdout) == (0, f"{tmp_path / 'distributed'}: step 2 of 2\n"), process.stderr
    rank_0_checkpoint, rank_1_checkpoint = (load_file(tmp_path / rank) for rank in "01")
    torch.testing.assert_close(rank_0_checkpoint, rank_1_checkpoint, atol=0, rtol=0)
    single_process_checkpoint = load_file(train(config_path, tmp_path / "single").output_directory / CHECKPOINT_FILE)
    key = "model/unet.conv_out.weight"
    assert not rank_0_checkpoint[key].allclose(single_process_checkpoint[key], atol=1e-4)
    with pytest.raises(InputError, match="other settings"):
        train(config_path, tmp_path / "distributed", steps=3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA GPU")
@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_mixed_precision_trains_and_resumes_on_gpu(tmp_path, precision):
    config_path = write_image_training_config(tmp_path, training={"precision": precision, "accumulation": 2})
    train(config_path, tmp_path / "run")
    checkpoint = load_file(train(config_path, tmp_path / "run", steps=40).output_directory / CHECKPOINT_FILE)
    assert checkpoint["history/losses"][-10:].mean() < checkpoint["history/losses"][:10].mean()


def test_toy_config_trains_and_masks_only_person_image_at_inference(tmp_path):
    refiner = load_odpg_refiner(train(CONFIG_DIRECTORY / "toy.yaml", tmp_path, steps=1).output_directory, device="cpu")
    swin_inputs = []
    refiner.model.swin.register_forward_pre_hook(lambda _, inputs: swin_inputs.extend(inputs))
    person_image = composite_over_white(load_image(ROOT / "samples/person.jpg", 384))
    next(refiner.refine_frames(person_image, person_image, [make_synthetic_frame()]))
    garment_gray_fraction, person_gray_fraction = ((image.abs().amax(1) < 0.01).float().mean() for image in swin_inputs)
    assert garment_gray_fraction < 0.01
    assert 0.05 < person_gray_fraction < 0.5


def test_diffusion_loss_is_mean_of_target_and_reconstruction_losses():
    model = build_randomized_model(TINY_PAPER_MODEL_SETTINGS)
    batch = create_training_sample(
        TRIPLET, model.config, np.random.default_rng(0), condition_dropout=0, include_reconstruction=True
    )
    recorded_inputs = []

    def predict_zero(noisy_latents, timesteps, *_):
        recorded_inputs.extend([noisy_latents, timesteps])
        return torch.zeros_like(noisy_latents)

    loss = compute_diffusion_loss(model, predict_zero, batch, torch.Generator().manual_seed(3))
    noisy_latents, timesteps = recorded_inputs
    clean_latents = 0.18215 * model.vae.encode(batch.target).latent_dist.sample(torch.Generator().manual_seed(3))
    alphas_cumprod = make_scheduler(model.config.diffusion).alphas_cumprod[timesteps].view(2, 1, 1, 1)
    target_noise, source_noise = (noisy_latents - alphas_cumprod.sqrt() * clean_latents) / (1 - alphas_cumprod).sqrt()
    pose_maps = batch.frame_conditioning.pose_map
    assert timesteps[0] != timesteps[1]
    assert not pose_maps[0].equal(pose_maps[1])
    torch.testing.assert_close(loss, (target_noise.square().mean() + source_noise.square().mean()) / 2)


def test_create_training_sample_applies_dropout_and_mirrors_only_person():
    config = ModelConfig(**TINY_PAPER_MODEL_SETTINGS)
    rng = np.random.default_rng(0)
    samples = [
        create_training_sample(TRIPLET, config, rng, condition_dropout=0.2, include_reconstruction=True)
        for _ in range(300)
    ]
    branches = [tuple(row.tolist()) for sample in samples for row in sample.condition_mask]
    assert branches.count(FULLY_CONDITIONED_BRANCH) / 600 == pytest.approx(0.8, abs=0.05)
    assert set(branches) == {FULLY_CONDITIONED_BRANCH, *PARTIAL_BRANCHES}
    distinct_value_counts = [
        len({getattr(sample, field_name).numpy().tobytes() for sample in samples})
        for field_name in ("person", "garment", "target")
    ]
    assert distinct_value_counts == [2, 1, 1]


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(["cosine", "linear", "drop"]), st.integers(1, 50), st.integers(3, 100))
def test_learning_rate_never_increases_after_warmup(decay, decay_steps, step):
    config = TrainingConfig(**TINY_TRAINING_CONFIG | {"steps": decay_steps}, decay=decay, decay_steps=decay_steps)
    assert 0 <= compute_learning_rate(config, step + 1) <= compute_learning_rate(config, step) <= config.learning_rate
    assert compute_learning_rate(config, decay_steps + 3) == pytest.approx(0.0005 if decay == "drop" else 0)
    extended_config = config.model_copy(update={"steps": 2 * decay_steps + 3})
    assert compute_learning_rate(extended_config, extended_config.steps) > 0


def test_paper_config_warms_up_from_tenth_of_learning_rate():
    config = read_settings(CONFIG_DIRECTORY / "paper.yaml", ExperimentConfig).training
    learning_rates = [compute_learning_rate(config, step) for step in (0, 500, 1000, 9000)]
    assert learning_rates == pytest.approx([1e-5, 5.5e-5, 1e-4, 1e-4])


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_orthogonalize_matrices_maps_singular_values_near_one(shape):
    torch.manual_seed(0)
    matrices = torch.randn(3, *shape) * torch.logspace(0, -1, shape[1])
    left_vectors, _, right_vectors = torch.linalg.svd(matrices, full_matrices=False)
    singular_value_matrices = left_vectors.mT @ orthogonalize_matrices(matrices) @ right_vectors.mT
    torch.testing.assert_close(singular_value_matrices, torch.eye(6).expand(3, 6, 6), atol=0.35, rtol=0)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"layout": "prepared"}, "requires model.output 'light'"),
        ({"layout": "own"}, "requires a data directory"),
        ({"training": {"decay": "cosine"}}, "decay and decay_steps together"),
        ({"model": TINY_PAPER_MODEL_SETTINGS | {"draft_channels": 3}}, "a draft has 12 channels"),
        ({"model": TINY_PAPER_MODEL_SETTINGS | {"draft_channels": 12}}, "does not support drafts"),
    ],
)
def test_train_rejects_inconsistent_config(tmp_path, overrides, expected_message):
    with pytest.raises(InputError, match=expected_message):
        train(write_image_training_config(tmp_path, **overrides), tmp_path / "run")
    assert not (tmp_path / "run").exists()
