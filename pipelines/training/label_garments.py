"""Model-label garment masks of amateur images with SAM 2.1, as targets for `train_garment_segmenter`.

python -m pipelines.training.label_garments DATA MASKS
"""

from pathlib import Path

import click
import cv2
import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torchvision.transforms.functional import normalize, to_tensor
from transformers import Sam2Config, Sam2Model

from odpg_video.backbones import has_fast_bf16

TEACHER_MODEL_ID = "facebook/sam2.1-hiera-tiny"
INPUT_SIDE_PIXELS = 512  # Half of the default input side, which is 4 times as fast. The images are smaller than this.
FEATURE_STRIDES_PIXELS = 4, 8, 16
IMAGENET_MEAN = [0.485, 0.456, 0.406]
IMAGENET_STD = [0.229, 0.224, 0.225]

# The first prompt, in fractions of the image size.
PROMPT_BOX = 0.04, 0.04, 0.96, 0.96
PROMPT_POINT = 0.5, 0.36

MIN_MASK_AREA_FRACTION = 0.1
MAX_BORDER_COVERAGE_FRACTION = 0.15  # of the third row or column from each image edge
MIN_PREDICTED_IOU = 0.85
MIN_AGREEMENT_IOU = 0.95


def load_teacher() -> Sam2Model:
    config = Sam2Config.from_pretrained(TEACHER_MODEL_ID)
    config.prompt_encoder_config.image_size = INPUT_SIDE_PIXELS
    config.vision_config.backbone_feature_sizes = [
        [INPUT_SIDE_PIXELS // stride] * 2 for stride in FEATURE_STRIDES_PIXELS
    ]
    return Sam2Model.from_pretrained(TEACHER_MODEL_ID, config=config).eval()


def extract_filled_mask(logits: torch.Tensor, size: tuple[int, int]) -> np.ndarray:
    """Return the largest positive component of `logits` at `size`, with the holes that prints cause filled."""
    components, _ = ndimage.label(cv2.resize(logits.float().numpy(), size, interpolation=cv2.INTER_CUBIC) > 0)
    return ndimage.binary_fill_holes(components == 1 + np.bincount(components.ravel(), minlength=2)[1:].argmax())


def predict_garment_mask(teacher: Sam2Model, image: Image.Image) -> np.ndarray | None:
    """Prompt with `PROMPT_BOX`, then with the bounding box of the result. Return None unless the two masks agree."""
    pixels = to_tensor(image.resize((INPUT_SIDE_PIXELS, INPUT_SIDE_PIXELS)))
    embeddings = teacher.get_image_embeddings(normalize(pixels, IMAGENET_MEAN, IMAGENET_STD)[None])
    coarse_output = teacher(
        image_embeddings=embeddings,
        input_boxes=INPUT_SIDE_PIXELS * torch.tensor([[PROMPT_BOX]]),
        input_points=INPUT_SIDE_PIXELS * torch.tensor([[[PROMPT_POINT]]]),
        input_labels=torch.tensor([[[1]]]),
    )
    masks = [extract_filled_mask(logits, image.size) for logits in coarse_output.pred_masks[0, 0]]
    candidate_masks = [
        mask
        for mask in masks
        if mask.mean() > MIN_MASK_AREA_FRACTION
        and np.r_[mask[2], mask[-3], mask[:, 2], mask[:, -3]].mean() < MAX_BORDER_COVERAGE_FRACTION
    ]
    if not candidate_masks:
        return None
    coarse_mask = max(candidate_masks, key=np.sum)
    x, y, width, height = cv2.boundingRect(coarse_mask.astype(np.uint8))
    box = torch.tensor([x, y, x + width, y + height]) * INPUT_SIDE_PIXELS / torch.tensor(image.size * 2)
    refined_output = teacher(image_embeddings=embeddings, input_boxes=box[None, None], multimask_output=False)
    refined_mask = extract_filled_mask(refined_output.pred_masks[0, 0, 0], image.size)
    agreement_iou = (refined_mask & coarse_mask).sum() / (refined_mask | coarse_mask).sum()
    is_reliable = refined_output.iou_scores.item() > MIN_PREDICTED_IOU and agreement_iou > MIN_AGREEMENT_IOU
    return refined_mask if is_reliable else None


@click.command()
@click.argument("data_directory", metavar="DATA", type=click.Path(exists=True, path_type=Path))
@click.argument("mask_directory", metavar="MASKS", type=click.Path(path_type=Path))
@click.option("--count", "image_count", default=492, help="Maximum number of images to process.")
def main(data_directory: Path, mask_directory: Path, image_count: int) -> None:
    mask_directory.mkdir(parents=True, exist_ok=True)
    teacher = load_teacher()
    # File names are CLASS_HASH, so sorting by hash shuffles the classes.
    paths = sorted((data_directory / "garments").iterdir(), key=lambda path: path.stem.split("_")[1])
    with torch.inference_mode(), torch.autocast("cpu", enabled=has_fast_bf16()):
        for path in paths[:image_count]:
            mask = predict_garment_mask(teacher, Image.open(path).convert("RGB"))
            if mask is not None:
                Image.fromarray(mask).save(mask_directory / f"{path.stem}.png")


if __name__ == "__main__":
    main()
