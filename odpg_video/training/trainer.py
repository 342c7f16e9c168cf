"""The training loop: limited by steps or by time, and resumed from the checkpoint in its output directory."""

import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from itertools import batched
from pathlib import Path

import torch
from accelerate import Accelerator, InitProcessGroupKwargs
from accelerate.state import AcceleratorState

from odpg_video.backbones import has_fast_bf16, load_backbone
from odpg_video.errors import InputError, SetupError
from odpg_video.refinement.odpg.serialization import validate_inference_config
from odpg_video.training import run_directory
from odpg_video.training.batch import TrainingBatch
from odpg_video.training.config import ExperimentConfig, TrainingConfig
from odpg_video.training.data_loader import SeededBatchDataset, iterate_batches
from odpg_video.training.data_sources import open_training_data
from odpg_video.training.evaluation.metrics import SimilarityMetrics
from odpg_video.training.loss import compute_diffusion_loss
from odpg_video.training.relighting_metrics import RelightingMetrics
from odpg_video.training.trainer_state import CHECKPOINT_FILE, TrainerState, fork_seeded_rng
from odpg_video.utils.cuda_devices import require_cuda_device, select_cuda_device
from odpg_video.utils.progress import NotifyCallback, ProgressCallback, ignore_message, ignore_progress
from odpg_video.utils.yaml_config import read_settings, validate_settings

_MAX_GRADIENT_NORM = 1.0
_MAX_WORKERS_PER_PROCESS = 12
_RESERVED_CORES_PER_PROCESS = 2  # not used for loader workers
_PROCESS_GROUP_TIMEOUT = timedelta(days=2)  # The other processes block while the main process prepares the data.


@dataclass(frozen=True)
class TrainingResult:
    """The state of a run when `train` returns."""

    output_directory: Path  # a model directory, as `load_odpg_refiner` accepts
    step: int
    total_steps: int  # greater than `step` if the time limit was reached
    validation_metrics: RelightingMetrics | SimilarityMetrics | None  # None except in the main process


def train(
    config: str | os.PathLike,
    output: str | os.PathLike | None = None,
    *,
    data: str | os.PathLike | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    progress: Callable[[int, int], None] | None = None,
    preparation_progress: ProgressCallback = ignore_progress,
    notify: NotifyCallback = ignore_message,
) -> TrainingResult:
    """Train the model in the YAML file `config` into `output` (default: runs/NAME), resuming from a checkpoint there.

    `data`, `minutes` and `steps` override the config's values. `progress` receives the current step and the estimated
    last step of this invocation. `preparation_progress` reports the pose estimation and draft rendering before it.
    """
    config_path = Path(config)
    experiment_config = _read_experiment_config(
        config_path, Path(data) if data else None, {"minutes": minutes, "steps": steps}
    )
    training_config = experiment_config.training
    output_directory = Path(output or Path("runs", config_path.stem))
    run_directory.check_run_directory(output_directory)
    accelerator = _create_accelerator(training_config, config_path, notify)
    with accelerator.main_process_first():  # The main process fills the disk caches that the others read.
        training_data = open_training_data(experiment_config, config_path, preparation_progress)
    state = TrainerState(experiment_config, accelerator)
    if (output_directory / CHECKPOINT_FILE).exists():
        state.load_checkpoint(output_directory / CHECKPOINT_FILE)
    run_directory.create_run_directory(output_directory)
    dataset = SeededBatchDataset(training_data, training_config, accelerator.process_index)
    batches = iterate_batches(dataset, state.step, accelerator.device, _get_loader_worker_count(accelerator))

    initial_step = state.step
    start_time = last_save_time = time.monotonic()
    for step_batches in batched(batches, training_config.accumulation, strict=True):
        _run_training_step(state, step_batches, config_path)
        now = time.monotonic()
        last_step = training_config.steps
        if training_config.minutes is not None:
            elapsed_fraction = (now - start_time) / (60 * training_config.minutes)
            extrapolated_step = initial_step + int((state.step - initial_step) / elapsed_fraction)
            last_step = min(last_step, max(state.step, extrapolated_step))
            if elapsed_fraction >= 1:
                accelerator.set_trigger()  # All processes must stop at the same step.
        if accelerator.is_main_process and progress:
            progress(state.step, last_step)
        if accelerator.check_trigger() or state.step == training_config.steps:
            break
        if accelerator.is_main_process and now - last_save_time > 60 * training_config.save_minutes:
            run_directory.save_run(state, training_data, output_directory)
            last_save_time = time.monotonic()

    metrics = run_directory.save_run(state, training_data, output_directory) if accelerator.is_main_process else None
    accelerator.wait_for_everyone()
    accelerator.end_training()
    return TrainingResult(output_directory, state.step, training_config.steps, metrics)


def _run_training_step(state: TrainerState, batches: Iterable[tuple[TrainingBatch, int]], config_path: Path) -> None:
    """Accumulate gradients over the (batch, noise seed) pairs and apply them. Raises `InputError` on divergence."""
    accelerator = state.accelerator
    config = state.experiment_config.training
    step_loss = torch.zeros((), device=accelerator.device)
    for batch, seed in batches:
        with accelerator.accumulate(state.wrapped_model), fork_seeded_rng(seed + 1, accelerator.device):
            generator = torch.Generator().manual_seed(seed)
            loss = compute_diffusion_loss(state.model, state.wrapped_model, batch, generator, config.pure_noise)
            accelerator.backward(loss)
        step_loss += loss.detach() / config.accumulation
    gradient_norm = accelerator.clip_grad_norm_(state.trainable_parameters.values(), _MAX_GRADIENT_NORM)
    step_loss = accelerator.reduce(step_loss, "mean")
    # In fp16, occasional gradient overflow is expected, and the gradient scaler skips that step.
    if not (step_loss.isfinite() and (accelerator.scaler or gradient_norm.isfinite())):
        raise InputError(f"{config_path}: training diverged at step {state.step + 1}; lower learning_rate")
    state.apply_gradients(float(step_loss))


def _read_experiment_config(
    config_path: Path, data_directory: Path | None, limits: dict[str, float | None]
) -> ExperimentConfig:
    """Read and validate `config_path`. `data_directory` and the values of `limits` override it unless they are None."""
    config = read_settings(config_path, ExperimentConfig)
    validate_inference_config(config.model, config_path)
    overrides = {name: value for name, value in limits.items() if value is not None}
    training_config = validate_settings(config.training.model_dump() | overrides, TrainingConfig, "training")
    swin_config = config.model.swin
    if swin_config.name and (channels := load_backbone(swin_config.name).channels) != swin_config.channels:
        raise InputError(
            f"{config_path}: model.swin.channels do not match model.swin.name; set them to {list(channels)}"
        )
    return config.model_copy(update={"training": training_config, "data": data_directory or config.data})


def _get_loader_worker_count(accelerator: Accelerator) -> int:
    """Return the number of loader workers per process: 0 without CUDA, where the model itself uses the cores."""
    if accelerator.device.type != "cuda":
        return 0
    # Distributed launchers limit torch to one thread per process, so its thread count is then not the core count.
    core_count = torch.get_num_threads() if accelerator.num_processes == 1 else os.process_cpu_count() or 1
    return min(max(core_count // accelerator.num_processes - _RESERVED_CORES_PER_PROCESS, 0), _MAX_WORKERS_PER_PROCESS)


def _activate_cuda_device(notify: NotifyCallback) -> bool:
    """Make this process's GPU the current device, which `accelerate` uses. Return False if no GPU is supported."""
    if (device := select_cuda_device(notify)) is None:
        return False
    if (local_rank := int(os.environ.get("LOCAL_RANK", -1))) >= 0:  # `accelerate` assigns GPUs by rank.
        device = require_cuda_device(local_rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    return True


def _create_accelerator(config: TrainingConfig, config_path: Path, notify: NotifyCallback) -> Accelerator:
    """Return an `Accelerator` for `config.precision`. Raises `SetupError` for fp16 without CUDA."""
    has_cuda = _activate_cuda_device(notify)
    has_mps = torch.backends.mps.is_available()
    precision = config.precision
    if precision == "auto":
        has_bf16 = (
            torch.cuda.is_bf16_supported(including_emulation=False) if has_cuda else not has_mps and has_fast_bf16()
        )
        precision = "bf16" if has_bf16 else "fp32"
    if precision == "fp16" and not has_cuda:
        raise SetupError(
            f"{config_path}: fp16 requires a usable CUDA GPU, and this machine has none; set precision to auto"
        )
    AcceleratorState._reset_state()  # The global state would reject a second run with a different precision.
    return Accelerator(
        mixed_precision="no" if precision == "fp32" else precision,
        gradient_accumulation_steps=config.accumulation,
        cpu=not (has_cuda or has_mps),  # Without this, CPU processes would not form a process group.
        kwargs_handlers=[InitProcessGroupKwargs(backend=None, timeout=_PROCESS_GROUP_TIMEOUT)],
    )
