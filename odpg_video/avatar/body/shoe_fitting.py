"""Replacement of the template's feet by feet in the person's shoes."""

from dataclasses import replace

import numpy as np

from odpg_video.avatar.analysis.parsed_person import ParsedPerson
from odpg_video.avatar.body.shoe_design import LOW_CUT_KINDS, ShoeDesign
from odpg_video.avatar.body.shoe_measurement import find_foot_masks, measure_shoes
from odpg_video.avatar.body.shoe_mesh import (
    LEG_BLEND_RAMP_METERS,
    LegSections,
    ShoeGrid,
    build_foot_mesh,
    build_shoe_grid,
    shrink_hidden_leg,
    to_template_space,
)
from odpg_video.avatar.body.shoe_registration import ShoeOutline, ShoeView, project_upper, register_shoe
from odpg_video.avatar.body.shoe_texture import interpolate_grid_values, paint_foot_texture, paint_upper
from odpg_video.avatar.geometry.mesh import Mesh, load_template
from odpg_video.avatar.geometry.skinning import FOOT_BONES, get_rest_pose
from odpg_video.avatar.geometry.texture_projection import TexturedMesh, sample_at_uv
from odpg_video.avatar.geometry.uv_charts import CHART_CYLINDERS, FOOT_CHARTS, LEG_CHARTS, mirror_to_left
from odpg_video.motion.skeleton import landmarks as lm
from odpg_video.motion.skeleton.inverse_kinematics import solve_pose
from odpg_video.utils.numeric import smoothstep

MIN_TEXTURE_IOU = 0.72
MIN_POSE_IOU = 0.55
FOOT_SCALE_RANGE = (0.8, 1.2)  # relative to the template
HIGH_TOP_HEIGHT_METERS = 0.11
MIN_HIGH_TOP_IOU_GAIN = 0.05
TOE_EXPONENT_SCALES = (1, 0.8, 1.25)
WELT_RAMP_METERS = (0.014, 0.004)  # height in foot space
SOLE_RAMP_METERS = (0.045, 0.03)  # the height up to which a misregistered sole can extend
MIN_SOLE_CONTRAST = 0.2  # the color distance from the upper
SOLE_DISTANCE_RAMP = (4, 1.5)  # the color distance to the sole, divided by that to the upper


def add_shoes(parsed_person: ParsedPerson, skin_surface: TexturedMesh) -> tuple[ParsedPerson, TexturedMesh]:
    """Return `parsed_person` with its feet registered to the image, and `skin_surface` with feet in their shoes."""
    foot_masks = find_foot_masks(parsed_person)
    design = measure_shoes(parsed_person, foot_masks.any(0))
    design, views = _fit_outlines(parsed_person, design, skin_surface.mesh, foot_masks)
    best_view = max(views, key=lambda view: view.iou)
    texture_view = best_view if design.shape.has_upper and best_view.iou > MIN_TEXTURE_IOU else None
    skin_surface = attach_feet(parsed_person, skin_surface, design, texture_view, foot_masks)
    parsed_person = apply_foot_views(parsed_person, [view for view in views if view.iou > MIN_POSE_IOU])
    return parsed_person, parsed_person.build_textured_mesh(skin_surface.mesh, skin_surface.textures)


def apply_foot_views(parsed_person: ParsedPerson, views: list[ShoeView]) -> ParsedPerson:
    """Return `parsed_person` with the ankle positions, foot rotations and shoe size of `views`.

    A foot bone is that of a flat foot, because a shoe's mesh includes the pitch of its heel. The tracker's includes
    that pitch too, and is unreliable in depth.
    """
    if not views:
        return parsed_person
    detection, rig = parsed_person.detection, parsed_person.rig
    bone_scales, landmarks = rig.bone_scales.copy(), detection.landmarks.copy()
    bone_scales[FOOT_BONES] = scale = np.clip(np.mean([view.scale for view in views]), *FOOT_SCALE_RANGE)
    for view in views:
        indices = [pair[view.side] for pair in (lm.ANKLES, lm.HEELS, lm.TOES)]
        rest_points = load_template().landmarks[indices]
        offsets = view.ankle_offset + scale * (rest_points - rest_points[0]) @ view.rotation.T
        landmarks[indices] = landmarks[indices[0]] + rig.pixels_per_meter * offsets
    pose = replace(solve_pose(landmarks), hidden_hands=detection.pose.hidden_hands)
    for view in views:
        bone = FOOT_BONES[view.side]
        pose.rotations[bone] = view.rotation @ get_rest_pose().rotations[bone]
        pose.tails[bone] = landmarks[lm.TOES[view.side]]
    detection = replace(detection, landmarks=landmarks, pose=pose)
    return replace(parsed_person, detection=detection, rig=replace(rig, bone_scales=bone_scales))


def attach_feet(
    parsed_person: ParsedPerson,
    skin_surface: TexturedMesh,
    design: ShoeDesign,
    view: ShoeView | None,
    foot_masks: np.ndarray,
) -> TexturedMesh:
    """Return `skin_surface` with feet that wear `design`, textured from `view` of the (side, H, W) `foot_masks`."""
    body = skin_surface.mesh
    legs = [LegSections.from_body(body, side, design) for side in (0, 1)]
    grids = [build_shoe_grid(design, leg) for leg in legs]
    points = interpolate_grid_values(grids[0].flat_points)
    upper_color, observed_mask = paint_upper(design, points), np.zeros(points.shape[:2], bool)
    if view:  # Both shoes get the texture of one, so that they match.
        image_color, confidence = project_upper(parsed_person, grids[view.side], view, foot_masks[view.side])
        confidence *= 1 - _compute_sole_weight(design, image_color, points[..., 1])
        upper_color += confidence[..., None] * (image_color - upper_color)
        observed_mask = confidence > 0.5
    mesh = body.select_faces(~np.isin(body.charts, FOOT_CHARTS))
    textures = dict(skin_surface.textures)
    for side, (leg, grid) in enumerate(zip(legs, grids, strict=True)):
        skin_color = _extend_leg_color(skin_surface, grid, side)
        textures[FOOT_CHARTS[side]] = paint_foot_texture(design, grid, upper_color, skin_color, observed_mask)
        foot = build_foot_mesh(grid, leg, side)
        parts = shrink_hidden_leg(mesh, leg, side, design), replace(foot, faces=foot.faces + len(mesh.vertices))
        mesh = Mesh(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))
    return parsed_person.build_textured_mesh(mesh, textures)


def _fit_outlines(
    parsed_person: ParsedPerson, design: ShoeDesign, body: Mesh, foot_masks: np.ndarray
) -> tuple[ShoeDesign, list[ShoeView]]:
    """Return `design` with the toe and the collar of the outlines, and the view of each foot."""
    legs = [LegSections.from_body(body, side, design) for side in (0, 1)]
    outlines = [ShoeOutline.from_image(parsed_person, side, foot_mask) for side, foot_mask in enumerate(foot_masks)]
    views = [register_shoe(outline, build_shoe_grid(design, leg)) for outline, leg in zip(outlines, legs, strict=True)]
    if design.kind in LOW_CUT_KINDS and max(design.shape.topline_meters) < HIGH_TOP_HEIGHT_METERS:
        high_top = replace(design, shape=design.shape.replace_shaft_height(HIGH_TOP_HEIGHT_METERS))
        view = max(views, key=lambda view: view.iou)
        high_top_view = register_shoe(outlines[view.side], build_shoe_grid(high_top, legs[view.side]))
        if high_top_view.iou > view.iou + MIN_HIGH_TOP_IOU_GAIN:
            design, views[view.side] = high_top, high_top_view
    candidates = [
        replace(design, shape=replace(design.shape, toe_exponent=scale * design.shape.toe_exponent))
        for scale in TOE_EXPONENT_SCALES
    ]

    def compute_total_iou(candidate: ShoeDesign) -> float:
        return sum(
            outlines[view.side].compute_iou(build_shoe_grid(candidate, legs[view.side]), view.parameters)
            for view in views
            if view.iou > MIN_TEXTURE_IOU
        )

    return max(candidates, key=compute_total_iou), views


def _compute_sole_weight(design: ShoeDesign, image_color: np.ndarray, height: np.ndarray) -> np.ndarray:
    """Return the (H, W) weight of the texels whose (H, W, 3) `image_color` may be the sole or the ground's shadow."""
    sole_distance, upper_distance = (
        np.linalg.norm(image_color - color, axis=2) for color in (design.sole_color, design.upper_color)
    )
    color_weight = smoothstep(*SOLE_DISTANCE_RAMP, sole_distance / (upper_distance + 1e-6))
    color_weight *= np.linalg.norm(design.sole_color - design.upper_color) > MIN_SOLE_CONTRAST
    return np.maximum(smoothstep(*WELT_RAMP_METERS, height), color_weight * smoothstep(*SOLE_RAMP_METERS, height))


def _extend_leg_color(skin_surface: TexturedMesh, grid: ShoeGrid, side: int) -> np.ndarray:
    """Return the (H, W, 3) skin color of `grid`: the leg's texture where they overlap, and its median below."""
    chart, points = LEG_CHARTS[side], interpolate_grid_values(grid.flat_points)
    uv = CHART_CYLINDERS[chart].compute_uv(mirror_to_left(to_template_space(points, side), chart))
    leg_color = sample_at_uv(skin_surface.textures[chart].color, uv)
    leg_weight = smoothstep(*LEG_BLEND_RAMP_METERS, points[..., 1:2])
    tone = np.median(leg_color[leg_weight[..., 0] == 1], 0)
    return tone + leg_weight * (leg_color - tone)
