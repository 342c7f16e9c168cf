"""The mechanical properties of each `ClothType`."""

from dataclasses import dataclass

from odpg_video.labels import ClothType


@dataclass(frozen=True)
class Material:
    """A stiffness is the fraction of a spring's error that one substep corrects, in tension and in compression."""

    stretch_stiffness: tuple[float, float]
    shear_stiffness: tuple[float, float]
    bending_stiffness: tuple[float, float]
    shape_frequency_hertz: float  # of a particle about its anchor; stiff cloth holds a flare that limp cloth loses
    drag_per_second: float  # air resistance divided by mass, along the cloth's normal
    damping_per_second: float  # of the velocity relative to the body


MATERIALS = {
    ClothType.LIGHT: Material((1, 0.9), (0.06, 0.01), (0.3, 0.006), 0.35, 5, 4),
    ClothType.KNIT: Material((1, 0.9), (0.15, 0.04), (0.4, 0.022), 0.55, 2.5, 7),
    ClothType.WOVEN: Material((1, 0.9), (0.2, 0.06), (0.4, 0.03), 0.65, 2.5, 6),
    ClothType.DENIM: Material((1, 0.9), (0.3, 0.12), (0.5, 0.1), 1.1, 1, 9),
}
