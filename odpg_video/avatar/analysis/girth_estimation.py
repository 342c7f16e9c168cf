"""Bayesian estimation of the body's girths from measurements of bare skin and of clothing.

The prior is hierarchical. The body has a build, from slim to heavy. The torso, the arms and the legs each deviate from
it, and each section deviates from its region. Bare skin measures a section directly. Clothing adds an ease whose
distribution is heavy-tailed, so the tightest garment bounds the build, and a bulky coat has almost no effect on it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from odpg_video.avatar.geometry.girth import Section


@dataclass(frozen=True)
class GirthMeasurements:
    """The girths of a person's outline in an image."""

    girths: np.ndarray  # (section,)
    areas: np.ndarray  # (section,) square meters of the template's contour that were measured; 0 if there is no girth
    bare_mask: np.ndarray  # (section,) whether the outline is the skin's, and not the clothing's
    hip_width_change: float  # of the tracker's hip line, relative to its usual length


class _SectionPrior(NamedTuple):
    """The statistics of one section. All values but `region` are girths."""

    region: int  # 0 for the torso, 1 for the arms and 2 for the legs
    mean: float  # at a build of 0; for the limbs, about the median in street photos
    build_slope: float
    measurement_std: float
    median_ease: float


SECTION_PRIORS = {
    Section.CHEST: _SectionPrior(0, -0.03, 0.8, 0.04, 0.17),
    Section.WAIST: _SectionPrior(0, -0.05, 1.2, 0.04, 0.2),
    Section.HIPS: _SectionPrior(0, -0.04, 0.8, 0.03, 0.14),
    Section.UPPER_ARM: _SectionPrior(1, -0.07, 1.3, 0.08, 0.5),  # the torso often occludes its inner side
    Section.ELBOW: _SectionPrior(1, -0.05, 1.0, 0.04, 0.55),
    Section.FOREARM: _SectionPrior(1, -0.05, 0.9, 0.04, 0.55),
    Section.WRIST: _SectionPrior(1, 0.0, 0.5, 0.06, 0.7),
    Section.THIGH: _SectionPrior(2, -0.06, 1.2, 0.03, 0.18),
    Section.KNEE: _SectionPrior(2, -0.04, 0.9, 0.025, 0.25),
    Section.CALF: _SectionPrior(2, -0.07, 0.8, 0.02, 0.25),
    Section.ANKLE: _SectionPrior(2, -0.06, 0.6, 0.04, 0.5),
}
REGIONS, MEAN_GIRTHS, BUILD_SLOPES, MEASUREMENT_STDS, MEDIAN_EASES = map(
    np.array, zip(*SECTION_PRIORS.values(), strict=True)
)

# The build's prior is a mixture of two normal distributions: (probability, mean, std).
BUILD_COMPONENTS = ((0.85, 0.0, 0.06), (0.15, 0.2, 0.15))
# The tracker places the hip joints farther apart on a heavy body, and clothing affects them little.
HIP_WIDTH_BUILD_SLOPE = 0.8
HIP_WIDTH_STD = 0.07
REGION_STD = 0.06
SECTION_STD = 0.045
EASE_LOG_STD = 1.2  # of a log-normal distribution
OUTLIER_DENSITY = 0.03  # added to each likelihood, for occlusions and parsing errors
FULL_CONFIDENCE_AREA_SQUARE_METERS = 0.006  # a measurement of a smaller area has proportionally less weight
CLOTHING_CONFIDENCE = 0.7  # the eases of one garment's sections are correlated

BUILD_GRID = np.arange(-0.25, 0.7, 0.01)
GIRTH_GRID = np.arange(-0.35, 0.9, 0.01)


def build_girth_covariance() -> np.ndarray:
    """Return the (section, section) covariance of a normal approximation of the prior, centered on `MEAN_GIRTHS`."""
    build_variance = sum(probability * (mean**2 + std**2) for probability, mean, std in BUILD_COMPONENTS)
    shared_variances = build_variance + REGION_STD**2 * np.equal.outer(REGIONS, REGIONS)
    return shared_variances * np.outer(BUILD_SLOPES, BUILD_SLOPES) + SECTION_STD**2 * np.eye(len(Section))


def estimate_girths(measurements: GirthMeasurements) -> np.ndarray:
    """Return the (section,) posterior means of the body's girths, by exact inference on a grid."""
    expected_girths = MEAN_GIRTHS[:, None] + BUILD_SLOPES[:, None] * BUILD_GRID
    # Indexed by (section, the region's build, girth).
    densities = _compute_normal_density(GIRTH_GRID - expected_girths[..., None], SECTION_STD)
    densities *= _compute_likelihoods(measurements)[:, None]
    section_evidence = densities.sum(2)
    conditional_girths = densities @ GIRTH_GRID / section_evidence

    # Indexed by (region, the body's build, the region's build).
    region_evidence = np.array([section_evidence[region == REGIONS].prod(0) for region in np.unique(REGIONS)])
    region_densities = _compute_normal_density(BUILD_GRID - BUILD_GRID[:, None], REGION_STD) * region_evidence[:, None]
    build_evidence = region_densities.sum(2)
    build_posterior = build_evidence.prod(0) * sum(
        probability * _compute_normal_density(BUILD_GRID - mean, std) for probability, mean, std in BUILD_COMPONENTS
    )
    hip_width_errors = measurements.hip_width_change - HIP_WIDTH_BUILD_SLOPE * BUILD_GRID
    build_posterior *= _compute_normal_density(hip_width_errors, HIP_WIDTH_STD) + OUTLIER_DENSITY
    region_posteriors = build_posterior / build_posterior.sum() @ (region_densities / build_evidence[..., None])
    return (region_posteriors[REGIONS] * conditional_girths).sum(1)


def _compute_likelihoods(measurements: GirthMeasurements) -> np.ndarray:
    """Return the (section, girth) likelihood of `measurements` for each girth in `GIRTH_GRID`."""
    differences = measurements.girths[:, None] - GIRTH_GRID
    eases = np.maximum(differences, 1e-6)
    clothed_densities = _compute_normal_density(np.log(eases / MEDIAN_EASES[:, None]), EASE_LOG_STD) / eases
    bare_densities = _compute_normal_density(differences, MEASUREMENT_STDS[:, None])
    densities = np.where(measurements.bare_mask[:, None], bare_densities, clothed_densities) + OUTLIER_DENSITY
    confidences = np.minimum(measurements.areas / FULL_CONFIDENCE_AREA_SQUARE_METERS, 1)
    return densities ** (confidences * np.where(measurements.bare_mask, 1, CLOTHING_CONFIDENCE))[:, None]


def _compute_normal_density(deviations: np.ndarray, std: np.ndarray | float) -> np.ndarray:
    return np.exp(-np.square(deviations / std) / 2) / (std * np.sqrt(2 * np.pi))
