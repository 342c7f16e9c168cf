"""Loading and validation of a render's input images, before any slow stage starts."""

import os
from dataclasses import dataclass

import cv2
import numpy as np

from odpg_video.avatar.rendering import backgrounds
from odpg_video.errors import InputError, label_input_errors
from odpg_video.media.garment_annotation import (
    AnnotatedImage,
    GarmentImage,
    GarmentInput,
    describe_garment_source,
    resolve_garment_source,
)
from odpg_video.media.images import ImageInput, NamedImage, composite_over_white, describe_source, load_image
from odpg_video.motion.tracking.person_detection import DetectedPerson
from odpg_video.settings import Background, Scene, Settings

MIN_IMAGE_SIDE_PIXELS = 128  # the longer side of a person or garment image
MIN_TORSO_PIXELS = 50  # in the source image; the face is then about 20 pixels high
GARMENT_SIDE_PIXELS = 1280
PERSON_DECODE_SIDE_PIXELS = 2048  # raised to the frame's longer side if that is larger
MIN_WORKING_SIDE_PIXELS = 512  # longer side of the person image; the parser is inaccurate below it
SIZE_SNAP_TOLERANCE_PIXELS = 2
BACKGROUND_DECODE_SCALE = 4  # in frame sides, since a wide image behind a tall frame loses most of its width


@dataclass(frozen=True)
class InputImages:
    size: tuple[int, int]  # frame width and height
    person: DetectedPerson
    garment: GarmentImage | None  # RGBA, like `back` and `second_garment`
    back: GarmentImage | None
    second_garment: GarmentImage | None
    background: np.ndarray | None  # RGB at `size`; None keeps the person image's background

    @property
    def is_cacheable(self) -> bool:
        """Whether data derived from the person and garment images may be written to the cache."""
        return all(image.is_cacheable for image in (self.person.image, self.garment, self.second_garment) if image)


def load_input_images(person: ImageInput, garment: GarmentInput | None, settings: Settings) -> InputImages:
    check_back_has_front(garment, settings)
    detected_person, size = load_person(person, settings)
    return InputImages(
        size=size,
        person=detected_person,
        garment=load_garment_image(garment, "GARMENT"),
        back=load_garment_image(settings.back, "--back"),
        second_garment=load_garment_image(settings.with_, "--with"),
        background=load_background(settings.background, size),
    )


def check_back_has_front(garment: GarmentInput | None, settings: Settings) -> None:
    if garment is None and settings.back is not None:
        raise InputError(
            f"--back {describe_garment_source(settings.back)}: it requires GARMENT, but GARMENT is 'none'; "
            "give GARMENT, or leave out --back"
        )


def load_person(source: ImageInput, settings: Settings) -> tuple[DetectedPerson, tuple[int, int]]:
    """Return the person that the avatar is built from, at the frame's scale, and the frame's width and height."""
    max_side = max(PERSON_DECODE_SIDE_PIXELS, *(side or 0 for side in settings.size))
    image = _load_named_image(source, "PERSON", max_side)
    source_height, source_width = image.pixels.shape[:2]
    size = settings.compute_frame_size(source_width, source_height)
    pixels = _resize_to_frame_scale(composite_over_white(image.pixels), size)
    person = DetectedPerson.from_image(image._replace(pixels=pixels))
    torso_pixels = person.detection.torso_length * source_height / len(pixels)
    if torso_pixels < MIN_TORSO_PIXELS:
        raise InputError(
            f"{image.name}: the person measures {torso_pixels:.0f} pixels from the shoulders to the hips, below the "
            f"minimum of {MIN_TORSO_PIXELS}; use a larger or closer image"
        )
    if person.detection.is_back_view:
        raise InputError(f"{image.name}: the person is seen from behind, so there is no face; use a front view")
    return person, size


def load_garment_image(source: GarmentInput | None, argument: str) -> GarmentImage | None:
    """Load the RGBA image that `source` is or annotates. It was given as the command's `argument`."""
    if source is None:
        return None
    with label_input_errors(argument):
        photo, annotation = resolve_garment_source(source)
        if annotation:
            annotation.check_photo()
    image = _load_named_image(photo, argument, GARMENT_SIDE_PIXELS)
    if annotation:
        return AnnotatedImage(image.pixels, f"{argument} {annotation.name}", image.is_cacheable, annotation)
    return image


def _load_named_image(source: ImageInput, argument: str, max_side: int) -> NamedImage:
    with label_input_errors(argument):
        pixels = load_image(source, max_side)
    name = f"{argument} {describe_source(source)}"
    height, width = pixels.shape[:2]
    if max(height, width) < MIN_IMAGE_SIDE_PIXELS:
        raise InputError(
            f"{name}: it is {width}x{height} pixels; use an image whose longer side is at least {MIN_IMAGE_SIDE_PIXELS}"
        )
    # An image that a caller passed in memory must never reach the disk.
    return NamedImage(pixels, name, is_cacheable=isinstance(source, str | os.PathLike))


def load_background(background: Background, size: tuple[int, int]) -> np.ndarray | None:
    """Return `background` as an (H, W, 3) uint8 image at `size`, or None for `Scene.KEEP`."""
    if background is Scene.KEEP:
        return None
    if background is Scene.STUDIO:
        return backgrounds.create_studio_background(size)
    if background is Scene.TRANSPARENT:  # A draft that is rendered on black has premultiplied color.
        return backgrounds.create_solid_background((0, 0, 0), size)
    if isinstance(background, tuple):
        return backgrounds.create_solid_background(background, size)
    with label_input_errors("--background"):
        image = load_image(background, max_side=BACKGROUND_DECODE_SCALE * max(size))
    return backgrounds.create_image_background(composite_over_white(image), size)


def _resize_to_frame_scale(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize `image` to the scale at which the avatar is rendered. Finer textures would alias and take longer."""
    scale = min(size[0] / image.shape[1], size[1] / image.shape[0])
    scale = max(scale, MIN_WORKING_SIDE_PIXELS / max(image.shape[:2]))
    target_size = [max(round(scale * side), 1) for side in image.shape[1::-1]]
    if np.allclose(target_size, size, atol=SIZE_SNAP_TOLERANCE_PIXELS):
        target_size = list(size)
    return cv2.resize(image, target_size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
