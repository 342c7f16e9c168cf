"""Tests of avatar assembly, on renders of the sample person in synthetic garments."""

from dataclasses import replace
from fractions import Fraction

import cv2
import numpy as np
import pytest

from odpg_video.avatar.analysis.parsed_person import ParsedPerson
from odpg_video.avatar.garments.garment_image import GarmentAttributes, GarmentStyle, read_garment
from odpg_video.avatar.rendering.cloth_animation import simulate_resting_cloth
from odpg_video.avatar.rendering.photo_compositing import composite_into_person_image
from odpg_video.avatar.rendering.renderer import AvatarRenderer
from odpg_video.imaging.filters import dilate_mask, erode_mask
from odpg_video.labels import CLOTHING_LABELS, SemanticLabel, SourceImage, Tuck
from odpg_video.motion.retargeting.resampling import TimedPose
from odpg_video.motion.skeleton.pose import Bone
from odpg_video.refinement.odpg.loading import load_odpg_refiner
from odpg_video.refinement.odpg.relighting import get_key_light_direction
from odpg_video.tryon.keyframes import refine_keyframes
from tests.support import synthetic_garments
from tests.support.synthetic_garments import (
    BLUE,
    CAMISOLE_POLYGON,
    CENTER_X_PIXELS,
    DRESS_POLYGON,
    GREEN,
    LONG_SLEEVE_POLYGON,
    MAGENTA,
    SHORT_SLEEVE_POLYGON,
    SKIRT_POLYGON,
    TOP_POLYGON,
    TROUSERS_POLYGON,
    YELLOW,
    compute_hue_mask,
    get_label_at,
    load_sample_person,
    make_avatar_renderer,
    make_garment,
    rasterize_mirrored_polygon,
    render_rotated_view,
)

PRINT_PATCHES = [((140, 200), (215, 250), YELLOW), ((140, 200), (250, 285), MAGENTA)]
BAND_PATCHES = [((250, 280), (0, 500), GREEN)]


@pytest.fixture(scope="module")
def original_renderer():
    return make_avatar_renderer()


@pytest.fixture(scope="module")
def shirt_renderer():
    shirt = make_garment("top", TOP_POLYGON, SHORT_SLEEVE_POLYGON, color_patches=PRINT_PATCHES + BAND_PATCHES)
    return make_avatar_renderer(shirt)


@pytest.fixture(scope="module")
def dress_renderer():
    return make_avatar_renderer(make_garment("dress", DRESS_POLYGON))


def get_bone_point(bone, fraction):
    """Return the (3,) point at `fraction` of the distance from the head of `bone` to its tail, in the sample pose."""
    pose = load_sample_person()[1].pose
    return pose.heads[bone] + fraction * (pose.tails[bone] - pose.heads[bone])


def test_avatar_reproduces_person_image_in_original_pose_and_outfit(original_renderer):
    draft = render_rotated_view(original_renderer)
    parsed_person = original_renderer.avatar.parsed_person
    person_mask = parsed_person.labels != SemanticLabel.BACKGROUND
    avatar_mask = draft.alpha > 127
    assert (person_mask & avatar_mask).sum() / (person_mask | avatar_mask).sum() > 0.85
    assert np.median(np.abs(draft.color.astype(int) - parsed_person.image)[person_mask & avatar_mask]) < 6


def test_render_color_and_alpha_matches_render_draft(original_renderer):
    pose = load_sample_person()[1].pose
    draft = original_renderer.render_draft(pose)
    np.testing.assert_equal(original_renderer.render_color_and_alpha(pose), (draft.color, draft.alpha))


def test_clean_plate_excludes_person(original_renderer):
    clean_plate = original_renderer.avatar.clean_plate.astype(int)
    person_mask = original_renderer.avatar.parsed_person.labels != SemanticLabel.BACKGROUND
    background_colors = np.median(clean_plate[:, :20], axis=1, keepdims=True)
    assert np.percentile(np.abs(clean_plate - background_colors).max(-1)[person_mask], 98) < 45


def test_head_has_skin_in_front_and_hair_at_back(original_renderer):
    _, detection = load_sample_person()
    eye_center = detection.landmarks[1:7].mean(0)
    mirrored_eye_center = 2 * detection.pose.heads[0, 0] - eye_center[0], eye_center[1]
    assert get_label_at(render_rotated_view(original_renderer), eye_center) == SemanticLabel.SKIN
    assert get_label_at(render_rotated_view(original_renderer, 180), mirrored_eye_center) == SemanticLabel.HAIR


def test_print_keeps_aspect_ratio_and_is_not_mirrored(shirt_renderer):
    front = render_rotated_view(shirt_renderer)
    left_box, right_box = (
        cv2.boundingRect(compute_hue_mask(front, color).view(np.uint8)) for color in (YELLOW, MAGENTA)
    )
    assert left_box[0] < right_box[0]
    assert (right_box[0] + right_box[2] - left_box[0]) / left_box[3] == pytest.approx(70 / 60, rel=0.2)


def test_back_texture_repeats_band_but_not_print(shirt_renderer):
    front, side, back = (render_rotated_view(shirt_renderer, degrees) for degrees in (0, 90, 180))
    assert not compute_hue_mask(back, YELLOW).any() and not compute_hue_mask(back, MAGENTA).any()
    assert compute_hue_mask(back, GREEN).sum() > 0.6 * compute_hue_mask(front, GREEN).sum() > 0
    band_rows = [np.median(np.nonzero(compute_hue_mask(draft, GREEN))[0]) for draft in (front, side, back)]
    assert np.ptp(band_rows) < 8


def test_back_image_appears_unmirrored_on_back_only():
    back_garment = make_garment("top", TOP_POLYGON, SHORT_SLEEVE_POLYGON, color_patches=PRINT_PATCHES)
    renderer = make_avatar_renderer(make_garment("top", TOP_POLYGON, SHORT_SLEEVE_POLYGON, back=back_garment))
    assert not compute_hue_mask(render_rotated_view(renderer), YELLOW).any()
    left_x, right_x = (
        np.nonzero(compute_hue_mask(render_rotated_view(renderer, 180), color))[1].mean() for color in (YELLOW, MAGENTA)
    )
    assert left_x < right_x


def test_sleeves_keep_their_length(shirt_renderer, dress_renderer):
    points = get_bone_point(Bone.LEFT_UPPER_ARM, 0.35), get_bone_point(Bone.LEFT_FOREARM, 0.5)
    sleeveless = render_rotated_view(dress_renderer)
    short_sleeved = render_rotated_view(shirt_renderer)
    long_sleeved = render_rotated_view(
        make_avatar_renderer(
            make_garment("top", TOP_POLYGON, LONG_SLEEVE_POLYGON),
            make_garment("trousers", TROUSERS_POLYGON, color=GREEN),
        )
    )
    assert [get_label_at(sleeveless, point) for point in points] == [SemanticLabel.SKIN, SemanticLabel.SKIN]
    assert [get_label_at(short_sleeved, point) for point in points] == [SemanticLabel.UPPER, SemanticLabel.SKIN]
    assert [get_label_at(long_sleeved, point) for point in points] == [SemanticLabel.UPPER, SemanticLabel.UPPER]
    x, y, _ = get_bone_point(Bone.LEFT_SHIN, 0.3).astype(int)
    assert compute_hue_mask(long_sleeved, GREEN)[y, x]


def test_contrasting_sleeve_starts_at_shoulder():
    garment = make_garment("top", TOP_POLYGON, SHORT_SLEEVE_POLYGON)
    garment.image[garment.segmentation.sleeve_mask] = GREEN
    renderer = make_avatar_renderer(garment)
    for bone in (Bone.LEFT_UPPER_ARM, Bone.RIGHT_UPPER_ARM):
        x, y, _ = get_bone_point(bone, 0.1).astype(int)
        assert compute_hue_mask(render_rotated_view(renderer), GREEN)[y, x]
    x, y, _ = get_bone_point(Bone.CHEST, 0.5).astype(int)
    assert not compute_hue_mask(render_rotated_view(renderer, 180), GREEN)[y : y + 40, x - 12 : x + 12].any()


def test_neckband_continues_around_back():
    garment = make_garment("top", TOP_POLYGON, SHORT_SLEEVE_POLYGON)
    opening_mask = rasterize_mirrored_polygon([(0, 30), (38, 30), (38, 45), (25, 68), (0, 75)])
    garment.image[dilate_mask(opening_mask, 12) & garment.segmentation.silhouette] = YELLOW
    renderer = make_avatar_renderer(garment)
    layered_mesh = renderer.avatar.layered_mesh
    garment_face_mask = layered_mesh.source_attributes[layered_mesh.mesh.faces[:, 0], 2] == SourceImage.GARMENT
    garment_avatar = replace(renderer.avatar, layered_mesh=layered_mesh.select_faces(garment_face_mask))
    back = render_rotated_view(AvatarRenderer(garment_avatar, renderer.view_box, renderer.size), 180)
    neck_column = round(get_bone_point(Bone.NECK, 0)[0])
    top_row = (back.alpha[:, neck_column] == 255).argmax()
    assert compute_hue_mask(back, YELLOW)[top_row + 1, neck_column]


def test_straps_stay_thin_and_missing_strap_is_restored():
    camisole = make_garment("top", CAMISOLE_POLYGON)
    camisole.segmentation.front_alpha[:110, :CENTER_X_PIXELS] = 0  # as in a segmentation of white on white
    renderer = make_avatar_renderer(camisole)
    layered_mesh = renderer.avatar.layered_mesh
    garment_face_mask = layered_mesh.source_attributes[layered_mesh.mesh.faces[:, 0], 2] == SourceImage.GARMENT
    garment_avatar = replace(renderer.avatar, layered_mesh=layered_mesh.select_faces(garment_face_mask))
    front = render_rotated_view(AvatarRenderer(garment_avatar, renderer.view_box, renderer.size))
    neck_x, neck_y, _ = get_bone_point(Bone.NECK, 0)
    left_mask, right_mask = np.split(front.alpha[round(neck_y) - 5] > 127, [round(neck_x)])
    assert 1 < left_mask.sum() < 12 and 1 < right_mask.sum() < 12


def test_hood_protrudes_from_back(shirt_renderer):
    hoodie = make_garment("top", TOP_POLYGON, LONG_SLEEVE_POLYGON, attributes=GarmentAttributes(has_hood=True))
    hoodie_renderer = make_avatar_renderer(hoodie)

    def measure_nape_z(renderer):
        layered_mesh = renderer.avatar.layered_mesh
        x, y, _ = layered_mesh.mesh.template_vertices.T
        nape_mask = (np.abs(x) < 0.03) & (np.abs(y + 0.44) < 0.02)
        garment_mask = layered_mesh.source_attributes[:, 2] == SourceImage.GARMENT
        return layered_mesh.mesh.vertices[nape_mask & garment_mask, 2].max()

    assert measure_nape_z(hoodie_renderer) > measure_nape_z(shirt_renderer) + 0.025


def test_refine_keyframes_warps_refinement_to_skipped_frames(shirt_renderer):
    sample_pose = load_sample_person()[1].pose
    poses = [
        replace(sample_pose, heads=sample_pose.heads + (x, 0, 0), tails=sample_pose.tails + (x, 0, 0))
        for x in range(0, 75, 15)
    ]
    timed_poses = [TimedPose(pose, Fraction(index), Fraction(1), False) for index, pose in enumerate(poses)]
    refined_drafts = []

    def darken_print(draft):
        print_mask = compute_hue_mask(draft, YELLOW)
        return replace(draft, color=np.where(print_mask[..., None], draft.color // 2, draft.color))

    def refine_frames(posed_drafts):
        return (refined_drafts.append(draft) or darken_print(draft) for draft, _ in posed_drafts)

    frames = list(refine_keyframes(shirt_renderer, timed_poses, 4, refine_frames))
    assert (len(frames), len(refined_drafts)) == (5, 2)
    for frame, pose in zip(frames, poses, strict=True):
        draft = shirt_renderer.render_draft(pose)
        expected_color = darken_print(draft).color
        frame_error, draft_error = (
            np.abs(buffers.color.astype(int) - expected_color).sum() for buffers in (frame, draft)
        )
        assert frame_error < 0.15 * draft_error


def test_dress_spans_thighs_and_exposed_legs_match_face_tone(dress_renderer):
    draft = render_rotated_view(dress_renderer)
    thigh_midpoint = (get_bone_point(Bone.LEFT_THIGH, 0.55) + get_bone_point(Bone.RIGHT_THIGH, 0.55)) / 2
    assert get_label_at(draft, thigh_midpoint) == SemanticLabel.DRESS
    assert not np.isin(draft.labels, (SemanticLabel.UPPER, SemanticLabel.LOWER)).any()
    rows = np.arange(len(draft.labels))[:, None]
    skin_mask = draft.labels == SemanticLabel.SKIN
    leg_mask = skin_mask & (rows > get_bone_point(Bone.LEFT_SHIN, 0)[1])
    face_mask = skin_mask & (rows < get_bone_point(Bone.NECK, 0.5)[1])
    assert np.median(draft.color[leg_mask], 0) == pytest.approx(np.median(draft.color[face_mask], 0), abs=30)


def test_worn_garment_transfers_from_wearer(shirt_renderer):
    image = composite_into_person_image(shirt_renderer, load_sample_person()[1].pose).color
    garment = read_garment(cv2.cvtColor(image, cv2.COLOR_RGB2RGBA), "worn.png")
    assert isinstance(garment.segmentation, ParsedPerson) and garment.kind == "top"
    draft = render_rotated_view(make_avatar_renderer(garment))
    assert compute_hue_mask(draft, BLUE).sum() > 0.5 * (draft.labels == SemanticLabel.UPPER).sum()


def test_composite_changes_only_clothing(original_renderer, shirt_renderer):
    image, detection = load_sample_person()
    assert np.array_equal(composite_into_person_image(original_renderer, detection.pose).color, image)
    composite = composite_into_person_image(shirt_renderer, detection.pose)
    mouth_y = detection.landmarks[9, 1]
    knee_y = get_bone_point(Bone.LEFT_SHIN, 0)[1]
    for rows in (slice(int(mouth_y)), slice(int(knee_y), None)):
        assert np.array_equal(composite.color[rows], image[rows])
    draft = render_rotated_view(shirt_renderer)
    assert compute_hue_mask(composite, BLUE).sum() > 0.7 * compute_hue_mask(draft, BLUE).sum()


def test_composite_replaces_background():
    image, detection = load_sample_person()
    composite = composite_into_person_image(make_avatar_renderer(background=np.full_like(image, GREEN)), detection.pose)
    upper_rows = slice(int(get_bone_point(Bone.LEFT_SHIN, 0)[1]))  # excludes the ground shadow
    assert np.abs(composite.color[upper_rows][composite.alpha[upper_rows] == 0].astype(int) - GREEN).max() <= 1
    assert np.abs(composite.color.astype(int) - image)[composite.alpha == 255].max() <= 2


def test_skirt_waist_width_matches_trousers():
    def measure_waist_half_width(kind, polygon):
        layered_mesh = make_avatar_renderer(
            make_garment(kind, polygon, style=GarmentStyle(tuck=Tuck.IN))
        ).avatar.layered_mesh
        garment_mask = layered_mesh.source_attributes[:, 2] == SourceImage.GARMENT
        waist_mask = np.abs(layered_mesh.mesh.template_vertices[:, 1] + 0.11) < 0.012
        return np.abs(layered_mesh.mesh.vertices[garment_mask & waist_mask, 0]).max()

    skirt_half_width = measure_waist_half_width("skirt", SKIRT_POLYGON)
    assert skirt_half_width == pytest.approx(measure_waist_half_width("trousers", TROUSERS_POLYGON), abs=0.012)


@pytest.mark.parametrize(
    ("column_range", "is_visible"),
    [((215, 285), False), ((0, 500), True), ((243, 257), True)],
    ids=["lining", "waistband", "button"],
)
def test_waist_texture_omits_lining_but_keeps_waistband_and_button(column_range, is_visible):
    trousers = make_garment("trousers", TROUSERS_POLYGON, color_patches=[((0, 60), column_range, YELLOW)])
    draft = render_rotated_view(make_avatar_renderer(replace(trousers, style=GarmentStyle(tuck=Tuck.IN))))
    assert compute_hue_mask(draft, YELLOW)[draft.source_image == SourceImage.GARMENT].any() == is_visible


def test_folds_cover_only_cloth_and_translate_with_it(shirt_renderer):
    pose = simulate_resting_cloth(shirt_renderer.avatar, load_sample_person()[1].pose)
    draft, shifted_draft = (
        shirt_renderer.render_draft(replace(pose, heads=pose.heads + (x, 0, 0), tails=pose.tails + (x, 0, 0)))
        for x in (0, 20)
    )
    fold_height = draft.compute_geometry().fold_height
    assert fold_height[draft.labels == SemanticLabel.UPPER].std() > 0.1
    assert not fold_height[~dilate_mask(np.isin(draft.labels, CLOTHING_LABELS), 2)].any()
    shifted_fold_height = shifted_draft.compute_geometry().fold_height
    assert np.abs(np.roll(fold_height, 20, 1) - shifted_fold_height).mean() < 0.02 * np.abs(fold_height).mean()


def test_bundled_model_adds_shading_and_preserves_cloth_color(shirt_renderer):
    draft = render_rotated_view(shirt_renderer, 180)
    image, detection = load_sample_person()
    geometry = draft.compute_geometry()
    smooth_draft = replace(draft, compute_geometry=lambda: geometry._replace(fold_height=0 * geometry.fold_height))
    frame, smooth_frame = load_odpg_refiner(quality="best").refine_frames(
        image, image, [(draft, detection.pose), (smooth_draft, detection.pose)]
    )
    cloth_mask = erode_mask(compute_hue_mask(draft, BLUE), 3)
    log_gain = np.log(frame.color[cloth_mask, 2] / draft.color[cloth_mask, 2])
    assert log_gain.std() > 0.03 and abs(log_gain.mean()) < 0.08
    assert compute_hue_mask(frame, BLUE)[cloth_mask].mean() > 0.98
    # A fold is brighter on the side that faces the key light.
    light_direction = get_key_light_direction(geometry.lit_from_right)
    gradient_y, gradient_x = np.gradient(geometry.fold_height)
    expected_shading = -(light_direction[0] * gradient_x + light_direction[1] * gradient_y)
    fold_gain = frame.color[cloth_mask, 2] / smooth_frame.color[cloth_mask, 2]
    assert np.corrcoef(expected_shading[cloth_mask], fold_gain)[0, 1] > 0.5


def test_refiner_changes_only_garment_pixels_in_composite(shirt_renderer):
    image, detection = load_sample_person()
    composite = composite_into_person_image(shirt_renderer, detection.pose)
    (frame,) = load_odpg_refiner().refine_frames(image, image, [(composite, detection.pose)])
    changed_mask = (frame.color != composite.color).any(-1)
    assert changed_mask.any() and not changed_mask[composite.source_image != SourceImage.GARMENT].any()


def test_self_occluded_arms_keep_original_sleeves(monkeypatch):
    monkeypatch.setattr(ParsedPerson, "_is_arm_self_occluded", lambda *_: True)
    monkeypatch.setattr(synthetic_garments, "load_sample_body", synthetic_garments.load_sample_body.__wrapped__)
    draft = render_rotated_view(make_avatar_renderer())
    assert get_label_at(draft, get_bone_point(Bone.LEFT_UPPER_ARM, 0.2)) == SemanticLabel.UPPER
