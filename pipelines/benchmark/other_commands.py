"""Benchmarks of the `lookbook`, `train` and `evaluate` commands."""

import filecmp
import json
from pathlib import Path

from odpg_video.utils import cache
from pipelines.benchmark.harness import (
    DANCE_PATH,
    PERSON_PATH,
    REPOSITORY_ROOT,
    SHIRT_PATH,
    print_table_header,
    print_table_row,
    run_command,
)

TRAINING_STEPS = 20


def benchmark_other_commands(directory: Path) -> None:
    """Print the time and peak memory of each command, writing its outputs to `directory`."""
    print_table_header("Command", "Job", "Seconds", "Peak, MB")
    _benchmark_lookbook(directory)
    run_directory = directory / "toy"
    arguments_by_task = {
        f"{TRAINING_STEPS} steps of the toy": [
            "train",
            REPOSITORY_ROOT / "configs/toy.yaml",
            "-o",
            run_directory,
            "--steps",
            TRAINING_STEPS,
        ],
        "SSIM and PSNR of the sample dance": [
            *("evaluate", DANCE_PATH, "--reference", DANCE_PATH, "--metric", "ssim", "--metric", "psnr"),
            *("-o", directory / "report"),
        ],
    }
    for task, arguments in arguments_by_task.items():
        usage = run_command(*arguments)
        print_table_row(f"`{arguments[0]}`", task, usage.seconds, round(usage.peak_megabytes))


def _benchmark_lookbook(directory: Path) -> None:
    """Print the usage of `lookbook` and of its baseline, one `preview` per entry. Both start with an empty cache."""
    entries = [
        (PERSON_PATH, garment, motion) for garment in (SHIRT_PATH, "none") for motion in (DANCE_PATH, "sway", "catwalk")
    ]
    catalogue_path = directory / "looks.csv"
    output_directory = directory / "book"
    options = ["--size", 512, "--end", 2]
    catalogue_path.write_text(
        "person,garment,motion\n" + "".join('"{}","{}","{}"\n'.format(*entry) for entry in entries)
    )
    cache.evict_entries(0)
    lookbook_usage = run_command("lookbook", catalogue_path, "-o", output_directory, "--preview", *options)
    print_table_row(
        "`lookbook`",
        f"{len(entries)} previews of 2 s, 512 high",
        lookbook_usage.seconds,
        round(lookbook_usage.peak_megabytes),
    )
    cache.evict_entries(0)
    preview_paths = [directory / f"look{index}.mp4" for index in range(len(entries))]
    preview_usages = [
        run_command("preview", *entry, "-o", preview_path, *options)
        for entry, preview_path in zip(entries, preview_paths, strict=True)
    ]
    lookbook_paths = [
        output_directory / record["video"]
        for record in json.loads((output_directory / "manifest.json").read_bytes())["looks"]
    ]
    identical_count = sum(filecmp.cmp(*pair, shallow=False) for pair in zip(lookbook_paths, preview_paths, strict=True))
    seconds, megabytes = zip(*preview_usages, strict=True)
    print_table_row(
        "`preview`", f"The same, one by one; {identical_count} have the same bytes", sum(seconds), round(max(megabytes))
    )
