"""Texturing, lighting and multisample resolve of a rasterized avatar.

Each pixel row is processed in several short loops, because one long loop can neither be vectorized nor overlap its
texel fetches. The loops run over fragments: a pixel has one for each distinct atlas tile among its four samples.
"""

import numpy as np

from odpg_video.avatar.geometry.rasterizer import (
    TextureAtlas,
    compute_barycentric,
    compute_bilinear_footprint,
    interpolate_attribute,
    sample_bilinear,
)
from odpg_video.avatar.geometry.shading import (
    HAIR_LABEL,
    SKIN_LABEL,
    LightDirection,
    compute_channel_gain,
    compute_lighting,
)
from odpg_video.utils.jit import compile_kernel, compile_nonallocating_kernel

SAMPLES_PER_PIXEL = 4
RIM_LIGHT_GAIN = 0.13
BACKFACE_GAIN = 0.7  # for the inside of a sleeve or a hem
MIN_BACKFACE_NORMAL_Z = 0.3
MIN_CENTER_BARYCENTRIC = -0.3  # below it, a fragment is shaded at its sample instead of the pixel center
# Column offsets in `vertex_attributes`: normal (3), skin lighting weight, source image UV (2), `SourceImage` and
# the occlusion by folds.
NORMAL, LIGHTING_WEIGHT, SOURCE_UV, SOURCE_IMAGE, FOLD_GAIN = 0, 3, 4, 6, 7
# Row offsets in the (attribute, fragment) array `int_attributes`. `TEXEL` has four rows.
COLUMN, FACE, SAMPLE_COUNT, LABEL, TEXEL, INT_ATTRIBUTE_COUNT = 0, 1, 2, 3, 4, 8
# Row offsets in the (attribute, fragment) array `float_attributes`, after `NORMAL` and `LIGHTING_WEIGHT`.
OCCLUSION, BARYCENTRIC, BILINEAR, COLOR, FLOAT_ATTRIBUTE_COUNT = 4, 5, 8, 10, 13


@compile_kernel
def shade_fragments(
    pix_to_face: np.ndarray,
    points: np.ndarray,
    faces: np.ndarray,
    vertex_attributes: np.ndarray,
    atlas: TextureAtlas,
    light_direction: LightDirection,
    ambient_light: LightDirection,
    occlusion: np.ndarray,
    color: np.ndarray,
    alpha: np.ndarray,
    auxiliary_buffers: tuple[np.ndarray, ...],
    left: int,
    top: int,
) -> None:
    """Shade a (2h, 2w) `pix_to_face` map into the h by w region of `color` and `alpha` at `left`, `top`.

    `occlusion` is the (h, w) fraction of light that reaches each pixel. `ambient_light` is RGB, as in `ParsedPerson`.
    `auxiliary_buffers` are the other `RenderBuffers` arrays, and are skipped if they are empty.
    """
    max_fragment_count = SAMPLES_PER_PIXEL * occlusion.shape[1]
    int_attributes = np.empty((INT_ATTRIBUTE_COUNT, max_fragment_count), np.uint32)
    float_attributes = np.empty((FLOAT_ATTRIBUTE_COUNT, max_fragment_count), np.float32)
    for row in range(len(occlusion)):
        fragment_count = _find_fragments(
            pix_to_face, row, points, faces, atlas.face_tiles, int_attributes, float_attributes
        )
        _interpolate_attributes(
            fragment_count, faces, vertex_attributes, atlas, occlusion[row], int_attributes, float_attributes
        )
        _sample_textures(fragment_count, atlas, int_attributes, float_attributes)
        _apply_lighting(fragment_count, light_direction, ambient_light, int_attributes[LABEL], float_attributes)
        _resolve_color(
            fragment_count, int_attributes, float_attributes, color[top + row, left:], alpha[top + row, left:]
        )
        if len(auxiliary_buffers[0]):
            _resolve_auxiliary_buffers(
                fragment_count,
                int_attributes,
                float_attributes,
                faces,
                vertex_attributes,
                atlas.texel_attributes,
                auxiliary_buffers,
                top + row,
                left,
            )


@compile_nonallocating_kernel
def _find_fragments(
    pix_to_face: np.ndarray,
    row: int,
    points: np.ndarray,
    faces: np.ndarray,
    face_tiles: np.ndarray,
    int_attributes: np.ndarray,
    float_attributes: np.ndarray,
) -> int:
    """Write the column, face, sample count and barycentrics of each fragment in `row`, and return their number."""
    fragment_count = np.uint64(0)
    top_faces, bottom_faces = pix_to_face[2 * row], pix_to_face[2 * row + 1]
    for column in range(len(top_faces) // 2):
        sample_faces = (
            top_faces[2 * column],
            top_faces[2 * column + 1],
            bottom_faces[2 * column],
            bottom_faces[2 * column + 1],
        )
        if sample_faces[0] & sample_faces[1] & sample_faces[2] & sample_faces[3] < 0:
            continue
        tile_0 = _get_texture_offset(face_tiles, sample_faces[0])
        tile_1 = _get_texture_offset(face_tiles, sample_faces[1])
        tile_2 = _get_texture_offset(face_tiles, sample_faces[2])
        tile_3 = _get_texture_offset(face_tiles, sample_faces[3])
        # One bit for each covered sample that no fragment includes yet.
        pending_bits = (tile_0 >= 0) | (tile_1 >= 0) << 1 | (tile_2 >= 0) << 2 | (tile_3 >= 0) << 3
        for sample in range(SAMPLES_PER_PIXEL):
            if not pending_bits >> sample & 1:
                continue
            face = np.uint32(sample_faces[sample])
            tile = face_tiles[face, 0]
            tile_bits = (tile_0 == tile) | (tile_1 == tile) << 1 | (tile_2 == tile) << 2 | (tile_3 == tile) << 3
            barycentric = compute_barycentric(points, faces, face, 2 * column + 1, 2 * row + 1)
            # The pixel center can be far outside a face that is viewed edge-on.
            if min(barycentric[0], barycentric[1], barycentric[2]) < MIN_CENTER_BARYCENTRIC:
                barycentric = compute_barycentric(
                    points, faces, face, 2 * column + sample % 2 + 0.5, 2 * row + sample // 2 + 0.5
                )
            sample_count = (tile_bits & 1) + (tile_bits >> 1 & 1) + (tile_bits >> 2 & 1) + (tile_bits >> 3)
            int_attributes[COLUMN, fragment_count] = column
            int_attributes[FACE, fragment_count] = face
            int_attributes[SAMPLE_COUNT, fragment_count] = sample_count
            float_attributes[BARYCENTRIC, fragment_count] = barycentric[0]
            float_attributes[BARYCENTRIC + 1, fragment_count] = barycentric[1]
            float_attributes[BARYCENTRIC + 2, fragment_count] = barycentric[2]
            fragment_count += np.uint64(1)
            pending_bits &= ~tile_bits
            if not pending_bits:
                break
    return int(fragment_count)


@compile_nonallocating_kernel
def _get_texture_offset(face_tiles: np.ndarray, face: int) -> int:
    """Return the index of the first texel of the tile of `face`, or -1 if `face` is negative."""
    return face_tiles[np.uint32(max(face, 0)), 0] if face >= 0 else -1


@compile_nonallocating_kernel
def _interpolate_attributes(
    fragment_count: int,
    faces: np.ndarray,
    vertex_attributes: np.ndarray,
    atlas: TextureAtlas,
    row_occlusion: np.ndarray,
    int_attributes: np.ndarray,
    float_attributes: np.ndarray,
) -> None:
    """Write each fragment's normal, lighting weight, bilinear footprint and occlusion."""
    for i in range(fragment_count):
        face = int_attributes[FACE, i]
        barycentric = (
            float_attributes[BARYCENTRIC, i],
            float_attributes[BARYCENTRIC + 1, i],
            float_attributes[BARYCENTRIC + 2, i],
        )
        normal_x = interpolate_attribute(vertex_attributes, faces, face, barycentric, NORMAL)
        normal_y = interpolate_attribute(vertex_attributes, faces, face, barycentric, NORMAL + 1)
        normal_z = interpolate_attribute(vertex_attributes, faces, face, barycentric, NORMAL + 2)
        lighting_weight = interpolate_attribute(vertex_attributes, faces, face, barycentric, LIGHTING_WEIGHT)
        fold_gain = interpolate_attribute(vertex_attributes, faces, face, barycentric, FOLD_GAIN)
        footprint = compute_bilinear_footprint(atlas.face_tiles, atlas.uv, face, barycentric)
        float_attributes[NORMAL, i] = normal_x
        float_attributes[NORMAL + 1, i] = normal_y
        float_attributes[NORMAL + 2, i] = normal_z
        float_attributes[LIGHTING_WEIGHT, i] = lighting_weight
        int_attributes[TEXEL, i] = footprint[0]
        int_attributes[TEXEL + 1, i] = footprint[1]
        int_attributes[TEXEL + 2, i] = footprint[2]
        int_attributes[TEXEL + 3, i] = footprint[3]
        occlusion = row_occlusion[int_attributes[COLUMN, i]] * fold_gain
        float_attributes[BILINEAR, i] = footprint[4]
        float_attributes[BILINEAR + 1, i] = footprint[5]
        float_attributes[OCCLUSION, i] = occlusion


@compile_nonallocating_kernel
def _sample_textures(
    fragment_count: int, atlas: TextureAtlas, int_attributes: np.ndarray, float_attributes: np.ndarray
) -> None:
    """Write each fragment's label and albedo from `atlas`."""
    for i in range(fragment_count):
        int_attributes[LABEL, i] = atlas.texel_attributes[int_attributes[TEXEL, i], 0]
    for i in range(fragment_count):
        texel_indices = (
            int_attributes[TEXEL, i],
            int_attributes[TEXEL + 1, i],
            int_attributes[TEXEL + 2, i],
            int_attributes[TEXEL + 3, i],
        )
        footprint = texel_indices + (float_attributes[BILINEAR, i], float_attributes[BILINEAR + 1, i])
        red = sample_bilinear(atlas.texels, footprint, 0)
        green = sample_bilinear(atlas.texels, footprint, 1)
        blue = sample_bilinear(atlas.texels, footprint, 2)
        float_attributes[COLOR, i], float_attributes[COLOR + 1, i], float_attributes[COLOR + 2, i] = red, green, blue


@compile_nonallocating_kernel
def _apply_lighting(
    fragment_count: int,
    light_direction: LightDirection,
    ambient_light: LightDirection,
    labels: np.ndarray,
    float_attributes: np.ndarray,
) -> None:
    """Replace each fragment's albedo with its lit color."""
    red, green, blue = float_attributes[COLOR], float_attributes[COLOR + 1], float_attributes[COLOR + 2]
    normals_x = float_attributes[NORMAL]
    normals_y = float_attributes[NORMAL + 1]
    normals_z = float_attributes[NORMAL + 2]
    lighting_weights = float_attributes[LIGHTING_WEIGHT]
    occlusions = float_attributes[OCCLUSION]
    for i in range(fragment_count):
        label = labels[i]
        normal_z = normals_z[i]
        occlusion = occlusions[i]
        skin_lighting_weight = lighting_weights[i]
        gain, specular = compute_lighting(normals_x[i], normals_y[i], normal_z, label, light_direction)
        gain = occlusion * (BACKFACE_GAIN if (normal_z > MIN_BACKFACE_NORMAL_Z) & (label != SKIN_LABEL) else gain)
        lighting_weight = skin_lighting_weight if label == SKIN_LABEL else 1.0
        gain = 1 + (gain - 1) * lighting_weight
        specular = specular * lighting_weight
        # Cloth and skin reflect the ambient light at grazing angles.
        rim_gain = RIM_LIGHT_GAIN * occlusion * (1 - min(abs(normal_z), 1.0)) ** 3 * (label != HAIR_LABEL)
        red[i] = red[i] * compute_channel_gain(gain, label, 0) + specular + rim_gain * ambient_light[0]
        green[i] = green[i] * compute_channel_gain(gain, label, 1) + specular + rim_gain * ambient_light[1]
        blue[i] = blue[i] * compute_channel_gain(gain, label, 2) + specular + rim_gain * ambient_light[2]


@compile_nonallocating_kernel
def _resolve_color(
    fragment_count: int, int_attributes: np.ndarray, float_attributes: np.ndarray, color: np.ndarray, alpha: np.ndarray
) -> None:
    """Composite each pixel's fragments over the (W, 3) row `color`, and write their coverage to the (W,) `alpha`."""
    covered_count = 0
    red, green, blue = 0.0, 0.0, 0.0
    for i in range(fragment_count):
        column = int_attributes[COLUMN, i]
        sample_count = int_attributes[SAMPLE_COUNT, i]
        covered_count += sample_count
        red += sample_count * float_attributes[COLOR, i]
        green += sample_count * float_attributes[COLOR + 1, i]
        blue += sample_count * float_attributes[COLOR + 2, i]
        if i + 1 == fragment_count or int_attributes[COLUMN, i + 1] != column:
            alpha[column] = 255 * covered_count >> 2
            color[column, 0] = _composite_channel(red, covered_count, color[column, 0])
            color[column, 1] = _composite_channel(green, covered_count, color[column, 1])
            color[column, 2] = _composite_channel(blue, covered_count, color[column, 2])
            covered_count = 0
            red, green, blue = 0.0, 0.0, 0.0


@compile_nonallocating_kernel
def _composite_channel(sample_sum: float, covered_count: int, background: int) -> int:
    """Return a pixel's 8-bit mean, from `covered_count` samples that total `sample_sum` and `background` elsewhere."""
    foreground_sum = min(max(sample_sum, 0.0), covered_count) * 255
    return int((foreground_sum + background * (SAMPLES_PER_PIXEL - covered_count)) / SAMPLES_PER_PIXEL + 0.5)


@compile_nonallocating_kernel
def _resolve_auxiliary_buffers(
    fragment_count: int,
    int_attributes: np.ndarray,
    float_attributes: np.ndarray,
    faces: np.ndarray,
    vertex_attributes: np.ndarray,
    texel_attributes: np.ndarray,
    auxiliary_buffers: tuple[np.ndarray, ...],
    row: int,
    left: int,
) -> None:
    """Write `row` of `auxiliary_buffers`, from each pixel's last fragment with more samples than all before it."""
    labels = auxiliary_buffers[0][row, left:]
    normal = auxiliary_buffers[1][row, left:]
    source_image = auxiliary_buffers[2][row, left:]
    source_uv = auxiliary_buffers[3][row, left:]
    observed = auxiliary_buffers[4][row, left:]
    covered_count = 0
    for i in range(fragment_count):
        column = int_attributes[COLUMN, i]
        face = int_attributes[FACE, i]
        covered_count = (
            covered_count + int_attributes[SAMPLE_COUNT, i - 1] if i and int_attributes[COLUMN, i - 1] == column else 0
        )
        if int_attributes[SAMPLE_COUNT, i] > covered_count:
            barycentric = (
                float_attributes[BARYCENTRIC, i],
                float_attributes[BARYCENTRIC + 1, i],
                float_attributes[BARYCENTRIC + 2, i],
            )
            labels[column] = int_attributes[LABEL, i]
            observed[column] = texel_attributes[int_attributes[TEXEL, i], 1]
            source_image[column] = vertex_attributes[faces[face, 0], SOURCE_IMAGE]
            for axis in range(3):
                normal[column, axis] = int(127 * min(max(float_attributes[NORMAL + axis, i], -1.0), 1.0))
            for axis in range(2):
                source_uv[column, axis] = interpolate_attribute(
                    vertex_attributes, faces, face, barycentric, SOURCE_UV + axis
                )
