"""The size of a garment, which its image does not state: it is worn in a size that fits the body."""

from typing import NamedTuple

import numpy as np

from odpg_video.avatar.cloth.dress_form import DressForm
from odpg_video.avatar.garments.sewing import seam_points
from odpg_video.avatar.garments.sewing.cut import ProductImage
from odpg_video.avatar.garments.sewing.rings import Sections
from odpg_video.avatar.geometry.uv_charts import Chart
from odpg_video.labels import GarmentKind
from odpg_video.utils.numeric import smoothstep

FLAT_CHEST_EASE_RATIO = 1.08
MAX_SHOULDER_SCALE_RATIO = 1.5  # to the scale that fits the chest; narrower shoulders are a landmark error
OUTERWEAR_EASE_RATIO = 1.06
# The narrowest neck opening, flat and on a mannequin, relative to the width of the body's shoulders.
MIN_NECK_RATIOS = {True: 0.42, False: 0.37}
OVERSIZE_RAMP = (1.05, 1.25)
MAX_OVERSIZE_RATIO = 1.4  # to the scale at which the chest and the shoulders fit

# Lengths are relative to the distance from the neck to the crotch.
TYPICAL_TOP_LENGTH = 0.87
MAX_TOP_LENGTH = 1.05
OVERSIZE_LENGTH_EXPONENT = 0.7
CROPPED_LENGTH_RAMP = (0.6, 0.76)  # a shorter top is cropped by design
TYPICAL_LENGTH_WEIGHT = 0.55
MIN_TUNIC_LENGTH = 1.25
MIN_DRESS_LENGTH = 1.17
TYPICAL_DRESS_LENGTH = 1.28
TYPICAL_DRESS_LENGTH_WEIGHT = 0.3
UNIFORM_CORRECTION_EXPONENT = 0.4  # this power of a length's correction also applies to the width


class UpperSize(NamedTuple):
    meters_per_pixel: float
    length_gain: float  # the additional factor on the length
    oversize_ratio: float  # of the scale to the one that just fits

    @property
    def oversize_weight(self) -> float:
        """0 for a garment in the wearer's size, and 1 for one that is oversized by design."""
        return float(smoothstep(*OVERSIZE_RAMP, np.array(self.oversize_ratio)))


def estimate_ring_scale(product: ProductImage, sections: Sections, y: float, width_pixels: float) -> float:
    """Return the meters per pixel at which a ring of `width_pixels` just fits the body at `y`."""
    width = sections.measure_perimeters(y) / 2 if product.garment.attributes.is_flat else sections.measure_width(y)
    return float(width) / max(width_pixels, 1)


def estimate_upper_size(product: ProductImage, form: DressForm) -> UpperSize:
    """Return the size of a top, dress or jacket that fits the chest and the shoulders, with a plausible length.

    An oversized cut exceeds both. Its neck opening does not grow with it, and so gives a lower bound on the scale.
    """
    garment = product.garment
    sections = Sections.from_points(form.points[form.select_particles(Chart.TORSO) & form.skin_mask])
    chest, neck, shoulder, crotch = form.to_form_space(
        (
            seam_points.CHEST_METERS,
            seam_points.SHOULDER_LINE_METERS[0],
            seam_points.SHOULDER_TIP_METERS,
            seam_points.CROTCH_METERS,
        )
    )
    scale = estimate_ring_scale(product, sections, chest[1], product.measure_width("armpit"))
    scale *= FLAT_CHEST_EASE_RATIO if garment.attributes.is_flat else 1
    oversize_ratio = 1.0
    if product.has_points("outer_cuff"):
        shoulder_scale = min(2 * shoulder[0] / product.measure_width("shoulder"), MAX_SHOULDER_SCALE_RATIO * scale)
        scale = max(np.sqrt(scale * shoulder_scale), shoulder_scale)
        neck_scale = MIN_NECK_RATIOS[garment.attributes.is_flat] * 2 * shoulder[0] / product.measure_width("neck")
        oversize_ratio = float(np.clip(neck_scale / scale, 1, MAX_OVERSIZE_RATIO))
    scale *= oversize_ratio
    if garment.kind == GarmentKind.OUTERWEAR:
        return UpperSize(float(OUTERWEAR_EASE_RATIO * scale), 1, oversize_ratio)

    rows = np.flatnonzero(product.masks.silhouette[:, product.get_center_column()])
    bottom_row = max(product.get_points("hem")[:, 1].mean(), rows.max(initial=0))
    length = scale * max(bottom_row - product.find_neck_row(scale), 1) / (crotch[1] - neck[1])
    # A dress that is worn as a top keeps its length. Without sleeves, the scale is too uncertain to recognize one.
    if (
        garment.kind == GarmentKind.DRESS
        or product.has_points("outer_cuff")
        and length > MIN_TUNIC_LENGTH * oversize_ratio
    ):
        correction = max(MIN_DRESS_LENGTH / length, (TYPICAL_DRESS_LENGTH / length) ** TYPICAL_DRESS_LENGTH_WEIGHT)
    else:
        weight = TYPICAL_LENGTH_WEIGHT * smoothstep(*CROPPED_LENGTH_RAMP, length)
        length /= oversize_ratio**OVERSIZE_LENGTH_EXPONENT
        correction = min(1 + weight * (TYPICAL_TOP_LENGTH / length - 1), MAX_TOP_LENGTH / length)
    uniform_correction = correction**UNIFORM_CORRECTION_EXPONENT
    return UpperSize(float(scale * uniform_correction), float(correction / uniform_correction), oversize_ratio)
