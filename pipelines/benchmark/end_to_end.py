"""End-to-end benchmarks of the `preview`, `render` and `poses` commands."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import odpg_video
from odpg_video.media.clips import open_clip
from odpg_video.media.frame_writer import write_frames
from odpg_video.motion.tracking.blazepose import BlazePose
from odpg_video.utils import cache
from pipelines.benchmark.harness import (
    PERSON_PATH,
    SHIRT_PATH,
    ResourceUsage,
    create_uncached_clip,
    print_table_header,
    print_table_row,
    run_command,
    time_call,
)

SHORT_CLIP_FRAMES = 12
TURNTABLE_FRAMES = 480
TURNTABLE_HEIGHT_PIXELS = 512
TURNTABLE_DURATION_SECONDS = 4


def benchmark_end_to_end(directory: Path, heights: Sequence[int], frame_count: int) -> None:
    """Print a table of start-up time, frame rate and peak memory for each command.

    The time per frame comes from the difference between clips of `frame_count` and of `SHORT_CLIP_FRAMES` frames.
    The rest of the short clip's time is start-up.
    """
    output_path = directory / "film.mp4"
    print_table_header(
        "Command",
        "Height",
        "New photos, s",
        "Start-up, s",
        "Frames/s",
        "Floor, frames/s",
        "Library, frames/s",
        "Peak, MB",
    )
    for height in heights:
        for subcommand in ("preview", "render"):
            run_subcommand = partial(_run_video_command, subcommand, output_path, height)
            time_library_call = partial(_time_library_render, output_path, height, subcommand == "render")
            cache.evict_entries(0)
            cold_usage, short_usage, long_usage = (
                run_subcommand(create_uncached_clip(directory, count))
                for count in (SHORT_CLIP_FRAMES, SHORT_CLIP_FRAMES, frame_count)
            )
            frame_seconds = _compute_seconds_per_frame(short_usage.seconds, long_usage.seconds, frame_count)
            baseline_seconds = measure_baseline_frame_seconds(directory, frame_count)
            _, *library_seconds = (  # The first call is a warm-up.
                time_library_call(create_uncached_clip(directory, count))
                for count in (1, SHORT_CLIP_FRAMES, frame_count)
            )
            startup_seconds = (usage.seconds - SHORT_CLIP_FRAMES * frame_seconds for usage in (cold_usage, short_usage))
            print_table_row(
                f"`{subcommand}`",
                height,
                *startup_seconds,
                1 / frame_seconds,
                1 / baseline_seconds,
                1 / _compute_seconds_per_frame(*library_seconds, frame_count),
                f"{cold_usage.peak_megabytes:.0f} new, {long_usage.peak_megabytes:.0f} cached",
            )

    def benchmark_command(
        name: str, height: object, measure_usage: Callable[[int], ResourceUsage], long_frame_count: int
    ) -> None:
        _, short_usage, long_usage = map(measure_usage, (SHORT_CLIP_FRAMES, SHORT_CLIP_FRAMES, long_frame_count))
        frame_seconds = _compute_seconds_per_frame(short_usage.seconds, long_usage.seconds, long_frame_count)
        baseline_seconds = measure_baseline_frame_seconds(directory, frame_count)
        print_table_row(
            name,
            height,
            "",
            short_usage.seconds - SHORT_CLIP_FRAMES * frame_seconds,
            1 / frame_seconds,
            1 / baseline_seconds,
            "",
            f"{long_usage.peak_megabytes:.0f}",
        )

    run_turntable = partial(_run_turntable_preview, output_path)
    benchmark_command("`preview … turntable`", TURNTABLE_HEIGHT_PIXELS, run_turntable, TURNTABLE_FRAMES)
    run_poses = partial(run_command, "poses", "-o", directory / "poses.json", "--overwrite")
    benchmark_command("`poses`", "", lambda count: run_poses(create_uncached_clip(directory, count)), frame_count)


def measure_baseline_frame_seconds(directory: Path, frame_count: int) -> float:
    """Return the seconds per frame to decode, track and re-encode a clip sequentially."""
    clip = open_clip(create_uncached_clip(directory, frame_count))
    tracker = BlazePose()
    tracker.detect_landmarks(next(clip.decode_frames()).image)

    def run_baseline() -> None:
        frames = list(clip.decode_frames())
        for frame in frames:
            tracker.track_landmarks(frame.image)
        write_frames(directory / "floor.mp4", frames, overwrite=True)

    return time_call(run_baseline)[0] / frame_count


def _compute_seconds_per_frame(short_seconds: float, long_seconds: float, long_frame_count: int) -> float:
    return (long_seconds - short_seconds) / (long_frame_count - SHORT_CLIP_FRAMES)


def _run_video_command(
    subcommand: str, output_path: Path, height: int, motion: object, *options: object
) -> ResourceUsage:
    return run_command(
        subcommand, PERSON_PATH, SHIRT_PATH, motion, "-o", output_path, "--overwrite", "--size", height, *options
    )


def _run_turntable_preview(output_path: Path, frame_count: int) -> ResourceUsage:
    options = "--end", TURNTABLE_DURATION_SECONDS, "--fps", frame_count // TURNTABLE_DURATION_SECONDS
    return _run_video_command("preview", output_path, TURNTABLE_HEIGHT_PIXELS, "turntable", *options)


def _time_library_render(output_path: Path, height: int, diffuse: bool, clip_path: Path) -> float:
    settings = odpg_video.Settings(size=height)
    return time_call(
        lambda: odpg_video.render(
            PERSON_PATH, SHIRT_PATH, clip_path, output_path, settings, diffuse=diffuse, overwrite=True
        )
    )[0]
