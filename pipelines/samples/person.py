"""The character and the pose of person.jpg."""

import numpy as np
from PIL import Image

from pipelines.samples import clothes, face, hair, studio
from pipelines.samples.body import MakeHumanBody
from pipelines.samples.rig import CharacterPose, build_skinned_character

IMAGE_SIZE = 960, 1280  # width and height in pixels
MORPH_TARGET_WEIGHTS = {
    "caucasian-female-young": 0.6,
    "asian-female-young": 0.25,
    "african-female-young": 0.15,
    "universal-female-young-averagemuscle-minweight": 0.3,
    "female-young-averagemuscle-averageweight-idealproportions": 0.9,
    "female-young-averagemuscle-averageweight-maxheight": 0.15,
    "head-oval": 0.5,
    "chin-width-decr": 0.25,
    "head-fat-decr": 0.3,
    "?-eye-scale-incr": 0.45,
    "nose-scale-horiz-decr": 0.25,
    "nose-point-width-decr": 0.3,
    "measure-shoulder-dist-decr": 0.6,
    "?-upperarm-shoulder-muscle-decr": 0.7,
    "measure-neck-circ-decr": 0.6,
    "measure-neck-height-decr": 0.3,
    "chin-bones-decr": 0.4,
    "head-invertedtriangular": 0.35,
    "mouth-*lip-volume-incr": 0.2,
    "eyebrows-angle-up": 0.2,
    "mouth-angles-up": 0.3,
    "mouthSmile*": 0.85,
    "cheekSquint*": 0.25,
}
STANDING_POSE = CharacterPose(
    pelvis_offset=(-0.035, 0, 0.0),
    hip_angles=(0, 5, 3),
    chest_angles=(0, -0.5, -2),
    head_angles=(2, 3, 1),
    arm_angles=np.array([[17, -6, -14, 24, 4], [18, -5, -8, 24, 6]]),
    foot_targets=np.array([[0.17, -0.05, 0, 0, 14], [-0.085, 0, 0, 0, -8]]),
)


def render_person_image() -> Image.Image:
    studio.build_scene(backdrop_color="e6dcd4", size=IMAGE_SIZE, view_height=1.96, sample_count=48)
    body = MakeHumanBody(MORPH_TARGET_WEIGHTS)
    garments = [
        clothes.build_t_shirt(body, color="7fa596", neckline_radius=0.083, voxel_size=0.003),
        clothes.build_jeans(body, color="283a55", faded_color="61809f", voxel_size=0.003),
        clothes.build_shoes(body, voxel_size=0.002),
    ]
    head_objects = [
        *face.build_facial_features(body, iris_color="5a4426", eyebrow_color="3d281c"),
        hair.build_bob_hair(body, color="301b10", highlight_color="8a5430"),
    ]
    skin = face.build_skin(body, skin_color="d3a183", blush_color="d0806f", lip_color="b05a56", subdivision_levels=2)
    build_skinned_character(body, skin, garments, head_objects).apply_pose(STANDING_POSE)
    return studio.render_image()
