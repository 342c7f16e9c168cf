"""Hairstyles, modeled as strands."""

import numpy as np
from scipy.spatial import ConvexHull

from pipelines.samples import blender_meshes
from pipelines.samples.blender_meshes import BlenderObject
from pipelines.samples.body import MakeHumanBody
from pipelines.samples.face import compute_eye_center
from pipelines.samples.scalar_fields import compute_ramp, normalize_vectors, parse_linear_color, sample_noise

ROOT_CANDIDATE_COUNT = 9000
# The hairline: the z of a unit direction from the scalp center, by azimuth from the front.
HAIRLINE_AZIMUTHS_DEGREES = 0, 35, 65, 95, 140
HAIRLINE_DIRECTION_Z = 0.53, 0.5, 0.15, 0.05, -0.5

BOB_STRAND_RADIUS_METERS = 0.00022
BOB_POINTS_PER_STRAND = 20
BOB_STRANDS_PER_GUIDE = 8
BOB_PARTING_DIRECTION_X = 0.2
BOB_END_BELOW_EYES_METERS = 0.125
COMB_STEP_COUNT = 44
COMB_STEP_RADIANS = 0.055
COMB_END_DIRECTION_Z = -0.1
CURL_STRAND_RADIUS_METERS = 0.0014


class ScalpSurface:
    """The convex hull of the head above the eyes and of its vertical mirror image."""

    def __init__(self, body: MakeHumanBody) -> None:
        self.eye_center = compute_eye_center(body)
        self.center = self.eye_center * [0, 1, 1] + [0, 0.07, 0.01]
        cranium = body.vertices[body.vertices[:, 2] > self.eye_center[2] + 0.022] - self.center
        planes = ConvexHull(np.concatenate([cranium, cranium * [1, 1, -1]])[::3]).equations
        self._hull_planes = (planes[:, :3] / -planes[:, 3:]).astype(np.float32)

    def compute_offset_points(self, directions: np.ndarray, height: np.ndarray | float) -> np.ndarray:
        """Return the points at `height` above the scalp, in the (N, 3) unit `directions` from `center`."""
        radii = 1 / (directions.astype(np.float32) @ self._hull_planes.T).max(1)
        return self.center + directions * (radii + height)[:, None]

    def sample_root_directions(self, candidate_count: int, rng: np.random.Generator) -> np.ndarray:
        """Sample `candidate_count` unit directions and return those inside the hairline."""
        directions = normalize_vectors(rng.normal(size=(candidate_count, 3)))
        azimuths = np.degrees(np.abs(np.arctan2(directions[:, 0], -directions[:, 1])))
        return directions[directions[:, 2] > np.interp(azimuths, HAIRLINE_AZIMUTHS_DEGREES, HAIRLINE_DIRECTION_Z)]


def build_bob_hair(body: MakeHumanBody, color: str, highlight_color: str) -> BlenderObject:
    """Build a side-parted bob from guide curves that follow the scalp, descend to the jaw and curve inward."""
    scalp = ScalpSurface(body)
    rng = np.random.default_rng(1)
    directions = scalp.sample_root_directions(ROOT_CANDIDATE_COUNT, rng)
    guide_count = len(directions)
    side_signs = np.sign(directions[:, 0] - BOB_PARTING_DIRECTION_X)
    # The roots of the two sides overlap, so that the parting has no gap.
    directions[:, 0] -= 0.09 * rng.random(guide_count) * side_signs * compute_ramp(directions[:, 2], 0.3, 0.5)
    layer_heights = 0.003 + 0.009 * compute_ramp(directions[:, 2], -0.2, 0.9) + 0.003 * rng.random(guide_count)

    scalp_points = []
    for step in range(COMB_STEP_COUNT):
        scalp_points.append(scalp.compute_offset_points(directions, layer_heights * (1 - 0.75**step)))
        x, y, z = directions.T
        face_weight = compute_ramp(y, -0.35, -0.8) * compute_ramp(np.abs(x), 0.86, 0.55)
        flow_x = side_signs * (compute_ramp(z, 0.4, 1) * compute_ramp(y, 0.7, 0) + 1.3 * face_weight)
        flow = np.column_stack([flow_x, 0.25 * face_weight + 0.2 * z * y, 0.3 * face_weight - 1])
        flow -= directions * (flow * directions).sum(1, keepdims=True)
        is_on_scalp = z > COMB_END_DIRECTION_Z
        directions = normalize_vectors(directions + COMB_STEP_RADIANS * normalize_vectors(flow) * is_on_scalp[:, None])

    guides = []
    hang_fractions = np.linspace(0, 1, 12)[1:, None]
    bulge_profile = 0.28 * hang_fractions - 0.38 * hang_fractions**4
    for curve, end_jitter in zip(np.stack(scalp_points, 1), rng.normal(0, 0.005, guide_count), strict=True):
        radial_offset = (curve[-1] - scalp.center) * [1, 1, 0]
        offset_z = scalp.eye_center[2] - BOB_END_BELOW_EYES_METERS + end_jitter - curve[-1, 2]
        curve = np.concatenate([curve, curve[-1] + hang_fractions * [0, 0, offset_z] + radial_offset * bulge_profile])
        arc_lengths = np.concatenate([[0], np.linalg.norm(np.diff(curve, axis=0), axis=1).cumsum()])
        sample_lengths = np.linspace(0, arc_lengths[-1], BOB_POINTS_PER_STRAND)
        guides.append(np.column_stack([np.interp(sample_lengths, arc_lengths, values) for values in curve.T]))
    guide_points = np.array(guides)
    x, y, z = guide_points.transpose(2, 0, 1)
    waves = np.stack([sample_noise(seed, x * 55, y * 55, z * 16) for seed in range(3)], -1)
    guide_points += 0.003 * waves * np.linspace(0.2, 1.3, BOB_POINTS_PER_STRAND)[:, None]

    streak_noise = sample_noise(4, x[:, 9] * 130, y[:, 9] * 130)
    streaks = np.clip(0.3 + 0.22 * streak_noise + rng.normal(0, 0.15, guide_count), 0, 1)
    highlights = np.repeat(streaks, BOB_STRANDS_PER_GUIDE)[:, None] * np.linspace(0.3, 1.2, BOB_POINTS_PER_STRAND)
    base_rgb = parse_linear_color(color)
    colors = base_rgb + highlights.reshape(-1, 1) * (parse_linear_color(highlight_color) - base_rgb)
    strand_offsets = rng.normal(0, 0.0011, (guide_count * BOB_STRANDS_PER_GUIDE, 1, 3))
    strand_points = np.repeat(guide_points, BOB_STRANDS_PER_GUIDE, 0) + strand_offsets
    strands = blender_meshes.create_strands(strand_points, BOB_STRAND_RADIUS_METERS)
    return blender_meshes.assign_material(strands, colors, roughness=0.33, specular=0.4)


def build_curly_hair(body: MakeHumanBody, color: str) -> BlenderObject:
    """Build short curls, which are longer on the top of the head."""
    scalp = ScalpSurface(body)
    rng = np.random.default_rng(2)
    directions = scalp.sample_root_directions(ROOT_CANDIDATE_COUNT, rng)
    lengths = 0.004 + 0.022 * compute_ramp(directions[:, 2], 0.2, 0.9)
    strand_points = np.stack(
        [scalp.compute_offset_points(directions, fraction * lengths) for fraction in np.linspace(0, 1, 4)], 1
    )
    strand_points += rng.normal(0, 0.12, strand_points.shape) * lengths[:, None, None]
    strands = blender_meshes.create_strands(strand_points, CURL_STRAND_RADIUS_METERS)
    return blender_meshes.assign_material(strands, parse_linear_color(color), roughness=0.6, specular=0.1)
