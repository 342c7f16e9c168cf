"""Compare the avatar's bare limbs with the labeled skin of each photo in PEOPLE that has a label map in LABELS.

The avatar wears the person's own clothes and is rendered in the photo's pose, without photo registration. Limb pixels
are those whose nearest bone, in the tracker's pose, belongs to an arm or a leg, so the region does not depend on the
fit. Pixels labeled as bags or jewelry are ignored, because they hide the skin and the avatar omits them.
"""

from pathlib import Path
from typing import NamedTuple

import click
import cv2
import numpy as np
from PIL import Image

from odpg_video import Settings
from odpg_video.avatar.assembly.builder import Avatar, build_body_model, build_dressed_avatar
from odpg_video.avatar.rendering.renderer import AvatarRenderer
from odpg_video.labels import SemanticLabel
from odpg_video.motion.skeleton.inverse_kinematics import ARM_BONES, LEG_BONES
from odpg_video.motion.skeleton.pose import Bone
from odpg_video.motion.tracking.person_detection import PersonDetection
from odpg_video.tryon.inputs import load_input_images

EXISTING_DIRECTORY_TYPE = click.Path(exists=True, file_okay=False, path_type=Path)
# Clothing Co-Parsing's label values.
SKIN_VALUE = 41
IGNORED_VALUES = (1, 2, 9, 33, 34, 56, 57)  # accessories, bag, bracelet, purse, ring, wallet, watch

LONG_BONES = [bone for limb in (*(arm[1:] for arm in ARM_BONES), *LEG_BONES) for bone in limb[:2]]
EXTREMITY_BONES = [limb[-1] for limb in (*ARM_BONES, *LEG_BONES)]
SECTIONS_PER_BONE = 10
MIN_SECTION_WIDTH_TORSOS = 0.05  # in both masks; a narrower section is at a hem or mostly occluded
MIN_SECTION_COUNT = 3  # for a bone's width to be measured


class LimbComparison(NamedTuple):
    """Pixel counts of one photo."""

    overlap: np.ndarray  # (2,) intersection and union of the limbs
    long_bone_overlap: np.ndarray  # (2,) the same without hands and feet
    widths: np.ndarray  # (measured bone, 2) the avatar's and the photo's area in the sections that are bare in both


def render_skin_mask(avatar: Avatar, size: tuple[int, int]) -> np.ndarray:
    """Return the (H, W) mask of the visible skin of `avatar` in the photo's pose, at `size` (width, height)."""
    detection = avatar.parsed_person.detection
    draft = AvatarRenderer(avatar, (0, 0, *detection.size), size).render_draft(detection.pose)
    return (draft.labels == SemanticLabel.SKIN) & (draft.alpha > 127)


def compare_limbs(skin_mask: np.ndarray, label_map: np.ndarray, detection: PersonDetection) -> LimbComparison:
    """Compare the avatar's (H, W) `skin_mask` with the (H, W) `label_map`. `detection` is the tracker's."""
    masks = np.stack([skin_mask, label_map == SKIN_VALUE]) & ~np.isin(label_map, IGNORED_VALUES)
    rows, columns = np.nonzero(masks.any(0))
    masks = masks[:, rows, columns]
    heads, vectors = detection.pose.heads[:, :2], (detection.pose.tails - detection.pose.heads)[:, :2]
    offsets = np.column_stack([columns, rows])[:, None] + 0.5 - heads
    fractions = (offsets * vectors).sum(-1) / np.maximum(np.square(vectors).sum(-1), 1)
    nearest_bones = np.linalg.norm(offsets - fractions.clip(0, 1)[..., None] * vectors, axis=-1).argmin(1)

    def count_overlap(bones: list[Bone]) -> np.ndarray:
        selected_masks = masks[:, np.isin(nearest_bones, bones)]
        return np.array([selected_masks.all(0).sum(), selected_masks.any(0).sum()])

    widths = []
    for bone in LONG_BONES:
        sections = np.where(nearest_bones == bone, np.floor(SECTIONS_PER_BONE * fractions[:, bone]), -1)
        areas = np.array([masks[:, sections == section].sum(1) for section in range(SECTIONS_PER_BONE)])
        section_length = max(np.linalg.norm(vectors[bone]) / SECTIONS_PER_BONE, 1)
        bare_mask = areas.min(1) > MIN_SECTION_WIDTH_TORSOS * detection.torso_length * section_length
        if bare_mask.sum() >= MIN_SECTION_COUNT:
            widths.append(areas[bare_mask].sum(0))
    return LimbComparison(
        count_overlap(LONG_BONES + EXTREMITY_BONES), count_overlap(LONG_BONES), np.reshape(widths, (-1, 2))
    )


def format_comparisons(comparisons: list[LimbComparison]) -> str:
    """Return the mismatch (1 - IoU) and the width ratio of `comparisons`, with their pixels pooled."""
    overlaps, long_bone_overlaps, widths = map(np.vstack, zip(*comparisons, strict=True))
    mismatch, long_bone_mismatch = (
        1 - counts[:, 0].sum() / max(counts[:, 1].sum(), 1) for counts in (overlaps, long_bone_overlaps)
    )
    text = f"mismatch {mismatch:.3f} ({long_bone_mismatch:.3f} without hands and feet)"
    if not len(widths):
        return text
    width_ratio = widths[:, 0].sum() / widths[:, 1].sum()
    width_error = np.abs(widths[:, 0] / widths[:, 1] - 1).mean()
    return f"{text}, width ratio {width_ratio:.3f}, mean width error {width_error:.1%} over {len(widths)} bones"


@click.command(help=__doc__)
@click.argument("people", type=EXISTING_DIRECTORY_TYPE)
@click.argument("labels", type=EXISTING_DIRECTORY_TYPE)
def main(people: Path, labels: Path) -> None:
    comparisons = []
    for label_path in sorted(labels.glob("*.png")):
        image, detection = load_input_images(people / f"{label_path.stem}.jpg", None, Settings()).person
        avatar = build_dressed_avatar(build_body_model(image.pixels, detection), [])
        label_map = cv2.resize(np.array(Image.open(label_path)), detection.size, interpolation=cv2.INTER_NEAREST_EXACT)
        comparisons.append(compare_limbs(render_skin_mask(avatar, detection.size), label_map, detection))
        click.echo(f"{label_path.stem}: {format_comparisons(comparisons[-1:])}")
    click.echo(f"all: {format_comparisons(comparisons)}")


if __name__ == "__main__":
    main()
