"""Triplets of synthetic people. For each person, two of the eight top colors are held out from training."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from odpg_video.training.datasets import synthetic_people
from odpg_video.training.datasets.synthetic_people import SyntheticPerson, SyntheticTop
from odpg_video.training.triplets import PersonView, Triplet

_TRAINING_CASE_COUNT = 10**9
_TEST_CASE_COUNT = 1000
_HELD_OUT_COLOR_MODULUS = 4  # One top color in 4 is held out for each person.


class SyntheticCase(NamedTuple):
    """The parameters from which one synthetic triplet is drawn."""

    person: SyntheticPerson
    source_top: SyntheticTop  # worn in the person image that conditions the model
    target_top: SyntheticTop  # shown in the garment image and worn in the target image
    source_pose: np.ndarray  # (11,) pose parameters
    target_pose: np.ndarray  # (11,) pose parameters

    def to_triplet(self) -> Triplet:
        """Draw the images. Both views wear `target_top`; a different `source_top` goes in `swapped_source_image`."""
        source, target = (
            PersonView(
                synthetic_people.draw_person(self.person, self.target_top, pose_parameters),
                synthetic_people.compute_keypoints(pose_parameters),
            )
            for pose_parameters in (self.source_pose, self.target_pose)
        )
        swapped_source_image = (
            None
            if self.source_top == self.target_top
            else synthetic_people.draw_person(self.person, self.source_top, self.source_pose)
        )
        return Triplet(source, target, synthetic_people.draw_top(self.target_top), swapped_source_image)


@dataclass(frozen=True)
class SyntheticTripletDataset:
    """A `TripletDataset` whose cases are generated deterministically from their index."""

    is_held_out: bool  # `target_top` has one of the person's held-out colors
    is_garment_swapped: bool  # `source_top` is sampled independently of `target_top`

    def __len__(self) -> int:
        return _TEST_CASE_COUNT if self.is_held_out else _TRAINING_CASE_COUNT

    def __getitem__(self, index: int) -> Triplet:
        return self.generate_case(index).to_triplet()

    def generate_case(self, index: int) -> SyntheticCase:
        """Sample the parameters of case `index`."""
        rng = np.random.default_rng([self.is_held_out, index])
        palettes = synthetic_people.SKIN_COLORS, synthetic_people.HAIR_COLORS, synthetic_people.TROUSERS_COLORS
        person = SyntheticPerson(*rng.integers([len(palette) for palette in palettes]).tolist())
        target_top = _sample_top(person, self.is_held_out, rng)
        swapped_top = _sample_top(person, False, rng)
        source_pose = synthetic_people.sample_pose_parameters(rng)
        target_pose = synthetic_people.sample_pose_parameters(rng)
        source_top = swapped_top if self.is_garment_swapped else target_top
        return SyntheticCase(person, source_top, target_top, source_pose, target_pose)


def _sample_top(person: SyntheticPerson, is_held_out: bool, rng: np.random.Generator) -> SyntheticTop:
    """Return a random top in one of the held-out colors of `person` or, unless `is_held_out`, a training color."""
    color_indices = [
        color_index
        for color_index in range(len(synthetic_people.TOP_COLORS))
        if ((sum(person) + color_index) % _HELD_OUT_COLOR_MODULUS == 0) == is_held_out
    ]
    return SyntheticTop(
        color_index=color_indices[rng.integers(len(color_indices))],
        has_long_sleeves=rng.random() < 0.5,
        has_stripes=rng.random() < 0.5,
    )
