"""Benchmarks of the diffusion stage, from drafts to refined frames, against an unoptimized baseline loop.

Both use the same network, precision, preprocessing and postprocessing. In the result keys, `tuned` is
`ODPGRefiner.refine_frames` and `plain` is `run_baseline_loop`.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
import yaml

from odpg_video.avatar.rendering.cloth_animation import simulate_resting_cloth
from odpg_video.backbones import Swin, load_backbone
from odpg_video.imaging.tensors import to_image_tensor
from odpg_video.model.conditions import ReferenceInput
from odpg_video.model.config import Guidance, ModelConfig
from odpg_video.model.odpg import ODPG
from odpg_video.model.sampling import (
    FULLY_CONDITIONED_BRANCH,
    POSE_BRANCH,
    UNCONDITIONAL_BRANCH,
    GuidanceBranch,
    compute_branch_weights,
    make_scheduler,
    sample_initial_noise,
)
from odpg_video.motion.skeleton.pose import Pose
from odpg_video.refinement.batching import collate_batch
from odpg_video.refinement.crop_window import compute_body_crop
from odpg_video.refinement.devices import select_device
from odpg_video.refinement.odpg.loading import build_odpg_refiner, load_odpg_refiner
from odpg_video.refinement.odpg.quality import apply_quality_preset
from odpg_video.refinement.odpg.refiners import ODPGRefiner
from odpg_video.render_buffers import RenderBuffers

REPOSITORY_ROOT = Path(__file__).parents[2]
ROUND_COUNT = 3  # the loops alternate, and the fastest round of each is reported
PAPER_CPU_STEPS = 2
FAST_STRIDE = 2
_DISTINCT_DRAFT_COUNT = 8
_SAMPLE_DURATION_SECONDS = 2
_RANDOM_WEIGHT_STD = 0.02

PosedDrafts = list[tuple[RenderBuffers, Pose]]
RefinementLoop = Callable[[PosedDrafts], Iterable[RenderBuffers]]


def benchmark_diffusion(model_name: str, frame_count: int, device: str | None) -> dict[str, float]:
    """Return seconds per frame over `frame_count` frames, and speedups. `model_name` is "compact" or "paper"."""
    if model_name not in ("compact", "paper"):
        raise ValueError(f"model_name: unknown model {model_name!r}; use compact or paper")
    person_image, garment_image, distinct_drafts = build_sample_inputs()
    posed_drafts = list(islice(cycle(distinct_drafts), frame_count))
    if model_name == "compact":
        return benchmark_compact_model(load_odpg_refiner(device=device), person_image, garment_image, posed_drafts)
    benchmark_paper_model = benchmark_few_steps if select_device(device).type == "cpu" else benchmark_all_steps
    return benchmark_paper_model(
        build_random_paper_refiner(select_device(device)), person_image, garment_image, posed_drafts
    )


def benchmark_compact_model(
    refiner: ODPGRefiner, person_image: np.ndarray, garment_image: np.ndarray, posed_drafts: PosedDrafts
) -> dict[str, float]:
    """Return the timings of the compact model. `plain_swin_once` is the baseline without repeated Swin passes."""
    loops = {
        "tuned": partial(refiner.refine_frames, person_image, garment_image),
        "plain": partial(run_baseline_loop, refiner, person_image, garment_image),
        "plain_swin_once": partial(run_baseline_loop, refiner, person_image, garment_image, reuse_swin_features=True),
    }
    # This also warms up each loop.
    tuned_color, baseline_color, _ = (next(iter(loop(posed_drafts[:1]))).color.astype(int) for loop in loops.values())
    rounds = [
        {name: measure_seconds_per_frame(loop, posed_drafts) for name, loop in loops.items()}
        for _ in range(ROUND_COUNT)
    ]
    min_seconds = {name: min(timings[name] for timings in rounds) for name in loops}
    return {
        **{f"{name}_seconds": seconds for name, seconds in min_seconds.items()},
        "speed_up": min_seconds["plain"] / min_seconds["tuned"],
        "speed_up_swin_once": min_seconds["plain_swin_once"] / min_seconds["tuned"],
        # In 8-bit levels, on the first frame.
        "largest_difference": float(np.abs(tuned_color - baseline_color).max()),
    }


def benchmark_all_steps(
    refiner: ODPGRefiner, person_image: np.ndarray, garment_image: np.ndarray, posed_drafts: PosedDrafts
) -> dict[str, float]:
    """Return timings at the full step count. The baseline has no one-time cost, so it is timed on two frames."""
    short_refiner = replace_step_count(refiner, 1)
    for loop in (short_refiner.refine_frames, partial(run_baseline_loop, short_refiner)):  # warm-up
        list(loop(person_image, garment_image, posed_drafts[:1]))
    fast_refiner = replace_step_count(
        refiner, apply_quality_preset(refiner.model.config, "fast").diffusion_config.steps
    )
    return _summarize_paper_timings(
        "",
        tuned_seconds=measure_seconds_per_frame(
            partial(refiner.refine_frames, person_image, garment_image), posed_drafts
        ),
        baseline_seconds=measure_seconds_per_frame(
            partial(run_baseline_loop, refiner, person_image, garment_image), posed_drafts[:2]
        ),
        fast_seconds=measure_seconds_per_frame(
            partial(fast_refiner.refine_frames, person_image, garment_image), posed_drafts
        ),
    )


def benchmark_few_steps(
    refiner: ODPGRefiner, person_image: np.ndarray, garment_image: np.ndarray, posed_drafts: PosedDrafts
) -> dict[str, float]:
    """Return timings at `PAPER_CPU_STEPS`. The `estimated_` values add the median time of each omitted UNet pass."""
    short_refiner = replace_step_count(refiner, PAPER_CPU_STEPS)
    config = refiner.model.config
    with _time_unet_passes(refiner.model) as pass_durations:
        baseline_seconds = measure_seconds_per_frame(
            partial(run_baseline_loop, short_refiner, person_image, garment_image), posed_drafts[:1]
        )
        tuned_seconds = measure_seconds_per_frame(
            partial(short_refiner.refine_frames, person_image, garment_image), posed_drafts
        )
    pass_seconds = float(np.median(pass_durations))
    guidance = refiner.diffusion_config.guidance
    remaining_steps, remaining_fast_steps = (
        model_config.diffusion.steps - PAPER_CPU_STEPS
        for model_config in (config, apply_quality_preset(config, "fast"))
    )
    tuned_step_seconds, baseline_step_seconds = (
        pass_seconds * len(get_weights(guidance)) for get_weights in (compute_branch_weights, get_all_branch_weights)
    )
    return {
        "steps": PAPER_CPU_STEPS,
        "tuned_seconds": tuned_seconds,
        "plain_seconds": baseline_seconds,
        "speed_up": baseline_seconds / tuned_seconds,
        "pass_seconds": pass_seconds,
        **_summarize_paper_timings(
            "estimated_",
            tuned_seconds + remaining_steps * tuned_step_seconds,
            baseline_seconds + remaining_steps * baseline_step_seconds,
            tuned_seconds + remaining_fast_steps * tuned_step_seconds,
        ),
    }


def _summarize_paper_timings(
    prefix: str, tuned_seconds: float, baseline_seconds: float, fast_seconds: float
) -> dict[str, float]:
    """Return the per-frame timings and their speedups, with `prefix` on each key but the strided estimate's."""
    metrics = {
        "tuned_seconds": tuned_seconds,
        "plain_seconds": baseline_seconds,
        "speed_up": baseline_seconds / tuned_seconds,
    }
    metrics |= {"fast_seconds": fast_seconds, "fast_speed_up": baseline_seconds / fast_seconds}
    # Frames that the stride skips take no time in this stage.
    return {prefix + name: value for name, value in metrics.items()} | {
        "estimated_fast_strided_speed_up": FAST_STRIDE * baseline_seconds / fast_seconds
    }


@torch.inference_mode()
def run_baseline_loop(
    refiner: ODPGRefiner,
    person_image: np.ndarray,
    garment_image: np.ndarray,
    posed_drafts: PosedDrafts,
    reuse_swin_features: bool = False,
) -> Iterator[RenderBuffers]:
    """Yield refined frames without batching or caching, with one UNet pass per guidance branch and step.

    Both images are encoded again for each frame, which includes Swin unless `reuse_swin_features` is set.
    """
    model = refiner.model
    config = model.config
    scheduler = make_scheduler(refiner.diffusion_config)
    device = model.device
    dtype = model.dtype
    references = []
    for draft, pose in posed_drafts:
        if not (references and reuse_swin_features):
            references = [_encode_reference_image(image, config, device) for image in (person_image, garment_image)]
        crop = compute_body_crop(pose, draft.alpha.shape, config.aspect_ratio)
        frame_conditioning = collate_batch([refiner.prepare_input(draft, pose, crop)], device)
        conditioning = model.encode_conditioning(
            model.encode_references(*references, cache_key_values=False), frame_conditioning
        )
        latents = sample_initial_noise(config, refiner.seed).to(device)
        for timestep in scheduler.timesteps:
            prediction = torch.zeros_like(latents)
            for branch, weight in get_all_branch_weights(refiner.diffusion_config.guidance).items():
                unet_inputs = model.build_unet_inputs(conditioning, torch.tensor([[branch]], device=device))
                prediction += weight * model.run_unet(latents.to(dtype), timestep, unet_inputs).float()
            latents = scheduler.step(prediction, timestep, latents, return_dict=False)[0]
        output = model.decode_latents(latents.to(dtype))[0].float().cpu()
        yield replace(draft, color=refiner.composite_output(draft, pose, crop, output))


def get_all_branch_weights(guidance: Guidance) -> dict[GuidanceBranch, float]:
    """Return the weights, zeros included: one without guidance, three for the published code, four for Eq. 6."""
    if guidance == Guidance():
        return {FULLY_CONDITIONED_BRANCH: 1}
    return {UNCONDITIONAL_BRANCH: 0, POSE_BRANCH: 0} | compute_branch_weights(guidance)


def _encode_reference_image(image: np.ndarray, config: ModelConfig, device: torch.device) -> ReferenceInput:
    """Return the Swin features of `image`, or its resized tensor if Swin is part of the trained model."""
    image_tensor = to_image_tensor(image, (config.swin.picture_size,) * 2).to(device)
    if config.swin.trained:
        return image_tensor
    features = _load_swin_on_device(config.swin.name, device)(image_tensor)
    return {stage: features[stage] for stage in config.swin_stages}


@cache
def _load_swin_on_device(name: str, device: torch.device) -> Swin:
    return deepcopy(load_backbone(name)).to(device)


def measure_seconds_per_frame(loop: RefinementLoop, posed_drafts: PosedDrafts) -> float:
    start_time = time.perf_counter()
    frame_count = sum(1 for _ in loop(posed_drafts))
    return (time.perf_counter() - start_time) / frame_count


@contextmanager
def _time_unet_passes(model: ODPG) -> Iterator[list[float]]:
    """Yield a list that collects the duration in seconds of each UNet pass. Valid only on a CPU."""
    start_times: list[float] = []
    durations: list[float] = []
    with (
        model.unet.register_forward_pre_hook(lambda *_: start_times.append(time.perf_counter())),
        model.unet.register_forward_hook(lambda *_: durations.append(time.perf_counter() - start_times.pop())),
    ):
        yield durations


def replace_step_count(refiner: ODPGRefiner, step_count: int) -> ODPGRefiner:
    return replace(refiner, diffusion_config=refiner.diffusion_config.model_copy(update={"steps": step_count}))


def build_random_paper_refiner(device: torch.device) -> ODPGRefiner:
    """Return a refiner with the architecture in configs/paper.yaml and random weights."""
    config = ModelConfig(**yaml.safe_load((REPOSITORY_ROOT / "configs" / "paper.yaml").read_bytes())["model"])
    torch.manual_seed(0)
    model = ODPG(config).requires_grad_(False).eval()
    for parameter in model.parameters():
        if not parameter.any():  # Zeros could be multiplied faster than trained weights.
            parameter.normal_(0, _RANDOM_WEIGHT_STD)
    return build_odpg_refiner(device, model, config.diffusion, seed=0)


def build_sample_inputs() -> tuple[np.ndarray, np.ndarray, PosedDrafts]:
    """Return the sample person and garment images, and drafts of the sample motion at the default size."""
    # Imported lazily, so that this module can be imported without the FFmpeg bindings.
    from odpg_video.motion.retargeting.pose_transfer import retarget_track
    from odpg_video.settings import Settings
    from odpg_video.tryon.inputs import load_input_images
    from odpg_video.tryon.pipeline import open_motion_source
    from odpg_video.tryon.renderer import TryOnRenderer

    settings = Settings(end=_SAMPLE_DURATION_SECONDS)
    samples_directory = REPOSITORY_ROOT / "samples"
    inputs = load_input_images(samples_directory / "person.jpg", samples_directory / "shirt.jpg", settings)
    detection = inputs.person.detection
    renderer = TryOnRenderer.from_inputs(inputs, settings, diffuse=False)
    motion = retarget_track(
        open_motion_source(samples_directory / "dance.mp4", settings).load_track(None), detection, None
    )
    avatar_renderer = renderer.create_avatar_renderer(motion)
    poses = [
        simulate_resting_cloth(renderer.avatar, pose)
        for pose in motion.poses[:: len(motion.poses) // _DISTINCT_DRAFT_COUNT]
    ]
    posed_drafts = [(avatar_renderer.render_draft(pose), avatar_renderer.project_pose(pose)) for pose in poses]
    for draft, _ in posed_drafts:
        draft.compute_geometry()  # Cached by the draft, which keeps it out of the diffusion timings.
    return renderer.avatar.parsed_person.image, renderer.garment_images[0], posed_drafts
