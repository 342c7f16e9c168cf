"""The parameters of a pair of shoes: a shape for each `ShoeKind`, and the colors measured in the person image.

Lengths are in foot space, in meters: (lateral, height, forward) from the point of the footbed under the ankle, with
the foot flat. Lateral points away from the other foot, so both feet have the same coordinates.
"""

from dataclasses import dataclass, replace

import numpy as np

from odpg_video.labels import ShoeKind

SANDAL_KINDS = (ShoeKind.SANDAL, ShoeKind.HEELED_SANDAL)
OPEN_INSTEP_KINDS = (*SANDAL_KINDS, ShoeKind.FLAT, ShoeKind.PUMP)
LOW_CUT_KINDS = (ShoeKind.SNEAKER, ShoeKind.DRESS_SHOE)
BOOT_KINDS = (ShoeKind.BOOT, ShoeKind.LACED_BOOT, ShoeKind.HEELED_BOOT, ShoeKind.OPEN_TOE_BOOT)
ANKLE_HEIGHT_METERS = 0.075
TOPLINE_AZIMUTH_DEGREES = (0, 25, 60, 95, 125, 155, 180)  # from the toe


@dataclass(frozen=True)
class ShoeShape:
    """The last, sole and heel of a shoe. The defaults are a bare foot."""

    topline_meters: tuple[float, ...] = (0,) * 7  # the height of the opening at `TOPLINE_AZIMUTH_DEGREES`
    toe_forward_meters: float = 0.192
    toe_height_meters: float = 0.017
    toe_exponent: float = 2.8  # of the toe's superelliptic outline: 1 is a triangle and 2 is an ellipse
    width_scale: float = 1.0
    upper_thickness_meters: float = 0.0
    sole_thickness_meters: float = 0.0
    sole_overhang_meters: float = 0.0
    pitch_degrees: float = 0.0  # of the foot about the ankle; a heel fills the resulting gap
    heel_tip_scale: float = 0.92  # the heel's size at the ground, relative to its size at the sole
    has_laces: bool = False
    has_open_toe: bool = False

    @property
    def has_upper(self) -> bool:
        return max(self.topline_meters) > 0

    def replace_shaft_height(self, height_meters: float) -> ShoeShape:
        """Return a copy with a level opening at `height_meters`."""
        return replace(self, topline_meters=(height_meters,) * len(TOPLINE_AZIMUTH_DEGREES))


@dataclass(frozen=True)
class ShoeDesign:
    """A pair of shoes. Colors are (3,) RGB, with white at 1."""

    kind: ShoeKind | None  # None for bare feet
    shape: ShoeShape
    upper_color: np.ndarray
    sole_color: np.ndarray
    sock_color: np.ndarray | None = None
    sock_height_meters: float = 0.0
    strap_height_meters: float = 0.0  # of a sandal's highest strap
    has_strap_lattice: bool = False  # whether a sandal has crossed straps over the instep

    @property
    def height_meters(self) -> float:
        """The height of the highest part: the upper, a sock or a strap."""
        return max(*self.shape.topline_meters, self.sock_height_meters, self.strap_height_meters)


BARE_FOOT = ShoeShape()
_FLAT = ShoeShape(
    topline_meters=(0.031, 0.03, 0.025, 0.026, 0.034, 0.046, 0.052),
    toe_forward_meters=0.2,
    toe_exponent=1.9,
    width_scale=0.94,
    upper_thickness_meters=0.002,
    sole_thickness_meters=0.005,
    sole_overhang_meters=0.0005,
    pitch_degrees=2,
)
_SANDAL = ShoeShape(width_scale=0.96, sole_thickness_meters=0.011, sole_overhang_meters=0.004)
_BOOT = ShoeShape(
    topline_meters=(0.14,) * 7,
    toe_forward_meters=0.202,
    toe_height_meters=0.029,
    toe_exponent=2.2,
    upper_thickness_meters=0.006,
    sole_thickness_meters=0.013,
    sole_overhang_meters=0.003,
    pitch_degrees=7,
)
_HEELED_BOOT = replace(
    _BOOT,
    toe_height_meters=0.019,
    toe_exponent=1.7,
    width_scale=0.88,
    upper_thickness_meters=0.004,
    sole_thickness_meters=0.008,
    sole_overhang_meters=0.0005,
    pitch_degrees=26,
    heel_tip_scale=0.5,
)
SHOE_SHAPES = {
    ShoeKind.SNEAKER: ShoeShape(
        topline_meters=(0.097, 0.095, 0.08, 0.066, 0.063, 0.075, 0.082),
        toe_forward_meters=0.2,
        toe_height_meters=0.025,
        toe_exponent=2.3,
        width_scale=0.97,
        upper_thickness_meters=0.006,
        sole_thickness_meters=0.023,
        sole_overhang_meters=0.002,
        has_laces=True,
    ),
    ShoeKind.DRESS_SHOE: ShoeShape(
        topline_meters=(0.076, 0.074, 0.061, 0.05, 0.05, 0.058, 0.062),
        toe_forward_meters=0.206,
        toe_height_meters=0.024,
        toe_exponent=2.0,
        width_scale=0.96,
        upper_thickness_meters=0.004,
        sole_thickness_meters=0.009,
        sole_overhang_meters=0.003,
        pitch_degrees=6,
        has_laces=True,
    ),
    ShoeKind.FLAT: _FLAT,
    ShoeKind.PUMP: replace(
        _FLAT, toe_forward_meters=0.21, toe_exponent=1.6, width_scale=0.88, pitch_degrees=30, heel_tip_scale=0.2
    ),
    ShoeKind.SANDAL: _SANDAL,
    ShoeKind.HEELED_SANDAL: replace(
        _SANDAL, width_scale=0.9, sole_overhang_meters=0.002, pitch_degrees=28, heel_tip_scale=0.35
    ),
    ShoeKind.BOOT: _BOOT,
    ShoeKind.LACED_BOOT: replace(_BOOT, sole_thickness_meters=0.017, has_laces=True),
    ShoeKind.HEELED_BOOT: _HEELED_BOOT,
    ShoeKind.OPEN_TOE_BOOT: replace(_HEELED_BOOT, toe_forward_meters=0.192, toe_exponent=2.4, has_open_toe=True),
}
