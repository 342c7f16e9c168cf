"""The schema of a training config (YAML)."""

from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from odpg_video.model.config import ConfigSection, ModelConfig

DatasetLayout = Literal["prepared", "deepfashion", "fashiontryon", "own", "synthetic"]


class TrainingConfig(ConfigSection):
    """The `training` section: run length, optimizer, learning rate schedule and precision."""

    steps: PositiveInt  # total over all invocations
    minutes: PositiveFloat | None = None  # time limit of one invocation
    batch_size: PositiveInt  # per process
    accumulation: PositiveInt = 1  # batches per optimizer step
    optimiser: Literal["adam", "muon"] = "adam"
    learning_rate: PositiveFloat
    warmup_steps: PositiveInt
    warmup_start: float = Field(0, ge=0, le=1)  # fraction of `learning_rate`
    decay: Literal["none", "cosine", "linear", "drop"] = "none"  # `drop` multiplies by 0.1 after `decay_steps`
    decay_steps: PositiveInt | None = None  # the step at which the decay is complete
    adam_beta2: float = Field(0.99, gt=0, lt=1)
    weight_decay: NonNegativeFloat
    average_decay: float = Field(ge=0, lt=1)  # decay of the weights' exponential moving average (the saved model)
    condition_dropout: float = Field(ge=0, le=1)
    pure_noise: float = Field(0, ge=0, le=1)  # fraction of samples at the last timestep, which one-step sampling uses
    seed: NonNegativeInt
    reconstruction: bool = True  # with triplets, also denoise the source image under its own pose
    unet: Literal["all", "keys-and-values"] = "all"  # trainable UNet weights; `keys-and-values` is the paper's subset
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"  # `auto`: bf16 if the hardware supports it, else fp32
    gradient_checkpointing: bool = False  # recompute activations to save memory
    save_minutes: PositiveFloat = 5  # interval between checkpoints

    @model_validator(mode="after")
    def _check_decay(self) -> Self:
        if (self.decay == "none") != (self.decay_steps is None):
            raise ValueError("give decay and decay_steps together")
        return self


class PretrainedWeightsConfig(ConfigSection):
    """The `pretrained` section: sources of initial weights. A component without one is initialized randomly."""

    stable_diffusion: str | None = None  # a hub repository or a directory, with `unet/` and `vae/`
    swin: str | None = None  # a timm model name or a safetensors file


class ExperimentConfig(ConfigSection):
    """A whole training config."""

    data: Path | None = None  # the dataset directory; unused by the synthetic layout
    layout: DatasetLayout = "prepared"
    pretrained: PretrainedWeightsConfig = PretrainedWeightsConfig()
    model: ModelConfig
    training: TrainingConfig

    @model_validator(mode="after")
    def _check_section_consistency(self) -> Self:
        if (self.layout == "prepared") != (self.model.output == "light"):
            raise ValueError("layout 'prepared' requires model.output 'light', and other layouts require 'picture'")
        if self.pretrained.stable_diffusion and not self.model.vae:
            raise ValueError("pretrained.stable_diffusion requires model.vae")
        if self.pretrained.swin and not self.model.swin.trained:
            raise ValueError("pretrained.swin requires model.swin.trained")
        return self
