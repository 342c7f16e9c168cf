"""The tensors of one training batch, and condition dropout."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from odpg_video.model.conditions import FrameConditioning, ReferenceInput
from odpg_video.model.sampling import FULLY_CONDITIONED_BRANCH, PARTIAL_BRANCHES


class TrainingBatch(NamedTuple):
    """B frames. With fewer than B reference pairs, each pair conditions an equal number of consecutive frames."""

    person: ReferenceInput
    garment: ReferenceInput
    frame_conditioning: FrameConditioning
    condition_mask: Tensor  # (B, 3) bool: whether the pose, the person and the garment are kept
    target: Tensor  # (B, C, height, width), the noise-free output
    loss_weight: Tensor  # (B, 1, height, width) or (B, 1, 1, 1), multiplies each pixel's squared error


def sample_condition_mask(rng: np.random.Generator, dropout_probability: float) -> tuple[bool, bool, bool]:
    """Return one row of `condition_mask`: a partial guidance branch with `dropout_probability`, else all conditions."""
    if rng.random() < dropout_probability:
        return PARTIAL_BRANCHES[rng.integers(len(PARTIAL_BRANCHES))]
    return FULLY_CONDITIONED_BRANCH
