"""The interface between the renderer and a diffusion model."""

from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np

from odpg_video.motion.skeleton.pose import Pose
from odpg_video.render_buffers import RenderBuffers


class Refiner(Protocol):
    """The diffusion stage of a render."""

    def refine_frames(
        self,
        person_image: np.ndarray,
        garment_image: np.ndarray | None,
        posed_drafts: Iterable[tuple[RenderBuffers, Pose]],
    ) -> Iterator[RenderBuffers]:
        """Yield each draft with its `color` refined, reading `posed_drafts` a few items in advance.

        `person_image` and `garment_image` are the RGB uint8 images that `RenderBuffers.source_uv` refers to;
        `garment_image` is None when the person keeps their outfit. Each pose is in its draft's pixel coordinates.
        """
