"""The stages from input images to an avatar. A stage is cached on disk if all of its images are cacheable."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from odpg_video.avatar.assembly.builder import Avatar, BodyModel, build_body_model, build_dressed_avatar
from odpg_video.avatar.garments.corrections import apply_edited_points, estimate_photo_transform
from odpg_video.avatar.garments.garment_image import Garment, read_garment
from odpg_video.labels import GarmentKind
from odpg_video.media.garment_annotation import AnnotatedImage, GarmentImage
from odpg_video.motion.tracking.person_detection import DetectedPerson
from odpg_video.utils.cache import compute_key, load_or_compute
from odpg_video.utils.hub import fetch_encoders
from odpg_video.utils.progress import NotifyCallback, ignore_message


class PreparedGarment(NamedTuple):
    garment: Garment
    cache_key: str | None  # identifies the garment's images and options; None if they must not be cached
    is_classified: bool  # whether `garment.kind` is the classifier's, and not the user's
    notices: tuple[str, ...] = ()  # about corrections that could not be applied

    def replace_fields(self, **fields: Any) -> PreparedGarment:
        """Return a copy with `fields` of `garment` replaced, and with a cache key that includes their `repr`."""
        cache_key = self.cache_key and compute_key([self.cache_key, fields])
        return self._replace(garment=replace(self.garment, **fields), cache_key=cache_key)


def load_body_model(person: DetectedPerson, notify: NotifyCallback = ignore_message) -> BodyModel:
    """Return the fitted, textured body of `person`, without clothes."""

    def compute_body_model() -> BodyModel:
        fetch_encoders(notify)
        return build_body_model(person.image.pixels, person.detection)

    return load_or_compute(BodyModel, [person.image.pixels], compute_body_model, is_cacheable=person.image.is_cacheable)


def load_garment(
    front: GarmentImage,
    back: GarmentImage | None = None,
    kind: GarmentKind | None = None,
    notify: NotifyCallback = ignore_message,
) -> PreparedGarment:
    """Return the garment in `front` and `back`, corrected by their annotations. `kind` overrides theirs."""
    prepared = detect_garment(front, back, kind, notify)
    garment = _apply_annotation(prepared.garment, front, prepared.garment.kind)
    if back and garment.back:
        garment = replace(garment, back=_apply_annotation(replace(garment.back, name=back.name), back, garment.kind))
    images = [image for image in (front, back) if image]
    annotation_keys = [isinstance(image, AnnotatedImage) and image.annotation.compute_content_key() for image in images]
    return prepared._replace(
        garment=garment,
        cache_key=prepared.cache_key and compute_key([prepared.cache_key, *annotation_keys]),
        notices=tuple(notice for image in images for notice in list_annotation_notices(image, garment.kind)),
    )


def list_annotation_notices(image: GarmentImage, kind: GarmentKind) -> list[str]:
    """Return a notice if the edited landmarks of `image` cannot be used for a garment of type `kind`."""
    if (
        isinstance(image, AnnotatedImage)
        and image.annotation.landmarks != image.annotation.override_type(kind).landmarks
    ):
        return [f"{image.name}: its edited landmarks are not those of the type {kind}, so they are detected again"]
    return []


def load_photo_transform(image: GarmentImage, photo_size: tuple[int, int], garment: Garment) -> np.ndarray:
    """Return the result of `estimate_photo_transform` for the `garment` that was read from `image`."""
    return load_or_compute(
        np.ndarray,
        [image.pixels, photo_size, garment.image],
        lambda: estimate_photo_transform(image.pixels, photo_size, garment),
        is_cacheable=image.is_cacheable,
    )


def _apply_annotation(garment: Garment, image: GarmentImage, kind: GarmentKind) -> Garment:
    if not isinstance(image, AnnotatedImage):
        return garment
    annotation = image.annotation.override_type(kind)
    if annotation.get_edited_points():
        garment = apply_edited_points(garment, annotation, load_photo_transform(image, annotation.photo_size, garment))
    return replace(garment, attributes=replace(garment.attributes, **annotation.get_attributes()))


def detect_garment(
    front: GarmentImage,
    back: GarmentImage | None = None,
    kind: GarmentKind | None = None,
    notify: NotifyCallback = ignore_message,
) -> PreparedGarment:
    """Segment the (H, W, 4) `front` and `back` images of a garment, and classify it if no type is given."""
    if isinstance(front, AnnotatedImage):
        kind = kind or front.annotation.garment_type

    def compute_garment() -> Garment:
        fetch_encoders(notify)
        garment = read_garment(front.pixels, front.name, kind, back and read_garment(back.pixels, back.name, kind))
        if back and garment.back and garment.back.kind != garment.kind:  # Masks and landmarks depend on the kind.
            back_garment = read_garment(back.pixels, back.name, garment.kind)
            return replace(garment, back=back_garment.back or back_garment)
        return garment

    cache_key = compute_key([front.pixels, back and back.pixels, kind])
    is_cacheable = all(image.is_cacheable for image in (front, back) if image)
    garment = load_or_compute(Garment, [cache_key], compute_garment, is_cacheable=is_cacheable)
    # The cached garment may have been read from a file with another name.
    return PreparedGarment(replace(garment, name=front.name), cache_key if is_cacheable else None, kind is None)


def load_avatar(
    person: DetectedPerson,
    garments: Sequence[PreparedGarment],
    body_model: BodyModel | None = None,
    notify: NotifyCallback = ignore_message,
) -> Avatar:
    """Return `person` wearing `garments`. `body_model` is the result of `load_body_model`, if the caller has it."""

    def compute_avatar() -> Avatar:
        return build_dressed_avatar(
            body_model or load_body_model(person, notify), [prepared.garment for prepared in garments]
        )

    garment_keys = [prepared.cache_key for prepared in garments]
    is_cacheable = person.image.is_cacheable and all(garment_keys)
    return load_or_compute(Avatar, [person.image.pixels, *garment_keys], compute_avatar, is_cacheable=is_cacheable)
