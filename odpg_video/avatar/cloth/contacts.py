"""Collision detection: the planes that bound each particle during one step of the solver."""

from typing import NamedTuple

import numpy as np

from odpg_video.avatar.cloth.particles import CONTACT_SLOT_COUNT, ParticleProperties
from odpg_video.utils.jit import compile_inline, compile_kernel

SEARCH_DISTANCE_METERS = 0.05  # beyond the clearance
MAX_TANGENTIAL_METERS = 0.025  # a particle farther from a vertex's normal is beyond the edge of that surface
TANGENTIAL_SLOPE = 0.32  # of that limit, by the height above the surface
MIN_NORMAL_COSINE = -0.3  # a surface that faces against the cloth has passed through it, and must not constrain it
LAYER_CLEARANCE_METERS = 0.005
SKIN_FRICTION = 0.3
LAYER_FRICTION = 0.1
ARM_RADIUS_METERS = 0.032
ARM_DENT_RADIUS_METERS = 0.035  # of the curvature of the dent that an arm makes
MAX_ARM_DEPTH_METERS = 0.03  # an arm that is deeper below the skin is on the body's other side


class Contacts(NamedTuple):
    """Each contact keeps a particle at least a clearance from a collider particle, along a normal."""

    indices: np.ndarray  # (contact, 2) uint32: the particle and the collider
    parameters: np.ndarray  # (contact, 5) float32: the normal, the clearance and the friction coefficient


@compile_kernel
def find_contacts(
    positions: np.ndarray,
    normals: np.ndarray,
    anchor_normals: np.ndarray,
    dynamic_indices: np.ndarray,
    properties: ParticleProperties,
    neighbor_offsets: np.ndarray,
    neighbors: np.ndarray,
    arm_indices: np.ndarray,
) -> Contacts:
    """Return the contacts of the particles `dynamic_indices`, in increasing priority.

    `normals` are those of the (particle, 3) `positions`, and `anchor_normals` those of the skinned anchors.
    `neighbor_offsets` and `neighbors` are the mesh's adjacency in CSR form.
    """
    capacity = (CONTACT_SLOT_COUNT + 1) * len(dynamic_indices)
    indices, parameters = np.empty((capacity, 2), np.uint32), np.empty((capacity, 5), np.float32)
    count = 0
    for particle in dynamic_indices:
        for slot in range(CONTACT_SLOT_COUNT):
            seed = properties.contact_seeds[particle, slot]
            if seed < 0:
                continue
            collider = _walk_to_nearest(positions, particle, seed, neighbor_offsets, neighbors)
            nx, ny, nz = normals[collider, 0], normals[collider, 1], normals[collider, 2]
            if slot == 0 and properties.pressed_mask[particle]:
                arm, clearance = _find_pressing_arm(positions, particle, collider, nx, ny, nz, arm_indices)
                if arm >= 0:
                    _store_contact(indices, parameters, count, particle, arm, -nx, -ny, -nz, clearance, 0.0)
                    count += 1
            is_layer = slot == CONTACT_SLOT_COUNT - 1
            clearance = LAYER_CLEARANCE_METERS if is_layer else properties.clearances[particle]
            height, tangential_square = _split_offset(positions, particle, collider, nx, ny, nz)
            cosine = nx * anchor_normals[particle, 0] + ny * anchor_normals[particle, 1]
            cosine += nz * anchor_normals[particle, 2]
            if (
                height < clearance + SEARCH_DISTANCE_METERS
                and tangential_square < MAX_TANGENTIAL_METERS**2 + (TANGENTIAL_SLOPE * max(height, 0.0)) ** 2
                and cosine > MIN_NORMAL_COSINE
            ):
                friction = LAYER_FRICTION if is_layer else SKIN_FRICTION
                _store_contact(indices, parameters, count, particle, collider, nx, ny, nz, clearance, friction)
                count += 1
    return Contacts(indices[:count], parameters[:count])


@compile_inline
def _store_contact(
    indices: np.ndarray,
    parameters: np.ndarray,
    contact: int,
    particle: int,
    collider: int,
    nx: float,
    ny: float,
    nz: float,
    clearance: float,
    friction: float,
) -> None:
    indices[contact, 0], indices[contact, 1] = particle, collider
    parameters[contact, 0], parameters[contact, 1], parameters[contact, 2] = nx, ny, nz
    parameters[contact, 3], parameters[contact, 4] = clearance, friction


@compile_inline
def _split_offset(positions: np.ndarray, a: int, b: int, nx: float, ny: float, nz: float) -> tuple[float, float]:
    """Return the offset of particle `a` from `b` along the unit normal, and the square of its remainder."""
    dx, dy, dz = positions[a, 0] - positions[b, 0], positions[a, 1] - positions[b, 1], positions[a, 2] - positions[b, 2]
    height = dx * nx + dy * ny + dz * nz
    return height, dx * dx + dy * dy + dz * dz - height * height


@compile_inline
def _walk_to_nearest(
    positions: np.ndarray, particle: int, seed: int, neighbor_offsets: np.ndarray, neighbors: np.ndarray
) -> int:
    """Return the vertex at which a descent of the distance to `particle` ends, starting at `seed`.

    Unlike a global search, this stays on one limb when another passes through it.
    """
    nearest, current = np.int64(seed), np.int64(-1)
    min_square = _split_offset(positions, particle, nearest, 0.0, 0.0, 0.0)[1]
    while nearest != current:
        current = nearest
        for index in range(neighbor_offsets[current], neighbor_offsets[current + 1]):
            square = _split_offset(positions, particle, neighbors[index], 0.0, 0.0, 0.0)[1]
            if square < min_square:
                nearest, min_square = np.int64(neighbors[index]), square
    return int(nearest)


@compile_inline
def _find_pressing_arm(
    positions: np.ndarray, particle: int, skin: int, nx: float, ny: float, nz: float, arm_indices: np.ndarray
) -> tuple[int, float]:
    """Return the arm particle that presses `particle` hardest toward the `skin` vertex, or -1, and its clearance.

    An arm is always outside the garment's torso, so it pushes inward even after it has passed through the cloth.
    """
    best_arm, best_clearance, min_gap = -1, 0.0, ARM_RADIUS_METERS
    for arm in arm_indices:
        height, tangential_square = _split_offset(positions, arm, particle, nx, ny, nz)
        clearance = ARM_RADIUS_METERS - tangential_square / (2 * ARM_DENT_RADIUS_METERS)
        if height - clearance < min_gap and _split_offset(positions, arm, skin, nx, ny, nz)[0] > -MAX_ARM_DEPTH_METERS:
            best_arm, best_clearance, min_gap = arm, clearance, height - clearance
    return best_arm, best_clearance
