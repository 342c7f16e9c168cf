"""Avatar construction in two stages: the body model, which depends only on the person, and then the outfit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from odpg_video.avatar.analysis.clean_plate import build_clean_plate
from odpg_video.avatar.analysis.parsed_person import ParsedPerson
from odpg_video.avatar.assembly.layered_mesh import LayeredMesh, merge_surfaces
from odpg_video.avatar.assembly.outfit import Outfit, build_garment_layers, compute_replaced_mask
from odpg_video.avatar.body.body_fitting import fit_body
from odpg_video.avatar.body.body_texture import bake_body_texture
from odpg_video.avatar.body.head_fitting import refine_head_pose
from odpg_video.avatar.body.shoe_fitting import add_shoes
from odpg_video.avatar.cloth.particles import ParticleSystem
from odpg_video.avatar.garments.garment_image import Garment
from odpg_video.avatar.geometry import uv_charts
from odpg_video.avatar.geometry.mesh import Mesh
from odpg_video.avatar.geometry.skinning import Rig
from odpg_video.avatar.geometry.template_landmarks import ARMPIT_Y_METERS, CROTCH_Y_METERS
from odpg_video.avatar.geometry.texture_projection import TexturedMesh
from odpg_video.avatar.hair.builder import build_hair
from odpg_video.motion.tracking.person_detection import PersonDetection

TORSO_WIDTH_PERCENTILE = 95
TORSO_DEPTH_PERCENTILE = 97


@dataclass(frozen=True)
class Avatar:
    """A dressed, rigged mesh and the background of the person image."""

    layered_mesh: LayeredMesh
    particle_system: ParticleSystem
    rig: Rig
    clean_plate: np.ndarray  # (H, W, 3) the person image with the person inpainted
    parsed_person: ParsedPerson
    replaced_mask: np.ndarray  # (H, W) 0 to 1, the replaced clothing in the person image
    arm_abduction_degrees: float  # at which hanging arms clear the clothes


@dataclass(frozen=True)
class BodyModel:
    """A fitted body without clothes. `build_dressed_avatar` does not modify it, so it is reusable across outfits."""

    parsed_person: ParsedPerson
    mesh: Mesh
    skin_surface: TexturedMesh
    clean_plate: np.ndarray  # (H, W, 3) the person image with the person inpainted


def build_body_model(image: np.ndarray, detection: PersonDetection) -> BodyModel:
    """Parse an (H, W, 3) RGB `image`, fit and texture the body, and inpaint the background."""
    parsed_person = ParsedPerson.from_image(image, refine_head_pose(image, detection))
    body_mesh = fit_body(parsed_person)
    clean_plate = build_clean_plate(parsed_person)
    parsed_person, skin_surface = add_shoes(parsed_person, bake_body_texture(parsed_person, body_mesh))
    return BodyModel(parsed_person, body_mesh, skin_surface, clean_plate)


def build_dressed_avatar(body_model: BodyModel, garments: Sequence[Garment]) -> Avatar:
    """Return `body_model` with hair, `garments` and the original clothes that `garments` do not replace."""
    outfit = Outfit.from_garments(garments)
    parsed_person = body_model.parsed_person
    garment_surfaces, form = build_garment_layers(parsed_person, body_model.mesh, body_model.skin_surface.mesh, outfit)
    surfaces = [body_model.skin_surface, *garment_surfaces]
    layered_mesh = merge_surfaces(surfaces, build_hair(parsed_person, surfaces))
    rig = replace(parsed_person.rig, torso_half_extents=_measure_torso_extents(layered_mesh))
    replaced_mask = compute_replaced_mask(parsed_person, outfit)
    return Avatar(
        layered_mesh,
        form.system,
        rig,
        body_model.clean_plate,
        parsed_person,
        replaced_mask,
        form.measure_arm_abduction(),
    )


def _measure_torso_extents(layered_mesh: LayeredMesh) -> tuple[float, float]:
    """Return the half width and the forward extent of the dressed torso, in meters."""
    mesh = layered_mesh.mesh
    y = mesh.template_vertices[:, 1]
    torso_vertices = mesh.vertices[
        (mesh.compute_vertex_charts() == uv_charts.Chart.TORSO) & (y > ARMPIT_Y_METERS) & (y < CROTCH_Y_METERS)
    ]
    half_width = float(np.percentile(np.abs(torso_vertices[:, 0]), TORSO_WIDTH_PERCENTILE))
    forward_extent = float(np.percentile(-torso_vertices[:, 2], TORSO_DEPTH_PERCENTILE))
    return half_width, forward_extent
