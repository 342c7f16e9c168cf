"""The `lookbook` command."""

import sys
from pathlib import Path
from typing import Any

import click

from odpg_video.cli.options import model_options, render_options
from odpg_video.cli.terminal import PATH_TYPE, open_progress_bar, print_message

MAX_LISTED_FAILURES = 20


@click.command(short_help="Render a catalogue of looks, with a web page.")
@click.argument("catalogue", type=PATH_TYPE)
@click.option(
    "-o",
    "--output",
    type=PATH_TYPE,
    metavar="DIRECTORY",
    required=True,
    help="The lookbook; an existing one is updated.",
)
@click.option("--preview", is_flag=True, help="Make drafts only, without the diffusion model.")
@click.option("--format", "file_format", metavar="mp4|webm|gif|webp", help="The video format. [default: mp4]")
@click.option("--title", metavar="TEXT", help="The page's heading. [default: CATALOGUE's name]")
@click.option("--show-sources", is_flag=True, help="Also publish each person's photo on the page.")
@click.option("--workers", type=int, metavar="N", help="Looks in parallel. [default: from the cores and memory]")
@click.option("--ray", metavar="ADDRESS", help="Send the photos and the work to this Ray cluster.")
@render_options
@model_options
def lookbook(
    catalogue: Path,
    output: Path,
    preview: bool,
    file_format: str | None,
    title: str | None,
    show_sources: bool,
    workers: int | None,
    ray: str | None,
    **options: Any,
) -> None:
    """Render every look in CATALOGUE, and a web page of them.

    CATALOGUE is a CSV file with the columns person, garment and motion, or a directory that holds people/, garments/
    and motions/, for every combination. Render's options apply to all looks; a column of the same name overrides them.
    """
    from odpg_video.lookbook.builder import make_lookbook
    from odpg_video.settings import Settings

    with open_progress_bar(unit="look") as progress:
        result = make_lookbook(
            catalogue,
            output,
            Settings.load(**options),
            diffuse=not preview,
            file_format=file_format,
            title=title,
            show_sources=show_sources,
            workers=workers,
            ray=ray,
            progress=progress,
            notify=print_message,
        )
    click.echo(f"{result.page}: {len(result.made)} made, {len(result.kept)} up to date, {len(result.failed)} failed")
    if result.failed:
        names = [failure.display_name for failure in result.failed]
        overflow = f" and {len(names) - MAX_LISTED_FAILURES} more" if names[MAX_LISTED_FAILURES:] else ""
        listed = ", ".join(names[:MAX_LISTED_FAILURES]) + overflow
        print_message(f"failed: {listed}; fix the causes above, and rerun")
        sys.exit(1)
