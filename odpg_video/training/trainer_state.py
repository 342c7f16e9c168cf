"""Trainable weights, their exponential moving average (EMA) and the optimizer, with exact checkpointing."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path

import torch
from accelerate import Accelerator
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from odpg_video.errors import InputError
from odpg_video.model.odpg import ODPG
from odpg_video.refinement.odpg.serialization import save_tensors
from odpg_video.training.config import ExperimentConfig, TrainingConfig
from odpg_video.training.muon import MuonWithAdam
from odpg_video.training.pretrained_weights import load_pretrained_weights

CHECKPOINT_FILE = "checkpoint.safetensors"
_ADAM_BETA1 = 0.9
_LEARNING_RATE_DROP_FACTOR = 0.1
_EMA_WARMUP_STEPS = 9  # The EMA decay is at most step / (step + 9), so that the initial weights lose influence quickly.
_SETTINGS_MUTABLE_ON_RESUME = {
    "data": True,
    "training": {"steps", "minutes", "save_minutes", "gradient_checkpointing"},
    "model": {"diffusion": {"steps", "guidance"}},
}


@contextmanager
def fork_seeded_rng(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators within the context, for weight initialization and Swin's drop-path."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


def compute_learning_rate(config: TrainingConfig, step: int) -> float:
    """Return the learning rate of the 1-based `step`.

    A linear or cosine decay lasts at least `config.steps`, so that an extended run does not train at a rate of 0.
    """
    warmup_factor = config.warmup_start + (1 - config.warmup_start) * min(1, step / config.warmup_steps)
    decay_step_count = max(config.decay_steps or math.inf, 0 if config.decay == "drop" else config.steps)
    decay_progress = min(1, (step - 1) / decay_step_count)
    decay_factors = {
        "none": 1,
        "linear": 1 - decay_progress,
        "cosine": (1 + math.cos(math.pi * decay_progress)) / 2,
        "drop": _LEARNING_RATE_DROP_FACTOR ** int(decay_progress),
    }
    return config.learning_rate * warmup_factor * decay_factors[config.decay]


def _create_optimizer(named_parameters: dict[str, nn.Parameter], config: TrainingConfig) -> torch.optim.Optimizer:
    betas = _ADAM_BETA1, config.adam_beta2
    if config.optimiser == "muon":
        return MuonWithAdam(named_parameters, betas=betas, weight_decay=config.weight_decay)
    return torch.optim.AdamW(named_parameters.values(), betas=betas, weight_decay=config.weight_decay, fused=True)


class TrainerState:
    """The state of a run. Frozen weights are neither averaged nor checkpointed: each invocation reloads them."""

    def __init__(self, experiment_config: ExperimentConfig, accelerator: Accelerator) -> None:
        self.experiment_config = experiment_config
        self.accelerator = accelerator
        self.step = 0
        self.losses: list[float] = []  # one per step
        training_config = experiment_config.training
        with fork_seeded_rng(training_config.seed, accelerator.device):
            self.model = ODPG(experiment_config.model)
            load_pretrained_weights(self.model, experiment_config.pretrained)
        self.model.to(accelerator.device)
        if training_config.unet == "keys-and-values":
            self.model.freeze_unet_backbone()
        self.trainable_parameters = {
            name: parameter for name, parameter in self.model.named_parameters() if parameter.requires_grad
        }
        # As the memo of `deepcopy`, this makes `ema_model` share the frozen parameters with `model`.
        frozen_parameters = {
            id(parameter): parameter for parameter in self.model.parameters() if not parameter.requires_grad
        }
        self.ema_model = deepcopy(self.model, frozen_parameters).requires_grad_(False).eval()
        self.ema_parameters = {name: self.ema_model.get_parameter(name) for name in self.trainable_parameters}
        if training_config.gradient_checkpointing:
            self.model.unet.enable_gradient_checkpointing()
        self.wrapped_model: nn.Module
        self.wrapped_model, self.optimizer = accelerator.prepare(
            self.model, _create_optimizer(self.trainable_parameters, training_config)
        )

    def apply_gradients(self, loss: float) -> None:
        """Record `loss`, run one optimizer step and update the EMA."""
        config = self.experiment_config.training
        self.step += 1
        self.losses.append(loss)
        self.optimizer.param_groups[0]["lr"] = compute_learning_rate(config, self.step)
        self.optimizer.step()
        self.optimizer.zero_grad()
        ema_decay = min(config.average_decay, self.step / (self.step + _EMA_WARMUP_STEPS))
        update_ema = get_ema_multi_avg_fn(ema_decay)
        update_ema(list(self.ema_parameters.values()), list(self.trainable_parameters.values()), None)

    def save_checkpoint(self, path: Path) -> None:
        """Write a safetensors file with keys `GROUP/NAME`. Optimizer state is grouped by parameter index."""
        groups: dict[str, Mapping[str, Tensor]] = {"model": self.trainable_parameters, "average": self.ema_parameters}
        groups["history"] = {"losses": torch.tensor(self.losses)}
        groups |= {str(index): state for index, state in self.optimizer.state_dict()["state"].items()}
        metadata = {"step": str(self.step), "recipe": json.dumps(self._get_immutable_settings())}
        if self.accelerator.scaler:
            metadata["scaler"] = json.dumps(self.accelerator.scaler.state_dict())
        tensors = {
            f"{group_name}/{name}": tensor for group_name, group in groups.items() for name, tensor in group.items()
        }
        save_tensors(tensors, path, metadata)

    def load_checkpoint(self, path: Path) -> None:
        """Restore the state from `path`. Raises `InputError` if it is unreadable or its immutable settings differ."""
        groups: dict[str, dict[str, Tensor]] = {}
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata()
                step = int(metadata["step"])
                if json.loads(metadata["recipe"]) != self._get_immutable_settings():
                    raise InputError(
                        f"{path}: was trained with other settings; restore them, or use another output directory"
                    )
                for key in file.keys():  # noqa: SIM118 (not a dict)
                    group_name, name = key.split("/")
                    groups.setdefault(group_name, {})[name] = file.get_tensor(key).clone()
            for group_name, parameters in (("model", self.trainable_parameters), ("average", self.ema_parameters)):
                saved_tensors = groups.pop(group_name)
                for name, parameter in parameters.items():
                    parameter.detach().copy_(saved_tensors[name])
            losses = groups.pop("history")["losses"].tolist()
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path}: not a readable checkpoint; use another output directory") from error
        self.step = step
        self.losses = losses
        optimizer_state = {int(index): group for index, group in groups.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": optimizer_state})
        if self.accelerator.scaler and "scaler" in metadata:
            self.accelerator.scaler.load_state_dict(json.loads(metadata["scaler"]))

    def _get_immutable_settings(self) -> dict[str, object]:
        """Return the settings that must not change on resume. Defaults are omitted, so that fields can be added."""
        settings = self.experiment_config.model_dump(
            mode="json",
            exclude=_SETTINGS_MUTABLE_ON_RESUME,  # type: ignore[arg-type]
            exclude_defaults=True,
        )
        process_count = self.accelerator.num_processes
        return settings | {"processes": process_count} if process_count > 1 else settings
