"""The character and the looping eight-beat animation of dance.mp4."""

from pathlib import Path

import av
import numpy as np
from scipy.interpolate import CubicSpline
from tqdm import trange

from pipelines.samples import clothes, face, hair, music, studio
from pipelines.samples.body import MakeHumanBody
from pipelines.samples.rig import CharacterPose, SkinnedCharacter, build_skinned_character
from pipelines.samples.scalar_fields import compute_ramp

FRAME_SIZE = 432, 640  # width and height in pixels
FPS = 24
BEAT_COUNT = 8
FRAMES_PER_BEAT = 13
MORPH_TARGET_WEIGHTS = {
    "african-male-young": 0.7,
    "torso-vshape-decr": 0.4,
    "caucasian-male-young": 0.3,
    "male-young-averagemuscle-averageweight-idealproportions": 0.8,
    "mouthSmile*": 1.0,
    "cheekSquint*": 0.3,
}
# One row per beat: a step-touch to each side, then hip swings in a wide stance.
# The columns, in meters and degrees, are left x and heel lift, right x and heel lift, and pelvis x and yaw.
LOWER_BODY_KEYFRAMES = np.array([
    [0.24, 0, -0.18, 16, 0.07, 8],
    [0.24, 0, 0.03, 30, 0.14, 16],
    [0.24, 16, -0.22, 0, -0.04, -6],
    [-0.01, 30, -0.22, 0, -0.12, -16],
    [0.21, 0, -0.22, 18, 0.06, 14],
    [0.21, 22, -0.22, 0, -0.07, -18],
    [0.21, 0, -0.22, 22, 0.07, 18],
    [0.03, 28, -0.18, 0, -0.09, -6],
])  # fmt: skip
# The left arm, then the right, in the column order of `CharacterPose.arm_angles`.
ARM_KEYFRAMES = np.array([
    [26, -8, 5, 48, 5, 26, 18, -38, 112, 10],
    [28, 16, -35, 105, 10, 36, -10, 8, 48, 5],
    [28, 18, -38, 112, 10, 26, -8, 8, 48, 5],
    [26, -4, 5, 68, 5, 32, 14, -30, 105, 10],
    [48, 30, 48, 120, -8, 32, -8, -5, 55, 10],
    [40, 24, 40, 128, 5, 50, 28, 50, 116, -8],
    [56, 24, 56, 114, -5, 40, 24, 46, 126, 5],
    [26, 5, 15, 68, 10, 28, 8, 0, 85, 5],
])  # fmt: skip

STEP_BEAT_FRACTIONS = 0.15, 1  # start and end of a step
STEP_HEIGHT_PER_LENGTH = 0.22
HEEL_LIFT_DEGREES_PER_METER = 150  # of step height
FOOT_YAW_DEGREES = 8

CHEST_LAG_BEATS = 0.15
PELVIS_BOUNCE_LAG_BEATS = 0.08
HEAD_NOD_LAG_BEATS = 0.22
ARM_ANGLE_LAGS_BEATS = 0, 0, 0.05, 0.12, 0.25  # Each joint lags its parent, which produces follow-through.


def _fit_periodic_spline(keyframes: np.ndarray) -> CubicSpline:
    return CubicSpline(np.arange(BEAT_COUNT + 1), np.concatenate([keyframes, keyframes[:1]]), bc_type="periodic")


def interpolate_pose(time_beats: float) -> CharacterPose:
    lower_body_spline = _fit_periodic_spline(LOWER_BODY_KEYFRAMES)
    arm_spline = _fit_periodic_spline(ARM_KEYFRAMES)
    previous_keyframe = LOWER_BODY_KEYFRAMES[int(time_beats)]
    keyframe_delta = LOWER_BODY_KEYFRAMES[(int(time_beats) + 1) % BEAT_COUNT] - previous_keyframe
    progress = compute_ramp(np.array(time_beats % 1), *STEP_BEAT_FRACTIONS)
    foot_targets = []
    # A foot stays on the ground unless its x changes in the next keyframe.
    for column, foot_yaw in ((0, FOOT_YAW_DEGREES), (2, -FOOT_YAW_DEGREES)):
        x, heel_lift = (previous_keyframe + progress * keyframe_delta)[column : column + 2]
        step_height = STEP_HEIGHT_PER_LENGTH * abs(keyframe_delta[column]) * np.sin(np.pi * progress)
        foot_targets.append([x, 0, step_height, heel_lift + HEEL_LIFT_DEGREES_PER_METER * step_height, foot_yaw])
    pelvis_x, pelvis_yaw = lower_body_spline(time_beats)[4:]
    lagged_x, lagged_yaw = lower_body_spline(time_beats - CHEST_LAG_BEATS)[4:]
    bounce = np.cos(2 * np.pi * (time_beats - PELVIS_BOUNCE_LAG_BEATS))
    nod = np.cos(2 * np.pi * (time_beats - HEAD_NOD_LAG_BEATS))
    arm_angles = [arm_spline(time_beats - lag)[index::5] for index, lag in enumerate(ARM_ANGLE_LAGS_BEATS)]
    return CharacterPose(
        pelvis_offset=(pelvis_x, 0.015, -0.046 - 0.028 * bounce),
        hip_angles=(4, -65 * pelvis_x, pelvis_yaw),
        chest_angles=(4 + 2.5 * bounce, 38 * lagged_x, 0.8 * lagged_yaw),
        head_angles=(3 * nod - 1, -22 * lagged_x, 0.35 * lagged_yaw),
        arm_angles=np.transpose(arm_angles),
        foot_targets=np.array(foot_targets),
    )


def build_dancer() -> SkinnedCharacter:
    body = MakeHumanBody(MORPH_TARGET_WEIGHTS)
    garments = [
        clothes.build_t_shirt(body, color="d19a36", neckline_radius=0.095, voxel_size=0.007),
        clothes.build_jeans(body, color="24262c", faded_color="4a4e58", voxel_size=0.007),
        clothes.build_shoes(body, voxel_size=0.005),
    ]
    head_objects = [
        *face.build_facial_features(body, iris_color="3a2414", eyebrow_color="15100d"),
        hair.build_curly_hair(body, color="17110e"),
    ]
    skin = face.build_skin(body, skin_color="98633f", blush_color="98533c", lip_color="80443a", subdivision_levels=1)
    return build_skinned_character(body, skin, garments, head_objects)


def render_motion_clip(path: Path) -> None:
    studio.build_scene(backdrop_color="bcd3e2", size=FRAME_SIZE, view_height=2.2, sample_count=5)
    character = build_dancer()
    with av.open(path, "w", options={"movflags": "faststart"}) as container:
        video = container.add_stream(
            "libx264", FPS, {"crf": "19", "preset": "slow"}, width=FRAME_SIZE[0], height=FRAME_SIZE[1]
        )
        video.colorspace = video.color_primaries = video.color_trc = video.color_range = 1  # BT.709, limited range.
        audio = container.add_stream("aac", music.SAMPLE_RATE_HZ, layout="mono", bit_rate=96_000)
        for index in trange(BEAT_COUNT * FRAMES_PER_BEAT, desc=path.name):
            character.apply_pose(interpolate_pose(index / FRAMES_PER_BEAT))
            frame = av.VideoFrame.from_image(studio.render_image()).reformat(format="yuv420p", dst_colorspace="ITU709")
            container.mux(video.encode(frame))
        samples = music.synthesize_music_loop(BEAT_COUNT, FRAMES_PER_BEAT / FPS)
        audio_frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
        audio_frame.sample_rate = music.SAMPLE_RATE_HZ
        audio_frame.pts = 0
        container.mux([*video.encode(), *audio.encode(audio_frame), *audio.encode()])
