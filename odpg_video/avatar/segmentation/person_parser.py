"""Human parsing: per-pixel `SemanticLabel` probabilities for a person image."""

from functools import cache

import numpy as np
from safetensors.torch import load_file
from scipy.special import softmax

from odpg_video.avatar.segmentation.decoder import SegmentationDecoder, compute_padded_slices
from odpg_video.avatar.segmentation.matting import extract_matte, remove_small_components, upsample_guided
from odpg_video.errors import InputError
from odpg_video.labels import SemanticLabel
from odpg_video.utils.resources import ASSET_DIRECTORY

PARSER_WEIGHTS_PATH = ASSET_DIRECTORY / "parser.safetensors"
DECODER_WIDTH = 192
INPUT_AREA_PIXELS = 512 * 256
CROP_MARGIN_FRACTION = 0.08  # of the box's longer side; a box around the joints excludes hair, hats and wide clothes
MIN_COMPONENT_AREA_FRACTION = 0.03  # of the largest component


def build_person_parser() -> SegmentationDecoder:
    """Return an untrained parser network."""
    return SegmentationDecoder(len(SemanticLabel), width=DECODER_WIDTH, with_dino=True)


@cache
def _load_person_parser() -> SegmentationDecoder:
    parser = build_person_parser()
    parser.load_state_dict(load_file(PARSER_WEIGHTS_PATH))
    return parser.eval()


def parse_person(image: np.ndarray, box: tuple[float, float, float, float]) -> np.ndarray:
    """Return (H, W, 8) `SemanticLabel` probabilities for the person in `box` of an (H, W, 3) uint8 RGB `image`.

    `box` is x0, y0, x1, y1 in pixels and may extend beyond the image. Pixels outside the padded box are background.
    """
    region = compute_padded_slices(box, CROP_MARGIN_FRACTION)
    crop = image[region]
    if min(crop.shape[:2]) < 2:
        raise InputError("the person is outside the image; use an image that shows them")
    class_probabilities = np.zeros((*image.shape[:2], len(SemanticLabel)), np.float32)
    class_probabilities[..., SemanticLabel.BACKGROUND] = 1
    logits = _load_person_parser().predict_logits(crop, INPUT_AREA_PIXELS).numpy()
    class_probabilities[region] = _upsample_probabilities(logits, crop)
    return class_probabilities


def _upsample_probabilities(logits: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Return (H, W, label) probabilities for (h, w, label) `logits`: the person's alpha, divided among the labels."""
    person_probability = remove_small_components(
        1 - softmax(logits, -1)[..., SemanticLabel.BACKGROUND], min_area_fraction=MIN_COMPONENT_AREA_FRACTION
    )
    alpha = extract_matte(person_probability, image)
    if alpha is None:
        alpha = upsample_guided(np.dstack([person_probability, 1 - person_probability]), image)[..., 0]
    foreground_probabilities = upsample_guided(softmax(logits[..., 1:], -1), image)
    return np.dstack([1 - alpha, foreground_probabilities * alpha[..., None]])
