"""Tests of the simulated cloth in motion, on the template's body, whose poses are in meters."""

from dataclasses import replace
from fractions import Fraction
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from odpg_video.avatar.cloth.springs import measure_lengths
from odpg_video.avatar.garments.garment_image import GarmentAttributes
from odpg_video.avatar.garments.sewing.cut import ProductImage
from odpg_video.avatar.garments.sewing.product import sew_garment
from odpg_video.avatar.geometry.dual_quaternions import PARENT_INDICES
from odpg_video.avatar.geometry.mesh import compute_vertex_normals
from odpg_video.avatar.geometry.uv_charts import LEG_CHARTS, Chart
from odpg_video.avatar.rendering.cloth_animation import simulate_cloth, simulate_cloth_loop, simulate_resting_cloth
from odpg_video.labels import ClothType
from odpg_video.motion.retargeting.resampling import TimedPose
from odpg_video.motion.skeleton.pose import Bone
from tests.support.synthetic_garments import (
    DRESS_POLYGON,
    LONG_SLEEVE_POLYGON,
    SKIRT_POLYGON,
    TOP_POLYGON,
    TROUSERS_POLYGON,
    make_garment,
    make_template_form,
)

FPS = 25
OUTFITS = {
    "skirt": [("skirt", SKIRT_POLYGON)],
    "dress": [("dress", DRESS_POLYGON)],
    "separates": [("trousers", TROUSERS_POLYGON), ("top", TOP_POLYGON, LONG_SLEEVE_POLYGON)],
}
# The largest rotation vector of each bone in a random motion, in radians.
RANDOM_ROTATIONS = {
    Bone.PELVIS: (0.2, 2, 0.2),
    Bone.CHEST: (0.3, 0.5, 0.3),
    **dict.fromkeys((Bone.LEFT_UPPER_ARM, Bone.RIGHT_UPPER_ARM), (1, 0.5, 1.2)),
    **dict.fromkeys((Bone.LEFT_FOREARM, Bone.RIGHT_FOREARM), (1, 0.3, 0.8)),
    **dict.fromkeys((Bone.LEFT_THIGH, Bone.RIGHT_THIGH), (0.8, 0.2, 0.3)),
    **dict.fromkeys((Bone.LEFT_SHIN, Bone.RIGHT_SHIN), (0.8, 0, 0)),
}


@cache
def make_avatar(outfit, cloth_type=ClothType.KNIT):
    form = make_template_form()
    for arguments in OUTFITS[outfit]:
        garment = make_garment(*arguments, attributes=GarmentAttributes(cloth_type))
        first_particle, form = len(form.points), sew_garment(ProductImage(garment, garment.segmentation), form, 100)[1]
    return SimpleNamespace(rig=form.rig, particle_system=form.system, form=form, first_outer_particle=first_particle)


def make_pose(rotation_vectors=None, x=0.0):
    """Return the rest pose with each bone rotated about its head, and moved by `x`."""
    rest_pose = make_template_form().pose
    heads, rotations = rest_pose.heads.copy(), np.tile(np.eye(3), (len(Bone), 1, 1))
    for bone, parent in enumerate(PARENT_INDICES):
        heads[bone] = heads[parent] + rotations[parent] @ (rest_pose.heads[bone] - rest_pose.heads[parent])
        rotations[bone] = (
            rotations[parent] @ Rotation.from_rotvec((rotation_vectors or {}).get(bone, (0, 0, 0))).as_matrix()
        )
    heads += (x, 0, 0)
    tails = heads + (rotations @ (rest_pose.tails - rest_pose.heads)[..., None])[..., 0]
    return replace(rest_pose, heads=heads, tails=tails, rotations=rotations @ rest_pose.rotations)


def add_times(poses, fps=FPS, cut_index=None):
    return [
        TimedPose(pose, Fraction(index, fps), Fraction(1, fps), index == cut_index) for index, pose in enumerate(poses)
    ]


def simulate_poses(avatar, poses, **options):
    return [timed_pose.pose for timed_pose in simulate_cloth(avatar, add_times(poses, **options))]


def compute_positions(avatar, pose):
    system = avatar.particle_system
    return avatar.rig.skin_points(system.anchors, system.weights, pose) + pose.cloth_state[:, :3]


def select_hem(avatar):
    form = avatar.form
    outer_mask = (np.arange(len(form.points)) >= avatar.first_outer_particle) & (form.charts == Chart.TORSO)
    return outer_mask & (form.points[:, 1] > form.points[outer_mask, 1].max() - 0.04)


def make_side_step(fps, seconds):
    times = np.arange(round(seconds * fps)) / fps
    return [make_pose(x=0.25 * (1 - np.cos(np.pi * min(time / 0.5, 1)))) for time in times]


def measure_hem_xs(avatar, poses):
    return np.array([pose.cloth_state[select_hem(avatar), 0].mean() for pose in poses])


@settings(max_examples=6, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 2**31),
    outfit=st.sampled_from(list(OUTFITS)),
    cloth_type=st.sampled_from([ClothType.LIGHT, ClothType.KNIT]),
)
def test_random_motion_with_jumps_keeps_cloth_finite_tethered_and_unstretched(seed, outfit, cloth_type):
    rng, avatar = np.random.default_rng(seed), make_avatar(outfit, cloth_type)
    frequencies, phases = rng.uniform(0, 2 * np.pi, (2, len(Bone), 3))
    times = (np.arange(30) + np.cumsum(rng.random(30) < 0.1) * 7) / FPS
    poses = [
        make_pose(
            {bone: limit * np.sin(frequencies[bone] * time + phases[bone]) for bone, limit in RANDOM_ROTATIONS.items()},
            x=np.sin(3 * time),
        )
        for time in times
    ]
    system = avatar.particle_system
    edges = system.springs.select_springs(system.springs.edge_mask)
    for pose in simulate_poses(avatar, poses):
        assert np.isfinite(pose.cloth_state).all()
        assert (np.linalg.norm(pose.cloth_state[:, :3], axis=1) < system.properties.tether_radii + 0.1).all()
        assert (
            measure_lengths(compute_positions(avatar, pose), edges.indices) > 1.3 * edges.rest_lengths
        ).mean() <= 0.01


def test_still_body_with_tracking_noise_gives_identical_cloth():
    rng = np.random.default_rng(0)
    poses = simulate_poses(make_avatar("dress"), [make_pose({Bone.CHEST: rng.normal(0, 0.001, 3)}) for _ in range(10)])
    assert np.abs(poses[0].cloth_state).max() > 0.001
    assert all(np.array_equal(pose.cloth_state[:, :3], poses[0].cloth_state[:, :3]) for pose in poses)


def test_hem_lags_then_overshoots_then_stops():
    avatar = make_avatar("skirt")
    poses = simulate_poses(avatar, make_side_step(FPS, 3))
    hem_xs = measure_hem_xs(avatar, poses)
    assert hem_xs[:8].min() < -0.015 and hem_xs[10:20].max() > 0.01 and abs(hem_xs[-1]) < 0.01
    np.testing.assert_array_equal(poses[-1].cloth_state[:, :3], poses[-2].cloth_state[:, :3])


def test_light_cloth_swings_farther_than_denim():
    light_swing, denim_swing = (
        np.ptp(measure_hem_xs(avatar, simulate_poses(avatar, make_side_step(FPS, 1))))
        for avatar in (make_avatar("skirt", ClothType.LIGHT), make_avatar("skirt", ClothType.DENIM))
    )
    assert light_swing > 1.2 * denim_swing


def test_result_repeats_and_hardly_depends_on_frame_rate():
    avatar = make_avatar("skirt")
    first, second, fine = (simulate_poses(avatar, make_side_step(fps, 0.8), fps=fps) for fps in (FPS, FPS, 2 * FPS))
    np.testing.assert_array_equal(first[-1].cloth_state, second[-1].cloth_state)
    np.testing.assert_allclose(measure_hem_xs(avatar, first), measure_hem_xs(avatar, fine[::2]), atol=0.004)


def test_cut_discards_state():
    avatar, poses = make_avatar("skirt"), make_side_step(FPS, 0.3)
    np.testing.assert_array_equal(
        simulate_poses(avatar, poses, cut_index=5)[5].cloth_state, simulate_resting_cloth(avatar, poses[5]).cloth_state
    )


def test_loop_seam_is_no_larger_than_other_steps():
    avatar = make_avatar("skirt", ClothType.LIGHT)
    poses = [
        make_pose({Bone.PELVIS: (0, np.sin(phase), 0)}, 0.2 * np.cos(phase)) for phase in np.arange(40) * np.pi / 20
    ]
    states = np.array(
        [timed_pose.pose.cloth_state for timed_pose in simulate_cloth_loop(avatar, add_times(poses), Fraction(40, FPS))]
    )
    steps = np.abs(np.roll(states, -1, 0) - states).mean((1, 2))
    assert steps[-1] <= steps[:-1].max() and steps.min() > 0


def test_skipped_frames_keep_their_elapsed_time():
    avatar, timed_poses = make_avatar("skirt"), add_times(make_side_step(FPS, 0.8))
    dense_xs, strided_xs = (
        measure_hem_xs(avatar, [timed_pose.pose for timed_pose in simulate_cloth(avatar, timed_poses[::stride])])
        for stride in (1, 2)
    )
    np.testing.assert_allclose(dense_xs[::2], strided_xs, atol=0.008)


def test_spin_flares_skirt():
    avatar = make_avatar("skirt", ClothType.LIGHT)
    poses = simulate_poses(avatar, [make_pose({Bone.PELVIS: (0, 0.008 * index**2, 0)}) for index in range(22)])
    rest_radius, spin_radius = (
        np.linalg.norm(compute_positions(avatar, pose)[select_hem(avatar), ::2], axis=1).mean() for pose in poses[::21]
    )
    assert spin_radius > rest_radius + 0.03


def test_raised_arms_lift_hem():
    avatar = make_avatar("separates")
    poses = [
        make_pose({Bone.LEFT_UPPER_ARM: (0, 0, -angle), Bone.RIGHT_UPPER_ARM: (0, 0, angle)})
        for angle in np.linspace(-0.5, 2, 20)
    ]
    lowered_y, raised_y = (
        compute_positions(avatar, pose)[select_hem(avatar), 1].mean() for pose in simulate_poses(avatar, poses)[::19]
    )
    assert raised_y < lowered_y - 0.02


@pytest.mark.parametrize(("outfit", "inner_charts"), [("skirt", LEG_CHARTS), ("separates", (Chart.TORSO, *LEG_CHARTS))])
def test_raised_knee_stays_inside_outer_layer(outfit, inner_charts):
    avatar = make_avatar(outfit)
    poses = [
        make_pose({Bone.LEFT_THIGH: (-angle, 0, 0), Bone.LEFT_SHIN: (angle, 0, 0)}) for angle in np.linspace(0, 1.1, 14)
    ]
    positions = compute_positions(avatar, simulate_poses(avatar, poses)[-1])
    first, charts = avatar.first_outer_particle, avatar.form.charts
    # The layer directly beneath is the skin under the skirt, and the trousers under the top.
    inner_start = len(make_template_form().points) if outfit == "separates" else 0
    inner_indices = inner_start + np.flatnonzero(np.isin(charts[inner_start:first], inner_charts))
    outer_points = positions[first:][charts[first:] == Chart.TORSO]
    distances, nearest = KDTree(positions[inner_indices]).query(outer_points)
    normals = compute_vertex_normals(positions, avatar.particle_system.faces)[inner_indices[nearest]]
    heights = ((outer_points - positions[inner_indices[nearest]]) * normals).sum(1)[distances < 0.02]
    assert len(heights) > 100 and (heights < -0.003).mean() < 0.05
