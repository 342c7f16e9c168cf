"""Notices of the choices that a render makes automatically: the garment's type and view, and one of several people."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from odpg_video.motion.skeleton.track import Track
from odpg_video.motion.tracking.association import compute_shoulder_center
from odpg_video.motion.tracking.person_detection import DetectedPerson
from odpg_video.settings import Settings

if TYPE_CHECKING:
    from odpg_video.avatar.assembly.stages import PreparedGarment


def list_avatar_notices(person: DetectedPerson, garments: Sequence[PreparedGarment]) -> list[str]:
    """Return a notice if `person` was selected from several, and those of reading and classifying each garment."""
    notices = []
    detection = person.detection
    if detection.person_count > 1:
        x_fraction = compute_shoulder_center(detection.landmarks)[0] / detection.size[0]
        notices.append(
            f"{person.image.name}: {detection.person_count} people found; using the one at {x_fraction:.0%} of the "
            "width from the left; crop the image to use another"
        )
    for prepared in garments:
        garment = prepared.garment
        notices += [f"{view.name}: {notice}" for view in (garment, garment.back) if view for notice in view.notices]
        if prepared.is_classified:
            notices.append(f"{garment.name}: classified as {garment.kind}; --garment-type overrides GARMENT's type")
    return notices


def list_dancer_notices(track: Track, settings: Settings) -> list[str]:
    """Return a notice if the dancer was selected from several people without `--dancer`."""
    if track.person_count == 1 or settings.dancer:
        return []
    x, y = compute_shoulder_center(track.points[0])
    return [
        f"MOTION: {track.person_count} people found; following the one at {x:.0f},{y:.0f}; "
        "set --dancer X,Y to follow another"
    ]
