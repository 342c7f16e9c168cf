"""The `train` and `evaluate` commands."""

from pathlib import Path
from typing import Any

import click

from odpg_video.cli.terminal import PATH_TYPE, open_progress_bar, print_message

_LAYOUTS = ("deepfashion", "fashiontryon", "own", "synthetic")
_METRICS = ("ssim", "psnr", "lpips", "fid")
_MODEL_OPTIONS = ("layout", "data", "count", "swap", "steps", "guidance", "seed")


@click.command()
@click.argument("config", type=PATH_TYPE)
@click.option(
    "-o", "--output", type=PATH_TYPE, metavar="DIRECTORY", help="An existing run is resumed. [default: runs/NAME]"
)
@click.option("--data", type=PATH_TYPE, metavar="DIRECTORY", help="The data set. [default: CONFIG's]")
@click.option("--minutes", type=float, help="Save and stop after this long. [default: CONFIG's]")
@click.option("--steps", type=int, help="The length of the whole run. [default: CONFIG's]")
def train(**options: Any) -> None:
    """Train a model from the YAML file CONFIG."""
    from odpg_video.training.trainer import train as train_model

    with open_progress_bar(unit="step") as progress:
        result = train_model(
            **options,
            progress=lambda step, total: progress("Training", step, total),
            preparation_progress=progress,
            notify=print_message,
        )
    if result.validation_metrics:  # Only the main process has one, so only it prints.
        click.echo(f"{result.output_directory}: step {result.step} of {result.total_steps}")


@click.command(short_help="Score a trained model or a video.")
@click.argument("subject")
@click.option("-o", "--output", type=PATH_TYPE, metavar="DIRECTORY", help="For the report. [default: evaluations/NAME]")
@click.option("--overwrite", is_flag=True, help="Replace an existing report.")
@click.option(
    "--metric", "metrics", type=click.Choice(_METRICS), multiple=True, help="Repeat for several. [default: all]"
)
@click.option(
    "--reference", type=PATH_TYPE, metavar="VIDEO", help="For a video: the ground truth, with matching frames."
)
@click.option("--layout", type=click.Choice(_LAYOUTS), help="For a model: the kind of data set.")
@click.option("--data", type=PATH_TYPE, metavar="DIRECTORY", help="For a model: the data set.")
@click.option("--count", type=click.IntRange(1), help="For a model: score this many test triplets. [default: all]")
@click.option(
    "--swap", is_flag=True, default=None, help="For a model: ask for a garment that the person does not wear."
)
@click.option("--steps", type=int, help="For a model: DDIM steps. [default: the model's]")
@click.option("--guidance", metavar="P,A,G", help="For a model: weights of pose, appearance and garment.")
@click.option("--seed", type=int, help="For a model: of the noise. [default: 0]")
@click.option("--device", help="cpu, cuda, cuda:N or mps. [default: the fastest available]")
def evaluate(subject: str, output: Path | None, reference: Path | None, **options: Any) -> None:
    """Score SUBJECT, a trained model or a video: a table, JSON and an image grid."""
    arguments = {name: value for name, value in options.items() if value not in (None, ())}
    is_model = "layout" in arguments
    if is_model and reference:
        raise click.UsageError("--reference is for a video, and --layout for a model.")
    if not is_model and (Path(subject).is_dir() or arguments.keys() & _MODEL_OPTIONS):
        raise click.UsageError(f"To score a model, give --layout: {', '.join(_LAYOUTS)}.")

    from odpg_video.settings import Settings
    from odpg_video.training.evaluation.evaluate import evaluate_model, evaluate_video

    if render_options := {
        name: arguments[name] for name in ("guidance", "seed") if name in arguments
    }:  # Parse them as `render` does.
        settings = Settings.load(**render_options)
        arguments |= {name: getattr(settings, name) for name in render_options}
    output = output or Path("evaluations") / Path(subject).stem
    with open_progress_bar(unit="image") as progress:
        if is_model:
            report = evaluate_model(subject, output, **arguments, progress=progress, notify=print_message)
        else:
            report = evaluate_video(
                Path(subject), output, reference=reference, **arguments, progress=progress, notify=print_message
            )
    click.echo(f"{report.format_table()}\n\n{output}")


COMMANDS = [train, evaluate]
