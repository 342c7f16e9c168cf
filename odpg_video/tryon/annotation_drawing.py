"""The image that `inspect` writes: a garment's photo with its annotation, a coordinate grid and a legend."""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.optimize import isotonic_regression

from odpg_video.imaging.polygons import rasterize_polygons
from odpg_video.media.garment_annotation import ATTRIBUTE_FIELDS, GarmentAnnotation, Point
from odpg_video.media.images import composite_over_white, load_image

Color = tuple[int, ...]

SUPERSAMPLING_FACTOR = 2  # Pillow does not antialias lines
PHOTO_SIDE_PIXELS = 900  # the photo's longer side in the output
MIN_PHOTO_AREA_PIXELS = (560, 520)  # the header needs this width, and a column of labels this height
LABEL_COLUMN_PIXELS = 250
LABEL_GAP_PIXELS = 62  # between the photo and a label; it contains the y ticks
LABEL_PITCH_PIXELS = 50
HEADER_PIXELS = 140
FOOTER_PIXELS = 100
MARGIN_PIXELS = 32
MIN_GRID_PITCH_PIXELS = 56
LANDMARK_RADIUS_PIXELS = 6
VERTEX_RADIUS_PIXELS = 2.5

PAGE_COLOR = (24, 27, 34)
TEXT_COLOR = (238, 240, 244)
MUTED_TEXT_COLOR = (152, 160, 175)
GRID_COLOR = (160, 168, 185, 100)
OUTLINE_COLOR = (0, 208, 200)
NECK_INTERIOR_COLOR = (255, 176, 32)
LANDMARK_COLOR = (255, 72, 128)
BACKGROUND_DIMMING = 0.68  # opacity of `PAGE_COLOR` over the photo outside the outline
NECK_INTERIOR_OPACITY = 0.45


class _Viewport(NamedTuple):
    """The photo's rectangle in the output, and its scale in output pixels per photo pixel."""

    left: int
    top: int
    width: int
    height: int
    scale: float

    def to_output(self, point: Point) -> Point:
        return self.left + (point[0] + 0.5) * self.scale, self.top + (point[1] + 0.5) * self.scale


class _Canvas:
    """A supersampled image, addressed in output pixels."""

    def __init__(self, width: int, height: int) -> None:
        self.width, self.height = width, height
        self.image = Image.new("RGB", (SUPERSAMPLING_FACTOR * width, SUPERSAMPLING_FACTOR * height), PAGE_COLOR)
        self._draw = ImageDraw.Draw(self.image, "RGBA")

    def draw_line(self, points: Sequence[Point], color: Color, width: float = 1) -> None:
        coordinates = (SUPERSAMPLING_FACTOR * np.array(points)).ravel().tolist()
        self._draw.line(coordinates, color, round(SUPERSAMPLING_FACTOR * width), joint="curve")

    def draw_disk(self, center: Point, radius: float, color: Color) -> None:
        self._draw.circle((SUPERSAMPLING_FACTOR * np.array(center)).tolist(), SUPERSAMPLING_FACTOR * radius, color)

    def draw_text(self, position: Point, text: str, size: int, color: Color, anchor: str = "ls") -> float:
        """Draw `text`, with a border that hides the lines behind it, and return its width."""
        font = ImageFont.load_default(SUPERSAMPLING_FACTOR * size)
        x, y = (SUPERSAMPLING_FACTOR * coordinate for coordinate in position)
        self._draw.text(
            (x, y), text, color, font, anchor, stroke_width=2 * SUPERSAMPLING_FACTOR, stroke_fill=PAGE_COLOR
        )
        return font.getlength(text) / SUPERSAMPLING_FACTOR


def draw_annotation(annotation: GarmentAnnotation) -> np.ndarray:
    """Return an (H, W, 3) uint8 image of `annotation` over its photo, with ticks in the photo's pixels."""
    scale = PHOTO_SIDE_PIXELS / max(annotation.photo_size)
    width, height = (max(round(scale * side), 1) for side in annotation.photo_size)
    area_width, area_height = max(width, MIN_PHOTO_AREA_PIXELS[0]), max(height, MIN_PHOTO_AREA_PIXELS[1])
    canvas = _Canvas(area_width + 2 * LABEL_COLUMN_PIXELS, HEADER_PIXELS + area_height + FOOTER_PIXELS)
    viewport = _Viewport((canvas.width - width) // 2, HEADER_PIXELS + (area_height - height) // 2, width, height, scale)
    _draw_photo(canvas, viewport, annotation)
    for polygons, color in ((annotation.outline, OUTLINE_COLOR), (annotation.neck_interior, NECK_INTERIOR_COLOR)):
        for polygon in polygons or []:
            canvas.draw_line([viewport.to_output(point) for point in (*polygon, *polygon[:2])], color, 2)
            for point in polygon:
                canvas.draw_disk(viewport.to_output(point), VERTEX_RADIUS_PIXELS, color)
    _draw_landmark_labels(canvas, viewport, annotation)
    _draw_grid(canvas, viewport, annotation.photo_size)
    for landmark in (annotation.landmarks or {}).values():
        canvas.draw_disk(viewport.to_output(landmark), LANDMARK_RADIUS_PIXELS + 1.5, TEXT_COLOR)
        canvas.draw_disk(viewport.to_output(landmark), LANDMARK_RADIUS_PIXELS - 0.5, LANDMARK_COLOR)
    _draw_header(canvas, annotation)
    _draw_legend(canvas, annotation.photo_size)
    return np.array(canvas.image.reduce(SUPERSAMPLING_FACTOR))


def _draw_photo(canvas: _Canvas, viewport: _Viewport, annotation: GarmentAnnotation) -> None:
    """Draw the photo, dimmed outside the outline and tinted in the neck interior."""
    left, top, width, height = (SUPERSAMPLING_FACTOR * value for value in viewport[:4])
    photo = Image.fromarray(composite_over_white(load_image(annotation.photo, max(width, height))))
    photo = photo.resize((width, height), Image.Resampling.BICUBIC)
    scale = SUPERSAMPLING_FACTOR * viewport.scale
    transform = np.array([[scale, 0, scale / 2], [0, scale, scale / 2]])
    garment_mask, neck_mask = (
        rasterize_polygons(polygons or [], transform, (height, width))
        for polygons in (annotation.outline, annotation.neck_interior)
    )
    for mask, color, opacity in (
        (~garment_mask, PAGE_COLOR, BACKGROUND_DIMMING),
        (neck_mask, NECK_INTERIOR_COLOR, NECK_INTERIOR_OPACITY),
    ):
        photo.paste(color, mask=Image.fromarray(mask * np.uint8(255 * opacity)))
    canvas.image.paste(photo, (left, top))


def _draw_grid(canvas: _Canvas, viewport: _Viewport, photo_size: tuple[int, int]) -> None:
    steps = (digit * 10**exponent for exponent in count() for digit in (1, 2, 5))
    step = next(step for step in steps if step * viewport.scale >= MIN_GRID_PITCH_PIXELS)
    left, top, right, bottom = (
        viewport.left,
        viewport.top,
        viewport.left + viewport.width,
        viewport.top + viewport.height,
    )
    for photo_x in range(0, photo_size[0], step):
        x, _ = viewport.to_output((photo_x, 0))
        canvas.draw_line([(x, top - 5), (x, bottom + 5)], GRID_COLOR)
        for tick_y, anchor in ((top - 10, "ms"), (bottom + 10, "mt")):
            canvas.draw_text((x, tick_y), str(photo_x), 13, MUTED_TEXT_COLOR, anchor)
    for photo_y in range(0, photo_size[1], step):
        _, y = viewport.to_output((0, photo_y))
        canvas.draw_line([(left - 5, y), (right + 5, y)], GRID_COLOR)
        for tick_x, anchor in ((left - 9, "rm"), (right + 9, "lm")):
            canvas.draw_text((tick_x, y), str(photo_y), 13, MUTED_TEXT_COLOR, anchor)


def _draw_landmark_labels(canvas: _Canvas, viewport: _Viewport, annotation: GarmentAnnotation) -> None:
    """Draw a line from each landmark to its name and coordinates in the column on its side of the photo."""
    landmarks = annotation.landmarks or {}
    for direction in (-1, 1):
        names = [name for name in landmarks if name.startswith("right_") == (direction < 0)]
        names.sort(key=lambda name: landmarks[name][1])
        points = [viewport.to_output(landmarks[name]) for name in names]
        label_x = canvas.width / 2 + direction * (viewport.width / 2 + LABEL_GAP_PIXELS)
        label_ys = _separate_labels([y for _, y in points], HEADER_PIXELS, canvas.height - FOOTER_PIXELS)
        for name, point, label_y in zip(names, points, label_ys, strict=True):
            canvas.draw_line([point, (label_x - direction * 14, label_y), (label_x, label_y)], LANDMARK_COLOR, 1.5)
            text_x, anchor = label_x + direction * 8, "rs" if direction < 0 else "ls"
            canvas.draw_text((text_x, label_y - 2), name, 18, TEXT_COLOR, anchor)
            coordinates = "[{:g}, {:g}]".format(*landmarks[name])
            canvas.draw_text((text_x, label_y + 17), coordinates, 15, MUTED_TEXT_COLOR, anchor)


def _separate_labels(sorted_ys: list[float], min_y: float, max_y: float) -> list[float]:
    """Return the positions from `min_y` to `max_y` that are nearest to `sorted_ys` and `LABEL_PITCH_PIXELS` apart."""
    if not sorted_ys:
        return []
    offsets = LABEL_PITCH_PIXELS * np.arange(len(sorted_ys))
    return (isotonic_regression(sorted_ys - offsets).x.clip(min_y, max_y - offsets[-1]) + offsets).tolist()


def _draw_header(canvas: _Canvas, annotation: GarmentAnnotation) -> None:
    x: float = MARGIN_PIXELS
    for name in ("garment_type", *ATTRIBUTE_FIELDS):
        if (value := getattr(annotation, name)) is not None:
            name_width = canvas.draw_text((x, 42), name, 15, MUTED_TEXT_COLOR)
            x += max(name_width, canvas.draw_text((x, 76), str(value).lower(), 30, TEXT_COLOR)) + 2 * MARGIN_PIXELS
    canvas.draw_line([(MARGIN_PIXELS, 98), (canvas.width - MARGIN_PIXELS, 98)], GRID_COLOR)


def _draw_legend(canvas: _Canvas, photo_size: tuple[int, int]) -> None:
    x: float = MARGIN_PIXELS
    y = canvas.height - MARGIN_PIXELS
    items = {"outline": OUTLINE_COLOR, "neck_interior": NECK_INTERIOR_COLOR, "landmarks": LANDMARK_COLOR}
    for name, color in items.items():
        canvas.draw_disk((x + LANDMARK_RADIUS_PIXELS, y - 5), LANDMARK_RADIUS_PIXELS, color)
        x += canvas.draw_text((x + 20, y), name, 15, TEXT_COLOR) + 20 + MARGIN_PIXELS
    note = "[x, y] in pixels of the {} x {} photo. Left and right are the wearer's.".format(*photo_size)
    canvas.draw_text((canvas.width - MARGIN_PIXELS, y), note, 15, MUTED_TEXT_COLOR, "rs")
