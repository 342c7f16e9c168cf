"""Deterministic batches, prefetched in worker processes so that a GPU does not idle."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from accelerate.utils import send_to_device
from torch.utils.data import DataLoader, Dataset

from odpg_video.refinement.batching import collate_batch
from odpg_video.training.batch import TrainingBatch
from odpg_video.training.config import TrainingConfig
from odpg_video.training.data_sources import TrainingData


@dataclass(frozen=True)
class SeededBatchDataset(Dataset[tuple[TrainingBatch, int]]):
    """(batch, noise seed) pairs that depend on the batch index and `process_index`, but not on the loader worker."""

    data: TrainingData
    training_config: TrainingConfig
    process_index: int

    def __getitem__(self, batch_index: int) -> tuple[TrainingBatch, int]:
        rng = np.random.default_rng([self.training_config.seed, batch_index, self.process_index])
        sample_indices = rng.integers(len(self.data), size=self.training_config.batch_size)
        samples = [self.data.create_sample(int(index), rng) for index in sample_indices]
        return collate_batch(samples, torch.device("cpu")), int(rng.integers(2**63))


def iterate_batches(
    dataset: SeededBatchDataset, completed_step_count: int, device: torch.device, worker_count: int
) -> Iterator[tuple[TrainingBatch, int]]:
    """Yield the (batch on `device`, noise seed) pairs of all steps after the first `completed_step_count`."""
    config = dataset.training_config
    batch_indices = range(completed_step_count * config.accumulation, config.steps * config.accumulation)
    # Forked workers share the parent's in-memory caches.
    start_method = "fork" if worker_count and sys.platform == "linux" else None
    loader = DataLoader(
        dataset,
        batch_size=None,
        sampler=batch_indices,
        num_workers=worker_count,
        multiprocessing_context=start_method,
        pin_memory=device.type == "cuda",
    )
    if worker_count:
        dataset.data.fill_caches()  # once, instead of in each worker
    previous_thread_count = cv2.getNumThreads()
    cv2.setNumThreads(0)  # OpenCV's thread pool deadlocks in a forked worker.
    try:
        for batch, seed in loader:
            yield send_to_device(batch, device, non_blocking=device.type == "cuda"), seed
    finally:
        cv2.setNumThreads(previous_thread_count)
