"""Prepare the examples that `odpg-video train configs/compact.yaml` reads, from full-body images of people.

Each person's avatar is rendered in several poses, and the teacher renderer computes its target lighting. Images whose
names end in 0 form the validation split. A repeated run skips the images whose examples are complete.
"""

import time
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
from tqdm import tqdm

from odpg_video.avatar.assembly.builder import build_body_model, build_dressed_avatar
from odpg_video.avatar.garments.garment_image import read_garment
from odpg_video.avatar.rendering.cloth_animation import simulate_resting_cloth
from odpg_video.avatar.rendering.renderer import AvatarRenderer
from odpg_video.errors import InputError, OdpgError
from odpg_video.media.images import composite_over_white, load_image
from odpg_video.motion.retargeting.framing import ViewBox
from odpg_video.motion.retargeting.pose_transfer import retarget_track
from odpg_video.motion.skeleton.pose import Bone, Pose
from odpg_video.motion.skeleton.vector_math import DOWN, axis_angle_to_matrix
from odpg_video.motion.tracking.person_detection import detect_person
from odpg_video.training.prepared_examples import (
    TRAIN_SPLIT,
    VALIDATION_SPLIT,
    PreparedExample,
    encode_jpeg,
    save_example,
)
from pipelines.training.segmentation.trainer import is_validation_file
from pipelines.training.teacher.mocap import MocapSampler
from pipelines.training.teacher.studio_lighting import compute_studio_light_map

EXAMPLE_SIZE = 384, 512  # width and height in pixels
MAX_SIDE_PIXELS = 512
POSES_PER_PERSON = 8
ORIGINAL_OUTFIT_PROBABILITY = 0.25

# The first examples of a person, or all without --motion, use the pose of the person image with a random yaw.
ORIGINAL_POSE_COUNT = 2
INITIAL_YAW_STD_RADIANS = 0.2
YAW_STD_INCREMENT_RADIANS = 0.4  # per pose index

VIEW_HEIGHT_RANGE_METERS = 0.75, 2.0  # from a close-up to a full body
# Minimum, mode and maximum of the y offset of the view center from the pelvis, as fractions of the cropped-off height.
# Close-ups favor the upper body, as half-body images do.
VIEW_OFFSET_FRACTIONS = -0.4, -0.25, 0.35

EXISTING_DIRECTORY = click.Path(exists=True, file_okay=False, path_type=Path)


def generate_examples(
    person_path: Path, garment_paths: list[Path], mocap_sampler: MocapSampler | None
) -> Iterator[PreparedExample]:
    rng = np.random.default_rng(zlib.crc32(person_path.name.encode()))
    person_image = composite_over_white(load_image(person_path, MAX_SIDE_PIXELS))
    detection = detect_person(person_image, str(person_path))
    if not detection.is_full_body:
        raise InputError(f"{person_path}: does not show a person from head to ankles")
    garments = []
    if garment_paths and rng.random() > ORIGINAL_OUTFIT_PROBABILITY:
        garment_path = garment_paths[rng.integers(len(garment_paths))]
        garments.append(read_garment(load_image(garment_path, MAX_SIDE_PIXELS), str(garment_path)))
    avatar = build_dressed_avatar(build_body_model(person_image, detection), garments)
    person_jpeg = encode_jpeg(person_image)
    garment_jpeg = encode_jpeg(garments[0].image) if garments else b""
    for index in range(POSES_PER_PERSON):
        if mocap_sampler and index >= ORIGINAL_POSE_COUNT:
            pose = retarget_track(mocap_sampler.sample_track(rng), detection).poses[0]
        else:
            yaw_radians = rng.normal(0, INITIAL_YAW_STD_RADIANS + YAW_STD_INCREMENT_RADIANS * index)
            pose = _rotate_pose_yaw(detection.pose, yaw_radians)
        pose = simulate_resting_cloth(avatar, pose)
        view_box = _sample_view_box(pose, avatar.rig.pixels_per_meter * pose.scale, rng)
        renderer = AvatarRenderer(avatar, view_box, EXAMPLE_SIZE, np.zeros((*EXAMPLE_SIZE[::-1], 3), np.uint8))
        draft = renderer.render_draft(pose, include_shadow=False)
        target_light = compute_studio_light_map(renderer, pose, draft)
        yield PreparedExample(draft, renderer.project_pose(pose), target_light, person_jpeg, garment_jpeg)


def _rotate_pose_yaw(pose: Pose, yaw_radians: float) -> Pose:
    rotation = axis_angle_to_matrix(DOWN, np.array(yaw_radians))
    pelvis = pose.heads[Bone.PELVIS]
    heads, tails = ((joints - pelvis) @ rotation.T + pelvis for joints in (pose.heads, pose.tails))
    return replace(pose, heads=heads, tails=tails, rotations=rotation @ pose.rotations)


def _sample_view_box(pose: Pose, pixels_per_meter: float, rng: np.random.Generator) -> ViewBox:
    height_meters = np.exp(rng.uniform(*np.log(VIEW_HEIGHT_RANGE_METERS)))
    offset_y = pixels_per_meter * (VIEW_HEIGHT_RANGE_METERS[1] - height_meters) * rng.triangular(*VIEW_OFFSET_FRACTIONS)
    center = pose.heads[Bone.PELVIS, :2] + (0, offset_y)
    half_size = pixels_per_meter * height_meters / 2 * np.divide(EXAMPLE_SIZE, EXAMPLE_SIZE[1])
    return (*(center - half_size), *(center + half_size))


@click.command(help=__doc__)
@click.argument("person_directory", metavar="PHOTOS", type=EXISTING_DIRECTORY)
@click.option(
    "--garments",
    "garment_directory",
    type=EXISTING_DIRECTORY,
    help="Directory of garment images. [default: the outfit of each person image]",
)
@click.option(
    "--motion",
    "motion_path",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Motion capture, as .npz. [default: the pose of each person image, with a random yaw]",
)
@click.option(
    "-o", "--output", "output_directory", type=click.Path(file_okay=False, path_type=Path), default="prepared/compact"
)
@click.option(
    "--limit",
    "max_image_count",
    type=click.IntRange(1),
    default=1000,
    show_default=True,
    help="Maximum number of person images to read.",
)
@click.option("--minutes", type=click.FloatRange(0), default=float("inf"), help="Time limit in minutes.")
def main(
    person_directory: Path,
    garment_directory: Path | None,
    motion_path: Path | None,
    output_directory: Path,
    max_image_count: int,
    minutes: float,
) -> None:
    deadline = time.monotonic() + 60 * minutes
    mocap_sampler = MocapSampler(motion_path) if motion_path else None
    garment_paths = sorted(garment_directory.glob("[!.]*.*")) if garment_directory else []
    split_directories = [output_directory / split for split in (TRAIN_SPLIT, VALIDATION_SPLIT)]
    for directory in split_directories:
        directory.mkdir(parents=True, exist_ok=True)
    for person_path in tqdm(sorted(person_directory.glob("[!.]*.*"))[:max_image_count], unit="image"):
        is_validation = is_validation_file(person_path)
        split_directory = output_directory / (VALIDATION_SPLIT if is_validation else TRAIN_SPLIT)
        example_paths = [split_directory / f"{person_path.name}.{index}.npz" for index in range(POSES_PER_PERSON)]
        if time.monotonic() > deadline:
            break
        try:
            if not example_paths[-1].exists():
                split_garment_paths = [path for path in garment_paths if is_validation_file(path) == is_validation]
                examples = generate_examples(person_path, split_garment_paths, mocap_sampler)
                for example, example_path in zip(examples, example_paths, strict=True):
                    save_example(example, example_path)
        except InputError as error:
            tqdm.write(f"skipped {error}")
        except OdpgError as error:
            raise click.ClickException(str(error)) from error
    click.echo(", ".join(f"{len(list(directory.iterdir()))} in {directory}" for directory in split_directories))


if __name__ == "__main__":
    main()
