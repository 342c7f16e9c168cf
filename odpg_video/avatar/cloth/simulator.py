"""The state of a `ParticleSystem` over time, driven by the positions of its skinned anchors, in meters."""

import math
from collections.abc import Sequence

import numpy as np

from odpg_video.avatar.cloth.contacts import find_contacts
from odpg_video.avatar.cloth.particles import ParticleSystem
from odpg_video.avatar.cloth.solver import SUBSTEP_SECONDS, advance_particles, limit_strain
from odpg_video.avatar.geometry.mesh import build_adjacency_matrix, compute_vertex_normals

MAX_SUBSTEPS_PER_CONTACT_SEARCH = 13
MAX_STEP_SECONDS = 0.25  # a longer frame is simulated as this long, so the cost of a frame is bounded
# (seconds, extra damping per second): the body moves, the cloth falls, and then it stops.
SETTLING_PHASES = ((0.25, 12.0), (0.3, 7.0), (0.1, 60.0))
MAX_STRAIN_RATIO = 1.22  # of an edge's length to its rest length
STRAIN_TOLERANCE = 1.045  # times `MAX_STRAIN_RATIO`
MAX_STRAIN_PASS_COUNT = 150

# Root mean squares over the simulated particles.
MAX_STILL_DISPLACEMENT_METERS = 0.002  # of the anchors, from where the body stopped
MAX_SLEEP_SPEED_METERS_PER_SECOND = 0.004
STILL_DAMPING_PER_SQUARE_SECOND = 20  # the damping grows while the body is still, so that the cloth always stops
MAX_STILL_SECONDS = 2


class ClothSimulator:
    """Starts with the cloth undisplaced on the body whose skinned (particle, 3) `anchors` are given."""

    def __init__(self, system: ParticleSystem, anchors: np.ndarray) -> None:
        self._system = system
        self._dynamic_indices = np.flatnonzero(system.dynamic_mask).astype(np.uint32)
        self._mobilities = system.dynamic_mask.astype(np.float32)
        self._dynamic_faces = system.faces[system.dynamic_mask[system.faces].any(1)]
        adjacency = build_adjacency_matrix(system.faces, len(anchors))
        self._adjacency = adjacency.indptr.astype(np.uint32), adjacency.indices.astype(np.uint32)
        edges = system.springs.select_springs(system.springs.edge_mask)
        self._strain_limits = edges.indices, MAX_STRAIN_RATIO * edges.rest_lengths
        self._anchors, self._positions, self._previous_positions = (anchors.astype(float) for _ in range(3))
        self._still_anchors, self._still_seconds = anchors, 0.0
        self._pending_seconds = SUBSTEP_SECONDS / 2
        self.offsets = np.zeros(anchors.shape, np.float32)

    def simulate_until_rest(self, anchors: np.ndarray, phases: Sequence[tuple[float, float]] = SETTLING_PHASES) -> None:
        """Move the body to `anchors` during the first of `phases`, and bring the cloth to rest on it."""
        for seconds, extra_damping in phases:
            self._run_substeps(anchors, seconds, extra_damping)
        self._previous_positions[:] = self._positions
        self._still_anchors, self._still_seconds = anchors, math.inf
        self.offsets = self._compute_offsets()

    def simulate_step(self, anchors: np.ndarray, seconds: float) -> None:
        """Move the body to `anchors` over `seconds`, and update `offsets`."""
        if self._measure_rms(anchors - self._still_anchors) > MAX_STILL_DISPLACEMENT_METERS:
            self._still_anchors, self._still_seconds = anchors, 0.0
        elif self._still_seconds > MAX_STILL_SECONDS:
            return
        else:
            self._still_seconds += seconds
        # The remainder of a substep is carried to the next frame, so that time passes equally at any frame rate.
        substep_count, self._pending_seconds = divmod(
            self._pending_seconds + min(seconds, MAX_STEP_SECONDS), SUBSTEP_SECONDS
        )
        if not substep_count:
            return
        self._run_substeps(
            anchors, substep_count * SUBSTEP_SECONDS, STILL_DAMPING_PER_SQUARE_SECOND * self._still_seconds
        )
        speed = self._measure_rms(self._positions - self._previous_positions) / SUBSTEP_SECONDS
        if self._still_seconds and speed < MAX_SLEEP_SPEED_METERS_PER_SECOND:
            self._still_seconds = math.inf
        self.offsets = self._compute_offsets()

    def _measure_rms(self, vectors: np.ndarray) -> float:
        return math.sqrt(np.square(vectors[self._dynamic_indices]).sum() / max(len(self._dynamic_indices), 1))

    def _run_substeps(self, target_anchors: np.ndarray, seconds: float, extra_damping: float) -> None:
        system = self._system
        substep_count = max(round(seconds / SUBSTEP_SECONDS), 1)
        anchor_steps = (target_anchors - self._anchors) / substep_count
        anchor_normals = compute_vertex_normals(target_anchors, self._dynamic_faces)
        for substeps in np.array_split(range(substep_count), -(-substep_count // MAX_SUBSTEPS_PER_CONTACT_SEARCH)):
            normals = compute_vertex_normals(self._positions, system.faces)
            contacts = find_contacts(
                self._positions,
                normals,
                anchor_normals,
                self._dynamic_indices,
                system.properties,
                *self._adjacency,
                system.arm_indices,
            )
            advance_particles(
                self._positions,
                self._previous_positions,
                self._anchors,
                anchor_steps,
                normals,
                self._dynamic_indices,
                self._mobilities,
                system.properties,
                system.springs,
                contacts,
                float(extra_damping),
                len(substeps),
            )

    def _compute_offsets(self) -> np.ndarray:
        """Return the (particle, 3) float32 offsets from the anchors.

        Tracked limbs reach poses that no garment could follow. The strain is then limited in the result only, because
        in the state that correction would conflict with the tethers and make the cloth vibrate.
        """
        positions = self._positions.copy()
        limit_strain(positions, *self._strain_limits, STRAIN_TOLERANCE, MAX_STRAIN_PASS_COUNT)
        return (positions - self._anchors).astype(np.float32)
