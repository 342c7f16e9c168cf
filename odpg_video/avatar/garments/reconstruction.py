"""Reconstruction of the garments that a person wears in an image, as textured meshes.

Heights (y) are in template space and increase downward. A cell is `DETAIL_SCALE_METERS`, measured in texels.
"""

from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
from scipy import ndimage

from odpg_video.avatar.analysis.parsed_person import ParsedPerson
from odpg_video.avatar.analysis.silhouette_fitting import fit_silhouette
from odpg_video.avatar.garments.base_meshes import (
    build_skirt_base_mesh,
    build_trousers_base_mesh,
    build_upper_base_mesh,
    reduce_arm_skinning_weights,
    regularize_fit,
    shrinkwrap_vertices,
)
from odpg_video.avatar.garments.hems import add_armholes, compute_length_alpha, fill_back_neckline, fit_hem
from odpg_video.avatar.garments.texture_completion import PartialTexture, complete_textures
from odpg_video.avatar.geometry.mesh import Mesh
from odpg_video.avatar.geometry.template_landmarks import (
    ARM_LENGTH_METERS,
    CHEST_Y_METERS,
    CROTCH_Y_METERS,
    KNEE_Y_METERS,
    LOW_WAISTBAND_Y_METERS,
    WAIST_Y_METERS,
    WAISTBAND_Y_METERS,
)
from odpg_video.avatar.geometry.texture_projection import (
    DETAIL_SCALE_METERS,
    SIDE_SEAM_TURNS,
    ChartProjection,
    TexturedMesh,
    mirror_front_to_back,
)
from odpg_video.avatar.geometry.uv_charts import ARM_CHARTS, LEG_CHARTS, MIRROR_CHARTS, Chart
from odpg_video.imaging.filters import (
    blur_image,
    compute_component_areas,
    dilate_mask,
    erode_mask,
    extrapolate_values,
    find_color_outliers,
)
from odpg_video.labels import GarmentKind, SemanticLabel
from odpg_video.motion.skeleton.pose import Bone
from odpg_video.utils.numeric import smoothstep

UPPER_GARMENT_LABELS = (SemanticLabel.UPPER, SemanticLabel.DRESS)

# Minimum and maximum vertex offset from the base mesh in silhouette fitting.
UPPER_OFFSET_RANGE_METERS = (-0.022, 0.16)
SKIRT_OFFSET_RANGE_METERS = (-0.04, 0.18)
TROUSERS_OFFSET_RANGE_METERS = (-0.012, 0.07)

CLOTH_CORE_MARGIN_METERS = 0.025  # pixels farther than this from the garment's edge define its typical colors
BACKGROUND_BLEED_RADIUS_METERS = 0.03  # color outliers are removed only within this distance of the background
BACKGROUND_BLEED_MAX_FREQUENCY_RATIO = 0.3
BACKGROUND_BLEED_MARGIN_METERS = 0.004

MIN_LEGGINGS_SQUARE_METERS = 0.03
LEG_GAP_HALF_WIDTH_METERS = 0.1  # background this near the midline, below the crotch, votes against the garment

MIN_SLEEVE_LENGTH_METERS = 0.04
MIN_SLEEVE_SQUARE_METERS = 0.006  # net area of the votes for a sleeve
BARE_ARM_VOTE = -2.5  # relative to a vote for cloth
ELBOW_DISTANCE_METERS = 0.26  # from the shoulder
HAND_ROW_VOTE = 0.01  # replaces each row's votes below the wrist, so that a full-length sleeve extends past it
MIN_LEG_LENGTH_METERS = 0.12
LEG_ROW_VOTE_BIAS = 0.02  # added to each row's votes, so that rows without votes count as cloth


@dataclass(frozen=True)
class _TorsoParameters:
    """Parameters of an upper garment's hem and tuck. Lengths are axial distances on the torso chart."""

    min_length_meters: float = 0.08
    max_hem_rise_meters: float = 0.25
    min_cropped_skin_fraction: float = 0.15  # of the visible abdomen; a top that exposes more is cropped
    tuck_start_y_meters: float = -0.27  # a tucked top narrows to the body between this height and the waistband
    tuck_overlap_meters: float = 0.03  # extent below the waistband
    tuck_clearance_meters: float = 0.003  # distance from the skin


@dataclass(frozen=True)
class _LowerGarmentParameters:
    """Parameters of `reconstruct_lower_garment`."""

    top_shadow_radius_meters: float = 0.03
    thigh_gap_half_width_meters: float = 0.045
    waist_percentile: int = 1  # of the heights of the known texels
    min_waist_y_meters: float = -0.24
    max_exposed_waist_y_meters: float = -0.03  # the lowest waist, allowed only below a bare midriff
    midriff_height_meters: float = 0.04  # of the strip above the waist that is tested for a bare midriff
    min_midriff_area_ratio: float = 0.03  # to the area of the known texels
    waist_fade_meters: tuple[float, float] = (0.012, 0.008)  # distances above the waist at which alpha is 0 and 1
    min_skirt_length_meters: float = 0.05  # below the crotch
    max_skirt_hem_rise_meters: float = 0.04
    opaque_skirt_length_meters: float = 0.06  # below the crotch


@dataclass(frozen=True)
class _LowerClassifierParameters:
    """Parameters of `classify_lower_garment`, whose sample grid has the hips at row 0 and the knees at row 40."""

    rows_per_bone: int = 40
    column_count: int = 25  # from the left leg to the right leg
    crop_margin_rows: int = 2  # a hem this near the last row inside the image may be the image's edge
    crotch_row: int = 14
    gap_test_row_count: int = 25  # above the hem
    max_skirt_gap_fraction: float = 0.08  # of the tested rows
    long_hem_row: int = 66  # a longer garment is a skirt only if it spans a wide stance
    span_test_offset_rows: int = 6  # above the hem
    min_wide_stance_meters: float = 0.16  # between the ankles
    min_trousers_hem_row: int = 45


@dataclass(frozen=True)
class _PanelAlphaParameters:
    """Parameters of `_estimate_panel_alpha`."""

    hair_vote: float = -0.1  # hair over the neck is weak evidence against a collar
    vote_sigma_cells: float = 0.2
    min_component_area_cells: int = 25
    closing_radius_cells: float = 0.4
    edge_sigma_cells: float = 0.25
    edge_range: tuple[float, float] = (0.3, 0.7)  # values of the blurred mask that map to alpha 0 and 1


_TORSO = _TorsoParameters()
_LOWER_GARMENT = _LowerGarmentParameters()
_LOWER_CLASSIFIER = _LowerClassifierParameters()
_PANEL_ALPHA = _PanelAlphaParameters()


class TopPlacement(Enum):
    """How a reconstructed top is worn. Except `AS_WORN`, it ends above the crotch, so that it hides no new garment."""

    AS_WORN = auto()
    OVER_NEW_LOWER = auto()
    TUCKED = auto()
    UNDER_OUTERWEAR = auto()  # close to the body


def reconstruct_upper_garment(
    parsed_person: ParsedPerson, body: Mesh, placement: TopPlacement, waistband_y: float = LOW_WAISTBAND_Y_METERS
) -> TexturedMesh:
    """Return the person's top, coat or dress. `waistband_y` is the top edge of the lower garment."""
    base_mesh = build_upper_base_mesh(body)
    garment_mask = np.isin(parsed_person.labels, UPPER_GARMENT_LABELS)
    fitted_mesh = fit_silhouette(parsed_person, base_mesh, garment_mask, *UPPER_OFFSET_RANGE_METERS)
    cloth_mask = _compute_cloth_mask(parsed_person, UPPER_GARMENT_LABELS)
    projections = {projection.chart: projection for projection in parsed_person.project_charts(fitted_mesh)}
    uncovered_labels = (SemanticLabel.SKIN, SemanticLabel.LOWER, SemanticLabel.SHOES)
    votes = {
        chart: _compute_coverage_votes(parsed_person, projection, UPPER_GARMENT_LABELS, uncovered_labels)
        for chart, projection in projections.items()
    }
    sleeve_length = _estimate_sleeve_length(projections[ARM_CHARTS[0]], votes[ARM_CHARTS[0]] + votes[ARM_CHARTS[1]])
    has_sleeves = sleeve_length > 0
    partial_textures = []
    for chart, projection in projections.items():
        alpha = (
            compute_length_alpha(projection, sleeve_length)
            if chart in ARM_CHARTS
            else _estimate_panel_alpha(parsed_person, projection, votes[chart])
        )
        if chart == Chart.TORSO:
            alpha = _compute_torso_alpha(parsed_person, projection, alpha, placement, waistband_y)
            alpha = alpha if has_sleeves else add_armholes(projection, alpha)
        source_mask = cloth_mask if chart in ARM_CHARTS else cloth_mask & ~parsed_person.contact_shadow_mask
        known_mask = parsed_person.compute_visible_mask(projection) & projection.sample_nearest(source_mask)
        albedo = parsed_person.sample_albedo(projection, SemanticLabel.UPPER)
        partial_textures.append(PartialTexture(projection, albedo, known_mask, alpha))
    mesh = regularize_fit(base_mesh, fitted_mesh)
    if not has_sleeves:
        mesh = reduce_arm_skinning_weights(mesh)
    if placement in (TopPlacement.TUCKED, TopPlacement.UNDER_OUTERWEAR):
        y = base_mesh.template_vertices[:, 1]
        arm_mask = np.isin(base_mesh.compute_vertex_charts(), ARM_CHARTS)
        tuck_weights = smoothstep(_TORSO.tuck_start_y_meters, WAISTBAND_Y_METERS, y) * ~arm_mask
        if placement == TopPlacement.UNDER_OUTERWEAR:
            tuck_weights = (y < CROTCH_Y_METERS + _TORSO.tuck_overlap_meters).astype(float)
        tucked_vertices = shrinkwrap_vertices(body, base_mesh, _TORSO.tuck_clearance_meters)
        mesh = mesh.displace_vertices(tuck_weights[:, None] * (tucked_vertices - mesh.vertices))
    label = max(UPPER_GARMENT_LABELS, key=parsed_person.compute_label_area)
    textures = complete_textures(partial_textures, label)
    return replace(parsed_person.build_textured_mesh(fitted_mesh, textures), mesh=mesh)


def _compute_torso_alpha(
    parsed_person: ParsedPerson,
    projection: ChartProjection,
    alpha: np.ndarray,
    placement: TopPlacement,
    waistband_y: float,
) -> np.ndarray:
    """Return the torso's (H, W) `alpha` with a smooth hem and a closed back neckline.

    Unless it is `AS_WORN` or a cropped top, it is extended to just below the waistband. A tucked top ends there.
    """
    if not alpha.any():
        return alpha
    alpha = fit_hem(projection, alpha, min_length=_TORSO.min_length_meters, max_rise=_TORSO.max_hem_rise_meters)
    alpha = fill_back_neckline(projection, alpha)
    if placement == TopPlacement.AS_WORN:
        return alpha
    tucked_length = waistband_y + _TORSO.tuck_overlap_meters - CHEST_Y_METERS
    tucked_alpha = compute_length_alpha(projection, tucked_length)
    below_chest_mask = projection.axial_distance > _TORSO.min_length_meters
    above_waist_mask = projection.axial_distance < WAIST_Y_METERS - CHEST_Y_METERS
    abdomen_mask = parsed_person.compute_visible_mask(projection) & below_chest_mask & above_waist_mask
    skin_mask = projection.sample_nearest(parsed_person.labels) == SemanticLabel.SKIN
    is_cropped = (abdomen_mask & skin_mask).sum() > _TORSO.min_cropped_skin_fraction * abdomen_mask.sum()
    alpha = alpha if is_cropped else np.maximum(alpha, below_chest_mask * tucked_alpha)
    is_tucked = placement == TopPlacement.TUCKED
    return alpha * (tucked_alpha if is_tucked else compute_length_alpha(projection, CROTCH_Y_METERS - CHEST_Y_METERS))


def reconstruct_lower_layers(parsed_person: ParsedPerson, body: Mesh, *, has_new_top: bool) -> list[TexturedMesh]:
    """Return the person's lower garments, innermost first, completed up to the waist.

    If `has_new_top`, the lower part of a dress is returned as a skirt.
    """
    if parsed_person.compute_label_area(SemanticLabel.DRESS) <= parsed_person.compute_label_area(SemanticLabel.UPPER):
        is_skirt = classify_lower_garment(parsed_person) == GarmentKind.SKIRT
        return [reconstruct_lower_garment(parsed_person, body, is_skirt=is_skirt, is_top_removed=has_new_top)]
    has_leggings = parsed_person.compute_label_area(SemanticLabel.LOWER) > MIN_LEGGINGS_SQUARE_METERS
    leggings = [reconstruct_lower_garment(parsed_person, body, is_skirt=False)] if has_leggings else []
    return leggings + ([reconstruct_lower_garment(parsed_person, body, is_skirt=True)] if has_new_top else [])


def _compute_cloth_mask(parsed_person: ParsedPerson, labels: tuple[SemanticLabel, ...]) -> np.ndarray:
    """Return the (H, W) image mask of `labels`, excluding edge pixels whose color comes from the background."""
    cloth_mask = parsed_person.compute_interior_mask(*labels)
    core_mask = erode_mask(cloth_mask, parsed_person.to_pixels(CLOTH_CORE_MARGIN_METERS))
    if not core_mask.any():
        return cloth_mask
    outlier_mask = find_color_outliers(
        parsed_person.image / 255,
        cloth_mask & ~core_mask,
        core_mask,
        max_frequency_ratio=BACKGROUND_BLEED_MAX_FREQUENCY_RATIO,
    )
    near_background_mask = dilate_mask(
        parsed_person.labels == SemanticLabel.BACKGROUND, parsed_person.to_pixels(BACKGROUND_BLEED_RADIUS_METERS)
    )
    bleed_mask = outlier_mask & near_background_mask
    return cloth_mask & ~dilate_mask(bleed_mask, parsed_person.to_pixels(BACKGROUND_BLEED_MARGIN_METERS))


def reconstruct_lower_garment(
    parsed_person: ParsedPerson, body: Mesh, *, is_skirt: bool, is_top_removed: bool = True
) -> TexturedMesh:
    """Return the person's skirt or trousers. If `is_top_removed`, pixels in the top's shadow are not sampled."""
    parameters = _LOWER_GARMENT
    base_mesh = build_skirt_base_mesh(body) if is_skirt else build_trousers_base_mesh(body)
    garment_labels = (
        max((SemanticLabel.LOWER, SemanticLabel.DRESS), key=parsed_person.compute_label_area)
        if is_skirt
        else SemanticLabel.LOWER,
    )
    garment_mask = np.isin(parsed_person.labels, garment_labels)
    offset_range = SKIRT_OFFSET_RANGE_METERS if is_skirt else TROUSERS_OFFSET_RANGE_METERS
    fitted_mesh = fit_silhouette(parsed_person, base_mesh, garment_mask, *offset_range)
    uncovered_labels = tuple({SemanticLabel.SKIN, SemanticLabel.SHOES, SemanticLabel.LOWER} - set(garment_labels))
    projections = {projection.chart: projection for projection in parsed_person.project_charts(fitted_mesh)}
    votes = {
        chart: _compute_coverage_votes(parsed_person, projection, garment_labels, uncovered_labels)
        for chart, projection in projections.items()
    }
    cloth_mask = _compute_cloth_mask(parsed_person, garment_labels) & ~parsed_person.contact_shadow_mask
    if is_top_removed:
        shadow_radius = parsed_person.to_pixels(parameters.top_shadow_radius_meters)
        cloth_mask &= ~dilate_mask(parsed_person.labels == SemanticLabel.UPPER, shadow_radius)
    partial_textures = []
    for chart, projection in projections.items():
        row_y = projection.axial_distance + CHEST_Y_METERS  # valid on the torso chart
        y = np.where(projection.coverage_mask, projection.template_positions[..., 1], row_y)
        known_mask = parsed_person.compute_visible_mask(projection) & projection.sample_nearest(cloth_mask)
        if chart in LEG_CHARTS:
            # Exclude the gap between the thighs, which is not cloth.
            x = projection.template_positions[..., 0]
            known_mask &= (np.abs(x) > parameters.thigh_gap_half_width_meters) | (y > KNEE_Y_METERS)
            leg_length = _estimate_leg_length(projection, votes[chart] + votes[MIRROR_CHARTS[chart]])
            alpha = compute_length_alpha(projection, leg_length)
        else:
            waist_y = WAIST_Y_METERS
            if known_mask.any() and SemanticLabel.DRESS not in garment_labels:
                top_y = np.percentile(y[known_mask], parameters.waist_percentile)
                midriff_mask = (votes[chart] < 0) & (y < top_y) & (y > top_y - parameters.midriff_height_meters)
                has_bare_midriff = midriff_mask.sum() > parameters.min_midriff_area_ratio * known_mask.sum()
                max_waist_y = parameters.max_exposed_waist_y_meters if has_bare_midriff else waist_y
                waist_y = np.clip(top_y, parameters.min_waist_y_meters, max_waist_y)
            hem_alpha = np.ones_like(y)
            if is_skirt:
                panel_alpha = _estimate_panel_alpha(parsed_person, projection, votes[chart])
                min_length = parameters.min_skirt_length_meters + CROTCH_Y_METERS - CHEST_Y_METERS
                hem_alpha = fit_hem(projection, panel_alpha, min_length, parameters.max_skirt_hem_rise_meters)
                hem_alpha[y < CROTCH_Y_METERS + parameters.opaque_skirt_length_meters] = 1
            fade_start, fade_end = parameters.waist_fade_meters
            waist_alpha = smoothstep(waist_y - fade_start, waist_y - fade_end, y)
            alpha = hem_alpha * waist_alpha
        albedo = parsed_person.sample_albedo(projection, SemanticLabel.LOWER)
        partial_textures.append(PartialTexture(projection, albedo, known_mask, alpha))
    textures = complete_textures(partial_textures, SemanticLabel.LOWER)
    surface = parsed_person.build_textured_mesh(fitted_mesh, textures)
    return replace(surface, mesh=regularize_fit(base_mesh, fitted_mesh))


def classify_lower_garment(parsed_person: ParsedPerson) -> GarmentKind:
    """Return SKIRT, SHORTS or TROUSERS, from the labels on a grid of points between the legs.

    A skirt has no gap between the legs above its hem, and either ends above the ankles or spans a wide stance.
    """
    parameters = _LOWER_CLASSIFIER
    pose = parsed_person.detection.pose
    height, width = parsed_person.labels.shape
    hips = pose.heads[[Bone.LEFT_THIGH, Bone.RIGHT_THIGH], :2]
    knees = pose.heads[[Bone.LEFT_SHIN, Bone.RIGHT_SHIN], :2]
    ankles = pose.tails[[Bone.LEFT_SHIN, Bone.RIGHT_SHIN], :2]
    t = np.linspace(0, 1, parameters.rows_per_bone)[:, None, None]
    leg_points = np.concatenate([hips + t * (knees - hips), knees + t * (ankles - knees)])  # (row, side, 2)
    column_fractions = np.linspace(0, 1, parameters.column_count)[:, None]
    grid = leg_points[:, :1] + column_fractions * (leg_points[:, 1:] - leg_points[:, :1])  # (row, column, 2)
    in_image_mask = ((grid >= 0) & (grid < (width, height))).all((1, 2))
    grid = grid[in_image_mask].astype(int)
    cloth_mask = np.isin(parsed_person.labels[grid[..., 1], grid[..., 0]], (SemanticLabel.LOWER, SemanticLabel.DRESS))
    covered_rows = np.flatnonzero(cloth_mask[:, [0, -1]].all(1))
    is_cropped = len(cloth_mask) < len(leg_points)
    if not len(covered_rows) or covered_rows[-1] >= len(cloth_mask) - parameters.crop_margin_rows and is_cropped:
        return GarmentKind.TROUSERS  # The hem is not visible, and trousers are the most common kind.
    hem_row = covered_rows[-1]
    tested_rows = cloth_mask[max(hem_row - parameters.gap_test_row_count, parameters.crotch_row) : hem_row - 1]
    gap_fraction = (~tested_rows.all(1)).mean() if len(tested_rows) else 1
    is_wide_stance = np.linalg.norm(ankles[0] - ankles[1]) > parsed_person.to_pixels(parameters.min_wide_stance_meters)
    is_wide_hem = cloth_mask[hem_row - parameters.span_test_offset_rows].all() and is_wide_stance
    if gap_fraction < parameters.max_skirt_gap_fraction and (hem_row < parameters.long_hem_row or is_wide_hem):
        return GarmentKind.SKIRT
    return GarmentKind.SHORTS if hem_row < parameters.min_trousers_hem_row else GarmentKind.TROUSERS


def _compute_coverage_votes(
    parsed_person: ParsedPerson,
    projection: ChartProjection,
    garment_labels: tuple[SemanticLabel, ...],
    uncovered_labels: tuple[SemanticLabel, ...],
) -> np.ndarray:
    """Return (H, W) votes: 1 at `garment_labels`, -1 at `uncovered_labels`, and 0 at other or occluded texels.

    Skin on an arm has `BARE_ARM_VOTE`.
    """
    texel_labels = projection.sample_nearest(parsed_person.labels)
    votes = np.isin(texel_labels, garment_labels).astype(np.float32) - np.isin(texel_labels, uncovered_labels)
    if projection.chart == Chart.TORSO:  # The base mesh spans the gap between the legs.
        x = projection.template_positions[..., 0]
        y = projection.template_positions[..., 1]
        background_mask = projection.sample_nearest(parsed_person.labels == SemanticLabel.BACKGROUND)
        votes -= background_mask & (y > CROTCH_Y_METERS) & (np.abs(x) < LEG_GAP_HALF_WIDTH_METERS)
    visible_mask = parsed_person.compute_visible_mask(projection)
    if projection.chart not in ARM_CHARTS:
        return votes * visible_mask
    # Cloth at an arm's position may be the torso's, in front of the arm or beside it. Skin there is rarely ambiguous.
    bare_mask = (texel_labels == SemanticLabel.SKIN) & projection.front_facing_mask
    bare_mask &= projection.sample_nearest(parsed_person.limb_map) == projection.chart
    visible_mask |= parsed_person.compute_upper_arm_mask(projection)
    bare_mask &= visible_mask | (projection.axial_distance > ELBOW_DISTANCE_METERS)
    return np.where(bare_mask, BARE_ARM_VOTE, votes * visible_mask)


def _estimate_sleeve_length(projection: ChartProjection, votes: np.ndarray) -> float:
    """Return the sleeve length in meters from the summed (H, W) `votes` of both arms, or -1 if there is no sleeve."""
    axial_distance = projection.axial_distance[:, 0]
    cumulative_votes = np.cumsum(np.where(axial_distance > ARM_LENGTH_METERS, HAND_ROW_VOTE, votes.sum(1)))
    length = axial_distance[cumulative_votes.argmax()]
    min_votes = MIN_SLEEVE_SQUARE_METERS * projection.texels_per_meter**2
    return float(length) if cumulative_votes.max() > min_votes and length > MIN_SLEEVE_LENGTH_METERS else -1.0


def _estimate_leg_length(projection: ChartProjection, votes: np.ndarray) -> float:
    """Return the trouser leg length in meters from (H, W) `votes`. A leg that leaves the image reaches the ankle."""
    hem_row = np.cumsum(votes.sum(1) + LEG_ROW_VOTE_BIAS).argmax()
    return max(float(projection.axial_distance[hem_row, 0]), MIN_LEG_LENGTH_METERS)


def _estimate_panel_alpha(parsed_person: ParsedPerson, projection: ChartProjection, votes: np.ndarray) -> np.ndarray:
    """Return the (H, W) alpha of the torso or head (collar) chart from its `votes`.

    A texel without a vote copies its mirror image: on the back from the front, and on the front from the other side.
    """
    parameters = _PANEL_ALPHA
    cell_size = DETAIL_SCALE_METERS * projection.texels_per_meter
    if projection.chart == Chart.HEAD:
        hair_mask = projection.sample_nearest(parsed_person.labels) == SemanticLabel.HAIR
        votes = np.where(hair_mask, parameters.hair_vote * projection.front_facing_mask, votes)
    back_mask = projection.azimuth_turns > SIDE_SEAM_TURNS
    mirrored_votes = np.where(back_mask, mirror_front_to_back(votes), votes[:, ::-1])
    votes = np.where(votes != 0, votes, mirrored_votes)
    if not (votes > 0).any():
        return np.zeros_like(votes)
    extrapolated_votes = extrapolate_values(votes[..., None], votes != 0, cell_size)[..., 0]
    dense_votes = np.where(votes != 0, votes, extrapolated_votes)
    cloth_mask = blur_image(dense_votes, parameters.vote_sigma_cells * cell_size) > 0
    # Small components, and holes under a hand or a strap, are segmentation artifacts.
    cloth_mask = compute_component_areas(cloth_mask) > parameters.min_component_area_cells * cell_size**2
    closing_radius = parameters.closing_radius_cells * cell_size
    cloth_mask = erode_mask(dilate_mask(cloth_mask, closing_radius), closing_radius)
    if projection.chart == Chart.TORSO:
        cloth_mask = ndimage.binary_fill_holes(cloth_mask)
    return smoothstep(*parameters.edge_range, blur_image(cloth_mask, parameters.edge_sigma_cells * cell_size))
