"""From a product image to a textured garment that is draped on a `DressForm`."""

import numpy as np

from odpg_video.avatar.cloth.draping import add_draped_layer
from odpg_video.avatar.cloth.dress_form import DressForm
from odpg_video.avatar.cloth.materials import MATERIALS
from odpg_video.avatar.garments.sewing.cut import ProductImage
from odpg_video.avatar.garments.sewing.hood import build_hood
from odpg_video.avatar.garments.sewing.seams import SewnMesh, sew_panels
from odpg_video.avatar.garments.sewing.sizing import estimate_upper_size
from odpg_video.avatar.garments.sewing.skirts import build_skirt
from odpg_video.avatar.garments.sewing.sleeves import build_sleeves
from odpg_video.avatar.garments.sewing.textures import bake_textures
from odpg_video.avatar.garments.sewing.torso import Torso, build_torso
from odpg_video.avatar.garments.sewing.trousers import build_trousers
from odpg_video.avatar.geometry.mesh import Mesh
from odpg_video.avatar.geometry.particle_binding import ParticleBinding
from odpg_video.avatar.geometry.subdivision import subdivide_corner_values, subdivide_quads, triangulate_quads
from odpg_video.avatar.geometry.texture_projection import TexturedMesh
from odpg_video.labels import UPPER_GARMENT_KINDS, GarmentKind, SourceImage


def sew_garment(
    product: ProductImage, form: DressForm, texels_per_meter: float, is_tucked: bool = False
) -> tuple[TexturedMesh, DressForm]:
    """Return the surface of `product`, and `form` wearing it."""
    sewn_mesh, scale, torso = build_sewn_mesh(product, form, is_tucked)
    layer = sewn_mesh.layer
    first_particle = len(form.points)
    form = add_draped_layer(form, layer)

    matrix, quads = subdivide_quads(layer.polygons, len(layer.points))
    vertices, weights = (
        (matrix @ values[first_particle:]).astype(np.float32) for values in (form.system.anchors, form.system.weights)
    )
    uv, pixels = (
        triangulate_quads(subdivide_corner_values(values)).astype(np.float32)
        for values in (sewn_mesh.corner_uv, sewn_mesh.corner_pixels)
    )
    faces = triangulate_quads(quads).astype(np.int32)
    mesh = Mesh(vertices, vertices, faces, weights, sewn_mesh.quad_charts.repeat(len(faces) // len(layer.polygons)), uv)
    textures = bake_textures(product, mesh, pixels, scale, texels_per_meter, torso)
    source_uv = np.zeros((len(vertices), 2))
    source_uv[faces] = (pixels / product.masks.silhouette.shape[::-1]).clip(0, 1)
    binding = ParticleBinding.from_matrix(matrix, first_particle, matrix @ layer.tether_radii)
    return TexturedMesh(mesh, textures, SourceImage.GARMENT, source_uv, binding), form


def build_sewn_mesh(
    product: ProductImage, form: DressForm, is_tucked: bool = False
) -> tuple[SewnMesh, float, Torso | None]:
    """Return the undraped garment, the meters per pixel of `product`, and the torso of an upper garment."""
    garment, torso = product.garment, None
    if garment.kind in UPPER_GARMENT_KINDS:
        size = estimate_upper_size(product, form)
        scale, torso = size.meters_per_pixel, build_torso(product, form, size, is_tucked)
        panels = torso.panels + (build_sleeves(product, form, torso, size) if product.has_points("outer_cuff") else [])
        panels += build_hood(form, torso.neck_points) if garment.attributes.has_hood else []
    else:
        panels, scale = (build_skirt if garment.kind == GarmentKind.SKIRT else build_trousers)(product, form)
    return sew_panels(panels, form, MATERIALS[garment.attributes.cloth_type], product.opening_mask), scale, torso
