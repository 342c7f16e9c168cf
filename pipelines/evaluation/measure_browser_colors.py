"""Compare the colors that headless Chromium displays for each output format with those of the same frame as a PNG."""

import io
import shutil
import tempfile
from fractions import Fraction
from pathlib import Path

import click
import numpy as np
from PIL import Image
from playwright.sync_api import Page, sync_playwright

from odpg_video.media.frame import Frame
from odpg_video.media.frame_writer import write_frames

PATCH_SIDE_PIXELS = 48
GRAY_LEVELS = range(0, 256, 17)
PRIMARY_MASKS = ((1, 0, 0), (0, 1, 0), (0, 0, 1), (0, 1, 1), (1, 0, 1), (1, 1, 0), (1, 0.5, 0), (0.5, 0, 1))
# Row 0 is a gray ramp. Row 1 has saturated colors at full and half intensity.
PATCH_COLORS = np.array(
    [
        [(level,) * 3 for level in GRAY_LEVELS],
        [np.multiply(mask, peak) for peak in (255, 128) for mask in PRIMARY_MASKS],
    ]
).astype(np.uint8)
ELEMENT_NAMES = {".mp4": "video", ".mov": "video", ".webm": "video", ".webp": "img", ".gif": "img", ".jpg": "img"}
CHROMIUM_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


def capture_patch_colors(page: Page, path: Path) -> np.ndarray:
    """Write the chart to `path`, display it, and return the (2, 16, 3) int colors of the patches in a screenshot."""
    chart = PATCH_COLORS.repeat(PATCH_SIDE_PIXELS, 0).repeat(PATCH_SIDE_PIXELS, 1)
    write_frames(path, [Frame(chart, Fraction(index), Fraction(1)) for index in range(2)])
    element_name = ELEMENT_NAMES.get(path.suffix, "img")
    html_path = path.with_suffix(".html")
    html_path.write_text(f'<{element_name} id="chart" src="{path.name}" autoplay muted>')
    page.goto(html_path.as_uri())
    page.wait_for_function("chart.naturalWidth > 0 || chart.currentTime > 0.1")
    screenshot = np.asarray(Image.open(io.BytesIO(page.locator("#chart").screenshot())).convert("RGB"), int)
    centers = slice(PATCH_SIDE_PIXELS // 2, None, PATCH_SIDE_PIXELS)
    return screenshot[centers, centers]


@click.command(help=__doc__)
@click.argument("chromium_arguments", nargs=-1)
def main(chromium_arguments: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        arguments = [*CHROMIUM_ARGUMENTS, *chromium_arguments]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments).new_page()
        expected_colors = capture_patch_colors(page, Path(directory, "chart.png"))
        for suffix in ELEMENT_NAMES:
            errors = np.abs(capture_patch_colors(page, Path(directory, f"chart{suffix}")) - expected_colors)
            print(f"{suffix}: maximum error of {errors[0].max()} levels in grays, {errors[1].max()} in colors")


if __name__ == "__main__":
    main()
