"""Detection of hands that the person image does not show, because they are in pockets or behind the body."""

from dataclasses import replace

import numpy as np

from odpg_video.avatar.geometry.skinning import HAND_BONES, Rig
from odpg_video.labels import CLOTHING_LABELS, SemanticLabel
from odpg_video.motion.skeleton.pose import Bone, Pose

# Sample positions on the hand: along its bone from the wrist, and across it in the image.
AXIAL_OFFSETS_METERS = np.linspace(0.04, 0.15, 12)
LATERAL_OFFSETS_METERS = np.linspace(-0.05, 0.05, 11)
MAX_SKIN_FRACTION = 0.12
MIN_CLOTHING_FRACTION = 0.45


def hide_occluded_hands(pose: Pose, labels: np.ndarray, rig: Rig) -> Pose:
    """Return `pose` without the hands that clothing covers in the (H, W) `labels`.

    Such a hand would otherwise be drawn over that clothing, and exclude it from the clothing's texture.
    """
    left, right = (_is_hand_covered(pose, bone, labels, rig) for bone in HAND_BONES)
    return replace(pose, hidden_hands=(left, right))


def _is_hand_covered(pose: Pose, bone: Bone, labels: np.ndarray, rig: Rig) -> bool:
    axis = complex(*pose.rotations[bone, :2, 1])
    offsets = AXIAL_OFFSETS_METERS[:, None] * axis + LATERAL_OFFSETS_METERS * 1j * np.exp(1j * np.angle(axis))
    points = complex(*pose.heads[bone, :2]) + rig.pixels_per_meter * offsets
    in_frame_mask = (
        (points.real >= 0) & (points.imag >= 0) & (points.real < labels.shape[1]) & (points.imag < len(labels))
    )
    samples = labels[points.imag[in_frame_mask].astype(int), points.real[in_frame_mask].astype(int)]
    skin_count, clothing_count = (samples == SemanticLabel.SKIN).sum(), np.isin(samples, CLOTHING_LABELS).sum()
    return bool(skin_count < MAX_SKIN_FRACTION * points.size and clothing_count > MIN_CLOTHING_FRACTION * points.size)
