"""Measure audio-video sync on a one-minute variable-frame-rate clip that ends with a simultaneous beep and cut."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path

import av
import click
import numpy as np

from odpg_video.media.clips import open_clip
from pipelines.benchmark.harness import DANCE_PATH, PERSON_PATH, SHIRT_PATH, create_temporary_workspace, run_command

TIME_BASE_SECONDS = Fraction(1, 90000)
AUDIO_SAMPLE_RATE_HZ = 48000
CLIP_DURATION_SECONDS = 60
CLIP_WIDTH_PIXELS = 432
CLIP_HEIGHT_PIXELS = 640
FRAME_INTERVAL_RANGE_SECONDS = (0.025, 0.125)
BEEP_AMPLITUDE = 0.7
BEEP_RADIANS_PER_SECOND = 6000
BEEP_DURATION_SECONDS = 0.1
BEEP_ONSET_AMPLITUDE = 0.3


def write_clip(path: Path, timed_images: Iterable[tuple[np.ndarray, float]], audio_samples: np.ndarray) -> Path:
    """Encode (RGB image, time in seconds) pairs and (N,) mono `audio_samples` to `path`, and return `path`."""
    with av.open(path, "w") as container:
        video_stream = container.add_stream(
            "libx264", 24, {"preset": "veryfast", "crf": "18"}, width=CLIP_WIDTH_PIXELS, height=CLIP_HEIGHT_PIXELS
        )
        video_stream.codec_context.time_base = TIME_BASE_SECONDS
        audio_stream = container.add_stream("aac", AUDIO_SAMPLE_RATE_HZ, layout="mono")
        audio_frame = av.AudioFrame.from_ndarray(audio_samples[None].astype(np.float32), "flt", "mono")
        audio_frame.sample_rate = AUDIO_SAMPLE_RATE_HZ
        audio_frame.pts = 0
        container.mux([*audio_stream.encode(audio_frame), *audio_stream.encode()])
        for image, time in timed_images:
            video_frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            video_frame.pts = round(time / TIME_BASE_SECONDS)
            video_frame.time_base = TIME_BASE_SECONDS
            container.mux(video_stream.encode(video_frame))
        container.mux(video_stream.encode())
    return path


@click.command(help=__doc__)
def main() -> None:
    frame_times = np.cumsum(np.r_[0, np.random.default_rng(0).uniform(*FRAME_INTERVAL_RANGE_SECONDS, 1000)])
    frame_times = frame_times[frame_times < CLIP_DURATION_SECONDS]
    event_time = frame_times[-6]
    images = [frame.image for frame in open_clip(DANCE_PATH).decode_frames()]
    image_before_cut = images[0]
    brightness_divisors = np.linspace(1, 4, CLIP_WIDTH_PIXELS).astype(np.uint8)[:, None]
    image_after_cut = images[len(images) // 2][:, ::-1] // brightness_divisors
    sample_times = np.arange(CLIP_DURATION_SECONDS * AUDIO_SAMPLE_RATE_HZ) / AUDIO_SAMPLE_RATE_HZ
    beep_mask = (event_time <= sample_times) & (sample_times < event_time + BEEP_DURATION_SECONDS)
    audio_samples = BEEP_AMPLITUDE * np.sin(BEEP_RADIANS_PER_SECOND * sample_times) * beep_mask
    with create_temporary_workspace() as directory:
        timed_images = ((image_before_cut if t < event_time else image_after_cut, t) for t in frame_times)
        clip_path = write_clip(directory / "clip.mp4", timed_images, audio_samples)
        for factor in (1, 2):
            output_path = directory / f"{factor}.mp4"
            run_command(
                "preview", PERSON_PATH, SHIRT_PATH, clip_path, "-o", output_path, "--size", 256, "--interpolate", factor
            )
            cut_time, frame_count = _detect_cut(output_path)
            beep_time = _detect_beep_onset(output_path)
            click.echo(
                f"--interpolate {factor}: {len(frame_times)} frames in, {frame_count} out; at {event_time:.3f} s the "
                f"video is {1000 * (cut_time - event_time):+.1f} ms late and the audio "
                f"{1000 * (beep_time - event_time):+.1f} ms"
            )


def _detect_cut(path: Path) -> tuple[float, int]:
    """Return the time in seconds of the frame that differs most from its predecessor, and the frame count."""
    with av.open(path) as container:
        timed_images = [
            (frame.time, frame.to_ndarray(width=64, height=64, format="gray")) for frame in container.decode(video=0)
        ]
    differences = np.abs(np.diff(np.array([image for _, image in timed_images], float), axis=0)).mean((1, 2))
    return timed_images[int(differences.argmax()) + 1][0], len(timed_images)


def _detect_beep_onset(path: Path) -> float:
    """Return the beep's onset in seconds, for a player that concatenates audio frames and ignores later timestamps."""
    with av.open(path) as container:
        audio_frames = list(container.decode(audio=0))
    amplitudes = np.concatenate([np.abs(frame.to_ndarray()[0]) for frame in audio_frames])
    return audio_frames[0].time + int(np.argmax(amplitudes > BEEP_ONSET_AMPLITUDE)) / audio_frames[0].sample_rate


if __name__ == "__main__":
    main()
