"""`ODPGRefiner` with a relighting model, and its conditioning, light maps and crop windows."""

from dataclasses import replace
from itertools import count, islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from odpg_video.labels import CLOTHING_LABELS, SemanticLabel
from odpg_video.model.config import ModelConfig
from odpg_video.model.odpg import ODPG
from odpg_video.motion.skeleton.pose import Bone
from odpg_video.refinement.crop_window import CropWindow, compute_body_crop
from odpg_video.refinement.odpg.inputs import build_frame_conditioning
from odpg_video.refinement.odpg.loading import load_odpg_refiner
from odpg_video.refinement.odpg.refiners import REFINER_CLASSES
from odpg_video.refinement.odpg.relighting import LOG_GAIN_PER_LIGHT_UNIT, apply_light_map
from tests.support.synthetic_buffers import make_synthetic_frame, make_synthetic_pose
from tests.support.tiny_model import TINY_MODEL_SETTINGS, build_randomized_model

PERSON_IMAGE, GARMENT_IMAGE, OTHER_IMAGE = np.random.default_rng(0).integers(0, 256, (3, 40, 30, 3), np.uint8)


@pytest.fixture(scope="module")
def refiner():
    model = build_randomized_model()
    return REFINER_CLASSES[model.config.output](model, model.config.diffusion, seed=0, batch_size=1)


def refine_colors(refiner, posed_drafts, person_image=PERSON_IMAGE, garment_image=GARMENT_IMAGE):
    """Return the refined colors as an (N, H, W, 3) uint8 array."""
    return np.stack([frame.color for frame in refiner.refine_frames(person_image, garment_image, posed_drafts)])


def test_refiner_with_untrained_model_returns_draft(refiner):
    untrained_refiner = replace(refiner, model=ODPG(ModelConfig(**TINY_MODEL_SETTINGS)))
    expected = make_synthetic_frame()[0].color
    assert np.array_equal(refine_colors(untrained_refiner, [make_synthetic_frame()])[0], expected)


def test_refiner_changes_only_avatar_pixels(refiner):
    draft, pose = make_synthetic_frame()
    changed_mask = (refine_colors(refiner, [(draft, pose)])[0] != draft.color).any(2)
    assert changed_mask[draft.alpha > 0].mean() > 0.5
    assert not changed_mask[draft.alpha == 0].any()
    assert np.array_equal(draft.color, make_synthetic_frame()[0].color)


def test_refiner_output_is_determined_by_seed(refiner):
    posed_drafts = [make_synthetic_frame(x) for x in (44, 50)]
    colors = refine_colors(refiner, posed_drafts)
    assert np.array_equal(colors, refine_colors(refiner, posed_drafts))
    assert not np.array_equal(colors, refine_colors(replace(refiner, seed=1), posed_drafts))


def test_refiner_output_depends_on_person_garment_and_pose(refiner):
    draft, pose = make_synthetic_frame()
    raised_hand_heads = pose.heads.copy()
    raised_hand_heads[Bone.LEFT_HAND, 1] -= 40
    baseline = refine_colors(refiner, [(draft, pose)])
    assert not np.array_equal(baseline, refine_colors(refiner, [(draft, pose)], person_image=OTHER_IMAGE))
    assert not np.array_equal(baseline, refine_colors(refiner, [(draft, pose)], garment_image=OTHER_IMAGE))
    assert not np.array_equal(baseline, refine_colors(refiner, [(draft, pose)], garment_image=None))
    assert not np.array_equal(baseline, refine_colors(refiner, [(draft, replace(pose, heads=raised_hand_heads))]))


def test_refiner_output_is_independent_of_frame_index(refiner):
    posed_drafts = [make_synthetic_frame(x) for x in (48, 40, 48, 55, 48)]
    colors = refine_colors(refiner, posed_drafts)
    assert np.array_equal(colors[0], colors[2]) and np.array_equal(colors[0], colors[4])
    batched_colors = refine_colors(replace(refiner, batch_size=3), posed_drafts)
    assert np.abs(batched_colors.astype(int) - colors).max() <= 1


def test_refiner_consumes_input_lazily(refiner):
    frame_counter = count()
    infinite_drafts = (make_synthetic_frame() for _ in frame_counter)
    frames = replace(refiner, batch_size=2).refine_frames(PERSON_IMAGE, None, infinite_drafts)
    assert len(list(islice(frames, 3))) == 3
    assert next(frame_counter) == 4


def test_refiner_returns_draft_when_body_is_outside_frame(refiner):
    draft, pose = make_synthetic_frame(x=400)
    assert np.array_equal(refine_colors(refiner, [(draft, pose)])[0], draft.color)


def test_draft_maps_are_independent_of_background():
    draft, pose = make_synthetic_frame()
    draft = replace(draft, color=draft.color.copy())
    crop = CropWindow(0, 0, 96, 128)
    config = ModelConfig(**TINY_MODEL_SETTINGS)
    original_maps = build_frame_conditioning(draft, pose, crop, config).draft
    draft.color[:8] = 255
    assert (build_frame_conditioning(draft, pose, crop, config).draft == original_maps).all()


def test_pose_heatmaps_align_with_draft_maps():
    draft, pose = make_synthetic_frame()
    config = ModelConfig(**TINY_MODEL_SETTINGS | {"pose": {"patch": 4, "levels": 3}})
    frame_conditioning = build_frame_conditioning(draft, pose, CropWindow(-12, -16, 120, 160), config)
    left_wrist_pixel = divmod(int(frame_conditioning.pose_map[0, 3 + 7].argmax()), 48)
    assert left_wrist_pixel == pytest.approx(((64 + 16) * 0.4 - 0.5, (68 + 12) * 0.4 - 0.5), abs=0.51)
    assert frame_conditioning.draft[0, 3][left_wrist_pixel] == 1


def test_apply_light_map_scales_texture_without_blurring():
    draft, _ = make_synthetic_frame()
    noise = np.random.default_rng(0).integers(0, 128, draft.color.shape, np.uint8)
    light_map = np.full((64, 48), -0.4, np.float32)
    color = apply_light_map(replace(draft, color=noise), light_map, CropWindow(20.3, 30.7, 30, 40))
    cloth_mask = np.isin(draft.labels, CLOTHING_LABELS)
    assert np.abs(color[cloth_mask] - noise[cloth_mask] * np.exp(-0.4 * LOG_GAIN_PER_LIGHT_UNIT)).max() < 1.3
    assert np.array_equal(color[draft.alpha == 0], noise[draft.alpha == 0])


@settings(derandomize=True, deadline=None)
@given(st.floats(-3, 3))
def test_apply_light_map_is_monotonic_and_attenuates_skin_red_least(light_value):
    draft, _ = make_synthetic_frame()
    gradient = np.broadcast_to(np.arange(1, 256, 2, dtype=np.uint8)[:, None, None], draft.color.shape)
    skin_draft = replace(
        draft,
        color=gradient,
        alpha=draft.alpha | 255,
        source_image=draft.source_image | 1,
        labels=0 * draft.labels + SemanticLabel.SKIN,
    )
    color = apply_light_map(skin_draft, np.full((4, 3), light_value, np.float32), CropWindow(0, 0, 96, 128)).astype(int)
    assert (np.diff(color, axis=0) >= 0).all() and (color[..., 0] >= color[..., 2]).all()


@pytest.mark.parametrize(
    ("quality", "expected_shape"), [("fast", (192, 160)), ("standard", (256, 192)), ("best", (512, 384))]
)
def test_quality_preset_sets_model_resolution(quality, expected_shape):
    config = load_odpg_refiner(quality=quality).model.config
    assert (config.height, config.width) == expected_shape


def test_warp_to_frame_inverts_extract_patch():
    gradient = np.add.outer(np.arange(90.0), 2 * np.arange(70.0)).astype(np.float32)
    crop = CropWindow(10.4, 7.7, 45, 60)
    rows = slice(15, 60)
    columns = slice(15, 50)
    patch = crop.extract_patch(gradient, (20, 15))
    np.testing.assert_allclose(crop.warp_to_frame(patch, rows, columns), gradient[rows, columns], atol=0.2)


@settings(derandomize=True, deadline=None)
@given(st.floats(-200, 800), st.floats(-200, 1200), st.floats(50, 3000), st.floats(-1, 1))
def test_body_crop_moves_no_faster_than_body(x, y, height, shift):
    crop, shifted_crop = (
        compute_body_crop(make_synthetic_pose(x + offset, y + offset, height), (768, 512), 0.75)
        for offset in (0, shift)
    )
    assert max(abs(shifted_crop.left - crop.left), abs(shifted_crop.top - crop.top)) <= abs(shift) + 1e-6
    assert shifted_crop.height == pytest.approx(crop.height)


def test_body_crop_contains_full_body_and_is_clamped_to_frame_in_close_up():
    pose = make_synthetic_pose(700, 400, 300)
    normalized_points = compute_body_crop(pose, (768, 1366), 0.75).normalize_points(pose.tails[:, :2])
    assert normalized_points.min() > 0 and normalized_points.max() < 1
    assert compute_body_crop(make_synthetic_pose(288, 700, 1300), (768, 576), 0.75) == CropWindow(0, 0, 576, 768)
