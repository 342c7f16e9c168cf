"""Synthetic drafts of a body made of shaded capsules, with their poses."""

import cv2
import numpy as np

from odpg_video.labels import SemanticLabel, SourceImage
from odpg_video.motion.skeleton.pose import Bone, Pose
from odpg_video.render_buffers import GeometryBuffers, RenderBuffers
from odpg_video.training.prepared_examples import PreparedExample, encode_jpeg

# Head and tail of each bone, in body heights from the hips.
_SPINE_ENDPOINTS = [((0, 0), (0, -0.1)), ((0, -0.1), (0, -0.3)), ((0, -0.3), (0, -0.42)), ((0, -0.42), (0, -0.5))]
_ARM_ENDPOINTS = [
    ((0, -0.3), (0.1, -0.3)),
    ((0.1, -0.3), (0.17, -0.15)),
    ((0.17, -0.15), (0.2, 0)),
    ((0.2, 0), (0.2, 0.05)),
]
_LEG_ENDPOINTS = [((0.06, 0), (0.07, 0.25)), ((0.07, 0.25), (0.08, 0.5)), ((0.08, 0.5), (0.12, 0.53))]
_BONE_ENDPOINTS = np.vstack(
    [
        _SPINE_ENDPOINTS,
        _ARM_ENDPOINTS,
        np.multiply(_ARM_ENDPOINTS, (-1, 1)),
        _LEG_ENDPOINTS,
        np.multiply(_LEG_ENDPOINTS, (-1, 1)),
    ]
)
_LABEL_COLORS = {
    SemanticLabel.BACKGROUND: (90, 140, 90),
    SemanticLabel.SKIN: (200, 150, 120),
    SemanticLabel.UPPER: (40, 110, 190),
    SemanticLabel.LOWER: (90, 90, 90),
}


def make_synthetic_pose(x=48.0, y=64.0, height=100.0):
    """Return a standing pose with the hips at (`x`, `y`) and a body of `height`, all in pixels."""
    heads, tails = np.pad(_BONE_ENDPOINTS * height + (x, y), ((0, 0), (0, 0), (0, 1))).transpose(1, 0, 2)
    return Pose(heads, tails, np.tile(np.diag([1.0, -1, -1]), (len(Bone), 1, 1)), np.ones(2))


def make_synthetic_frame(x=48.0, y=64.0, height=100.0, shape=(128, 96)):
    """Return a draft of `shape` (rows, columns) with one capsule per bone, and its `make_synthetic_pose`."""
    pose = make_synthetic_pose(x, y, height)
    labels = np.zeros(shape, np.uint8)
    for bone in reversed(Bone):
        label = (
            SemanticLabel.UPPER
            if bone <= Bone.CHEST
            else SemanticLabel.LOWER
            if bone >= Bone.LEFT_THIGH
            else SemanticLabel.SKIN
        )
        endpoints = (tuple(map(int, points[bone, :2])) for points in (pose.heads, pose.tails))
        thickness = int(height * (0.2 if label == SemanticLabel.UPPER else 0.09))
        cv2.line(labels, *endpoints, int(label), thickness)
    body_mask = (labels > 0).astype(np.uint8)
    elevation = np.minimum(cv2.distanceTransform(body_mask, cv2.DIST_L2, 3) / (0.06 * height), 1)  # 0 at the edge
    color = np.zeros((*shape, 3))
    for label, label_color in _LABEL_COLORS.items():
        color[labels == label] = label_color
    color *= np.where(body_mask, 0.6 + 0.4 * elevation, 1)[..., None]
    unit_normal = np.dstack([np.sqrt(1 - elevation**2), 0 * elevation, -elevation])
    uv = np.dstack(np.meshgrid(*(np.linspace(0, 1, side) for side in shape[::-1])))
    geometry = GeometryBuffers(
        (-0.06 * height * elevation).astype(np.float32), np.zeros(shape, np.float32), lit_from_right=False
    )
    draft = RenderBuffers(
        color=color.astype(np.uint8),
        alpha=body_mask * 255,
        labels=labels,
        normal=(unit_normal * 127 * body_mask[..., None]).astype(np.int8),
        source_image=body_mask * np.uint8(SourceImage.PERSON),
        source_uv=(uv * body_mask[..., None]).astype(np.float32),
        observed=body_mask * 255,
        compute_geometry=lambda: geometry,
    )
    return draft, pose


def make_relighting_example(draft, pose):
    """Return a training example whose target light map darkens the sides of each capsule."""
    target_light = -np.square(draft.normal[..., 0] / np.float32(127))
    return PreparedExample(draft, pose, target_light, encode_jpeg(draft.color), b"")
