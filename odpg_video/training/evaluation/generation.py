"""Image generation from triplets, and a grid that compares the results with the inputs."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched

import numpy as np
import torch

from odpg_video.imaging.tensors import resize_bicubic, to_uint8_images
from odpg_video.model.config import DiffusionConfig, ModelConfig
from odpg_video.model.odpg import ODPG
from odpg_video.model.sampling import sample_initial_noise, sample_outputs
from odpg_video.motion.skeleton.coco_keypoints import draw_skeleton
from odpg_video.refinement.batching import collate_batch
from odpg_video.refinement.devices import choose_batch_size
from odpg_video.refinement.odpg.image_output import prepare_reference_input
from odpg_video.training.triplets import Triplet

MAX_TILE_SIDE_PIXELS = 256


@torch.inference_mode()
def generate_image_batch(
    model: ODPG, triplets: Sequence[Triplet], diffusion_config: DiffusionConfig, seeds: Sequence[int]
) -> np.ndarray:
    """Return (B, height, width, 3) uint8: each source person in the garment and the target pose, one seed each."""
    config = model.config
    device = model.device
    person_inputs = collate_batch(
        [prepare_reference_input(triplet.build_person_image(config), config) for triplet in triplets], device
    )
    garment_inputs = collate_batch([prepare_reference_input(triplet.garment, config) for triplet in triplets], device)
    reference_conditioning = model.encode_references(person_inputs, garment_inputs)
    frame_conditioning = collate_batch(
        [triplet.target.build_frame_conditioning(config) for triplet in triplets], device
    )
    noise = collate_batch([sample_initial_noise(config, seed) for seed in seeds], device)
    return to_uint8_images(sample_outputs(model, reference_conditioning, frame_conditioning, noise, diffusion_config))


def iterate_generated_images(
    model: ODPG, triplets: Iterable[Triplet], diffusion_config: DiffusionConfig, first_seed: int = 0
) -> Iterator[tuple[Triplet, np.ndarray]]:
    """Yield each triplet with its generated image, resized to the target image. Seeds count up from `first_seed`."""
    for batch in batched(enumerate(triplets, first_seed), choose_batch_size(model.device), strict=False):
        seeds, batch_triplets = zip(*batch, strict=True)
        images = generate_image_batch(model, batch_triplets, diffusion_config, seeds)
        for triplet, image in zip(batch_triplets, images, strict=True):
            yield triplet, resize_bicubic(image, triplet.target.image.shape[1::-1])


def build_image_grid(
    triplets: Sequence[Triplet], result_rows: Sequence[Sequence[np.ndarray]], config: ModelConfig
) -> np.ndarray:
    """Return (H, W, 3) uint8 with a column per triplet. Rows: person, garment, pose, target, then `result_rows`."""
    tile_height = min(config.height, MAX_TILE_SIDE_PIXELS)
    tile_size = round(tile_height * config.aspect_ratio), tile_height
    rows = [
        [triplet.build_person_image(config) for triplet in triplets],
        [triplet.garment for triplet in triplets],
        [draw_skeleton(triplet.target.keypoints * (*tile_size, 1), tile_size) for triplet in triplets],
        [triplet.target.image for triplet in triplets],
        *result_rows,
    ]
    return np.vstack([np.hstack([resize_bicubic(image, tile_size) for image in row]) for row in rows])
