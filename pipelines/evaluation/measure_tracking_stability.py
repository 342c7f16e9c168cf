"""Measure how much re-encoding each of CLIPS changes its track and the frames of `preview`."""

from fractions import Fraction
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import click
import cv2
import numpy as np

from odpg_video import Settings, film
from odpg_video.media.clips import open_clip
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.sources import open_motion

EXISTING_FILE_TYPE = click.Path(exists=True, dir_okay=False, path_type=Path)
REFERENCE_CRF = 12
SETTINGS = Settings(size=384)


def encode_clip(source: Path, output_path: Path, frame_count: int, crf: int) -> Path:
    """Write the first `frame_count` frames of `source` to `output_path` as H.264, and return `output_path`."""
    frames = list(islice(open_clip(source).decode_frames(), frame_count))
    height, width = (side // 2 * 2 for side in frames[0].image.shape[:2])
    with av.open(output_path, "w") as container:
        fps = Fraction(1 / frames[0].duration).limit_denominator(1001)
        stream = container.add_stream("libx264", fps, {"crf": str(crf)}, width=width, height=height)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.image[:height, :width].copy(), "rgb24")))
        container.mux(stream.encode())
    return output_path


@click.command(help=__doc__)
@click.argument("person", type=EXISTING_FILE_TYPE)
@click.argument("garment", type=EXISTING_FILE_TYPE)
@click.argument("clips", type=EXISTING_FILE_TYPE, nargs=-1, required=True)
@click.option("--frames", "frame_counts", default=(3, 12, 48), multiple=True, show_default=True, help="Clip lengths.")
@click.option("--crf", default=20, show_default=True, help="x264's constant rate factor for the second encoding.")
def main(person: Path, garment: Path, clips: tuple[Path, ...], frame_counts: tuple[int, ...], crf: int) -> None:
    for clip in clips:
        for frame_count in frame_counts:
            with TemporaryDirectory() as directory:
                reference_path = encode_clip(clip, Path(directory, "reference.mp4"), frame_count, REFERENCE_CRF)
                paths = reference_path, encode_clip(reference_path, Path(directory, "copy.mp4"), frame_count, crf)
                track, copy_track = (open_motion(path).load_track(None) for path in paths)
                frame_pairs = zip(
                    *(film(person, garment, path, SETTINGS, diffuse=False).frames for path in paths), strict=True
                )
                gray_levels = np.mean([cv2.absdiff(frame.image, copy.image).mean() for frame, copy in frame_pairs])
            joint_offsets = np.abs(track.points - copy_track.points)[:, lm.JOINTS, :2]
            click.echo(
                f"{clip.name}, {len(track)} frames: joints {joint_offsets.mean() / track.torso_lengths.mean():.2%} "
                f"of the torso length, frames {gray_levels:.2f} gray levels"
            )


if __name__ == "__main__":
    main()
