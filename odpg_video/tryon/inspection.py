"""The public calls that report what is detected in a garment image, so that a user can correct it."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import cast

from odpg_video.errors import InputError
from odpg_video.media.file_hashing import compute_file_digest
from odpg_video.media.garment_annotation import (
    AnnotatedImage,
    GarmentAnnotation,
    GarmentInput,
    describe_garment_source,
    list_garment_paths,
    read_upright_size,
)
from odpg_video.media.image_writer import encode_still_image
from odpg_video.media.images import ImageInput
from odpg_video.media.output_files import STILL_SUFFIXES, check_output, check_suffix, write_atomically
from odpg_video.settings import Settings
from odpg_video.tryon.annotation_drawing import draw_annotation
from odpg_video.tryon.inputs import load_garment_image
from odpg_video.tryon.pipeline import DEFAULT_SETTINGS
from odpg_video.utils.progress import NotifyCallback, ProgressCallback, ignore_message, ignore_progress


def annotate_garment(
    garment: GarmentInput,
    settings: Settings = DEFAULT_SETTINGS,
    *,
    progress: ProgressCallback = ignore_progress,
    notify: NotifyCallback = ignore_message,
) -> GarmentAnnotation:
    """Return what a render with `settings` would use for `garment`: the detected values, with any corrections."""
    image = load_garment_image(garment, "PHOTO")
    assert image
    progress("Inspecting", 0, 1)
    from odpg_video.avatar.assembly import stages  # A slow import, so it follows the input checks.
    from odpg_video.avatar.garments.corrections import describe_garment

    photo = image.annotation.photo if isinstance(image, AnnotatedImage) else cast(ImageInput, garment)
    photo_size = read_upright_size(photo)
    detected = stages.detect_garment(image, kind=settings.garment_type, notify=notify).garment
    fields = describe_garment(detected, stages.load_photo_transform(image, photo_size, detected), photo_size)
    for notice in detected.notices:
        notify(f"{image.name}: {notice}")
    for notice in stages.list_annotation_notices(image, detected.kind):
        notify(notice)
    if isinstance(image, AnnotatedImage):
        annotation = image.annotation.override_type(detected.kind)
        fields |= annotation.get_attributes() | annotation.get_edited_points()
    fields["cloth_type"] = settings.cloth_type or fields["cloth_type"]
    if isinstance(photo, str | os.PathLike):
        photo = Path(photo)
        fields["photo_sha256"] = compute_file_digest(photo)
    progress("Inspecting", 1, 1)
    return GarmentAnnotation(photo=photo, photo_size=photo_size, **fields)


def inspect_garment(
    garment: GarmentInput,
    output: str | os.PathLike,
    settings: Settings = DEFAULT_SETTINGS,
    *,
    overwrite: bool = False,
    progress: ProgressCallback = ignore_progress,
    notify: NotifyCallback = ignore_message,
) -> list[Path]:
    """Write the result of `annotate_garment` as an image and as JSON, and return the paths that were written.

    `output` names either file, and the other has the same stem. If the JSON file is `garment`, it is not rewritten.
    """
    output = Path(output)
    check_suffix(output, (*STILL_SUFFIXES, ".json"))
    is_json = output.suffix.lower() == ".json"
    image_path, json_path = (output.with_suffix(".png"), output) if is_json else (output, output.with_suffix(".json"))
    garment_paths = list_garment_paths(garment)
    if not garment_paths:
        raise InputError(
            f"PHOTO {describe_garment_source(garment)}: a JSON file cannot name it; "
            "save it to a file first, or call annotate_garment"
        )
    is_redraw = json_path.resolve() in {path.resolve() for path in garment_paths}
    output_paths = [image_path] if is_redraw else [image_path, json_path]
    for path in output_paths:
        check_output(path, [*garment_paths, *settings.input_paths], overwrite, (path.suffix.lower(),))
    annotation = annotate_garment(garment, settings, progress=progress, notify=notify)
    contents = [
        encode_still_image(draw_annotation(annotation), image_path.suffix),
        annotation.to_json(json_path.parent).encode(errors="backslashreplace"),  # a JSON escape for a lone surrogate
    ]
    with ExitStack() as stack:  # Neither file is replaced until both are written.
        for path, content in zip(output_paths, contents, strict=False):
            stack.enter_context(write_atomically(path, overwrite)).write_bytes(content)
    return output_paths
