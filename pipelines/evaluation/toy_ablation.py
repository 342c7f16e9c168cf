"""Train the toy model and its ablations, and write the tables and the image grid of docs/paper.md.

An interrupted training resumes from its checkpoint.
"""

from collections.abc import Sequence
from copy import copy
from fractions import Fraction
from itertools import batched
from pathlib import Path

import click
import numpy as np
import yaml
from PIL import Image, ImageDraw

from odpg_video.cli.terminal import open_progress_bar
from odpg_video.errors import OdpgError
from odpg_video.media.frame import Frame
from odpg_video.media.image_writer import write_image
from odpg_video.media.interpolation import render_strided_frames
from odpg_video.model.config import Guidance, ModelConfig
from odpg_video.model.odpg import ODPG
from odpg_video.refinement.odpg.serialization import load_model
from odpg_video.training.config import ExperimentConfig
from odpg_video.training.datasets.synthetic_triplets import SyntheticCase, SyntheticTripletDataset
from odpg_video.training.evaluation.flicker import compute_flow_warp_error
from odpg_video.training.evaluation.generation import build_image_grid, generate_image_batch
from odpg_video.training.evaluation.metrics import compute_similarity_metrics
from odpg_video.training.evaluation.report import format_markdown_table
from odpg_video.training.trainer import train
from odpg_video.utils.yaml_config import read_settings
from pipelines.evaluation.attribute_scores import score_attributes

# (person_scale, garment_scale) of the query bias, applied to the unmasked model after training.
BIAS_SCALES = {
    "person": (1, 0),
    "2 x person": (2, 0),
    "garment": (0, 1),
    "2 x garment": (0, 2),
    "person + garment": (1, 1),
}
UNGUIDED = Guidance()
REFERENCE_CODE_GUIDANCE = Guidance(pose=2, full=2)
GUIDANCE_VARIANTS = {
    "None": UNGUIDED,
    "The code's, at 2": REFERENCE_CODE_GUIDANCE,
    "Eq. 6 at 1,1,1": Guidance(pose=1, full=0, appearance=1, garment=1),
    "Eq. 6 at 1,1,2": Guidance(pose=1, full=0, appearance=1, garment=2),
    "Half none, half Eq. 6 at 1,1,2.5": Guidance(pose=1, full=0.5, appearance=0.5, garment=1.25),
}
SHUFFLED_FIELDS = {"pose": "target_pose", "person": "person", "garment": "target_top"}  # input: `SyntheticCase` field
SCORE_COLUMNS = ("Pose", "Person's colours", "Garment's colour", "Sleeves", "Stripes", "SSIM")
SAMPLING_STEP_COUNTS = (50, 10, 5, 1)  # The `paper` config uses 50.
FAST_STEP_COUNT = 10  # of the `paper` config at `--quality fast`
STRIDES = (1, 2, 3, 4)
CLIP_FRAME_COUNT = 24
GRID_COLUMN_COUNT = 12
GRID_LABEL_WIDTH_PIXELS = 140
BATCH_SIZE = 50


def override_appearance_config(config: ModelConfig, **overrides: object) -> ModelConfig:
    """Return a copy of `config` with `overrides` applied to `config.appearance`."""
    return config.model_copy(update={"appearance": config.appearance.model_copy(update=overrides)})


def train_variant(config: ExperimentConfig, has_gray_mask: bool, output_directory: Path) -> ODPG:
    """Train `config` with or without the gray mask into `output_directory`, and return the saved model."""
    model_config = override_appearance_config(config.model, grey_mask=has_gray_mask)
    variant_config = config.model_copy(update={"model": model_config})
    output_directory.mkdir(parents=True, exist_ok=True)
    config_path = output_directory / "recipe.yaml"
    config_path.write_text(yaml.safe_dump(variant_config.model_dump(mode="json")))
    with open_progress_bar("step") as progress:
        train(config_path, output_directory, progress=lambda step, total: progress(output_directory.name, step, total))
    return load_model(output_directory)


def generate_case_images(
    model: ODPG,
    cases: Sequence[SyntheticCase],
    seeds: Sequence[int],
    guidance: Guidance = UNGUIDED,
    step_count: int | None = None,
) -> np.ndarray:
    """Return (cases, height, width, 3) uint8 images, one seed each. `step_count` defaults to the model's."""
    default_config = model.config.diffusion
    diffusion_config = default_config.model_copy(
        update={"guidance": guidance, "steps": step_count or default_config.steps}
    )
    batches = zip(*(batched(values, BATCH_SIZE, strict=False) for values in (cases, seeds)), strict=True)
    return np.concatenate(
        [
            generate_image_batch(model, [case.to_triplet() for case in batch_cases], diffusion_config, batch_seeds)
            for batch_cases, batch_seeds in batches
        ]
    )


def compute_score_row(images: np.ndarray, cases: Sequence[SyntheticCase]) -> tuple[str, ...]:
    """Return the formatted values of `SCORE_COLUMNS`: the accuracy of each attribute, then the SSIM."""
    accuracies = np.mean([list(score_attributes(*pair).values()) for pair in zip(images, cases, strict=True)], axis=0)
    ssim = compute_similarity_metrics(list(images), [case.to_triplet().target.image for case in cases]).ssim
    return (*(f"{accuracy:.1%}" for accuracy in accuracies), f"{ssim:.3f}")


def shuffle_field(cases: Sequence[SyntheticCase], field_name: str) -> list[SyntheticCase]:
    """Return `cases`, each with the `field_name` value of the next case, cyclically."""
    next_cases = [*cases[1:], cases[0]]
    return [
        case._replace(**{field_name: getattr(next_case, field_name)})
        for case, next_case in zip(cases, next_cases, strict=True)
    ]


def scale_biases(model: ODPG, person_scale: float, garment_scale: float) -> ODPG:
    """Return a shallow copy of `model` with the given query bias scales."""
    scaled_model = copy(model)
    scaled_model.config = override_appearance_config(
        model.config, person_scale=person_scale, garment_scale=garment_scale
    )
    return scaled_model


def build_shuffle_table(model: ODPG, cases: Sequence[SyntheticCase], baseline_images: np.ndarray) -> str:
    """Return a table of scores with one input shuffled at a time. Images are scored against the unshuffled `cases`."""
    rows = [("As asked", *compute_score_row(baseline_images, cases))]
    for input_name, field_name in SHUFFLED_FIELDS.items():
        images = generate_case_images(model, shuffle_field(cases, field_name), range(len(cases)))
        rows.append((f"{input_name.capitalize()} shuffled", *compute_score_row(images, cases)))
    return format_markdown_table(("Inputs", *SCORE_COLUMNS), rows)


def build_guidance_table(model: ODPG, cases: Sequence[SyntheticCase]) -> str:
    """Return a table of scores for the unswapped top, and for the swapped top with each of `GUIDANCE_VARIANTS`."""
    seeds = range(len(cases))
    unswapped_cases = [case._replace(target_top=case.source_top) for case in cases]
    unswapped_images = generate_case_images(model, unswapped_cases, seeds)
    rows = [("Their own", "None", *compute_score_row(unswapped_images, unswapped_cases))]
    rows += [
        ("New", name, *compute_score_row(generate_case_images(model, cases, seeds, guidance), cases))
        for name, guidance in GUIDANCE_VARIANTS.items()
    ]
    return format_markdown_table(("Garment", "Guidance", *SCORE_COLUMNS), rows)


def interpolate_case_poses(case: SyntheticCase) -> list[SyntheticCase]:
    """Return `CLIP_FRAME_COUNT` cases whose target pose moves linearly from `source_pose` to `target_pose`."""
    poses = np.linspace(case.source_pose, case.target_pose, CLIP_FRAME_COUNT)
    return [case._replace(target_pose=pose) for pose in poses]


def build_steps_table(model: ODPG, cases: Sequence[SyntheticCase]) -> str:
    """Return a table of scores for each of `SAMPLING_STEP_COUNTS`."""
    seeds = range(len(cases))
    rows = []
    for step_count in SAMPLING_STEP_COUNTS:
        images = generate_case_images(model, cases, seeds, REFERENCE_CODE_GUIDANCE, step_count)
        rows.append((str(step_count), *compute_score_row(images, cases)))
    return format_markdown_table(("Steps", *SCORE_COLUMNS), rows)


def build_stride_table(model: ODPG, cases: Sequence[SyntheticCase]) -> str:
    """Return a table of scores for each of `STRIDES`. Skipped frames use optical flow, as there is no avatar."""
    case_clips = [interpolate_case_poses(case) for case in cases]
    image_clips = [
        generate_case_images(model, clip, [seed] * CLIP_FRAME_COUNT, REFERENCE_CODE_GUIDANCE, FAST_STEP_COUNT)
        for seed, clip in enumerate(case_clips)
    ]
    frame_clips = [
        [Frame(image, Fraction(index), Fraction(1)) for index, image in enumerate(clip)] for clip in image_clips
    ]
    rows = []
    for stride in STRIDES:
        interpolated_clips = (
            render_strided_frames(clip, stride, lambda keyframes: (frame.image for frame in keyframes))
            for clip in frame_clips
        )
        images = np.array([frame.image for clip in interpolated_clips for frame in clip])
        rows.append((str(stride), *compute_score_row(images, [case for clip in case_clips for case in clip])))
    return format_markdown_table(("Stride", *SCORE_COLUMNS), rows)


def build_flicker_table(model: ODPG, cases: Sequence[SyntheticCase]) -> str:
    """Return a table of flow-warp errors with shared and with per-frame noise, using the ground truth's flow."""
    errors_by_variant: dict[str, list[float | None]] = {"The true clip": [], "Shared noise": [], "Fresh noise": []}
    for case_index, case in enumerate(cases):
        frame_cases = interpolate_case_poses(case)
        target_images = [frame_case.to_triplet().target.image for frame_case in frame_cases]
        first_seed = case_index * CLIP_FRAME_COUNT
        shared_seeds = [first_seed] * CLIP_FRAME_COUNT
        per_frame_seeds = range(first_seed, first_seed + CLIP_FRAME_COUNT)
        generated_clips = (generate_case_images(model, frame_cases, seeds) for seeds in (shared_seeds, per_frame_seeds))
        for errors, images in zip(errors_by_variant.values(), (target_images, *generated_clips), strict=True):
            errors.append(compute_flow_warp_error(zip(images, target_images, strict=True)))
    rows = [
        (name, f"{1000 * np.mean(errors):.2f}", f"{1000 * np.std(errors):.2f}")
        for name, errors in errors_by_variant.items()
    ]
    return format_markdown_table(("Frames", "Flow-warp error × 1000", "Deviation between clips"), rows)


def add_row_labels(grid: np.ndarray, labels: Sequence[str]) -> Image.Image:
    """Return the (H, W, 3) uint8 `grid` with a white left margin that has one of `labels` per row."""
    image = Image.fromarray(np.pad(grid, ((0, 0), (GRID_LABEL_WIDTH_PIXELS, 0), (0, 0)), constant_values=255))
    for row_index, label in enumerate(labels):
        center_y = (row_index + 0.5) * len(grid) / len(labels)
        ImageDraw.Draw(image).text((4, center_y), label, "black", anchor="lm", font_size=12)
    return image


def run_ablation_study(config: ExperimentConfig, output_directory: Path, case_count: int, clip_count: int) -> str:
    """Train both variants, write grid.png to `output_directory`, and return the Markdown tables."""
    masked_model = train_variant(config, True, output_directory / "grey-mask")
    unmasked_model = train_variant(config, False, output_directory / "no-mask")
    dataset = SyntheticTripletDataset(is_held_out=True, is_garment_swapped=True)
    cases = [dataset.generate_case(index) for index in range(case_count)]
    bias_variants = {f"bias: {name}": scale_biases(unmasked_model, *scales) for name, scales in BIAS_SCALES.items()}
    images_by_variant = {
        name: generate_case_images(model, cases, range(case_count))
        for name, model in (bias_variants | {"grey mask": masked_model}).items()
    }

    grid_triplets = [case.to_triplet() for case in cases[:GRID_COLUMN_COUNT]]
    result_rows = [list(images[:GRID_COLUMN_COUNT]) for images in images_by_variant.values()]
    grid = build_image_grid(grid_triplets, result_rows, unmasked_model.config)
    row_labels = ["given person", "given garment", "given pose", "true picture", *images_by_variant]
    write_image(output_directory / "grid.png", np.asarray(add_row_labels(grid, row_labels)), overwrite=True)
    tables = [
        build_shuffle_table(masked_model, cases, images_by_variant["grey mask"]),
        build_guidance_table(unmasked_model, cases),
        format_markdown_table(
            ("Variant", *SCORE_COLUMNS),
            [(name, *compute_score_row(images, cases)) for name, images in images_by_variant.items()],
        ),
        build_flicker_table(masked_model, cases[:clip_count]),
        build_steps_table(unmasked_model, cases),
        build_stride_table(unmasked_model, cases[:clip_count]),
    ]
    return "\n\n".join(tables)


@click.command(help=__doc__)
@click.option("--config", type=click.Path(path_type=Path), default="configs/toy.yaml", show_default=True)
@click.option("-o", "--output", type=click.Path(file_okay=False, path_type=Path), default="runs/toy-study")
@click.option("--cases", "case_count", type=click.IntRange(2), default=200, show_default=True)
@click.option("--clips", "clip_count", type=click.IntRange(1), default=10, show_default=True)
def main(config: Path, output: Path, case_count: int, clip_count: int) -> None:
    try:
        tables = run_ablation_study(read_settings(config, ExperimentConfig), output, case_count, clip_count)
    except OdpgError as error:
        raise click.ClickException(str(error)) from error
    (output / "tables.md").write_text(tables + "\n", encoding="utf-8")
    click.echo(tables)


if __name__ == "__main__":
    main()
