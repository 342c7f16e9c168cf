"""`SD15Refiner` with diffusers' real pipeline and tiny random weights."""

from dataclasses import replace
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from odpg_video import Settings, SetupError, render
from odpg_video.labels import SemanticLabel
from odpg_video.motion.retargeting.resampling import TimedPose
from odpg_video.motion.skeleton.pose import Bone
from odpg_video.refinement.crop_window import compute_body_crop
from odpg_video.refinement.factory import load_refiner
from odpg_video.refinement.sd15.compositing import composite_residual
from odpg_video.tryon import pipeline
from odpg_video.tryon.keyframes import refine_keyframes
from tests.support.command_runner import PERSON, SHIRT, read_rgba, run_command
from tests.support.synthetic_buffers import make_synthetic_frame, make_synthetic_pose

RED_IMAGE = np.full((40, 30, 3), (200, 0, 0), np.uint8)
BLUE_IMAGE = np.full((40, 30, 3), (0, 0, 200), np.uint8)


@pytest.fixture(scope="module")
def refiner(model_directory):
    return load_refiner(Settings(model=model_directory, device="cpu", steps=4, strength=0.75)).refiner


def refine_colors(refiner, posed_drafts, garment_image=RED_IMAGE):
    """Return the refined colors as an (N, H, W, 3) int array, with `BLUE_IMAGE` as the person image."""
    frames = refiner.refine_frames(BLUE_IMAGE, garment_image, posed_drafts)
    return np.stack([frame.color for frame in frames]).astype(int)


def test_refiner_encodes_garment_and_prompts_once_per_clip(refiner):
    calls = []
    hooks = [
        getattr(refiner.pipeline, name).register_forward_hook(
            lambda _, inputs, __, name=name: calls.append((name, inputs))
        )
        for name in ("image_encoder", "text_encoder", "safety_checker")
    ]
    refine_colors(refiner, [make_synthetic_frame(x) for x in (44, 46, 48)])
    for hook in hooks:
        hook.remove()
    # Classifier-free guidance also encodes an all-zero image and the negative prompt.
    assert [bool(inputs[0].any()) for name, inputs in calls if name == "image_encoder"] == [True, False]
    assert [name for name, _ in calls][2:] == ["text_encoder"] * 2 + ["safety_checker"] * 3


def test_refiner_output_depends_on_pose_garment_and_seed(refiner):
    draft, pose = make_synthetic_frame()
    raised_arm_pose = make_synthetic_pose()
    raised_arm_pose.heads[[Bone.LEFT_FOREARM, Bone.LEFT_HAND], 1] -= 40  # The crop window and the draft are unchanged.
    baseline = refine_colors(refiner, [(draft, pose)])
    for variant in (
        refine_colors(refiner, [(draft, raised_arm_pose)]),
        refine_colors(refiner, [(draft, pose)], BLUE_IMAGE),
        refine_colors(replace(refiner, seed=1), [(draft, pose)]),
    ):
        assert np.abs(variant - baseline).max() > 2
    assert np.array_equal(
        refine_colors(refiner, [(draft, pose)], None), refine_colors(refiner, [(draft, pose)], BLUE_IMAGE)
    )


def test_refiner_uses_same_noise_for_every_frame_and_batch_size(refiner):
    posed_drafts = [make_synthetic_frame(), make_synthetic_frame(40), make_synthetic_frame()]
    unbatched = refine_colors(replace(refiner, batch_size=1), posed_drafts)
    batched = refine_colors(replace(refiner, batch_size=2), posed_drafts)
    assert np.array_equal(unbatched[0], unbatched[2]) and np.abs(batched - unbatched).max() <= 1


def test_refiner_preserves_face_and_background(refiner):
    draft, pose = make_synthetic_frame()
    changed_mask = (refine_colors(refiner, [(draft, pose)])[0] != draft.color).any(2)
    face_mask = (draft.labels == SemanticLabel.SKIN) & (np.arange(128)[:, None] < pose.heads[Bone.HEAD, 1] + 5)
    assert face_mask.sum() > 100 and not changed_mask[face_mask].any() and not changed_mask[draft.alpha == 0].any()
    assert all(
        changed_mask[60:][draft.labels[60:] == label].mean() > 0.9
        for label in (SemanticLabel.SKIN, SemanticLabel.UPPER, SemanticLabel.LOWER)
    )


def test_composite_residual_blurs_residual_only_on_printed_cloth():
    draft, pose = make_synthetic_frame(192, 256, 400, (512, 384))
    draft.color[:] = 120
    draft.color[150:230:2] = 180
    crop = compute_body_crop(pose, (512, 384), 1)
    residual = np.random.default_rng(0).normal(-20, 10, (512, 512, 3))
    difference = composite_residual(draft, pose, crop, residual).astype(int) - draft.color
    printed_region = difference[170:210, 175:210]
    plain_region = difference[360:440, 212:228]
    assert printed_region.mean() == pytest.approx(-20, abs=1) and printed_region.std() < 1 and plain_region.std() > 5


def test_refiner_returns_draft_only_at_zero_strength(model_directory):
    draft, pose = make_synthetic_frame()
    for strength in (0, 0.001):
        refiner = load_refiner(Settings(model=model_directory, device="cpu", strength=strength)).refiner
        assert np.array_equal(refine_colors(refiner, [(draft, pose)])[0], draft.color) == (strength == 0)


def test_safety_rejection_returns_draft_and_notifies_once(refiner, monkeypatch):
    safety_checker = refiner.pipeline.safety_checker
    negative_thresholds = torch.nn.Parameter(-2 * safety_checker.concept_embeds_weights)
    monkeypatch.setattr(safety_checker, "concept_embeds_weights", negative_thresholds)
    draft, pose = make_synthetic_frame()
    messages = []
    assert (refine_colors(replace(refiner, notify=messages.append), [(draft, pose)] * 2) == draft.color).all()
    assert len(messages) == 1 and "safety checker" in messages[0]


def test_out_of_memory_raises_one_line_error(refiner, monkeypatch):
    def raise_out_of_memory(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB\nand so on")

    monkeypatch.setattr(refiner.pipeline.unet, "forward", raise_out_of_memory)
    with pytest.raises(SetupError, match="^sd15: too little memory.*close other programs[^\n]*$"):
        refine_colors(refiner, [make_synthetic_frame()])


def test_temporal_smoothing_tracks_body_cancels_flicker_and_stops_at_cut():
    def get_hips_x(pose):
        return pose.heads[Bone.PELVIS, 0]

    pixel_grid = np.dstack(np.meshgrid(np.arange(96), np.arange(128))).astype(np.float32)
    renderer = SimpleNamespace(
        size=(96, 128),
        render_draft=lambda pose: make_synthetic_frame(get_hips_x(pose))[0],
        project_pose=lambda pose: pose,
        compute_backward_maps=lambda pose, other_poses: [
            pixel_grid + np.float32([get_hips_x(other_pose) - get_hips_x(pose), 0]) for other_pose in other_poses
        ],
    )

    def add_flicker(posed_drafts):
        for index, (draft, pose) in enumerate(posed_drafts):
            color = draft.color.copy()
            x = int(get_hips_x(pose))
            color[45:55, x : x + 3] += (8, 24)[index % 2]
            yield replace(draft, color=color)

    timed_poses = [
        TimedPose(make_synthetic_pose(36 + 4 * index), Fraction(index), Fraction(1), index == 5) for index in range(6)
    ]
    frames = refine_keyframes(renderer, timed_poses, 1, add_flicker, needs_smoothing=True)
    max_residuals = []
    for timed_pose, frame in zip(timed_poses, frames, strict=True):
        residual = frame.color.astype(int) - renderer.render_draft(timed_pose.pose).color
        x = int(get_hips_x(timed_pose.pose))
        assert np.count_nonzero(residual) == np.count_nonzero(residual[45:55, x : x + 3]) == 90
        max_residuals.append(residual.max())
    assert max_residuals == [13, 16, 16, 16, 13, 24]


@pytest.mark.slow
def test_render_and_lookbook_produce_identical_video(model_directory, tmp_path, monkeypatch):
    calls = []
    generate_frames = pipeline.generate_frames
    monkeypatch.setattr(pipeline, "generate_frames", lambda *args: calls.append(args) or generate_frames(*args))
    options = {"size": 256, "end": 0.2, "steps": 6, "device": "cpu", "garment_type": "top"}
    video_path = tmp_path / "render.mp4"
    messages = []
    render(PERSON, SHIRT, "sway", video_path, Settings(model=model_directory, **options), notify=messages.append)
    assert len(messages) == 1 and "on this CPU needs roughly" in messages[0]

    (tmp_path / "catalogue.csv").write_text(f"name,person,garment,motion\nentry,{PERSON},{SHIRT},sway")
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    config_path = model_directory / "sd15.yaml"
    result = run_command("lookbook", "catalogue.csv", "-o", "lookbook", "--model", config_path, *flags, cwd=tmp_path)
    assert result.returncode == 0 and result.stderr.count("\n") == 1 and "on this CPU" in result.stderr
    assert (tmp_path / "lookbook/looks/entry.mp4").read_bytes() == video_path.read_bytes()

    ((refining_renderer, *other_args),) = calls
    refined_images, draft_images = (
        np.stack([frame.image for frame in generate_frames(renderer, *other_args)])
        for renderer in (refining_renderer, replace(refining_renderer, loaded_refiner=None))
    )
    changed_mask = (refined_images != draft_images).any(-1)
    face_region = changed_mask[:, 38:46, 82:86]
    shirt_region = changed_mask[:, 70:115, 70:95]
    background_region = changed_mask[..., :30]
    assert len(read_rgba(video_path)) == 5
    assert shirt_region.mean() > 0.95 and not face_region.any() and not background_region.any()
