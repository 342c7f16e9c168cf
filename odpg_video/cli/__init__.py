"""The command line. Each command makes one library call, and imports lazily so that --help is fast."""

import atexit
import gc
import os
import sys
from pathlib import Path
from threading import Event
from typing import Any

import click

from odpg_video.cli import training
from odpg_video.cli.lookbook import lookbook
from odpg_video.cli.options import (
    cloth_type_option,
    garment_type_option,
    input_arguments,
    model_options,
    motion_options,
    output_options,
    render_options,
)
from odpg_video.cli.terminal import PATH_TYPE, open_progress_bar, print_message
from odpg_video.errors import CatalogueError, OdpgError
from odpg_video.utils import signals
from odpg_video.utils.memory import is_out_of_memory

EXIT_INTERRUPTED = 130
MAX_NAME_PART_LENGTH = 24  # characters of each input name in the default output name
# Imports allocate about a million long-lived objects, which each collection would traverse.
GC_THRESHOLDS = (100_000, 100)


@click.group(
    commands=[lookbook, *training.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="odpg-video")
def cli() -> None:
    """Make a video of a person, in a garment, doing a dance.

    \b
    odpg-video render person.jpg shirt.jpg dance.mp4
    """


@cli.command()
@input_arguments
@render_options
@model_options
def render(**options: Any) -> None:
    """Render PERSON, wearing GARMENT, doing MOTION.

    PERSON is a photo. GARMENT is a product photo, its JSON from inspect, or "none" to keep their outfit. MOTION is a
    video, a GIF, a photo, OpenPose JSON, or one of turntable, catwalk and sway. OUT is .mp4, .mov, .webm, .gif, .webp,
    or .png or .jpg for a still.
    """
    _run_render(diffuse=True, **options)


@cli.command(short_help="Like render, but quicker: the draft alone.")
@input_arguments
@render_options
def preview(**options: Any) -> None:
    """Like render, but quicker: the draft, without the diffusion model."""
    _run_render(diffuse=False, **options)


@cli.command()
@click.argument("motion", type=PATH_TYPE)
@output_options
@motion_options
def poses(motion: Path, output: Path | None, overwrite: bool, **options: Any) -> None:
    """Save MOTION as OpenPose JSON, or as a skeleton video.

    OUT is .json, which works as MOTION later, or any of render's formats.
    """
    from odpg_video.settings import Settings
    from odpg_video.tryon import pipeline

    output = output or Path(f"{motion.stem}-poses.json")
    with open_progress_bar() as progress:
        pipeline.poses(
            motion, output, Settings.load(**options), overwrite=overwrite, progress=progress, notify=print_message
        )
    click.echo(output)


@cli.command("inspect", short_help="Show what is detected in a garment photo, to correct it.")
@click.argument("photo", type=PATH_TYPE)
@output_options
@garment_type_option
@cloth_type_option
def inspect_photo(photo: Path, output: Path | None, overwrite: bool, **options: Any) -> None:
    """Write a picture of what is detected in the garment PHOTO, and the same as JSON.

    Edit the JSON, and give it in place of the photo: as GARMENT, --with or --back, in a catalogue, or to this command,
    to see the corrections. OUT is .png, .jpg or .json; the other file gets the same name.
    """
    from odpg_video.settings import Settings
    from odpg_video.tryon.inspection import inspect_garment

    output = output or (photo if photo.suffix.lower() == ".json" else Path(f"{photo.stem}-inspection.png"))
    for path in inspect_garment(photo, output, Settings.load(**options), overwrite=overwrite, notify=print_message):
        click.echo(path)


@cli.command("cache", short_help="Show or clear the cache.")
@click.option("--clear", is_flag=True, help="Delete every entry.")
def show_cache(clear: bool) -> None:
    """Show or clear the cached avatars and tracks.

    ODPG_VIDEO_CACHE sets the directory, and ODPG_VIDEO_CACHE_MB its limit; 0 disables the cache.
    """
    from odpg_video.utils import cache

    cache.delete_expired_entries()
    if clear:
        cache.evict_entries(0)
    used_bytes = sum(cache.list_entries().values())
    click.echo(f"{cache.get_cache_directory()}: {used_bytes / 10**6:.0f} of {cache.get_size_limit() // 10**6} MB")


def _run_render(
    person: Path, garment: str, motion: Path, output: Path | None, overwrite: bool, diffuse: bool, **options: Any
) -> None:
    from odpg_video.settings import Settings
    from odpg_video.tryon import pipeline

    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # Idle OpenMP threads would spin on the tracker's core.
    settings = Settings.load(**options)
    garment_path = None if garment.lower() == "none" else Path(garment)
    if output is None:
        name_parts = [path.stem[:MAX_NAME_PART_LENGTH] for path in (person, garment_path, motion) if path] + (
            [] if diffuse else ["preview"]
        )
        output = Path("-".join(name_parts) + settings.get_default_suffix(motion))
    with open_progress_bar() as progress:
        pipeline.render(
            person,
            garment_path,
            motion,
            output,
            settings,
            diffuse=diffuse,
            overwrite=overwrite,
            progress=progress,
            notify=print_message,
        )
    click.echo(output)


def main() -> None:
    gc.set_threshold(*GC_THRESHOLDS)
    succeeded = Event()
    atexit.register(_exit_without_teardown, succeeded)  # Registered first, so it runs after all other handlers.
    try:
        with signals.handle_interrupts():
            cli(standalone_mode=False)
        succeeded.set()
    except signals.Interrupted:
        _exit_with_error("interrupted; no partial file was left", EXIT_INTERRUPTED)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "odpg-video"
        _exit_with_error(f"{error.format_message()} See '{command} --help'.", error.exit_code)
    except CatalogueError as error:
        for problem in error.problems:
            print_message(problem)
        sys.exit(1)
    except OdpgError as error:
        _exit_with_error(str(error))
    except Exception as error:
        if is_out_of_memory(error):
            _exit_with_error("out of memory; close other programs, raise any memory limit, or choose a smaller --size")
        if not isinstance(error, OSError):
            raise
        # The error is from a library's own cache or temporary file.
        _exit_with_error(f"{error}; check the free space and the permissions of the home and temporary directories")


def _exit_without_teardown(succeeded: Event) -> None:
    """Skip interpreter finalization after a success, because unloading PyTorch takes seconds."""
    if succeeded.is_set():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)


def _exit_with_error(message: str, status: int = 1) -> None:
    print_message(message)
    sys.exit(status)
