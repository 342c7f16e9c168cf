"""Compositing of a draft into the person image in its own pose, replacing only the pixels that the garment changes."""

from dataclasses import replace

import cv2
import numpy as np

from odpg_video.avatar.analysis.clean_plate import fit_background_to_view, resample_to_view, restore_plate_shadows
from odpg_video.avatar.assembly.builder import Avatar
from odpg_video.avatar.geometry.template_landmarks import ARM_LENGTH_METERS
from odpg_video.avatar.geometry.uv_charts import ARM_CHARTS, CHART_CYLINDERS, mirror_to_left
from odpg_video.avatar.rendering.photo_registration import compute_arm_distance_map, register_to_silhouette
from odpg_video.avatar.rendering.renderer import AvatarRenderer
from odpg_video.imaging.filters import blur_image, dilate_mask, erode_mask
from odpg_video.imaging.inpainting import blur_downsampled
from odpg_video.labels import SemanticLabel, SourceImage
from odpg_video.motion.skeleton.pose import Bone, Pose
from odpg_video.render_buffers import RenderBuffers
from odpg_video.utils.numeric import smoothstep


def composite_into_person_image(renderer: AvatarRenderer, pose: Pose) -> RenderBuffers:
    """Return the buffers of the person image with the new garments composited in. `pose` is the detected pose."""
    avatar, parsed_person = renderer.avatar, renderer.avatar.parsed_person
    plate = restore_plate_shadows(parsed_person, avatar.clean_plate)
    person_image, original_background = (
        fit_background_to_view(image, renderer.view_box, renderer.size) for image in (parsed_person.image, plate)
    )
    background = original_background if renderer.background is None else renderer.render_background(pose)

    pixels_per_meter, avatar = (
        parsed_person.to_pixels(1) * renderer.project_pose(pose).scale,
        register_to_silhouette(avatar),
    )
    full_renderer, armless_renderer = (
        AvatarRenderer(variant, renderer.view_box, renderer.size, background)
        for variant in (avatar, _remove_bare_arms(avatar))
    )
    draft = _composite_arms_behind_clothes(
        full_renderer.render_draft(pose, include_shadow=False),
        armless_renderer.render_draft(pose, include_shadow=False),
    )
    draft = _match_skin_tone(renderer, draft, person_image, pixels_per_meter)

    change_mask, matte = (
        _compute_change_mask(full_renderer, pose, draft, pixels_per_meter),
        _warp_mask_to_frame(renderer, 1 - parsed_person.class_probabilities[..., SemanticLabel.BACKGROUND]),
    )
    if renderer.background is not None:
        person_alpha = matte[..., None]
        foreground = ((person_image - (1 - person_alpha) * original_background) / np.maximum(person_alpha, 0.05)).clip(
            0, 255
        )
        person_image = background + person_alpha * (foreground - background)
    color = person_image + change_mask[..., None] * (draft.color - person_image.astype(np.float32))
    alpha = (255 * matte + change_mask * (draft.alpha - 255 * matte)).round().astype(np.uint8)
    unchanged_mask = change_mask < 0.5
    draft.observed[unchanged_mask] = alpha[unchanged_mask]
    # Rendered skin already matches the lighting of the person image, so the refiner must not relight it.
    draft.source_image[unchanged_mask | (draft.source_image == SourceImage.PERSON)] = SourceImage.NONE
    draft.labels[unchanged_mask] = resample_to_view(
        parsed_person.labels, renderer.view_box, renderer.size, interpolate=False
    )[unchanged_mask]
    return replace(draft, color=color.round().astype(np.uint8), alpha=alpha)


def _composite_arms_behind_clothes(draft: RenderBuffers, armless_draft: RenderBuffers) -> RenderBuffers:
    """Modify and return `draft` so that rendered arms, which replace the old sleeves, never occlude the clothes."""
    cloth_mask = (
        dilate_mask(draft.labels == SemanticLabel.SKIN, 1.5)
        & (armless_draft.alpha > 0)
        & (armless_draft.labels != SemanticLabel.SKIN)
    )
    for array, armless_array in zip(draft.arrays, armless_draft.arrays, strict=True):
        array[cloth_mask] = armless_array[cloth_mask]
    return draft


def _remove_bare_arms(avatar: Avatar) -> Avatar:
    """Return `avatar` without the bare arms below the original sleeves.

    The person image already shows those arms and the hands, or correctly omits hands that are in pockets.
    """
    layered_mesh, parsed_person = avatar.layered_mesh, avatar.parsed_person
    mesh, vertex_mask = layered_mesh.mesh, np.ones(len(layered_mesh.depth_bias), bool)
    x, y = (
        (layered_mesh.source_attributes[:, :2] * parsed_person.detection.size)
        .clip(0, np.subtract(parsed_person.detection.size, 1))
        .astype(int)
        .T
    )
    sleeve_scores = (
        avatar.replaced_mask[y, x] - 4 * parsed_person.class_probabilities[y, x, SemanticLabel.SKIN]
    )  # skin has more weight, as an arm may continue behind the top
    for arm_chart in ARM_CHARTS:
        arm_indices = np.flatnonzero(
            (mesh.compute_vertex_charts() == arm_chart) & (layered_mesh.source_attributes[:, 2] == SourceImage.PERSON)
        )
        if len(arm_indices):
            axial_distances = CHART_CYLINDERS[arm_chart].to_local_coordinates(
                mirror_to_left(mesh.template_vertices[arm_indices], arm_chart)
            )[:, 1]
            order = axial_distances.argsort()
            cuff_distance = min(
                axial_distances[order][sleeve_scores[arm_indices][order].cumsum().argmax()], ARM_LENGTH_METERS
            )
            vertex_mask[arm_indices] = axial_distances < cuff_distance + 0.05
    return replace(avatar, layered_mesh=layered_mesh.select_faces(vertex_mask[mesh.faces].all(1)))


def _match_skin_tone(
    renderer: AvatarRenderer, draft: RenderBuffers, person_image: np.ndarray, pixels_per_meter: float
) -> RenderBuffers:
    """Return `draft` with its skin color matched locally to the overlapping skin in `person_image`."""
    skin_mask = draft.labels == SemanticLabel.SKIN
    overlap_mask = erode_mask(
        skin_mask
        & (
            _warp_mask_to_frame(renderer, renderer.avatar.parsed_person.class_probabilities[..., SemanticLabel.SKIN])
            > 0.8
        ),
        0.005 * pixels_per_meter,
    )
    log_ratios = np.log((person_image + 10.0) / (draft.color + 10.0)).clip(-0.5, 0.5) * overlap_mask[..., None]
    log_gain = blur_downsampled(log_ratios, 0.035 * pixels_per_meter) / (
        blur_downsampled(overlap_mask, 0.035 * pixels_per_meter)[..., None] + 0.01
    )
    color = draft.color * np.exp(log_gain * skin_mask[..., None])
    return replace(draft, color=color.round().clip(0, 255).astype(np.uint8))


def _compute_change_mask(
    renderer: AvatarRenderer, pose: Pose, draft: RenderBuffers, pixels_per_meter: float
) -> np.ndarray:
    """Return (H, W) weights of `draft`: the old and new clothes, except for occluding hair, bags and bare arms."""
    parsed_person, old_cloth_mask = (
        renderer.avatar.parsed_person,
        _warp_mask_to_frame(renderer, renderer.avatar.replaced_mask) > 0.3,
    )
    new_cloth_mask, rendered_skin_mask = draft.source_image == SourceImage.GARMENT, draft.labels == SemanticLabel.SKIN
    skin_probability, sleeve_mask = (
        parsed_person.class_probabilities[..., SemanticLabel.SKIN],
        _compute_sleeve_mask(renderer, pose),
    )
    old_cloth_mask |= _warp_mask_to_frame(renderer, skin_probability * sleeve_mask) > 0.2
    change_mask = np.maximum(
        blur_image(dilate_mask(old_cloth_mask, 0.008 * pixels_per_meter), 0.002 * pixels_per_meter),
        dilate_mask(new_cloth_mask, 1.5),
    )
    bare_arm_mask = np.isin(parsed_person.limb_map, ARM_CHARTS) & ~sleeve_mask
    occluder_alpha = _warp_mask_to_frame(
        renderer,
        parsed_person.class_probabilities[..., [SemanticLabel.HAIR, SemanticLabel.BAG]].sum(-1)
        + skin_probability * bare_arm_mask,
    )
    # Shrink the occluders, whose boundary pixels are mixed with the old cloth.
    occluder_alpha = smoothstep(0.55, 0.95, blur_image(occluder_alpha, 0.0015 * pixels_per_meter))
    change_mask *= 1 - np.maximum(
        occluder_alpha,
        _warp_mask_to_frame(renderer, skin_probability)
        * rendered_skin_mask
        * ~dilate_mask(old_cloth_mask, 0.006 * pixels_per_meter),
    )
    # An old cuff or collar shadows the adjacent skin, so that skin is blended into the rendered skin.
    seam_weight = smoothstep(
        0.03, 0.008, cv2.distanceTransform((~old_cloth_mask).view(np.uint8), cv2.DIST_L2, 3) / pixels_per_meter
    )
    seam_weight *= blur_image(rendered_skin_mask, 1) * smoothstep(
        0.4, 0.1, _warp_mask_to_frame(renderer, parsed_person.class_probabilities[..., SemanticLabel.HAIR])
    )
    below_chin_mask = (
        np.arange(len(old_cloth_mask))[:, None]
        > renderer.project_pose(pose).heads[Bone.HEAD, 1] + 0.11 * pixels_per_meter
    )
    return np.maximum(change_mask, seam_weight * below_chin_mask)


def _warp_mask_to_frame(renderer: AvatarRenderer, mask: np.ndarray) -> np.ndarray:
    """Resample `mask`, 0 to 1, from the person image to the frame of `renderer`."""
    return resample_to_view(mask.astype(np.float32), renderer.view_box, renderer.size).clip(0, 1)


def _compute_sleeve_mask(renderer: AvatarRenderer, pose: Pose) -> np.ndarray:
    """Return the (H, W) mask, in the person image, of the new sleeves and of the arms that protrude beside them."""
    avatar, parsed_person = renderer.avatar, renderer.avatar.parsed_person
    layered_mesh, size = avatar.layered_mesh, parsed_person.detection.size
    sleeve_mask, new_garment_mask = (
        np.zeros(size[::-1], bool),
        layered_mesh.source_attributes[layered_mesh.mesh.faces[:, 0], 2] == SourceImage.GARMENT,
    )
    for arm_chart in ARM_CHARTS:
        face_mask = new_garment_mask & (layered_mesh.mesh.charts == arm_chart)
        if not face_mask.any():
            continue
        rendered_sleeve_mask = (
            AvatarRenderer(replace(avatar, layered_mesh=layered_mesh.select_faces(face_mask)), (0, 0, *size), size)
            .render_draft(pose)
            .alpha
            > 127
        )
        if rendered_sleeve_mask.any():
            arm_distances = compute_arm_distance_map(parsed_person, arm_chart)
            above_cuff_mask = (arm_distances > 0) & (
                arm_distances < np.percentile(arm_distances[rendered_sleeve_mask], 98) - 0.02
            )
            sleeve_mask |= rendered_sleeve_mask | (parsed_person.limb_map == arm_chart) & above_cuff_mask
    return sleeve_mask
