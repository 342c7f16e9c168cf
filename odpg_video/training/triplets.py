"""The paper's training samples: one person in two poses, and the garment."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch

from odpg_video.imaging.tensors import to_image_tensor
from odpg_video.model.conditions import FrameConditioning
from odpg_video.model.config import ModelConfig
from odpg_video.refinement.batching import collate_batch
from odpg_video.refinement.odpg.image_output import mask_upper_body, prepare_reference_input
from odpg_video.refinement.pose_map import build_pose_conditioning
from odpg_video.training.batch import TrainingBatch, sample_condition_mask

_MIRROR_PROBABILITY = 0.5


@dataclass(frozen=True)
class PersonView:
    """An image of a person in one pose."""

    image: np.ndarray  # (H, W, 3) uint8 RGB
    keypoints: np.ndarray  # (18, 3) in OpenPose order: x and y as fractions of the image size, and confidence
    draft_conditioning: FrameConditioning | None = None  # the avatar in this pose, if the model has draft channels

    def build_frame_conditioning(self, config: ModelConfig) -> FrameConditioning:
        """Return the pose map of `keypoints`, with the maps of `draft_conditioning` if it is set."""
        pose_conditioning = build_pose_conditioning(self.keypoints, config)
        if self.draft_conditioning:
            return self.draft_conditioning._replace(pose_map=pose_conditioning.pose_map)
        return pose_conditioning


class Triplet(NamedTuple):
    """Two views of a person, and the image of a garment."""

    source: PersonView
    target: PersonView
    garment: np.ndarray  # (H, W, 3) uint8 RGB
    # The source in a different garment, which replaces `source.image` as conditioning. Synthetic data only.
    swapped_source_image: np.ndarray | None = None

    def build_person_image(self, config: ModelConfig) -> np.ndarray:
        """Return the (H, W, 3) uint8 person image that conditions the model."""
        image = self.source.image if self.swapped_source_image is None else self.swapped_source_image
        return mask_upper_body(image, self.source.keypoints) if config.appearance.grey_mask else image


class TripletDataset(Protocol):
    """An indexable collection of triplets."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Triplet: ...


def select_evenly_spaced_indices(length: int, max_count: int) -> list[int]:
    """Return up to `max_count` evenly spaced indices below `length`. Adjacent triplets often show the same person."""
    count = min(max_count, length)
    return [index * length // count for index in range(count)]


def create_training_sample(
    triplet: Triplet,
    config: ModelConfig,
    rng: np.random.Generator,
    condition_dropout: float,
    include_reconstruction: bool,
) -> TrainingBatch:
    """Return one reference pair with the target frame and, if `include_reconstruction`, the source frame.

    Condition dropout is sampled independently for each frame.
    """
    views = [triplet.target, triplet.source] if include_reconstruction else [triplet.target]
    person_image = triplet.build_person_image(config)
    # A draft's source coordinates refer to the unmirrored image.
    if rng.random() < _MIRROR_PROBABILITY and not config.draft_channels:
        person_image = np.fliplr(person_image)
    return TrainingBatch(
        person=prepare_reference_input(person_image, config),
        garment=prepare_reference_input(triplet.garment, config),
        frame_conditioning=collate_batch(
            [view.build_frame_conditioning(config) for view in views], torch.device("cpu")
        ),
        condition_mask=torch.tensor([sample_condition_mask(rng, condition_dropout) for _ in views]),
        target=torch.cat([to_image_tensor(view.image, (config.width, config.height)) for view in views]),
        loss_weight=torch.ones(len(views), 1, 1, 1),
    )
