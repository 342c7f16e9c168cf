"""Segmentation and classification of a garment image: either a product image or an image of a wearer."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import cv2
import numpy as np

from odpg_video.avatar.analysis.parsed_person import ParsedPerson
from odpg_video.avatar.garments.reconstruction import classify_lower_garment
from odpg_video.avatar.segmentation.hangers import find_hanger_clips, find_hanger_neck
from odpg_video.avatar.segmentation.lining import find_lining
from odpg_video.avatar.segmentation.symmetry import find_symmetry_axis
from odpg_video.errors import InputError
from odpg_video.imaging.filters import blur_image
from odpg_video.labels import (
    CLOTHING_LABELS,
    UPPER_GARMENT_KINDS,
    ClothType,
    GarmentFit,
    GarmentKind,
    GarmentLandmarks,
    SemanticLabel,
    Tuck,
)
from odpg_video.media.images import composite_over_white
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.tracking.person_detection import detect_person

if TYPE_CHECKING:
    from odpg_video.avatar.segmentation.garment_classifier import GarmentClassification
    from odpg_video.avatar.segmentation.product_views import ProductView

MIN_WEARER_SKIN_SQUARE_METERS = 0.012  # skin and hair, about a face or two hands; a mannequin has none
MIN_WEARER_SKIN_TO_CLOTH_RATIO = 0.03  # by area
MIN_WORN_CLOTH_IMAGE_FRACTION = 0.03
MIN_WORN_GARMENT_SQUARE_METERS = 0.03


@dataclass(frozen=True)
class GarmentMasks:
    """Segmentation of a product image, in which the garment lies flat or hangs without a wearer."""

    silhouette: np.ndarray  # (H, W) bool
    front_alpha: np.ndarray  # (H, W) float32 coverage, excluding the inside of the back, a hood and a jacket's lining
    sleeve_mask: np.ndarray  # (H, W) bool
    center_x: float  # column of the symmetry axis


@dataclass(frozen=True)
class GarmentAttributes:
    """The properties of a garment that its outline does not determine."""

    cloth_type: ClothType = ClothType.KNIT
    is_flat: bool = True  # if so, a width in the image is half a circumference; on a mannequin, it is a diameter
    has_hood: bool = False


@dataclass(frozen=True)
class GarmentStyle:
    """How the user wants a garment worn."""

    fit: GarmentFit | None = None  # None keeps the ease that the image shows
    length_scale: float = 1.0
    tuck: Tuck = Tuck.OUT


@dataclass(frozen=True)
class Garment:
    """A segmented garment image, with an optional image of its back."""

    name: str
    image: np.ndarray  # (H, W, 3) uint8, upright
    kind: GarmentKind
    segmentation: GarmentMasks | ParsedPerson  # `ParsedPerson` if the image shows a wearer
    back: Garment | None = None
    landmarks: GarmentLandmarks = field(default_factory=dict)  # in `image`
    attributes: GarmentAttributes = GarmentAttributes()
    style: GarmentStyle = GarmentStyle()
    notices: tuple[str, ...] = ()  # of the choices made in reading the image, without its name


def read_garment(
    rgba_image: np.ndarray, name: str, kind: GarmentKind | None = None, back: Garment | None = None
) -> Garment:
    """Segment the garment in the (H, W, 4) `rgba_image`, and classify it if `kind` is None.

    A product image is rotated upright. If it has several views, the front is used, and the back unless `back` is given.
    `name` identifies the image in error messages.
    """
    # Imported lazily here and below, so that loading a cached avatar does not import PyTorch.
    from odpg_video.avatar.segmentation.product_views import find_product_views, select_front_and_back

    if back and back.back:  # The image of the back shows both sides.
        back = back.back
    if wearer := _detect_wearer(composite_over_white(rgba_image), name):
        return replace(_read_worn_garment(wearer, name, kind), back=back)
    views = find_product_views(rgba_image, name, is_kind_specified=kind is not None)
    front_view, back_view = select_front_and_back(views, kind)
    garment = _read_product_view(front_view, name, kind)
    notices = []
    if len(views) > 1:
        notice = f"{len(views)} garments found; using the {front_view.location} one"
        if back_view and not back:
            back = _read_product_view(back_view, name, garment.kind)
            notice += f" as the front and the {back_view.location} one as the back"
        notices.append(f"{notice}; crop the image to use another")
    if front_view.quarter_turns:
        notices.append(f"the garment is not upright; rotated it by {90 * front_view.quarter_turns}° counterclockwise")
    return replace(garment, back=back, notices=tuple(notices))


def _read_product_view(view: ProductView, name: str, kind: GarmentKind | None) -> Garment:
    from odpg_video.avatar.segmentation.landmark_detector import detect_landmarks
    from odpg_video.avatar.segmentation.neck_opening import fit_neck_opening

    segmentation, classification = view.segmentation, view.classification
    kind = kind or _apply_outerwear_class(classification.kind, classification)
    attributes = _get_attributes(classification, kind)
    image = composite_over_white(view.rgba_image)
    layers = np.dstack([segmentation.alpha, segmentation.interior_probability, segmentation.sleeve_alpha])
    tilt_degrees, center = find_symmetry_axis(segmentation.alpha > 0.5)
    if tilt_degrees:
        rotation = cv2.getRotationMatrix2D(center, tilt_degrees, 1)
        size = image.shape[1::-1]
        image = cv2.warpAffine(image, rotation, size, flags=cv2.INTER_CUBIC)
        layers = cv2.warpAffine(layers, rotation, size)
    alpha, interior_probability, sleeve_alpha = cv2.split(layers)

    front_alpha = alpha
    if kind not in UPPER_GARMENT_KINDS:  # The segmenter mistakes a waistband for a neck interior.
        alpha = alpha * ~find_hanger_clips(alpha > 0.5)
    elif opening := fit_neck_opening(image, alpha, interior_probability, center[0]):
        front_alpha = alpha * (1 - opening.interior_alpha)
        if kind == GarmentKind.OUTERWEAR:
            front_alpha *= 1 - find_lining(image, alpha > 0.5, opening.interior_alpha > 0.5)
        if not attributes.has_hood:
            alpha = alpha * ~find_hanger_neck(alpha * opening.interior_alpha, opening.curve, float(alpha.sum()))
    silhouette = alpha > 0.5
    masks = GarmentMasks(silhouette, np.minimum(front_alpha, alpha), silhouette & (sleeve_alpha > 0.5), center[0])
    landmarks, _ = detect_landmarks(image, silhouette, masks.front_alpha, masks.sleeve_mask, masks.center_x, kind)
    return Garment(name, image, kind, masks, landmarks=landmarks, attributes=attributes)


def get_worn_labels(kind: GarmentKind) -> tuple[SemanticLabel, ...]:
    """Return the labels of a worn garment of `kind`."""
    return SemanticLabel.UPPER if kind in UPPER_GARMENT_KINDS else SemanticLabel.LOWER, SemanticLabel.DRESS


def _read_worn_garment(wearer: ParsedPerson, name: str, kind: GarmentKind | None) -> Garment:
    from odpg_video.avatar.segmentation.garment_classifier import classify_garment
    from odpg_video.avatar.segmentation.garment_segmenter import make_no_garment_error
    from odpg_video.avatar.segmentation.landmark_detector import detect_landmarks

    worn_kind = kind or _classify_worn_garment(wearer)
    labels = get_worn_labels(worn_kind)
    if wearer.compute_label_area(*labels) < MIN_WORN_GARMENT_SQUARE_METERS:
        raise make_no_garment_error(name)
    mask = np.isin(wearer.labels, labels)
    classification = classify_garment(wearer.image, blur_image(mask, 1))
    kind = kind or _apply_outerwear_class(worn_kind, classification)
    attributes = replace(_get_attributes(classification, kind), is_flat=False)
    person_count = wearer.detection.person_count
    notice = f"{person_count} people found; using the most prominent one's garment; crop the image to use another"
    notices = (notice,) * (person_count > 1)
    center_x = float(np.nonzero(mask)[1].mean())
    landmarks, _ = detect_landmarks(wearer.image, mask, mask, np.zeros_like(mask), center_x, kind)
    return Garment(name, wearer.image, kind, wearer, landmarks=landmarks, attributes=attributes, notices=notices)


def _apply_outerwear_class(kind: GarmentKind, classification: GarmentClassification) -> GarmentKind:
    return GarmentKind.OUTERWEAR if classification.is_outerwear and kind in UPPER_GARMENT_KINDS else kind


def _get_attributes(classification: GarmentClassification, kind: GarmentKind) -> GarmentAttributes:
    has_hood = classification.has_hood and kind in UPPER_GARMENT_KINDS
    return GarmentAttributes(classification.cloth_type, classification.is_flat, has_hood)


def _detect_wearer(image: np.ndarray, name: str) -> ParsedPerson | None:
    """Return the person who wears the garment in `image`, or None for a product image.

    The detector has false positives on empty shirts and on prints, so skin or hair is required outside the convex
    hull of the cloth.
    """
    try:
        parsed_person = ParsedPerson.from_image(image, detect_person(image, name))
    except InputError:
        return None
    labels = parsed_person.labels
    cloth_mask = np.isin(labels, CLOTHING_LABELS)
    if cloth_mask.mean() < MIN_WORN_CLOTH_IMAGE_FRACTION:
        return None
    hull_points = cv2.convexHull(cv2.findNonZero(cloth_mask.view(np.uint8)))
    hull_mask = cv2.fillConvexPoly(np.zeros_like(labels), hull_points, [1])
    exposed_mask = np.isin(labels, (SemanticLabel.SKIN, SemanticLabel.HAIR)) & (hull_mask == 0)
    min_exposed_pixels = max(
        MIN_WEARER_SKIN_SQUARE_METERS * parsed_person.to_pixels(1) ** 2,
        MIN_WEARER_SKIN_TO_CLOTH_RATIO * cloth_mask.sum(),
    )
    return parsed_person if exposed_mask.sum() > min_exposed_pixels else None


def _classify_worn_garment(wearer: ParsedPerson) -> GarmentKind:
    """Return the kind of the garment that the image of `wearer` features.

    Retail images are cropped to the product, so an image without shoulders features the lower garment.
    """
    if wearer.compute_label_area(SemanticLabel.DRESS) > wearer.compute_label_area(SemanticLabel.UPPER):
        return GarmentKind.DRESS
    has_top = (
        wearer.detection.visibility[lm.SHOULDERS].max() > 0.5
        and wearer.compute_label_area(SemanticLabel.UPPER) > MIN_WORN_GARMENT_SQUARE_METERS
    )
    return GarmentKind.TOP if has_top else classify_lower_garment(wearer)
