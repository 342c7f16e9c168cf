"""Application of the garment options to segmented garments, and assembly of the avatar that wears them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from odpg_video.avatar.assembly.builder import Avatar, BodyModel
from odpg_video.avatar.assembly.stages import PreparedGarment, load_avatar
from odpg_video.avatar.garments.garment_image import GarmentStyle
from odpg_video.motion.tracking.person_detection import DetectedPerson
from odpg_video.settings import GARMENT_SETTINGS, Settings
from odpg_video.tryon.notices import list_avatar_notices
from odpg_video.utils.progress import NotifyCallback, ignore_message


class DressedAvatar(NamedTuple):
    avatar: Avatar
    garment_images: list[np.ndarray]  # one (H, W, 3) image for each garment
    notices: list[str]


def build_dressed_person(
    person: DetectedPerson,
    garment: PreparedGarment | None,
    second_garment: PreparedGarment | None,
    settings: Settings,
    body_model: BodyModel | None = None,
    notify: NotifyCallback = ignore_message,
) -> DressedAvatar:
    """Return `person` wearing the garments as `settings` specifies. `notify` receives only download notices."""
    garments = apply_garment_options(garment, second_garment, settings)
    notices = [
        *list_avatar_notices(person, garments),
        *(notice for prepared in garments for notice in prepared.notices),
        *list_unused_option_notices(garment, second_garment, settings),
    ]
    avatar = load_avatar(person, garments, body_model, notify)
    return DressedAvatar(avatar, [prepared.garment.image for prepared in garments], notices)


def apply_garment_options(
    garment: PreparedGarment | None, second_garment: PreparedGarment | None, settings: Settings
) -> list[PreparedGarment]:
    """Return the garments that are not None. `settings.tuck` applies to both, and the other options to `garment`."""
    garments = []
    if garment:
        style = GarmentStyle(settings.garment_fit, settings.length_scale, settings.tuck)
        attributes = garment.garment.attributes
        attributes = replace(attributes, cloth_type=settings.cloth_type or attributes.cloth_type)
        garments.append(garment.replace_fields(style=style, attributes=attributes))
    if second_garment:
        garments.append(second_garment.replace_fields(style=GarmentStyle(tuck=settings.tuck)))
    return garments


def list_unused_option_notices(
    garment: PreparedGarment | None, second_garment: PreparedGarment | None, settings: Settings
) -> list[str]:
    """Return a notice for each garment option that is set but has no garment to apply to."""
    if garment:
        return []
    return [
        f"--{name.replace('_', '-')} {getattr(settings, name)}: it has no effect, because GARMENT is 'none'"
        for name in GARMENT_SETTINGS
        if getattr(settings, name) != Settings.model_fields[name].default and not (name == "tuck" and second_garment)
    ]
