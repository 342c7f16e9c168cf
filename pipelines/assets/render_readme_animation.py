"""Render docs/demo.webp, the sample inputs beside their output: python -m pipelines.assets.render_readme_animation"""

from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from odpg_video import Settings, film
from odpg_video.media.clips import open_clip
from odpg_video.media.frame_writer import write_frames

REPOSITORY_ROOT = Path(__file__).parents[2]
PERSON_PATH = REPOSITORY_ROOT / "samples" / "person.jpg"
GARMENT_PATH = REPOSITORY_ROOT / "samples" / "shirt.jpg"
MOTION_PATH = REPOSITORY_ROOT / "samples" / "dance.mp4"
INPUT_TILE_SIZE = (132, 176)  # width and height in pixels
OUTPUT_TILE_SIZE = (300, 400)
TILE_GAP_PIXELS = 36
FONT_SIZE_PIXELS = 30
FPS = Fraction(12)


def main() -> None:
    # The tiles are, from left to right: person, garment, motion and output.
    tile_lefts = [index * (INPUT_TILE_SIZE[0] + TILE_GAP_PIXELS) for index in range(4)]
    input_top = (OUTPUT_TILE_SIZE[1] - INPUT_TILE_SIZE[1]) // 2
    canvas = Image.new("RGB", (tile_lefts[3] + OUTPUT_TILE_SIZE[0], OUTPUT_TILE_SIZE[1]), "white")
    for left, image_path in zip(tile_lefts, (PERSON_PATH, GARMENT_PATH), strict=False):
        canvas.paste(ImageOps.fit(Image.open(image_path), INPUT_TILE_SIZE, Image.Resampling.LANCZOS), (left, input_top))
    for left, symbol in zip(tile_lefts[1:], "++=", strict=True):
        symbol_center = (left - TILE_GAP_PIXELS / 2, OUTPUT_TILE_SIZE[1] / 2)
        ImageDraw.Draw(canvas).text(symbol_center, symbol, "gray", anchor="mm", font_size=FONT_SIZE_PIXELS)

    def compose_frame(motion_image: np.ndarray, output_image: np.ndarray) -> np.ndarray:
        motion_tile = ImageOps.fit(Image.fromarray(motion_image), INPUT_TILE_SIZE, Image.Resampling.LANCZOS)
        output_tile = ImageOps.fit(Image.fromarray(output_image), OUTPUT_TILE_SIZE, Image.Resampling.LANCZOS)
        canvas.paste(motion_tile, (tile_lefts[2], input_top))
        canvas.paste(output_tile, (tile_lefts[3], 0))
        return np.array(canvas)

    motion_frames = open_clip(MOTION_PATH, fps=FPS).decode_frames()
    output_frames = film(PERSON_PATH, GARMENT_PATH, MOTION_PATH, Settings(fps=FPS)).frames
    frames = (
        replace(output_frame, image=compose_frame(motion_frame.image, output_frame.image))
        for motion_frame, output_frame in zip(motion_frames, output_frames, strict=True)
    )
    write_frames(REPOSITORY_ROOT / "docs" / "demo.webp", frames, overwrite=True)


if __name__ == "__main__":
    main()
