"""Selection of the ODPG or the sd15 refiner. Both are imported lazily, so that a preview does not import diffusers."""

from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from odpg_video.errors import InputError
from odpg_video.refinement.sd15.config import MAX_STEPS, SD15Config, load_sd15_config
from odpg_video.settings import Settings
from odpg_video.utils.progress import NotifyCallback, ignore_message

if TYPE_CHECKING:
    from odpg_video.refinement.protocol import Refiner

SD15_STEP_MULTIPLIERS = {"fast": 0.5, "standard": 1, "best": 2}  # applied to `SD15Config.steps`


class LoadedRefiner(NamedTuple):
    """A refiner, and whether its residuals flicker unless they are smoothed over time."""

    refiner: Refiner
    needs_temporal_smoothing: bool

    def replace_seed(self, seed: int) -> LoadedRefiner:
        """Return a copy that shares the loaded model and samples its noise from `seed`."""
        return self._replace(refiner=replace(self.refiner, seed=seed))  # type: ignore[type-var]  # all are dataclasses


def load_refiner(
    settings: Settings, notify: NotifyCallback = ignore_message, *, use_cache: bool = True
) -> LoadedRefiner:
    """Load the refiner that `settings.model` selects. Unless `use_cache`, it keeps image features off the disk."""
    if sd15_config := resolve_sd15_config(settings):
        from odpg_video.refinement.sd15.loading import load_sd15_refiner

        sd15_refiner = load_sd15_refiner(sd15_config, settings.device, settings.seed, notify)
        return LoadedRefiner(sd15_refiner, needs_temporal_smoothing=True)

    from odpg_video.refinement.odpg.loading import load_odpg_refiner

    odpg_refiner = load_odpg_refiner(
        settings.model,
        device=settings.device,
        seed=settings.seed,
        quality=settings.quality,
        steps=settings.steps,
        guidance=settings.guidance,
        use_cache=use_cache,
        notify=notify,
    )
    return LoadedRefiner(odpg_refiner, needs_temporal_smoothing=False)


def prefetch_model(settings: Settings, notify: NotifyCallback, has_local_workers: bool) -> None:
    """Report sd15's download size, which worker processes do not print. Do nothing for an ODPG model.

    If `has_local_workers`, also report the run time on a CPU, and download the files to this machine.
    """
    if sd15_config := resolve_sd15_config(settings):
        from odpg_video.refinement.sd15.download import fetch_component_files
        from odpg_video.refinement.sd15.loading import download_components

        if has_local_workers:
            download_components(sd15_config, settings.device, notify)
        else:
            fetch_component_files(sd15_config, notify, should_download=False)


def resolve_sd15_config(settings: Settings) -> SD15Config | None:
    """Return the sd15 config with the steps and strength of `settings` applied, or None for an ODPG model."""
    config = load_sd15_config(settings.model)
    if config is None:
        if settings.strength is not None:
            raise InputError("--strength is for sd15 only; add --model sd15, or leave it out")
        return None
    if settings.guidance is not None:
        raise InputError("--guidance is for ODPG only; set sd15's three scales in a YAML file for --model")
    steps = settings.steps or max(round(config.steps * SD15_STEP_MULTIPLIERS[settings.quality]), 1)
    if settings.steps and steps > MAX_STEPS:
        raise InputError(f"--steps {steps} is over sd15's limit; give at most {MAX_STEPS}")
    strength = config.strength if settings.strength is None else settings.strength
    return config.model_copy(update={"steps": steps, "strength": strength})
