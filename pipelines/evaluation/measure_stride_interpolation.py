"""Drop every second pose of a render, interpolate by each method, and compare the PSNR with that of blending.

python -m pipelines.evaluation.measure_stride_interpolation PERSON GARMENT CLIP... [--seconds S] [--size SIZE]
    [--rife-model DIRECTORY]
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import cv2
import numpy as np

from odpg_video.media.frame import Frame
from odpg_video.media.interpolation import Interpolator, multiply_frame_rate
from odpg_video.motion.retargeting.pose_transfer import retarget_track
from odpg_video.motion.retargeting.resampling import upsample_poses
from odpg_video.motion.skeleton.track import Track
from odpg_video.motion.sources import open_motion
from odpg_video.settings import Settings
from odpg_video.tryon.inputs import load_input_images
from odpg_video.tryon.renderer import TryOnRenderer
from pipelines.evaluation.measure_interpolation import (
    blend_frames,
    compute_method_means,
    create_interpolators,
    print_gains,
)


def compute_psnr_gains(
    renderer: TryOnRenderer, track: Track, interpolators: dict[str, Interpolator]
) -> dict[str, float]:
    """Return each method's mean PSNR minus that of blending, in dB. No method has access to the dropped poses."""
    motion = retarget_track(track, renderer.avatar.parsed_person.detection)
    timed_poses = renderer.add_cloth_states(motion, partial(upsample_poses, motion.poses, track), 1)
    expected_images = list(renderer.render_frames(motion, timed_poses))
    durations = tuple(2 * duration for duration in track.durations[::2])
    keyframe_track = replace(track, times=track.times[::2], durations=durations, cuts=track.cuts[::2])
    keyframes = list(
        map(Frame, expected_images[::2], keyframe_track.times, durations, keyframe_track.cuts, strict=True)
    )
    images_by_method = {
        "avatar": renderer.render_frames(
            motion,
            renderer.add_cloth_states(motion, partial(upsample_poses, motion.poses[::2], keyframe_track), 2),
            stride=2,
        )
    }
    for method, interpolator in {"blend": blend_frames, **interpolators}.items():
        images_by_method[method] = (frame.image for frame in multiply_frame_rate(keyframes, 2, interpolator))
    psnr_by_method = {
        method: np.mean(list(map(cv2.PSNR, expected_images, images, strict=False))[1:-2:2])  # interpolated frames only
        for method, images in images_by_method.items()
    }
    baseline_psnr = psnr_by_method.pop("blend")
    return {method: float(psnr - baseline_psnr) for method, psnr in psnr_by_method.items()}


@click.command(help=__doc__)
@click.argument("person", type=Path)
@click.argument("garment", type=Path)
@click.argument("clips", nargs=-1, required=True, type=Path)
@click.option("--seconds", default=2.0, help="Duration to use, from the start of each clip.")
@click.option("--size", default="768", help="The frame's height, or WIDTHxHEIGHT.")
@click.option("--rife-model", type=Path, help="Also measure RIFE, with this model directory.")
def main(
    person: Path, garment: Path, clips: tuple[Path, ...], seconds: float, size: str, rife_model: Path | None
) -> None:
    interpolators = create_interpolators(rife_model)
    settings = Settings.model_validate({"size": size})
    input_images = load_input_images(person, garment, settings)
    renderer = TryOnRenderer.from_inputs(input_images, settings, diffuse=True)
    gain_rows = []
    for clip in clips:
        gain_rows.append(compute_psnr_gains(renderer, open_motion(clip, end=seconds).load_track(None), interpolators))
        print_gains(clip.name, gain_rows[-1])
    print_gains("mean", compute_method_means(gain_rows))


if __name__ == "__main__":
    main()
