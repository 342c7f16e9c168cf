"""Classification of a segmented garment by linear heads on `extract_garment_features`."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from odpg_video.avatar.segmentation.garment_features import FEATURE_COUNT, extract_garment_features
from odpg_video.avatar.segmentation.garment_segmenter import CLASSIFIED_KINDS, load_segmenter
from odpg_video.backbones import DINO_CHANNELS
from odpg_video.labels import UPPER_GARMENT_KINDS, ClothType, GarmentKind
from odpg_video.utils.resources import ASSET_DIRECTORY

HEADS_WEIGHTS_PATH = ASSET_DIRECTORY / "garment_heads.safetensors"
CLASS_COUNT_BY_HEAD = {
    "is_garment": 2,
    "is_pair": 2,
    "quarter_turns": 4,
    "is_dress": 2,  # or a top
    "is_outerwear": 2,
    "cloth_type": len(ClothType),
    "is_flat": 2,
    "has_hood": 2,
}
PROTOTYPE_COUNT = 48
# A linear head is unreliable on objects unlike its negatives, so the garment score adds the similarity to a prototype.
SIMILARITY_WEIGHT = 20
NEUTRAL_SIMILARITY = 0.5
DRESS_TEMPERATURE = 1.25  # minimizes the cross-entropy of the validation tops and dresses
# Mistaking a top for a dress removes the person's lower garment, whereas a dress mistaken for a top removes nothing.
MIN_DRESS_PROBABILITY = 0.8  # given that the garment is a top or a dress
MIN_OUTERWEAR_PROBABILITY = 0.8
MIN_ROTATION_PROBABILITY = 0.7
# Invisible mannequins are the usual presentation on a plain background, and are rare on any other.
MIN_STUDIO_FLAT_PROBABILITY = 0.8
MIN_AMATEUR_FLAT_PROBABILITY = 0.1


@dataclass(frozen=True)
class _WaistbandConfig:
    """The silhouette test for a skirt. A divisor selects the row at `height // divisor`."""

    waistband_row_divisor: int = 25
    hip_row_divisor: int = 5
    top_edge_percentiles: tuple[float, float] = (5, 95)
    max_top_edge_range: float = 0.07  # in waistband widths
    max_hip_width: float = 1.5  # in waistband widths
    min_middle_width: float = 1.25  # in waistband widths
    min_running_width_fraction: float = 0.985  # of the widest row above


_WAISTBAND = _WaistbandConfig()


@dataclass(frozen=True)
class GarmentClassification:
    garment_score: float  # a logit that the segmented region is clothing
    pair_probability: float  # that it is two garments
    quarter_turns: int  # counterclockwise, to make it upright
    kind: GarmentKind  # one of `CLASSIFIED_KINDS`
    is_outerwear: bool
    cloth_type: ClothType
    is_flat: bool
    has_hood: bool


class GarmentHeads(nn.Module):
    """A linear layer for each of `CLASS_COUNT_BY_HEAD`, and the unit cluster centers of garments' class tokens."""

    prototypes: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.heads = nn.ModuleDict({name: nn.Linear(FEATURE_COUNT, n) for name, n in CLASS_COUNT_BY_HEAD.items()})
        self.register_buffer("prototypes", torch.zeros(PROTOTYPE_COUNT, DINO_CHANNELS))


@cache
def _load_heads() -> GarmentHeads:
    network = GarmentHeads()
    network.load_state_dict(load_file(HEADS_WEIGHTS_PATH))
    return network


@torch.no_grad()
def classify_garment(image: np.ndarray, alpha: np.ndarray, has_plain_background: bool = False) -> GarmentClassification:
    """Classify the region of (H, W, 3) uint8 `image` that the nonempty (H, W) float32 `alpha` covers."""
    x, y, width, height = cv2.boundingRect((alpha > 0.5).view(np.uint8))
    region = np.s_[y : y + height, x : x + width]
    features = extract_garment_features(image[region], alpha[region])
    network = _load_heads()
    logits = {name: head(features) for name, head in network.heads.items()}
    probabilities = {name: head_logits.softmax(0) for name, head_logits in logits.items()}
    similarity = F.cosine_similarity(network.prototypes, features[None, :DINO_CHANNELS]).max()
    min_flat_probability = MIN_STUDIO_FLAT_PROBABILITY if has_plain_background else MIN_AMATEUR_FLAT_PROBABILITY
    return GarmentClassification(
        garment_score=float(logits["is_garment"].diff() + SIMILARITY_WEIGHT * (similarity - NEUTRAL_SIMILARITY)),
        pair_probability=float(probabilities["is_pair"][1]),
        quarter_turns=int((probabilities["quarter_turns"] > MIN_ROTATION_PROBABILITY).int().argmax()),
        kind=select_kind(load_segmenter().kind(features), float(logits["is_dress"].diff()), alpha[region] > 0.5),
        is_outerwear=bool(probabilities["is_outerwear"][1] > MIN_OUTERWEAR_PROBABILITY),
        cloth_type=list(ClothType)[int(logits["cloth_type"].argmax())],
        is_flat=bool(probabilities["is_flat"][1] > min_flat_probability),
        has_hood=bool(logits["has_hood"].argmax()),
    )


def select_kind(kind_logits: Tensor, dress_logit: float, silhouette: np.ndarray) -> GarmentKind:
    """Return one of `CLASSIFIED_KINDS`, given their `kind_logits` and the tightly cropped (H, W) `silhouette`.

    `dress_logit` is a second estimate of a dress against a top, from other examples. The two are averaged.
    """
    logit_by_kind = dict(zip(CLASSIFIED_KINDS, kind_logits, strict=True))
    kind = CLASSIFIED_KINDS[int(kind_logits.argmax())]
    if kind not in UPPER_GARMENT_KINDS:
        return kind
    if kind == GarmentKind.DRESS and _has_waistband_silhouette(silhouette):
        return GarmentKind.SKIRT
    mean_logit = (dress_logit + logit_by_kind[GarmentKind.DRESS] - logit_by_kind[GarmentKind.TOP]) / 2
    return GarmentKind.DRESS if (mean_logit / DRESS_TEMPERATURE).sigmoid() > MIN_DRESS_PROBABILITY else GarmentKind.TOP


def _has_waistband_silhouette(silhouette: np.ndarray) -> bool:
    """Return whether `silhouette` has a straight top edge and only widens in its upper half.

    A dress fails this test, as even a strapless one narrows at the waist.
    """
    config = _WAISTBAND
    row_widths = silhouette.sum(1)
    height = len(silhouette)
    waistband_row = height // config.waistband_row_divisor
    waistband_width = row_widths[waistband_row]
    upper_widths = row_widths[waistband_row : height // 2 + 1]
    top_edge_rows = silhouette.argmax(0)[silhouette[waistband_row]]
    has_straight_top = (
        waistband_width > 0
        and np.ptp(np.percentile(top_edge_rows, config.top_edge_percentiles))
        < config.max_top_edge_range * waistband_width
        and row_widths[height // config.hip_row_divisor] < config.max_hip_width * waistband_width
    )
    return bool(
        has_straight_top
        and (upper_widths > config.min_running_width_fraction * np.maximum.accumulate(upper_widths)).all()
        and upper_widths[-1] > config.min_middle_width * waistband_width
    )
