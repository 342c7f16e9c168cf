"""SSIM, PSNR, LPIPS and FID from torchmetrics. An uncomputable metric reports a reason instead of a value."""

import math
import sys
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torchmetrics.image import PeakSignalNoiseRatio, StructuralSimilarityIndexMeasure
from torchmetrics.image.fid import FrechetInceptionDistance
from torchmetrics.image.lpip import LearnedPerceptualImagePatchSimilarity

from odpg_video.training.evaluation.pickled_weights import restrict_torch_load

# Each metric takes (B, 3, H, W) images in [0, 1].
IMAGE_METRIC_FACTORIES = {
    "ssim": lambda: StructuralSimilarityIndexMeasure(data_range=1.0),
    "psnr": lambda: PeakSignalNoiseRatio(data_range=1.0, dim=(1, 2, 3)),  # the mean of the per-image values
    "lpips": lambda: LearnedPerceptualImagePatchSimilarity("alex", normalize=True),
    "fid": lambda: FrechetInceptionDistance(normalize=True),
}


class MetricResult(NamedTuple):
    """The value of a metric, or the reason why it has none."""

    value: float | None
    missing_reason: str | None = None


@dataclass(frozen=True)
class SimilarityMetrics:
    """Validation metrics of a model that generates images. The field names are keys of history.jsonl."""

    ssim: float | None
    psnr: float | None  # in dB; None if infinite


class MetricAccumulator:
    """Metrics that are updated one image pair at a time, so that a test split or a clip need not fit in memory."""

    def __init__(self, metric_names: Iterable[str], device: torch.device) -> None:
        self._image_count = 0
        self._metrics: dict[str, Any] = {name: _build_metric(name, device) for name in metric_names}

    def add_image_pair(self, generated_image: np.ndarray, target_image: np.ndarray) -> None:
        """Update every available metric with two (H, W, 3) uint8 images."""
        generated, target = (
            torch.tensor(image).permute(2, 0, 1)[None] / 255 for image in (generated_image, target_image)
        )
        self._image_count += 1
        for metric in self._metrics.values():
            if isinstance(metric, FrechetInceptionDistance):
                metric.update(target.to(metric.device), real=True)
                metric.update(generated.to(metric.device), real=False)
            elif not isinstance(metric, MetricResult):
                metric.update(generated.to(metric.device), target.to(metric.device))

    def compute_scores(self) -> dict[str, MetricResult]:
        """Return the result of each metric over all added pairs, by metric name."""
        return {name: self._compute_score(metric) for name, metric in self._metrics.items()}

    def _compute_score(self, metric: Any) -> MetricResult:
        if isinstance(metric, MetricResult):
            return metric
        if isinstance(metric, FrechetInceptionDistance) and self._image_count < 2:
            return MetricResult(None, "requires at least two images")
        value = float(metric.compute())
        if math.isinf(value):
            return MetricResult(None, "infinite: an image equals its reference")
        return MetricResult(value)


def compute_similarity_metrics(
    generated_images: Sequence[np.ndarray], target_images: Sequence[np.ndarray]
) -> SimilarityMetrics:
    """Return SSIM and PSNR, which require no pretrained weights, over pairs of (H, W, 3) uint8 images."""
    accumulator = MetricAccumulator(("ssim", "psnr"), torch.device("cpu"))
    for generated_image, target_image in zip(generated_images, target_images, strict=True):
        accumulator.add_image_pair(generated_image, target_image)
    return SimilarityMetrics(**{name: score.value for name, score in accumulator.compute_scores().items()})


def _build_metric(name: str, device: torch.device) -> Any:
    """Return the metric `name` on `device`, or a `MetricResult` without a value if its weights cannot be loaded."""
    try:
        with restrict_torch_load(), redirect_stdout(sys.stderr):
            metric = IMAGE_METRIC_FACTORIES[name]()
    except Exception as error:  # Network errors, disk errors and corrupt files raise unrelated exception types.
        cause = f"its weights cannot be downloaded or read ({type(error).__name__})"
        return MetricResult(
            None, f"{cause}; connect to the internet once, or set TORCH_HOME to a cache that contains them"
        )
    metric.distributed_available_fn = lambda: False  # In distributed training, only the main process validates.
    has_float64_state = any(getattr(state, "dtype", None) == torch.float64 for state in metric.metric_state.values())
    return metric.to("cpu" if has_float64_state and device.type == "mps" else device)  # MPS has no float64.
