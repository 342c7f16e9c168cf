"""Position-based dynamics with small steps (Macklin et al., 2019). Units are meters and seconds, and y points down."""

import numpy as np

from odpg_video.avatar.cloth.contacts import Contacts
from odpg_video.avatar.cloth.particles import ParticleProperties
from odpg_video.avatar.cloth.springs import Springs
from odpg_video.utils.jit import compile_kernel, compile_nonallocating_kernel

SUBSTEP_SECONDS = 1 / 600
GRAVITY_METERS_PER_SQUARE_SECOND = 9.81
STRAIN_OVERRELAXATION = 1.5
MAX_PUSH_METERS = 0.002  # per substep, so that a limb that jumps into the cloth does not overstretch it
MAX_RELATIVE_SPEED_METERS_PER_SECOND = 2.5  # of a particle relative to its anchor


@compile_kernel
def advance_particles(
    positions: np.ndarray,
    previous_positions: np.ndarray,
    anchors: np.ndarray,
    anchor_steps: np.ndarray,
    normals: np.ndarray,
    dynamic_indices: np.ndarray,
    mobilities: np.ndarray,
    properties: ParticleProperties,
    springs: Springs,
    contacts: Contacts,
    extra_damping: float,
    substep_count: int,
) -> None:
    """Advance the (particle, 3) `positions`, `previous_positions` and `anchors` in place.

    Each substep moves `anchors` by `anchor_steps`. `mobilities` is 1 at `dynamic_indices` and 0 elsewhere.
    """
    # Only the kinematic particles that the cloth touches have to move in every substep.
    touched_mask = np.zeros(len(positions), np.bool_)
    for a, b in springs.indices:
        touched_mask[a] = touched_mask[b] = True
    touched_mask[contacts.indices[:, 1]] = True
    touched_indices = np.flatnonzero(touched_mask & (mobilities == 0)).astype(np.uint32)
    for _ in range(substep_count):
        for p in touched_indices:
            for axis in range(3):
                previous_positions[p, axis] = positions[p, axis]
                positions[p, axis] += anchor_steps[p, axis]
        _apply_forces(
            positions, previous_positions, anchors, anchor_steps, normals, dynamic_indices, properties, extra_damping
        )
        _project_springs(positions, mobilities, springs)
        _project_tethers(positions, anchors, dynamic_indices, properties.tether_radii)
        _project_contacts(positions, previous_positions, contacts)
    for particle in np.flatnonzero(mobilities == 0):
        for axis in range(3):
            anchors[particle, axis] += substep_count * anchor_steps[particle, axis]
            positions[particle, axis] = anchors[particle, axis]


@compile_nonallocating_kernel
def _apply_forces(
    positions: np.ndarray,
    previous_positions: np.ndarray,
    anchors: np.ndarray,
    anchor_steps: np.ndarray,
    normals: np.ndarray,
    dynamic_indices: np.ndarray,
    properties: ParticleProperties,
    extra_damping: float,
) -> None:
    """Take one Verlet step under gravity, air drag, damping and the pull toward the anchors."""
    max_step = MAX_RELATIVE_SPEED_METERS_PER_SECOND * SUBSTEP_SECONDS
    for p in dynamic_indices:
        normal_step, relative_square = 0.0, 1e-30
        for axis in range(3):
            step = positions[p, axis] - previous_positions[p, axis]
            normal_step += step * normals[p, axis]
            relative_square += (step - anchor_steps[p, axis]) ** 2
        retention = 1 - (properties.dampings[p] + extra_damping) * SUBSTEP_SECONDS
        if relative_square > max_step**2:
            retention *= max_step / np.sqrt(relative_square)
        drag = normal_step * properties.drags[p] * SUBSTEP_SECONDS
        pull = (2 * np.pi * SUBSTEP_SECONDS * properties.shape_frequencies[p]) ** 2
        for axis in range(3):
            position, anchor_step = positions[p, axis], anchor_steps[p, axis]
            step = anchor_step + retention * (position - previous_positions[p, axis] - anchor_step)
            previous_positions[p, axis] = position
            positions[p, axis] = position + step - drag * normals[p, axis] + pull * (anchors[p, axis] - position)
            anchors[p, axis] += anchor_step
        positions[p, 1] += GRAVITY_METERS_PER_SQUARE_SECOND * SUBSTEP_SECONDS**2


@compile_nonallocating_kernel
def _project_springs(positions: np.ndarray, mobilities: np.ndarray, springs: Springs) -> None:
    indices, rest_lengths, stiffnesses, _ = springs
    for spring in range(len(indices)):
        a, b = np.uint32(indices[spring, 0]), np.uint32(indices[spring, 1])
        dx, dy, dz = (
            positions[b, 0] - positions[a, 0],
            positions[b, 1] - positions[a, 1],
            positions[b, 2] - positions[a, 2],
        )
        rest_square = rest_lengths[spring] ** 2
        # Half the relative error, to first order, without a square root.
        error = 0.5 - rest_square / (dx * dx + dy * dy + dz * dz + rest_square)
        correction = error * stiffnesses[spring, np.uint32(error < 0)]
        a_gain, b_gain = correction * mobilities[a], correction * mobilities[b]
        positions[a, 0] += a_gain * dx
        positions[a, 1] += a_gain * dy
        positions[a, 2] += a_gain * dz
        positions[b, 0] -= b_gain * dx
        positions[b, 1] -= b_gain * dy
        positions[b, 2] -= b_gain * dz


@compile_nonallocating_kernel
def _project_tethers(
    positions: np.ndarray, anchors: np.ndarray, dynamic_indices: np.ndarray, radii: np.ndarray
) -> None:
    for p in dynamic_indices:
        dx, dy, dz = positions[p, 0] - anchors[p, 0], positions[p, 1] - anchors[p, 1], positions[p, 2] - anchors[p, 2]
        square = dx * dx + dy * dy + dz * dz
        if square > radii[p] ** 2:
            excess = 1 - radii[p] / np.sqrt(square)
            positions[p, 0] -= excess * dx
            positions[p, 1] -= excess * dy
            positions[p, 2] -= excess * dz


@compile_nonallocating_kernel
def _project_contacts(positions: np.ndarray, previous_positions: np.ndarray, contacts: Contacts) -> None:
    """Push particles out of their colliders, with Coulomb friction."""
    indices, parameters = contacts
    for contact in range(len(indices)):
        p, collider = indices[contact, 0], indices[contact, 1]
        nx, ny, nz = parameters[contact, 0], parameters[contact, 1], parameters[contact, 2]
        dx = positions[p, 0] - positions[collider, 0]
        dy = positions[p, 1] - positions[collider, 1]
        dz = positions[p, 2] - positions[collider, 2]
        push = min(parameters[contact, 3] - (dx * nx + dy * ny + dz * nz), MAX_PUSH_METERS)
        if push > 0:
            dx -= previous_positions[p, 0] - previous_positions[collider, 0]
            dy -= previous_positions[p, 1] - previous_positions[collider, 1]
            dz -= previous_positions[p, 2] - previous_positions[collider, 2]
            normal_slip = dx * nx + dy * ny + dz * nz
            dx, dy, dz = dx - normal_slip * nx, dy - normal_slip * ny, dz - normal_slip * nz
            grip = min(parameters[contact, 4] * push / np.sqrt(dx * dx + dy * dy + dz * dz + 1e-30), 1.0)
            positions[p, 0] += push * nx - grip * dx
            positions[p, 1] += push * ny - grip * dy
            positions[p, 2] += push * nz - grip * dz


@compile_nonallocating_kernel
def limit_strain(
    positions: np.ndarray, edges: np.ndarray, max_lengths: np.ndarray, tolerance: float, max_pass_count: int
) -> None:
    """Shorten the (edge, 2) `edges` to `max_lengths` in place, until none is `tolerance` times as long."""
    for _ in range(max_pass_count):
        is_converged = True
        for edge in range(len(edges)):
            a, b = np.uint32(edges[edge, 0]), np.uint32(edges[edge, 1])
            dx = positions[b, 0] - positions[a, 0]
            dy = positions[b, 1] - positions[a, 1]
            dz = positions[b, 2] - positions[a, 2]
            square = dx * dx + dy * dy + dz * dz
            if square > max_lengths[edge] ** 2:
                length_ratio = np.sqrt(square) / max_lengths[edge]
                is_converged &= length_ratio < tolerance
                gain = STRAIN_OVERRELAXATION / 2 * (1 - 1 / length_ratio)
                positions[a, 0] += gain * dx
                positions[a, 1] += gain * dy
                positions[a, 2] += gain * dz
                positions[b, 0] -= gain * dx
                positions[b, 1] -= gain * dy
                positions[b, 2] -= gain * dz
        if is_converged:
            break
