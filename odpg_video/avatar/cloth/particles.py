"""The particle system of a dressed body: the skin, which only collides, and then each layer of cloth."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from odpg_video.avatar.cloth.springs import Springs

CONTACT_SLOT_COUNT = 3  # two points on the skin, and one on the cloth beneath


class ParticleProperties(NamedTuple):
    """Each array is (particle,) float32, unless noted."""

    tether_radii: np.ndarray  # meters that a particle may move from its skinned anchor; at 0, it is not simulated
    clearances: np.ndarray  # meters from the skin
    shape_frequencies: np.ndarray  # see `Material`
    drags: np.ndarray
    dampings: np.ndarray
    contact_seeds: np.ndarray  # (particle, slot) int32, the particle at which each contact search starts, or -1
    pressed_mask: np.ndarray  # bool, whether an arm can press the particle against the body

    @classmethod
    def create_kinematic(cls, particle_count: int) -> ParticleProperties:
        seeds = np.full((particle_count, CONTACT_SLOT_COUNT), -1, np.int32)
        radii, clearances, frequencies, drags, dampings = np.zeros((5, particle_count), np.float32)
        return cls(radii, clearances, frequencies, drags, dampings, seeds, np.zeros(particle_count, bool))


@dataclass(frozen=True)
class ParticleSystem:
    anchors: np.ndarray  # (particle, 3) float32 draped positions in template space
    weights: np.ndarray  # (particle, bone) float32 skinning weights of the anchors
    faces: np.ndarray  # (face, 3) int32, facing outward
    properties: ParticleProperties
    springs: Springs
    arm_indices: np.ndarray  # int32 particles on the axes of the arms

    @property
    def dynamic_mask(self) -> np.ndarray:
        return self.properties.tether_radii > 0

    def append_layer(self, layer: ParticleSystem) -> ParticleSystem:
        """Return this system followed by `layer`, whose contact seeds already refer to this system's particles."""
        offset = len(self.anchors)
        springs = layer.springs._replace(indices=layer.springs.indices + offset)
        return ParticleSystem(
            np.concatenate([self.anchors, layer.anchors]),
            np.concatenate([self.weights, layer.weights]),
            np.concatenate([self.faces, layer.faces + offset]),
            ParticleProperties(*map(np.concatenate, zip(self.properties, layer.properties, strict=True))),
            Springs(*map(np.concatenate, zip(self.springs, springs, strict=True))),
            self.arm_indices,
        )

    def create_kinematic_copy(self) -> ParticleSystem:
        """Return a copy in which every particle follows its anchor."""
        properties = ParticleProperties.create_kinematic(len(self.anchors))
        return replace(self, properties=properties, springs=Springs.create_empty())
