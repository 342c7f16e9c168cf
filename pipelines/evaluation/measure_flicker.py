"""Measure the flow-warp error of `render` relative to `preview`, for one person and garment in each of CLIPS."""

from pathlib import Path

import click

from odpg_video import Settings, film
from odpg_video.training.evaluation.flicker import compute_flow_warp_error

EXISTING_FILE_TYPE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(help=__doc__)
@click.argument("person", type=EXISTING_FILE_TYPE)
@click.argument("garment", type=EXISTING_FILE_TYPE)
@click.argument("clips", type=EXISTING_FILE_TYPE, nargs=-1, required=True)
@click.option("--seconds", default=1.5, show_default=True, help="Duration to use, from the start of each clip.")
def main(person: Path, garment: Path, clips: tuple[Path, ...], seconds: float) -> None:
    for clip in clips:
        draft_images, refined_images = (
            [frame.image for frame in film(person, garment, clip, Settings(end=seconds), diffuse=diffuse).frames]
            for diffuse in (False, True)
        )
        # Both errors use the drafts' optical flow, so that only the refinement differs.
        draft_error, refined_error = (
            compute_flow_warp_error(zip(images, draft_images, strict=True)) for images in (draft_images, refined_images)
        )
        result = f"{refined_error / draft_error:.3f}" if draft_error and refined_error else "no motion"
        click.echo(f"{clip.name}: {result}")


if __name__ == "__main__":
    main()
