"""The output directory of a training run: checkpoint, model, metric history, loss curve and sample grids."""

import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from odpg_video.errors import OutputError
from odpg_video.media.image_writer import write_image
from odpg_video.media.output_files import write_atomically
from odpg_video.refinement.odpg.serialization import CONFIG_FILE, save_model
from odpg_video.training.data_sources import TrainingData
from odpg_video.training.evaluation.metrics import SimilarityMetrics
from odpg_video.training.relighting_metrics import RelightingMetrics
from odpg_video.training.trainer_state import CHECKPOINT_FILE, TrainerState

HISTORY_FILE = "history.jsonl"
LOSS_CURVE_FILE = "loss.png"
SAMPLES_DIRECTORY = "samples"
_LOSS_SMOOTHING_STEPS = 50


def check_run_directory(directory: Path) -> None:
    """Raise `OutputError` if training would overwrite a model in `directory` that has no checkpoint."""
    if (directory / CONFIG_FILE).exists() and not (directory / CHECKPOINT_FILE).exists():
        raise OutputError(f"{directory}: contains a model but no checkpoint to resume; use another output directory")


def create_run_directory(directory: Path) -> None:
    """Create `directory` and its history file, so that an unwritable path fails before the first step."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        (directory / HISTORY_FILE).touch()
    except OSError as error:
        raise OutputError(f"{directory}: cannot be written ({error.strerror}); use another output directory") from error


def save_run(state: TrainerState, data: TrainingData, directory: Path) -> RelightingMetrics | SimilarityMetrics:
    """Write the run's files to `directory`, and return the validation metrics of `state.ema_model`.

    The checkpoint is written first, because validation is slow and may run out of memory.
    """
    state.save_checkpoint(directory / CHECKPOINT_FILE)
    save_model(state.experiment_config.model, state.ema_model.state_dict(), directory)
    _plot_loss_curve(state.losses, directory / LOSS_CURVE_FILE)
    metrics, image_grid = data.validate_model(state.ema_model)
    if image_grid is not None:
        (directory / SAMPLES_DIRECTORY).mkdir(exist_ok=True)
        write_image(directory / SAMPLES_DIRECTORY / f"{state.step:07}.png", image_grid, overwrite=True)
    with (directory / HISTORY_FILE).open("a") as history_file:
        mean_loss = float(np.mean(state.losses[-_LOSS_SMOOTHING_STEPS:]))
        print(json.dumps({"step": state.step, "loss": mean_loss, **asdict(metrics)}), file=history_file)
    return metrics


def _plot_loss_curve(losses: list[float], path: Path) -> None:
    """Write a plot of `losses` and their moving average to `path`."""
    steps = np.arange(1, len(losses) + 1)
    window_size = min(_LOSS_SMOOTHING_STEPS, len(losses))
    moving_average = np.convolve(losses, np.ones(window_size) / window_size, "valid")
    figure = Figure(layout="tight")
    axes = figure.add_subplot(xlabel="step", ylabel="loss", yscale="log")
    axes.plot(steps, losses, color="lightgray", label="each step")
    axes.plot(steps[window_size - 1 :], moving_average, label=f"mean of {window_size}")
    axes.legend(loc="upper right")
    with write_atomically(path, overwrite=True) as temporary_path:
        figure.savefig(temporary_path)
