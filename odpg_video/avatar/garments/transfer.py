"""Transfer of a garment from its images to a textured mesh on the target body."""

from dataclasses import replace

from odpg_video.avatar.analysis.parsed_person import ParsedPerson
from odpg_video.avatar.body.body_fitting import fit_body
from odpg_video.avatar.cloth.dress_form import DressForm
from odpg_video.avatar.garments.base_meshes import (
    build_skirt_base_mesh,
    build_trousers_base_mesh,
    build_upper_base_mesh,
)
from odpg_video.avatar.garments.garment_image import Garment, GarmentMasks
from odpg_video.avatar.garments.reconstruction import TopPlacement, reconstruct_lower_garment, reconstruct_upper_garment
from odpg_video.avatar.garments.sewing.cut import ProductImage
from odpg_video.avatar.garments.sewing.product import sew_garment
from odpg_video.avatar.garments.texture_completion import blend_back_textures, rotate_textures_to_back
from odpg_video.avatar.garments.worn_cloth import add_worn_cloth
from odpg_video.avatar.garments.worn_style import apply_style
from odpg_video.avatar.geometry.mesh import Mesh
from odpg_video.avatar.geometry.texture_projection import TexturedMesh
from odpg_video.labels import UPPER_GARMENT_KINDS, GarmentKind, SourceImage


def fit_garment(
    garment: Garment, body: Mesh, form: DressForm, texels_per_meter: float, *, is_tucked: bool = False
) -> tuple[TexturedMesh, DressForm]:
    """Return `garment` on `body`, and `form` wearing it. The back is textured from `garment.back` if that is set."""
    if isinstance(garment.segmentation, GarmentMasks):
        product = ProductImage(garment, garment.segmentation)
        surface, dressed_form = sew_garment(product, form, texels_per_meter, is_tucked)
    else:
        surface = _transfer_from_wearer(garment, garment.segmentation, body, is_tucked)
        surface, dressed_form = add_worn_cloth(surface, form, garment.attributes.cloth_type)
    if garment.back:
        attributes = replace(garment.attributes, is_flat=garment.back.attributes.is_flat)
        back = replace(garment.back, kind=garment.kind, attributes=attributes, style=garment.style)
        back_textures = fit_garment(back, body, form, texels_per_meter, is_tucked=is_tucked)[0].textures
        if isinstance(back.segmentation, GarmentMasks):  # A product image always textures the front.
            back_textures = rotate_textures_to_back(back_textures)
        surface = replace(surface, textures=blend_back_textures(surface.textures, back_textures))
    return surface, dressed_form


def _build_base_mesh(kind: GarmentKind, body: Mesh) -> Mesh:
    if kind in UPPER_GARMENT_KINDS:
        return build_upper_base_mesh(body)
    if kind == GarmentKind.SKIRT:
        return build_skirt_base_mesh(body)
    return build_trousers_base_mesh(body)


def _transfer_from_wearer(garment: Garment, wearer: ParsedPerson, body: Mesh, is_tucked: bool) -> TexturedMesh:
    """Reconstruct `garment` on `wearer` and move it to `body`.

    All bodies have the template's topology, so the textures and the offsets from the base mesh are preserved.
    """
    kind, wearer_body = garment.kind, fit_body(wearer)
    if kind in UPPER_GARMENT_KINDS:
        surface = reconstruct_upper_garment(
            wearer, wearer_body, TopPlacement.TUCKED if is_tucked else TopPlacement.AS_WORN
        )
    else:
        surface = reconstruct_lower_garment(wearer, wearer_body, is_skirt=kind == GarmentKind.SKIRT)
    base_mesh = _build_base_mesh(kind, body)
    displacement = base_mesh.vertices - _build_base_mesh(kind, wearer_body).vertices
    surface = replace(
        surface,
        mesh=surface.mesh.displace_vertices(displacement),
        source_image=SourceImage.GARMENT,
        source_uv=surface.source_uv.clip(0, 1),
    )
    # The length of a tucked top ends inside the waistband.
    return apply_style(surface, base_mesh, kind, replace(garment.style, length_scale=1) if is_tucked else garment.style)
