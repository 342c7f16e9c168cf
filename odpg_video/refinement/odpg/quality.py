"""The `--quality` presets of an ODPG model."""

from odpg_video.model.config import MAX_STEPS, ModelConfig

_STEP_MULTIPLIERS = {"fast": 0.2, "standard": 1, "best": 2}  # applied to `DiffusionConfig.steps`
_RESOLUTION_MULTIPLIERS = {"fast": 0.8, "standard": 1, "best": 2}  # applied to the training resolution


def apply_quality_preset(config: ModelConfig, quality: str) -> ModelConfig:
    """Return `config` with a scaled resolution for a relighting model, or a scaled step count for an image model."""
    if config.output == "light":
        size_multiple = config.cell_size_pixels << (len(config.unet.widths) - 1)
        height, width = (
            size_multiple * round(side * _RESOLUTION_MULTIPLIERS[quality] / size_multiple)
            for side in (config.height, config.width)
        )
        return config.model_copy(update={"height": height, "width": width})
    steps = min(max(round(config.diffusion.steps * _STEP_MULTIPLIERS[quality]), 1), MAX_STEPS)
    return config.model_copy(update={"diffusion": config.diffusion.model_copy(update={"steps": steps})})
