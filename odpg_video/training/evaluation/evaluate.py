"""The implementation of `odpg-video evaluate`, for a model on a test split or for a video."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np

from odpg_video.errors import InputError
from odpg_video.imaging.tensors import resize_bicubic
from odpg_video.media.images import fit_size
from odpg_video.refinement.devices import select_device
from odpg_video.refinement.odpg.loading import load_odpg_refiner
from odpg_video.training.datasets.layouts import TEST_SPLIT, open_triplet_dataset
from odpg_video.training.evaluation.flicker import compute_flow_warp_error
from odpg_video.training.evaluation.generation import MAX_TILE_SIDE_PIXELS, build_image_grid, iterate_generated_images
from odpg_video.training.evaluation.metrics import IMAGE_METRIC_FACTORIES, MetricAccumulator, MetricResult
from odpg_video.training.evaluation.report import EvaluationReport, create_report_directory
from odpg_video.training.triplets import select_evenly_spaced_indices
from odpg_video.utils.progress import NotifyCallback, ProgressCallback, ignore_message, ignore_progress, report_progress

_ALL_METRIC_NAMES = tuple(IMAGE_METRIC_FACTORIES)
_GRID_COLUMN_COUNT = 8
_MIN_SIDE_PIXELS = 32  # the smallest input of the LPIPS network and the optical flow


def evaluate_model(
    model: str | Path,
    output_directory: Path,
    *,
    layout: str,
    data: Path | None = None,
    count: int | None = None,
    swap: bool = False,
    metrics: Sequence[str] = _ALL_METRIC_NAMES,
    steps: int | None = None,
    guidance: tuple[float, float, float] | None = None,
    seed: int = 0,
    device: str | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
    notify: NotifyCallback = ignore_message,
) -> EvaluationReport:
    """Generate the targets of `count` test triplets (default: all), score them at the target size and write a report.

    With `swap`, the garment differs from the one that the person wears. Only synthetic data then has a ground truth, so
    other layouts get only FID.
    """
    refiner = load_odpg_refiner(model, device=device, steps=steps, guidance=guidance, notify=notify)
    network = refiner.model.float()  # float32, so that scores do not depend on the device
    config = refiner.model.config
    if config.output != "picture":
        raise InputError(
            f"{model}: is a relighting model and generates no images; render a video with it, and evaluate the video"
        )
    dataset = open_triplet_dataset(layout, data, TEST_SPLIT, config, progress, swap)
    create_report_directory(output_directory, [], overwrite)
    skipped_metrics = [name for name in metrics if name != "fid"] if swap and layout != "synthetic" else []
    accumulator = MetricAccumulator([name for name in metrics if name not in skipped_metrics], network.device)
    triplet_indices = select_evenly_spaced_indices(len(dataset), count or len(dataset))
    grid_indices = select_evenly_spaced_indices(len(triplet_indices), _GRID_COLUMN_COUNT)
    grid_triplets = []
    grid_images = []
    results = iterate_generated_images(
        network, (dataset[index] for index in triplet_indices), refiner.diffusion_config, seed
    )
    for index, (triplet, image) in enumerate(report_progress(results, "Evaluating", len(triplet_indices), progress)):
        accumulator.add_image_pair(image, triplet.target.image)
        if index in grid_indices:
            grid_triplets.append(triplet)
            grid_images.append(image)

    skipped_result = MetricResult(None, "no ground-truth image shows this person in the swapped garment")
    scores = dict.fromkeys(skipped_metrics, skipped_result) | accumulator.compute_scores()
    metadata = {
        "model": str(model),
        "layout": layout,
        "swap": swap,
        "pictures": len(triplet_indices),
        "seed": seed,
        "sampling": refiner.diffusion_config.model_dump(),
    }
    report = EvaluationReport(metadata, scores, build_image_grid(grid_triplets, [grid_images], config))
    report.write_files(output_directory, overwrite)
    return report


def evaluate_video(
    video: Path,
    output_directory: Path,
    *,
    reference: Path | None = None,
    metrics: Sequence[str] = _ALL_METRIC_NAMES,
    device: str | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
    notify: NotifyCallback = ignore_message,
) -> EvaluationReport:
    """Compute the flow-warp error of `video` and its per-frame `metrics` against `reference`, and write a report.

    The optical flow is estimated on `reference` if it is given, else on `video`.
    """
    # Imported lazily, so that `evaluate_model` does not require `av`.
    from odpg_video.media.clips import open_clip

    input_paths = [video, reference] if reference else [video]
    clips = [open_clip(path) for path in input_paths]
    if min(size := clips[0].size) < _MIN_SIDE_PIXELS:
        raise InputError(f"{video}: too small to score; use a video of at least {_MIN_SIDE_PIXELS} pixels per side")
    accumulator = MetricAccumulator(metrics if reference else (), select_device(device, notify))
    create_report_directory(output_directory, input_paths, overwrite)
    estimated_frame_count = clips[0].estimated_frame_count
    grid_indices = select_evenly_spaced_indices(estimated_frame_count, _GRID_COLUMN_COUNT)
    grid_columns = []
    frame_count = 0

    def iterate_image_pairs() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each (image, flow guide) pair, after adding it to `accumulator` and `grid_columns`."""
        nonlocal frame_count
        frame_tuples = zip_longest(*(clip.decode_frames() for clip in clips))
        for frames in report_progress(frame_tuples, "Evaluating", estimated_frame_count, progress):
            if any(frame is None for frame in frames):
                raise InputError(
                    f"{reference}: has a different number of frames than {video}; trim both to the same time range"
                )
            images = [resize_bicubic(frame.image, size) for frame in frames]
            accumulator.add_image_pair(images[0], images[-1])
            if frame_count in grid_indices:
                tile_size = fit_size(size, MAX_TILE_SIDE_PIXELS)
                grid_columns.append(np.vstack([resize_bicubic(image, tile_size) for image in images]))
            frame_count += 1
            yield images[0], images[-1]

    flow_warp_error = compute_flow_warp_error(iterate_image_pairs())
    scores = dict.fromkeys(metrics, MetricResult(None, "requires --reference")) | accumulator.compute_scores()
    scores["flow_warp"] = MetricResult(
        flow_warp_error, "requires two frames that show the same scene" if flow_warp_error is None else None
    )
    metadata = {"video": str(video), "reference": reference and str(reference), "pictures": frame_count}
    report = EvaluationReport(metadata, scores, np.hstack(grid_columns))
    report.write_files(output_directory, overwrite)
    return report
