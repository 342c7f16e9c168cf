"""Which garments an avatar wears, new or the person's own, and in which order."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from odpg_video.avatar.analysis.parsed_person import ParsedPerson
from odpg_video.avatar.body.shoe_hems import drape_over_shoes
from odpg_video.avatar.cloth.dress_form import DressForm
from odpg_video.avatar.garments.garment_image import Garment
from odpg_video.avatar.garments.reconstruction import TopPlacement, reconstruct_lower_layers, reconstruct_upper_garment
from odpg_video.avatar.garments.transfer import fit_garment
from odpg_video.avatar.garments.worn_cloth import add_worn_cloth
from odpg_video.avatar.geometry.mesh import Mesh
from odpg_video.avatar.geometry.template_landmarks import CROTCH_Y_METERS, LOW_WAISTBAND_Y_METERS, WAISTBAND_Y_METERS
from odpg_video.avatar.geometry.texture_projection import TexturedMesh
from odpg_video.avatar.geometry.uv_charts import ARM_CHARTS
from odpg_video.errors import InputError
from odpg_video.labels import GarmentKind, SemanticLabel, Tuck
from odpg_video.motion.retargeting.pose_transfer import compute_target_lengths

REPLACED_ABOVE_WAISTBAND_METERS = 0.06  # a tucked top is redrawn up to this height
SLOTS = {GarmentKind.TOP: "top", GarmentKind.DRESS: "top", GarmentKind.OUTERWEAR: "outerwear"}  # the rest are "lower"


@dataclass(frozen=True)
class Outfit:
    """The new garments. Where `top` or `lower` is None, the person keeps their own."""

    top: Garment | None = None  # or a dress
    lower: Garment | None = None
    outerwear: Garment | None = None

    @classmethod
    def from_garments(cls, garments: Sequence[Garment]) -> Outfit:
        """Raise `InputError` if two of `garments` belong to the same layer."""
        slots: dict[str, Garment] = {}
        for garment in garments:
            if (first := slots.setdefault(SLOTS.get(garment.kind, "lower"), garment)) is not garment:
                raise InputError(
                    f"{garment.name}: classified as {garment.kind}, which cannot be worn with the {first.kind} in "
                    f"{first.name}; pair a top with trousers, shorts, a skirt or outerwear, or set --garment-type for "
                    "the first garment"
                )
        return cls(**slots)

    @property
    def has_dress(self) -> bool:
        return self.top is not None and self.top.kind == GarmentKind.DRESS

    @property
    def is_tucked(self) -> bool:
        garments = self.top, self.lower, self.outerwear
        return not self.has_dress and any(garment and garment.style.tuck == Tuck.IN for garment in garments)

    @property
    def own_top_placement(self) -> TopPlacement:
        if self.is_tucked:
            return TopPlacement.TUCKED
        if self.outerwear:
            return TopPlacement.UNDER_OUTERWEAR
        return TopPlacement.OVER_NEW_LOWER if self.lower else TopPlacement.AS_WORN


def build_garment_layers(
    parsed_person: ParsedPerson, body: Mesh, shod_body: Mesh, outfit: Outfit
) -> tuple[list[TexturedMesh], DressForm]:
    """Return the surfaces of the new and the retained garments, innermost first, and the form that wears them."""
    detection = parsed_person.detection
    segment_lengths = compute_target_lengths(detection) * detection.torso_length / parsed_person.rig.pixels_per_meter
    form = DressForm.from_body(body, parsed_person.rig, segment_lengths)

    surfaces: list[TexturedMesh] = []

    def add_layer(layer: Garment | TexturedMesh, is_tucked: bool = False) -> None:
        nonlocal form
        if isinstance(layer, Garment):
            surface, form = fit_garment(layer, body, form, parsed_person.texels_per_meter, is_tucked=is_tucked)
        else:
            surface, form = add_worn_cloth(layer, form)
        surfaces.append(surface)

    placement = outfit.own_top_placement
    if outfit.is_tucked:
        add_layer(outfit.top or reconstruct_upper_garment(parsed_person, body, placement), is_tucked=True)
    if outfit.lower:
        add_layer(outfit.lower)
    elif not outfit.has_dress:
        has_new_top = outfit.top is not None or placement != TopPlacement.AS_WORN
        for own_surface in reconstruct_lower_layers(parsed_person, body, has_new_top=has_new_top):
            add_layer(drape_over_shoes(own_surface, shod_body))
    if not outfit.is_tucked:
        add_layer(outfit.top or reconstruct_upper_garment(parsed_person, body, placement, _find_waistband_y(surfaces)))
    if outfit.outerwear:
        add_layer(outfit.outerwear)
    return surfaces, form


def _find_waistband_y(lower_surfaces: list[TexturedMesh]) -> float:
    """Return the template y of the top edge of `lower_surfaces`."""
    ys = [
        surface.mesh.template_vertices[surface.mesh.faces[surface.compute_corner_alpha() > 0.5], 1]
        for surface in lower_surfaces
    ]
    return float(np.concatenate([[LOW_WAISTBAND_Y_METERS], *ys]).min())


def compute_replaced_mask(parsed_person: ParsedPerson, outfit: Outfit) -> np.ndarray:
    """Return the (H, W) probability that a pixel of the person image shows clothing that must be drawn again."""
    upper_probability = parsed_person.class_probabilities[..., [SemanticLabel.UPPER, SemanticLabel.DRESS]].sum(-1)
    lower_probability = parsed_person.class_probabilities[..., SemanticLabel.LOWER]
    lower_probability = lower_probability * (outfit.lower is not None or outfit.has_dress)
    if outfit.top or outfit.outerwear:
        return upper_probability + lower_probability
    min_y = WAISTBAND_Y_METERS - REPLACED_ABOVE_WAISTBAND_METERS if outfit.is_tucked else CROTCH_Y_METERS
    cropped_mask = (parsed_person.template_y_map > min_y) & ~np.isin(parsed_person.limb_map, ARM_CHARTS)
    return lower_probability + upper_probability * cropped_mask * (outfit.lower is not None)
