"""The trainer's dataset protocol, and its implementations for relighting examples and for the paper's triplets."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from odpg_video.errors import InputError
from odpg_video.model.odpg import ODPG
from odpg_video.refinement.batching import collate_batch
from odpg_video.training.batch import TrainingBatch
from odpg_video.training.config import ExperimentConfig
from odpg_video.training.datasets.layouts import TEST_SPLIT, open_triplet_dataset
from odpg_video.training.evaluation.generation import build_image_grid, iterate_generated_images
from odpg_video.training.evaluation.metrics import SimilarityMetrics, compute_similarity_metrics
from odpg_video.training.example_sampler import ExampleSampler
from odpg_video.training.prepared_examples import TRAIN_SPLIT, VALIDATION_SPLIT, list_validated_examples
from odpg_video.training.relighting_metrics import RelightingMetrics, compute_relighting_metrics
from odpg_video.training.triplets import TripletDataset, create_training_sample, select_evenly_spaced_indices
from odpg_video.utils.progress import ProgressCallback

_VALIDATION_SAMPLES_PER_EXAMPLE = 2
_VALIDATION_TRIPLET_COUNT = 8


class TrainingData(Protocol):
    """A training split to draw samples from, and a validation split."""

    def __len__(self) -> int: ...

    def create_sample(self, index: int, rng: np.random.Generator) -> TrainingBatch:
        """Return a sample that depends only on `index` and `rng`, so that a run resumes exactly."""

    def fill_caches(self) -> None:
        """Fill the in-memory caches. Called before the loader workers are forked."""

    def validate_model(self, model: ODPG) -> tuple[RelightingMetrics | SimilarityMetrics, np.ndarray | None]:
        """Return metrics on fixed validation samples and, if `model` generates images, an (H, W, 3) grid of them."""


@dataclass(frozen=True)
class RelightingData:
    """`TrainingData` of prepared examples, for a model that predicts light maps."""

    experiment_config: ExperimentConfig
    training_samplers: list[ExampleSampler]
    validation_samplers: list[ExampleSampler]

    def __len__(self) -> int:
        return len(self.training_samplers)

    def create_sample(self, index: int, rng: np.random.Generator) -> TrainingBatch:
        return self.training_samplers[index].create_sample(rng, self.experiment_config.training.condition_dropout)

    def fill_caches(self) -> None:
        for sampler in self.training_samplers:
            sampler.fill_caches()

    def validate_model(self, model: ODPG) -> tuple[RelightingMetrics, None]:
        rng = np.random.default_rng(0)
        device = model.device
        samples = (
            collate_batch([sampler.create_sample(rng, condition_dropout=0)], device)
            for sampler in self.validation_samplers * _VALIDATION_SAMPLES_PER_EXAMPLE
        )
        return compute_relighting_metrics(model, samples), None


@dataclass(frozen=True)
class TripletData:
    """`TrainingData` of triplets, for a model that generates images."""

    experiment_config: ExperimentConfig
    training_triplets: TripletDataset
    validation_triplets: TripletDataset

    def __len__(self) -> int:
        return len(self.training_triplets)

    def create_sample(self, index: int, rng: np.random.Generator) -> TrainingBatch:
        config = self.experiment_config
        triplet = self.training_triplets[index]
        return create_training_sample(
            triplet, config.model, rng, config.training.condition_dropout, config.training.reconstruction
        )

    def fill_caches(self) -> None:
        """Do nothing: keypoints and drafts are cached on disk, and the images do not fit in memory."""

    def validate_model(self, model: ODPG) -> tuple[SimilarityMetrics, np.ndarray]:
        indices = select_evenly_spaced_indices(len(self.validation_triplets), _VALIDATION_TRIPLET_COUNT)
        triplets = [self.validation_triplets[index] for index in indices]
        generated_images = [image for _, image in iterate_generated_images(model, triplets, model.config.diffusion)]
        metrics = compute_similarity_metrics(generated_images, [triplet.target.image for triplet in triplets])
        return metrics, build_image_grid(triplets, [generated_images], model.config)


def open_training_data(config: ExperimentConfig, config_path: Path, progress: ProgressCallback) -> TrainingData:
    """Open both splits of `config.data` in `config.layout`. `config_path` is used only in error messages."""
    if config.layout != "prepared":
        training_triplets, validation_triplets = (
            open_triplet_dataset(config.layout, config.data, split, config.model, progress)
            for split in (TRAIN_SPLIT, TEST_SPLIT)
        )
        return TripletData(config, training_triplets, validation_triplets)
    if config.data is None:
        raise InputError(f"{config_path}: data is missing; add it, or pass --data")
    training_samplers, validation_samplers = (
        [ExampleSampler(path, config.model) for path in list_validated_examples(config.data, split)]
        for split in (TRAIN_SPLIT, VALIDATION_SPLIT)
    )
    return RelightingData(config, training_samplers, validation_samplers)
