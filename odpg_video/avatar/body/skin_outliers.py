"""Classification of the texels that the parser labels as skin into plain skin, tattoos and occluders."""

import numpy as np
from scipy import ndimage

from odpg_video.avatar.geometry.texture_projection import ChartProjection
from odpg_video.avatar.geometry.uv_charts import Chart
from odpg_video.imaging.filters import blur_image, blur_masked, dilate_mask, erode_mask
from odpg_video.imaging.skin_tint import SKIN_SHADING_EXPONENTS

# Outliers. Thresholds are natural logarithms of color ratios.
MAX_LOG_LIGHTNESS = 0.6  # relative to the chart's median
MAX_LOG_CHROMA = 0.2
MAX_LOG_CONTRAST = 0.2  # relative to the local mean
LOCAL_MEAN_SIGMA_METERS = 0.012
OUTLIER_MARGIN_METERS = 0.008  # covers an occluder's blurred edge and its shadow
FEATHER_SIGMA_METERS = 0.004

# Tattoos.
INK_REFERENCE_PERCENTILE = 70  # of each channel; the color of uninked skin
MAX_INK_LOG_LIGHTNESS = -0.25
MAX_INK_LOG_RED_TO_BLUE = -0.1  # ink is less red than skin, whereas shadows and creases are redder
INK_CLOSING_METERS = 0.008
MIN_TATTOO_RADIUS_METERS = 0.009  # of its largest inscribed disk, which excludes straps and chains
MAX_TATTOO_WIDTH_FRACTION = 0.9  # of the limb's observed width; a watch or a cuff spans all of it
TATTOO_RING_METERS = 0.004
MIN_ENCLOSED_FRACTION = 0.75  # of the ring around a tattoo that is observed skin


def classify_skin_texels(
    log_ratio: np.ndarray, observed_mask: np.ndarray, projection: ChartProjection
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (H, W) weights of plain skin and of tattoos, which are both 0 on an occluder or a hard shadow.

    (H, W, 3) `log_ratio` is the logarithm of the color over the skin tone, and is valid in (H, W) `observed_mask`.
    """
    texels_per_meter = projection.texels_per_meter
    deviation = log_ratio - np.median(log_ratio[observed_mask], 0)
    lightness = deviation.mean(-1)
    chroma = np.linalg.norm(deviation - lightness[..., None] * SKIN_SHADING_EXPONENTS, axis=-1)
    contrast = lightness - blur_masked(lightness, observed_mask, LOCAL_MEAN_SIGMA_METERS * texels_per_meter)
    outlier_mask = observed_mask & (
        (np.abs(lightness) > MAX_LOG_LIGHTNESS) | (chroma > MAX_LOG_CHROMA) | (np.abs(contrast) > MAX_LOG_CONTRAST)
    )
    # On the chest, a pendant or a lock of hair is more likely than a tattoo.
    tattoo_mask = np.zeros_like(observed_mask)
    if projection.chart != Chart.TORSO:
        tattoo_mask = _find_tattoos(log_ratio, observed_mask, texels_per_meter)
    margin = OUTLIER_MARGIN_METERS * texels_per_meter
    sigma = FEATHER_SIGMA_METERS * texels_per_meter
    tattoo_weight = blur_image(dilate_mask(tattoo_mask, margin), sigma)
    return blur_image(~dilate_mask(outlier_mask | tattoo_mask, margin), sigma), tattoo_weight


def _find_tattoos(log_ratio: np.ndarray, observed_mask: np.ndarray, texels_per_meter: float) -> np.ndarray:
    """Return the (H, W) mask of the ink-colored regions that skin surrounds. An occluder crosses the skin's outline."""
    deviation = log_ratio - np.percentile(log_ratio[observed_mask], INK_REFERENCE_PERCENTILE, axis=0)
    ink_mask = (
        observed_mask
        & (deviation.mean(-1) < MAX_INK_LOG_LIGHTNESS)
        & (deviation[..., 0] - deviation[..., 2] < MAX_INK_LOG_RED_TO_BLUE)
    )
    closing_radius = INK_CLOSING_METERS * texels_per_meter
    region_mask = erode_mask(dilate_mask(ink_mask, closing_radius), closing_radius)
    component_map, _ = ndimage.label(region_mask)
    tattoo_mask = np.zeros_like(observed_mask)
    for index in np.unique(component_map[erode_mask(region_mask, MIN_TATTOO_RADIUS_METERS * texels_per_meter)]):
        component_mask = component_map == index
        ring_mask = dilate_mask(component_mask, max(TATTOO_RING_METERS * texels_per_meter, 1)) & ~component_mask
        is_band = (component_mask.sum(1) > MAX_TATTOO_WIDTH_FRACTION * observed_mask.sum(1)).any()
        if observed_mask[ring_mask].mean() > MIN_ENCLOSED_FRACTION and not is_band:
            tattoo_mask |= component_mask
    return tattoo_mask
