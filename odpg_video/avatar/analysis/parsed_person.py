"""The person image with its semantic labels and rig: the input of body, garment and hair fitting."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from odpg_video.avatar.analysis.body_registration import register_body
from odpg_video.avatar.analysis.girth_estimation import GirthMeasurements
from odpg_video.avatar.analysis.hand_occlusion import hide_occluded_hands
from odpg_video.avatar.analysis.label_cleanup import reconcile_labels
from odpg_video.avatar.geometry.mesh import Mesh, compute_vertex_normals, load_template
from odpg_video.avatar.geometry.rasterizer import rasterize_mesh
from odpg_video.avatar.geometry.shading import (
    LightDirection,
    compute_skin_lighting_weights,
    estimate_light_direction,
    remove_lighting,
)
from odpg_video.avatar.geometry.skinning import FOREARM_BONES, HAND_BONES, UPPER_ARM_BONES, Rig
from odpg_video.avatar.geometry.texture_projection import ChartProjection, ChartTexture, TexturedMesh, project_charts
from odpg_video.avatar.geometry.uv_charts import ARM_CHARTS, CHART_TO_LIMB, FOOT_CHARTS, LEG_CHARTS, Chart
from odpg_video.imaging.filters import dilate_mask, erode_mask, fill_nearest
from odpg_video.labels import SemanticLabel, SourceImage
from odpg_video.motion.skeleton.pose import Bone
from odpg_video.motion.tracking.person_detection import PersonDetection

TEXELS_PER_PIXEL = 1.25  # per pixel of the person image
MIN_TEXELS_PER_METER = 300
MAX_TEXELS_PER_METER = 1400

LIMB_MAP_INFLATION_METERS = 0.008
ARM_OCCLUSION_MARGIN_METERS = 0.008
CONTACT_SHADOW_RADIUS_METERS = 0.022
INTERIOR_MARGIN_METERS = 0.004
MIN_INTERIOR_MARGIN_PIXELS = 1.5
HAND_LENGTH_METERS = 0.14
FOREARM_OCCLUSION_WIDTH_METERS = 0.13
FOREARM_SKIN_WIDTH_METERS = 0.15
UPPER_ARM_LENGTH_METERS = 0.22
MAX_CROSSED_ARM_DISTANCE_METERS = 0.13  # from one wrist to the other elbow, in the image
MAX_ARM_SPAN_FOREARM_LENGTHS = 1.5
MIN_ARM_SPAN_FRACTION = 0.42  # projected shoulder-to-wrist distance over the arm's 3D length


@dataclass(frozen=True)
class ParsedPerson:
    """A person image with its per-pixel labels, detected pose and rig."""

    image: np.ndarray  # (H, W, 3) uint8
    class_probabilities: np.ndarray  # (H, W, label)
    labels: np.ndarray  # (H, W) uint8 `SemanticLabel`
    limb_map: np.ndarray  # (H, W) uint8 `Chart` of the limb nearest to each pixel
    arm_occlusion_mask: np.ndarray  # (H, W) bool, pixels that an arm may occlude
    detection: PersonDetection  # with its joints registered to `labels`
    rig: Rig
    girth_measurements: GirthMeasurements

    @classmethod
    def from_image(cls, image: np.ndarray, detection: PersonDetection) -> ParsedPerson:
        """Parse the person of `detection` in an (H, W, 3) uint8 RGB `image`."""
        # Imported lazily, so that loading a cached avatar does not import PyTorch.
        from odpg_video.avatar.segmentation.person_parser import parse_person

        class_probabilities = reconcile_labels(parse_person(image, _compute_bounding_box(detection)), image, detection)
        labels = class_probabilities.argmax(-1).astype(np.uint8)
        rig = Rig.from_pose(detection.pose)
        detection, girth_measurements = register_body(labels, detection, rig)
        detection = replace(detection, pose=hide_occluded_hands(detection.pose, labels, rig))
        limb_map = _compute_limb_map(labels, detection, rig)
        arm_mask = dilate_mask(np.isin(limb_map, ARM_CHARTS), ARM_OCCLUSION_MARGIN_METERS * rig.pixels_per_meter)
        return cls(image, class_probabilities, labels, limb_map, arm_mask, detection, rig, girth_measurements)

    @property
    def texels_per_meter(self) -> float:
        return float(np.clip(TEXELS_PER_PIXEL * self.rig.pixels_per_meter, MIN_TEXELS_PER_METER, MAX_TEXELS_PER_METER))

    @cached_property
    def light_direction(self) -> LightDirection:
        return estimate_light_direction(self.image, self.labels, self.to_pixels(1))

    @cached_property
    def ambient_light(self) -> np.ndarray:
        """(3,) RGB intensity of the light reflected by the background; 1 in a white studio."""
        background_mask = self.labels == SemanticLabel.BACKGROUND
        return np.square(cv2.mean(self.image, background_mask.view(np.uint8))[:3]) / 255**2

    @cached_property
    def contact_shadow_mask(self) -> np.ndarray:
        """(H, W) mask around bare arms, hands and bags, covering their shadows and fingers that the parser missed."""
        bare_arm_mask = (self.labels == SemanticLabel.SKIN) & np.isin(self.limb_map, ARM_CHARTS)
        occluder_mask = (self.labels == SemanticLabel.BAG) | bare_arm_mask
        return dilate_mask(occluder_mask, self.to_pixels(CONTACT_SHADOW_RADIUS_METERS))

    @property
    def template_y_map(self) -> np.ndarray:
        """(H, W) template y in meters of each pixel, from its projection onto the spine axis."""
        hips = self.detection.pose.heads[Bone.PELVIS]
        down_axis = -self.detection.pose.rotations[Bone.PELVIS, :, 1]
        y, x = np.indices(self.labels.shape, np.float32)
        return ((x - hips[0]) * down_axis[0] + (y - hips[1]) * down_axis[1]) / self.to_pixels(1)

    def compute_label_area(self, *labels: SemanticLabel) -> float:
        """Return the image area that has any of `labels`, in square meters."""
        return np.count_nonzero(np.isin(self.labels, labels)) / self.to_pixels(1) ** 2

    def to_pixels(self, meters: float) -> float:
        return meters * self.rig.pixels_per_meter

    def skin_mesh(self, mesh: Mesh) -> np.ndarray:
        """Return the (vertex, 3) positions of `mesh` in the detected pose, in image pixels."""
        return self.rig.skin_mesh(mesh, self.detection.pose)

    def project_charts(self, mesh: Mesh) -> Iterator[ChartProjection]:
        """Return an iterator over the projections of the charts of `mesh` into the image."""
        points = self.skin_mesh(mesh)
        return project_charts(
            mesh, points[mesh.faces, :2], compute_vertex_normals(points, mesh.faces), self.texels_per_meter
        )

    def build_textured_mesh(self, mesh: Mesh, textures: dict[Chart, ChartTexture]) -> TexturedMesh:
        """Return `mesh` with `textures`, and with the person image as its source image."""
        return TexturedMesh(mesh, textures, SourceImage.PERSON, self.skin_mesh(mesh)[:, :2] / self.detection.size)

    def compute_interior_mask(self, *labels: SemanticLabel) -> np.ndarray:
        """Return the (H, W) mask of `labels`, eroded to exclude boundary pixels of mixed color."""
        margin = max(MIN_INTERIOR_MARGIN_PIXELS, self.to_pixels(INTERIOR_MARGIN_METERS))
        return erode_mask(np.isin(self.labels, labels), margin)

    def compute_visible_mask(self, projection: ChartProjection) -> np.ndarray:
        """Return the mask of the front-facing texels of `projection` that no other limb occludes."""
        chart_limb = CHART_TO_LIMB[projection.chart]
        nearest_limbs = projection.sample_nearest(self.limb_map)
        if projection.chart in ARM_CHARTS:
            is_self_occluded = self._is_arm_self_occluded(ARM_CHARTS.index(projection.chart))
            return projection.front_facing_mask & (nearest_limbs == chart_limb) & (not is_self_occluded)
        visible_mask = projection.front_facing_mask & ~projection.sample_nearest(self.arm_occlusion_mask)
        is_leg = projection.chart in LEG_CHARTS + FOOT_CHARTS
        return visible_mask & np.isin(nearest_limbs, (chart_limb, Chart.TORSO)) if is_leg else visible_mask

    def compute_upper_arm_mask(self, projection: ChartProjection) -> np.ndarray:
        """Return the mask of the upper-arm texels that no forearm occludes.

        On a self-occluded arm these are too few for a texture, but enough to detect a sleeve.
        """
        polylines = [_compute_forearm_polyline(self.detection, self.rig, side) for side in (0, 1)]
        thickness = max(round(self.to_pixels(FOREARM_OCCLUSION_WIDTH_METERS)), 1)
        forearm_mask = cv2.polylines(np.zeros_like(self.labels), polylines, False, [1], thickness)
        return (
            projection.front_facing_mask
            & (projection.axial_distance < UPPER_ARM_LENGTH_METERS)
            & projection.sample_nearest((self.limb_map == projection.chart) & (forearm_mask == 0))
        )

    def _is_arm_self_occluded(self, side: int) -> bool:
        """Return whether the arm on `side` is tightly bent or points at the camera, or the arms are crossed."""
        pose = self.detection.pose
        upper_arm, forearm = (pose.tails - pose.heads)[[UPPER_ARM_BONES[side], FOREARM_BONES[side]]]
        span = min(np.hypot(*(upper_arm + forearm)[:2]), MAX_ARM_SPAN_FOREARM_LENGTHS * np.hypot(*forearm[:2]))
        wrist_offsets = (pose.heads[HAND_BONES] - pose.heads[FOREARM_BONES[::-1]])[:, :2]  # from the opposite elbows
        is_crossed = np.linalg.norm(wrist_offsets, axis=1).min() < self.to_pixels(MAX_CROSSED_ARM_DISTANCE_METERS)
        arm_length = np.linalg.norm(upper_arm) + np.linalg.norm(forearm)
        return bool(is_crossed or span < MIN_ARM_SPAN_FRACTION * arm_length)

    def sample_albedo(self, projection: ChartProjection, label: SemanticLabel) -> np.ndarray:
        """Return the (H, W, 3) float32 texel colors of `projection`, with the lighting of `label` removed."""
        colors = projection.sample_bicubic(self.image) / np.float32(255)
        lighting_weights = compute_skin_lighting_weights(projection.template_positions[..., 1], self.ambient_light)
        return remove_lighting(colors, projection.normal, lighting_weights, int(label), self.light_direction)


def _compute_bounding_box(detection: PersonDetection) -> tuple[float, float, float, float]:
    """Return x0, y0, x1, y1 in pixels around the mask and the visible landmarks of `detection`."""
    left, top, width, height = cv2.boundingRect((detection.mask > 0.5).astype(np.uint8))
    mask_corners = [(left, top), (left + width, top + height)]
    points = np.vstack([detection.landmarks[detection.visibility > 0.5, :2], mask_corners])
    return (*points.min(0), *points.max(0))


def _compute_forearm_polyline(detection: PersonDetection, rig: Rig, side: int) -> np.ndarray:
    """Return the (3, 2) pixel coordinates of the elbow, the wrist and the fingertips on `side`."""
    pose = detection.pose
    hand_bone = HAND_BONES[side]
    fingertips = pose.heads[hand_bone] + HAND_LENGTH_METERS * rig.pixels_per_meter * pose.rotations[hand_bone, :, 1]
    return np.array([pose.heads[FOREARM_BONES[side]], pose.heads[hand_bone], fingertips])[:, :2].astype(np.int32)


def _compute_limb_map(labels: np.ndarray, detection: PersonDetection, rig: Rig) -> np.ndarray:
    """Return the (H, W) uint8 `Chart` of the posed template's limb that is nearest to each pixel."""
    body = load_template().body
    body = body.displace_vertices(LIMB_MAP_INFLATION_METERS * body.compute_normals())
    pix_to_face = rasterize_mesh(rig.skin_mesh(body, detection.pose), body.faces, *detection.size).pix_to_face
    if pix_to_face.max() < 0:
        return np.zeros_like(labels)
    chart_map = body.charts[fill_nearest(pix_to_face, pix_to_face >= 0)]
    limb_map = CHART_TO_LIMB[chart_map]
    # The template's hands rarely align with the person's, so skin near a forearm is assigned to that arm.
    thickness = max(round(FOREARM_SKIN_WIDTH_METERS * rig.pixels_per_meter), 1)
    for side, arm_chart in enumerate(ARM_CHARTS):
        polyline = _compute_forearm_polyline(detection, rig, side)
        forearm_mask = cv2.polylines(np.zeros_like(labels), [polyline], False, [1], thickness)
        limb_map[(forearm_mask > 0) & (labels == SemanticLabel.SKIN) & (chart_map == Chart.TORSO)] = arm_chart
    return limb_map
