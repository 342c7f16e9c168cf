"""Measure the strain and the cost of the cloth simulation of PERSON in each GARMENT, over each of CLIPS."""

import time
from pathlib import Path

import click
import numpy as np

from odpg_video import Settings
from odpg_video.avatar.assembly.builder import Avatar
from odpg_video.avatar.cloth.springs import measure_lengths
from odpg_video.avatar.rendering.cloth_animation import simulate_cloth, simulate_resting_cloth
from odpg_video.motion.retargeting.pose_transfer import retarget_track
from odpg_video.motion.retargeting.resampling import upsample_poses
from odpg_video.motion.skeleton.pose import Pose
from odpg_video.motion.sources import open_motion
from odpg_video.tryon.inputs import load_input_images
from odpg_video.tryon.renderer import TryOnRenderer

EXISTING_FILE_TYPE = click.Path(exists=True, dir_okay=False, path_type=Path)
OVERSTRETCH_RATIO = 1.3


def measure_overstretched_fraction(avatar: Avatar, pose: Pose) -> float:
    """Return the fraction of the edges that exceed `OVERSTRETCH_RATIO`, or infinity if a vertex is not finite."""
    system = avatar.particle_system
    if pose.cloth_state is None:
        return 0
    if not np.isfinite(pose.cloth_state).all():
        return np.inf
    anchors = avatar.rig.skin_points(system.anchors, system.weights, pose) / (avatar.rig.pixels_per_meter * pose.scale)
    edges = system.springs.select_springs(system.springs.edge_mask)
    lengths = measure_lengths(anchors + pose.cloth_state[:, :3], edges.indices)
    return float((lengths > OVERSTRETCH_RATIO * edges.rest_lengths).mean())


@click.command(help=__doc__)
@click.argument("person", type=EXISTING_FILE_TYPE)
@click.argument("clips", type=EXISTING_FILE_TYPE, nargs=-1, required=True)
@click.option("--garment", "garments", type=EXISTING_FILE_TYPE, multiple=True, help="Besides the own outfit.")
def main(person: Path, clips: tuple[Path, ...], garments: tuple[Path, ...]) -> None:
    avatars = {}
    for garment in (None, *garments):
        avatar = TryOnRenderer.from_inputs(load_input_images(person, garment, Settings()), Settings(), False).avatar
        simulate_resting_cloth(avatar, avatar.parsed_person.detection.pose)  # loads the kernels
        avatars[garment.stem if garment else "own outfit"] = avatar
    click.echo("Times are processor milliseconds a frame. Set ODPG_VIDEO_CACHE_MB=0 to time the tracking.")
    for clip in clips:
        start_seconds = time.process_time()
        track = open_motion(clip).load_track(None)
        click.echo(f"{clip.stem}: tracking {1000 * (time.process_time() - start_seconds) / len(track):.1f}")
        for name, avatar in avatars.items():
            poses = retarget_track(track, avatar.parsed_person.detection).poses
            start_seconds = time.process_time()
            timed_poses = list(simulate_cloth(avatar, upsample_poses(poses, track)))
            milliseconds = 1000 * (time.process_time() - start_seconds) / len(track)
            fraction = max(measure_overstretched_fraction(avatar, timed_pose.pose) for timed_pose in timed_poses)
            click.echo(
                f"  {name}: simulation {milliseconds:.1f}, overstretched edges in the worst frame {fraction:.2%}"
            )


if __name__ == "__main__":
    main()
