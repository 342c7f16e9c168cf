"""Drop frames from clips, interpolate them, and compare the PSNR with that of linear blending.

python -m pipelines.evaluation.measure_interpolation CLIP... [--stride N] [--seconds S] [--rife-model DIRECTORY]
"""

from collections.abc import Sequence
from pathlib import Path

import click
import cv2
import numpy as np
import psutil

from odpg_video.media.clips import open_clip
from odpg_video.media.frame import Frame
from odpg_video.media.interpolation import Interpolator, render_strided_frames
from odpg_video.media.optical_flow import NeighborFrames, interpolate_with_flow
from odpg_video.media.rife import RifeInterpolator


def blend_frames(
    start_image: np.ndarray, end_image: np.ndarray, fractions: Sequence[float], _: NeighborFrames
) -> list[np.ndarray]:
    """Return a linear cross-fade at each of `fractions`: the baseline `Interpolator`."""
    return [cv2.addWeighted(start_image, 1 - fraction, end_image, fraction, 0) for fraction in fractions]


def create_interpolators(rife_model: Path | None) -> dict[str, Interpolator]:
    """Return the image-space interpolators by name. RIFE is included only if `rife_model` is given."""
    interpolators: dict[str, Interpolator] = {"flow": interpolate_with_flow}
    if rife_model:
        interpolators["rife"] = RifeInterpolator(rife_model)
    return interpolators


def print_gains(name: str, gain_by_method: dict[str, float]) -> None:
    click.echo(f"{name}: " + ", ".join(f"{method} {gain:+.1f} dB" for method, gain in gain_by_method.items()))


def compute_method_means(rows: Sequence[dict[str, float]]) -> dict[str, float]:
    """Return the mean of each method's values over `rows`, which have one entry per method."""
    return {method: float(np.mean([row[method] for row in rows])) for method in rows[0]}


def get_cpu_seconds() -> float:
    """Return the user and system CPU time of this process and its running children, such as the RIFE worker."""
    processes = psutil.Process(), *psutil.Process().children()
    return sum(cpu_times.user + cpu_times.system for cpu_times in map(psutil.Process.cpu_times, processes))


def measure_interpolator(frames: list[Frame], stride: int, interpolator: Interpolator) -> tuple[float, float]:
    """Return the mean PSNR in dB and the mean CPU time in milliseconds per interpolated frame."""
    start_cpu_seconds = get_cpu_seconds()
    output_frames = list(
        render_strided_frames(frames, stride, lambda keyframes: (frame.image for frame in keyframes), interpolator)
    )
    cpu_seconds = get_cpu_seconds() - start_cpu_seconds
    psnr_values = [
        cv2.PSNR(actual.image, expected.image)
        for actual, expected in zip(output_frames, frames, strict=True)
        if actual.image is not expected.image
    ]
    return float(np.mean(psnr_values)), 1000 * cpu_seconds / len(psnr_values)


@click.command(help=__doc__)
@click.argument("clips", nargs=-1, required=True, type=Path)
@click.option("--stride", default=2, type=click.IntRange(2), help="Keep every Nth frame.")
@click.option("--seconds", default=4.0, help="Duration to use, from the start of each clip.")
@click.option("--rife-model", type=Path, help="Also measure RIFE, with this model directory.")
def main(clips: tuple[Path, ...], stride: int, seconds: float, rife_model: Path | None) -> None:
    interpolators = create_interpolators(rife_model)
    gain_rows = []
    for clip in clips:
        frames = list(open_clip(clip, end=seconds).decode_frames())
        height, width = frames[0].image.shape[:2]
        baseline_psnr, _ = measure_interpolator(frames, stride, blend_frames)
        gain_by_method = {}
        for method, interpolator in interpolators.items():
            psnr, milliseconds = measure_interpolator(frames, stride, interpolator)
            gain_by_method[method] = psnr - baseline_psnr
            click.echo(
                f"{clip.name} {width}x{height} {method}: {psnr:.1f} dB, {gain_by_method[method]:+.1f} over blending, "
                f"{milliseconds:.0f} ms of CPU time per frame"
            )
        gain_rows.append(gain_by_method)
    print_gains("mean", compute_method_means(gain_rows))


if __name__ == "__main__":
    main()
