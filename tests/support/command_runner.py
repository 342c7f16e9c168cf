"""Sample paths, a runner for the installed command, and a reader for its output files."""

import subprocess
import sys
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageSequence

ROOT = Path(__file__).parents[2]
PERSON, SHIRT, DANCE = (ROOT / "samples" / name for name in ("person.jpg", "shirt.jpg", "dance.mp4"))
COMMAND = Path(sys.executable).with_name("odpg-video")


def run_command(*arguments, **options):
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


def read_rgba(path):
    """Return every frame of an output file as one (N, H, W, 4) array."""
    if path.suffix in (".png", ".gif", ".webp"):
        with Image.open(path) as image:
            return np.stack([np.array(frame.convert("RGBA")) for frame in ImageSequence.Iterator(image)])
    with av.open(path) as container:
        # FFmpeg's native VP9 decoder discards alpha.
        stream_decoder = container.streams.video[0].codec_context
        decoder = av.CodecContext.create("libvpx-vp9", "r") if path.suffix == ".webm" else stream_decoder
        frames = [frame for packet in container.demux(video=0) for frame in decoder.decode(packet)]
        return np.stack([frame.to_ndarray(format="rgba") for frame in frames])
