"""Completion of a garment's chart textures from the texels that are visible in an image.

A cell is `DETAIL_SCALE_METERS`, measured in texels. Lab distances are weighted by `LAB_WEIGHTS`. Donors are the known
texels that may be copied into unknown ones.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy import ndimage

from odpg_video.avatar.geometry.texture_projection import (
    DETAIL_SCALE_METERS,
    ChartProjection,
    ChartTexture,
    mirror_front_to_back,
)
from odpg_video.avatar.geometry.uv_charts import CHART_CYLINDERS, LEG_CHARTS, MIRROR_CHARTS, Chart
from odpg_video.imaging.filters import (
    blur_image,
    dilate_mask,
    erode_mask,
    extrapolate_texture,
    extrapolate_values,
    find_color_outliers,
)
from odpg_video.imaging.inpainting import blur_downsampled
from odpg_video.utils.numeric import smoothstep

FLANK_START_TURNS = 0.115  # azimuth beyond which the torso shows the base fabric and no chest print
LAB_WEIGHTS = np.array([0.5, 1, 1], np.float32)  # lightness has a lower weight, because folds change it
PATTERN_LAB_DISTANCE = 7.0  # typical distance from the row color above which a fabric has an all-over pattern
STRIPE_LAB_DISTANCE = 2 * PATTERN_LAB_DISTANCE  # between a stripe and the base color
MOTIF_LAB_DISTANCE = 2.5 * PATTERN_LAB_DISTANCE  # between a motif and its row color
STRIPE_TRANSITION_THRESHOLD = 8  # number of color transitions down a chart above which bands are stripes
MIN_KNOWN_AREA_CELLS = 8  # a chart with a smaller known area cannot be filled from its own texels
DEFAULT_CLOTH_GRAY = 0.16  # used if no chart has a known texel

MEDIAN_COLOR_SAMPLE_STRIDE = 7
MIN_GARMENT_ROW_ALPHA = 0.2  # rows whose maximum alpha is higher belong to the garment
ROW_PADDING_TEXELS = 2  # completed above and below the garment's rows
FALLBACK_STRIP_COUNT = 3  # the fallback texture is the back one of this many equal vertical strips
OPPOSITE_LIMB_KNOWN_RATIO = 2.5  # a row is copied from the opposite limb if that has this many times the known texels
MIN_SUBSET_FRACTION = 0.1  # see `_select_mask_or_fallback`
PATTERN_SCALE_CELLS = 2.5  # detail finer than this is extrapolated as pattern
BACK_BLEND_RANGE_TURNS = (0.24, 0.26)  # azimuths between which the front texture fades to the back texture
BACK_YOKE_HEIGHT_FRACTION = 0.2  # of the torso chart


@dataclass(frozen=True)
class _EqualizationParameters:
    """Parameters of `_equalize_chart_colors`."""

    sigma_cells: float = 1.5
    sample_stride: int = 29
    level_y_range_meters: tuple[float, float] = (-0.3, 0.8)  # template heights at which target colors are computed
    level_count: int = 12
    level_sample_divisor: int = 3  # each level uses the nearest 1/N of the samples
    known_density_range: tuple[float, float] = (0.5, 0.03)  # local known fractions with no and with full correction
    color_offset: float = 0.03  # bounds the gain of dark colors


@dataclass(frozen=True)
class _CompletionParameters:
    """Parameters of `_complete_chart_colors`. A decoration is a print, pocket or fastening that is not replicated."""

    donor_margin_cells: float = 0.35
    denoise_sigma_cells: float = 0.06
    deviation_percentile: int = 60
    border_cells: float = 2
    blend_sigma_cells: float = 0.15  # of the transition from known to synthesized texels
    blend_bias: float = 0.9  # subtracted from twice the blurred known mask, so that its edge has weight 0.1

    # Patterned fabric.
    decoration_max_frequency_ratio: float = 0.25
    min_outlier_density: float = 0.08
    placket_test_turns: float = 0.012  # half width of the strip that is tested for a contrasting placket
    placket_max_frequency_ratio: float = 0.4
    min_placket_outlier_fraction: float = 0.25
    placket_turns: float = 0.03  # half width of the strip that is then excluded

    # Plain fabric.
    decoration_deviation_ratio: float = 2.5  # to the typical deviation
    min_decoration_lab_distance: int = 7
    decoration_sigma_cells: float = 0.15
    min_decoration_density: float = 0.15
    decoration_margin_cells: float = 0.9
    fastening_turns: float = 0.02  # half width of the strip that may contain buttons or a fly
    max_fold_amplitude: float = 0.12  # relative to brightness; reached when half of the donors are undecorated


@dataclass(frozen=True)
class _MotifParameters:
    """Parameters of `_has_scattered_motifs`, which measures the motif density in each bin of a grid."""

    grid_size: tuple[int, int] = (4, 5)  # columns, rows
    min_known_fraction: float = 0.25  # of a valid bin
    valid_bin_threshold: int = 8  # more valid bins than this are required
    min_density: float = 0.012  # of an occupied bin
    min_occupied_fraction: float = 0.72  # of the valid bins
    max_peak_fraction: float = 0.22  # of the summed densities, in one bin


@dataclass(frozen=True)
class _PlainFabricParameters:
    """Parameters of `_synthesize_plain_fabric`. Shading is relative to the row's brightness."""

    brightness_offset: float = 0.05  # bounds the shading of dark colors
    max_shading: float = 0.5
    proximity_sigma_cells: float = 1.2
    proximity_density_range: tuple[float, float] = (0, 0.3)  # local donor fractions that map to proximity 0 and 1
    base_shading_weight: float = 0.3
    proximity_shading_weight: float = 0.7
    fold_saturation: float = 0.15
    grain_sigma_cells: float = 0.17
    grain_limit_ratio: int = 2  # to the median magnitude of the grain
    grain_weight: float = 0.75


@dataclass(frozen=True)
class _RowColorParameters:
    """Parameters of `_estimate_row_colors`. Sizes are fractions of the chart's width."""

    edge_strip_fraction: float = 0.03  # sampled at each end of a row; also the height of a hem trim
    tolerance_contrast_ratio: float = 0.4  # to the distance between the row's edge color and the main color
    min_tolerance_lab_distance: int = 6
    row_width_percentile: int = 80
    min_reliable_match_fraction: float = 0.3  # of the row's known texels
    band_lab_distance_range: tuple[int, int] = (7, 13)  # over which a row fades from the main color to its own
    thin_band_filter_fraction: float = 0.07  # height of the median filter that removes thin bands
    min_unbroken_match_fraction: float = 0.85  # of the row's known texels
    dominant_window_divisor: int = 5  # the dominant color is the median over 1/N of the reliable rows
    max_band_extension_fraction: float = 0.06  # distance from a reliable row within which its color is used


_EQUALIZATION = _EqualizationParameters()
_COMPLETION = _CompletionParameters()
_MOTIFS = _MotifParameters()
_PLAIN_FABRIC = _PlainFabricParameters()
_ROW_COLORS = _RowColorParameters()


@dataclass(frozen=True)
class PartialTexture:
    """One chart of a garment as sampled from an image, before its unknown texels are filled."""

    projection: ChartProjection
    color: np.ndarray  # (H, W, 3)
    known_mask: np.ndarray  # (H, W) bool
    alpha: np.ndarray  # (H, W)
    trim_mask: np.ndarray | bool = False  # texels outside `known_mask` that keep their `color` and are not donors


def complete_textures(partial_textures: list[PartialTexture], label: int) -> dict[Chart, ChartTexture]:
    """Return a complete texture with the semantic `label` for each chart that the garment covers.

    A chart with few known texels is filled from the opposite limb, or else from the chart with the most.
    """
    sources_by_chart = {source.projection.chart: source for source in partial_textures}
    known_colors = np.concatenate(
        [source.color[source.known_mask][::MEDIAN_COLOR_SAMPLE_STRIDE] for source in partial_textures]
    )
    median_color = np.median(known_colors, 0) if len(known_colors) else np.full(3, DEFAULT_CLOTH_GRAY)
    chart_colors: dict[Chart, np.ndarray] = {}
    should_repeat: bool | None = None
    fallback_texture = np.full((1, 1, 3), median_color, np.float32)
    for source in sorted(partial_textures, key=lambda source: -source.known_mask.sum()):
        projection = source.projection
        garment_rows = np.flatnonzero((source.alpha * projection.coverage_mask).max(1) > MIN_GARMENT_ROW_ALPHA)
        if not len(garment_rows):
            continue
        chart = projection.chart
        cell_size = DETAIL_SCALE_METERS * projection.texels_per_meter
        height, width = source.known_mask.shape
        if chart in MIRROR_CHARTS:
            source = _fill_from_opposite_limb(source, sources_by_chart[MIRROR_CHARTS[chart]])
        rows = slice(max(garment_rows[0] - ROW_PADDING_TEXELS, 0), garment_rows[-1] + ROW_PADDING_TEXELS + 1)
        color = np.pad(fallback_texture, ((0, height), (0, width), (0, 0)), "symmetric")[:height, :width]
        if source.known_mask[rows].sum() > MIN_KNOWN_AREA_CELLS * cell_size**2:
            color[rows], is_repeated = _complete_chart_colors(
                source.color[rows], source.known_mask[rows], projection, should_repeat
            )
            if not chart_colors:
                # A leg decides for all charts, because pockets and a fly would be classified as a pattern.
                should_repeat = is_repeated if chart in LEG_CHARTS else should_repeat
                # The fallback is the strip centered on the back, which has no print.
                strip_width = width // FALLBACK_STRIP_COUNT
                known_row_mask = source.known_mask[rows].any(1)
                fallback_texture = np.roll(color[rows], strip_width // 2, 1)[known_row_mask, :strip_width]
        chart_colors[chart] = np.where(np.expand_dims(source.trim_mask, -1), source.color, color)
    if chart_colors.keys() & LEG_CHARTS:
        chart_colors = _equalize_chart_colors(chart_colors, sources_by_chart)
    textures = {}
    for chart, color in chart_colors.items():
        source = sources_by_chart[chart]
        labels = np.full(source.known_mask.shape, label, np.uint8)
        textures[chart] = ChartTexture(color, source.alpha.astype(np.float32), labels, source.known_mask)
    return textures


def _equalize_chart_colors(
    chart_colors: dict[Chart, np.ndarray], sources_by_chart: dict[Chart, PartialTexture]
) -> dict[Chart, np.ndarray]:
    """Return `chart_colors` with the synthesized texels scaled to one low-frequency color per template height.

    The torso and leg charts are completed independently, and would otherwise differ in shade at their seams.
    """
    parameters = _EQUALIZATION
    projections = {chart: sources_by_chart[chart].projection for chart in chart_colors}
    known_masks = {chart: sources_by_chart[chart].known_mask for chart in chart_colors}
    row_ys = {
        chart: projections[chart].axial_distance[:, 0] + CHART_CYLINDERS[chart].origin[1] for chart in chart_colors
    }
    blurred_colors = {
        chart: blur_downsampled(
            chart_colors[chart], parameters.sigma_cells * DETAIL_SCALE_METERS * projections[chart].texels_per_meter
        )
        for chart in chart_colors
    }
    stride = parameters.sample_stride
    sample_colors = np.concatenate([blurred_colors[chart][known_masks[chart]][::stride] for chart in chart_colors])
    sample_ys = np.concatenate([row_ys[chart][np.nonzero(known_masks[chart])[0]][::stride] for chart in chart_colors])
    if not len(sample_colors):
        return chart_colors
    level_ys = np.linspace(*parameters.level_y_range_meters, parameters.level_count)
    neighbor_count = len(sample_ys) // parameters.level_sample_divisor + 1
    level_colors = np.array(
        [np.median(sample_colors[np.argsort(np.abs(sample_ys - y))[:neighbor_count]], 0) for y in level_ys]
    )
    equalized_colors = {}
    for chart, color in chart_colors.items():
        target_colors = np.column_stack([np.interp(row_ys[chart], level_ys, channel) for channel in level_colors.T])
        cell_size = DETAIL_SCALE_METERS * projections[chart].texels_per_meter
        known_density = blur_downsampled(known_masks[chart], parameters.sigma_cells * cell_size)
        correction_weight = ~known_masks[chart] * smoothstep(*parameters.known_density_range, known_density)
        gain = (target_colors[:, None] + parameters.color_offset) / (blurred_colors[chart] + parameters.color_offset)
        equalized_colors[chart] = (color * gain ** correction_weight[..., None]).astype(np.float32)
    return equalized_colors


def rotate_textures_to_back(textures: dict[Chart, ChartTexture]) -> dict[Chart, ChartTexture]:
    """Return `textures` rotated by 180 degrees about the body's vertical axis, which swaps the limb charts."""
    return {
        MIRROR_CHARTS.get(chart, chart): ChartTexture(
            *(
                mirror_front_to_back(values if chart in MIRROR_CHARTS else values[:, ::-1])
                for values in vars(texture).values()
            )
        )
        for chart, texture in textures.items()
    }


def blend_back_textures(
    front_textures: dict[Chart, ChartTexture], back_textures: dict[Chart, ChartTexture]
) -> dict[Chart, ChartTexture]:
    """Return the front half of `front_textures` blended with the back half of `back_textures` at the side seams.

    The alpha of hems and cuffs comes from the front; only that of the back neckline comes from the back.
    """
    textures = dict(front_textures)
    for chart in front_textures.keys() & back_textures.keys():
        front = front_textures[chart]
        back = back_textures[chart]
        height, width = front.alpha.shape
        back_color, back_alpha, back_observed = (
            cv2.resize(values.astype(np.float32), (width, height)) for values in (back.color, back.alpha, back.observed)
        )
        azimuth_turns = np.abs(np.linspace(-0.5, 0.5, width, dtype=np.float32))
        back_weight = smoothstep(*BACK_BLEND_RANGE_TURNS, azimuth_turns)
        yoke_mask = (np.arange(height) < BACK_YOKE_HEIGHT_FRACTION * height)[:, None] & (chart == Chart.TORSO)
        textures[chart] = replace(
            front,
            color=front.color + back_weight[:, None] * (back_color - front.color),
            alpha=front.alpha + back_weight * yoke_mask * (back_alpha - front.alpha),
            observed=np.where(back_weight > 0.5, back_observed > 0.5, front.observed),
        )
    return textures


def _fill_from_opposite_limb(source: PartialTexture, opposite: PartialTexture) -> PartialTexture:
    """Return `source` with unknown texels copied from `opposite`, in rows where that has many more known texels."""
    occluded_row_mask = OPPOSITE_LIMB_KNOWN_RATIO * source.known_mask.sum(1) < opposite.known_mask.sum(1)
    fill_mask = occluded_row_mask[:, None] & opposite.known_mask & ~source.known_mask
    color = np.where(fill_mask[..., None], opposite.color, source.color)
    return replace(source, color=color, known_mask=source.known_mask | fill_mask)


def _complete_chart_colors(
    color: np.ndarray,
    known_mask: np.ndarray,
    projection: ChartProjection,
    should_repeat: bool | None,
) -> tuple[np.ndarray, bool]:
    """Return the (H, W, 3) `color` filled outside `known_mask`, and whether the front was repeated on the back.

    If `should_repeat` is None, the front is repeated if the fabric has a pattern.
    """
    parameters = _COMPLETION
    cell_size = DETAIL_SCALE_METERS * projection.texels_per_meter
    azimuth_turns = projection.azimuth_turns
    is_torso = projection.chart == Chart.TORSO
    # Edge texels contain shadows and the colors of adjacent regions, so they are not donors.
    eroded_mask = erode_mask(known_mask, parameters.donor_margin_cells * cell_size)
    donor_mask = _select_mask_or_fallback(eroded_mask, known_mask)
    reference_mask = (
        _select_mask_or_fallback(donor_mask & (azimuth_turns > FLANK_START_TURNS), donor_mask)
        if is_torso
        else donor_mask
    )
    denoised = blur_image(color, parameters.denoise_sigma_cells * cell_size).clip(0, 1)
    row_colors = _estimate_row_colors(denoised, reference_mask, donor_mask)
    deviation = _compute_lab_distance(denoised, row_colors)
    # A large print covers the flanks too, but unlike a pattern it leaves the border of the front plain.
    border_mask = donor_mask & ~erode_mask(donor_mask, parameters.border_cells * cell_size)
    typical_deviation = min(
        np.percentile(deviation[mask], parameters.deviation_percentile)
        for mask in (reference_mask, donor_mask, _select_mask_or_fallback(border_mask & is_torso, donor_mask))
    )
    is_sparse = typical_deviation <= PATTERN_LAB_DISTANCE and not _is_striped(
        row_colors, np.median(row_colors, 0)[None]
    )
    if should_repeat is None:
        motif_mask = donor_mask & (deviation > MOTIF_LAB_DISTANCE)
        should_repeat = not is_sparse or _has_scattered_motifs(motif_mask, donor_mask)
    if should_repeat and is_sparse:
        fabric = _synthesize_patterned_fabric(color, donor_mask, cell_size)
    elif should_repeat:
        outlier_mask = find_color_outliers(
            denoised, donor_mask, reference_mask, max_frequency_ratio=parameters.decoration_max_frequency_ratio
        )
        decoration_mask = dilate_mask(blur_image(outlier_mask, cell_size) > parameters.min_outlier_density, cell_size)
        placket_mask = donor_mask & (azimuth_turns < parameters.placket_test_turns) & is_torso
        placket_outlier_mask = find_color_outliers(
            denoised, placket_mask, reference_mask, max_frequency_ratio=parameters.placket_max_frequency_ratio
        )
        if placket_outlier_mask.sum() > parameters.min_placket_outlier_fraction * placket_mask.sum():
            decoration_mask |= azimuth_turns < parameters.placket_turns
        undecorated_mask = donor_mask & ~decoration_mask
        fabric = _synthesize_patterned_fabric(color, _select_mask_or_fallback(undecorated_mask, donor_mask), cell_size)
    else:
        max_deviation = max(
            parameters.decoration_deviation_ratio * typical_deviation, parameters.min_decoration_lab_distance
        )
        outlier_mask = donor_mask & (deviation > max_deviation)
        outlier_density = blur_image(outlier_mask, parameters.decoration_sigma_cells * cell_size)
        decoration_mask = dilate_mask(
            outlier_density > parameters.min_decoration_density, parameters.decoration_margin_cells * cell_size
        )
        if is_torso:  # A print is one connected region, and buttons and a fly occur only on the front.
            closed_mask = erode_mask(dilate_mask(decoration_mask, cell_size), cell_size)
            decoration_mask = ndimage.binary_fill_holes(closed_mask) | (azimuth_turns < parameters.fastening_turns)
        undecorated_mask = donor_mask & ~decoration_mask
        fold_amplitude = parameters.max_fold_amplitude * min(2 * undecorated_mask.sum() / donor_mask.sum(), 1)
        fabric = _synthesize_plain_fabric(
            color, row_colors, _select_mask_or_fallback(undecorated_mask, reference_mask), cell_size, fold_amplitude
        )
    known_density = blur_image(known_mask, parameters.blend_sigma_cells * cell_size)
    known_weight = (known_mask * np.clip(2 * known_density - parameters.blend_bias, 0, 1))[..., None]
    return fabric + known_weight * (color - fabric), should_repeat


def _is_striped(row_colors: np.ndarray, base_color: np.ndarray) -> bool:
    """Return whether the (H, 1, 3) `row_colors` alternate many times between `base_color` and other colors."""
    stripe_mask = _compute_lab_distance(row_colors, base_color)[:, 0] > STRIPE_LAB_DISTANCE
    return bool(np.count_nonzero(np.diff(stripe_mask)) > STRIPE_TRANSITION_THRESHOLD)


def _has_scattered_motifs(motif_mask: np.ndarray, known_mask: np.ndarray) -> bool:
    """Return whether `motif_mask` is spread evenly over `known_mask`, unlike a print, buttons or pockets."""
    left, top, width, height = cv2.boundingRect(known_mask.view(np.uint8))
    bounds = slice(top, top + height), slice(left, left + width)
    motif_fractions, known_fractions = (
        cv2.resize(mask[bounds].astype(np.float32), _MOTIFS.grid_size, interpolation=cv2.INTER_AREA)
        for mask in (motif_mask, known_mask)
    )
    valid_mask = known_fractions > _MOTIFS.min_known_fraction
    densities = motif_fractions[valid_mask] / known_fractions[valid_mask]
    return bool(
        len(densities) > _MOTIFS.valid_bin_threshold
        and (densities > _MOTIFS.min_density).mean() > _MOTIFS.min_occupied_fraction
        and densities.max() < _MOTIFS.max_peak_fraction * densities.sum()
    )


def _synthesize_patterned_fabric(color: np.ndarray, donor_mask: np.ndarray, cell_size: float) -> np.ndarray:
    """Return (H, W, 3) fabric with the donors copied unmirrored to the back, and reflected into the sides."""
    back_color, back_mask = (np.roll(values, donor_mask.shape[1] // 2, 1) for values in (color, donor_mask))
    repeated_color = np.where(donor_mask[..., None], color, back_color)
    return extrapolate_texture(repeated_color, donor_mask | back_mask, PATTERN_SCALE_CELLS * cell_size)


def _synthesize_plain_fabric(
    color: np.ndarray, row_colors: np.ndarray, donor_mask: np.ndarray, cell_size: float, fold_amplitude: float
) -> np.ndarray:
    """Return (H, W, 3) fabric of the (H, 1, 3) `row_colors`, with the donors' shading, folds and grain."""
    parameters = _PLAIN_FABRIC
    brightness = row_colors.mean(-1, keepdims=True) + parameters.brightness_offset
    shading = ((color - row_colors) / brightness).clip(-parameters.max_shading, parameters.max_shading)
    smooth_shading = extrapolate_values(shading, donor_mask, cell_size)
    detailed_shading = extrapolate_texture(shading, donor_mask, cell_size)
    folds = (detailed_shading - smooth_shading).mean(-1, keepdims=True)
    donor_density = blur_image(donor_mask, parameters.proximity_sigma_cells * cell_size)
    proximity = smoothstep(*parameters.proximity_density_range, donor_density)[..., None]
    shading_weight = parameters.base_shading_weight + parameters.proximity_shading_weight * proximity
    # Clipping keeps uniform grain, such as a marl or a fine print, and suppresses outliers such as seams and creases.
    grain = detailed_shading - blur_image(detailed_shading, parameters.grain_sigma_cells * cell_size)
    grain_limit = parameters.grain_limit_ratio * np.median(np.abs(grain[donor_mask])) + 1e-6
    return row_colors + brightness * (
        smooth_shading * shading_weight
        + fold_amplitude * np.tanh(folds / parameters.fold_saturation)
        + parameters.grain_weight * grain.clip(-grain_limit, grain_limit)
    )


def _estimate_row_colors(color: np.ndarray, reference_mask: np.ndarray, known_mask: np.ndarray) -> np.ndarray:
    """Return (H, 1, 3) row colors: the median `color` in `reference_mask`, except in stripes and bands.

    A stripe or a band has the same color at both ends of a row of `known_mask`; a shadow or a print does not.
    """
    parameters = _ROW_COLORS
    height, width = known_mask.shape
    main_color = np.median(color[reference_mask], 0)[None, None]
    known_counts = known_mask.sum(1)
    strip_width = parameters.edge_strip_fraction * width
    left_colors, right_colors = (
        _compute_row_medians(color, known_mask & (edge_distance <= strip_width))
        for edge_distance in (known_mask.cumsum(1), known_mask[:, ::-1].cumsum(1)[:, ::-1])
    )
    edge_colors = (left_colors + right_colors) / 2
    tolerance = np.maximum(
        parameters.tolerance_contrast_ratio * _compute_lab_distance(edge_colors, main_color),
        parameters.min_tolerance_lab_distance,
    )
    match_mask = known_mask & (_compute_lab_distance(color, edge_colors) < tolerance)
    match_counts = match_mask.sum(1)
    median_colors = _compute_row_medians(color, match_mask)
    contrast = _compute_lab_distance(median_colors, main_color)
    equal_edges_mask = (_compute_lab_distance(left_colors, right_colors) < tolerance)[:, 0]
    row_widths = np.maximum(known_counts, np.percentile(known_counts, parameters.row_width_percentile))
    min_match_counts = parameters.min_reliable_match_fraction * row_widths
    reliable_rows = np.flatnonzero(equal_edges_mask & (match_counts > min_match_counts))
    if not len(reliable_rows):
        return np.tile(main_color, (height, 1, 1))
    band_weight = smoothstep(*parameters.band_lab_distance_range, contrast)[..., None]
    band_colors = (main_color + (median_colors - main_color) * band_weight)[reliable_rows, 0]
    filter_height = round(parameters.thin_band_filter_fraction * width) | 1
    wide_band_colors = ndimage.median_filter(band_colors, (filter_height, 1), mode="nearest")
    # A thin band with a gap is a pair of pockets or a line of print.
    unbroken_mask = (match_counts > parameters.min_unbroken_match_fraction * known_counts)[reliable_rows]
    # An isolated thin band is the edge of a print, unless it is a trim at the hem.
    is_striped = _is_striped(band_colors[:, None], wide_band_colors[:, None])
    hem_mask = reliable_rows > reliable_rows[-1] - strip_width
    keep_mask = unbroken_mask & (is_striped | hem_mask)
    band_colors = np.where(keep_mask[:, None], band_colors, wide_band_colors)
    # Rows that are far from every reliable row get the locally dominant color.
    window_height = len(reliable_rows) // parameters.dominant_window_divisor + 1
    dominant_colors = ndimage.median_filter(band_colors, (window_height, 1), mode="mirror")
    row_distances = np.abs(np.arange(height)[:, None] - reliable_rows)
    nearest_indices = row_distances.argmin(1)
    near_mask = row_distances.min(1) < parameters.max_band_extension_fraction * width
    row_colors = np.where(near_mask[:, None], band_colors[nearest_indices], dominant_colors[nearest_indices])
    return row_colors[:, None].astype(np.float32)


def _compute_row_medians(color: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the (H, 1, 3) per-channel median of each row of `color` within `mask`, or 1 for an empty row."""
    sorted_colors = np.sort(np.where(mask[..., None], color, 1), axis=1)
    return sorted_colors[np.arange(len(mask)), mask.sum(1) // 2, None]


def _select_mask_or_fallback(mask: np.ndarray, fallback_mask: np.ndarray) -> np.ndarray:
    """Return `mask` if its area exceeds `MIN_SUBSET_FRACTION` of that of `fallback_mask`, else `fallback_mask`."""
    return mask if mask.sum() > MIN_SUBSET_FRACTION * fallback_mask.sum() else fallback_mask


def _compute_lab_distance(first_rgb: np.ndarray, second_rgb: np.ndarray) -> np.ndarray:
    """Return the (H, W) weighted Lab distance between two broadcastable (H, W, 3) RGB arrays in [0, 1]."""
    first_lab, second_lab = (
        cv2.cvtColor(np.ascontiguousarray(rgb, np.float32), cv2.COLOR_RGB2Lab) for rgb in (first_rgb, second_rgb)
    )
    return np.sqrt((first_lab - second_lab) ** 2 @ LAB_WEIGHTS**2)
