"""ODPG refinement on a real GPU, compared with the CPU."""

from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

from odpg_video.model.config import Guidance
from odpg_video.refinement.devices import select_device
from odpg_video.refinement.odpg.loading import build_odpg_refiner, load_odpg_refiner
from tests.support.synthetic_buffers import make_synthetic_frame
from tests.support.tiny_model import TINY_PAPER_MODEL_SETTINGS, build_randomized_model

pytestmark = pytest.mark.skipif(select_device(None) == torch.device("cpu"), reason="needs a GPU")


@pytest.fixture(scope="module")
def posed_drafts():
    frames = (make_synthetic_frame(170 + 4 * index, 256, 400, (512, 384)) for index in range(27))
    return [(replace(draft, observed=0 * draft.observed), pose) for draft, pose in frames]


def refine_with_bundled_model(posed_drafts, device=None):
    """Return the refined colors as an (N, H, W, 3) int array."""
    image = make_synthetic_frame()[0].color
    refiner = load_odpg_refiner(device=device)
    return np.stack([frame.color for frame in refiner.refine_frames(image, image, posed_drafts)]).astype(int)


def test_relighting_model_on_gpu_matches_cpu(posed_drafts):
    gpu_colors = refine_with_bundled_model(posed_drafts)
    assert (gpu_colors != [draft.color for draft, _ in posed_drafts]).any()
    assert np.abs(gpu_colors - refine_with_bundled_model(posed_drafts, "cpu")).max() <= 2  # float16 rounding


def test_guided_image_model_on_gpu_matches_cpu(posed_drafts):
    model = build_randomized_model(TINY_PAPER_MODEL_SETTINGS)
    image = make_synthetic_frame()[0].color
    diffusion_config = model.config.diffusion.model_copy(update={"guidance": Guidance(pose=2, full=2)})

    def refine_on_device(device_name):
        refiner = build_odpg_refiner(select_device(device_name), deepcopy(model), diffusion_config, 0)
        return [frame.color for frame in refiner.refine_frames(image, image, posed_drafts)]

    cpu_colors = refine_on_device("cpu")
    gpu_colors = refine_on_device(None)
    assert np.abs(np.array(gpu_colors, int) - cpu_colors).max() <= 4


def test_gpu_frame_is_independent_of_batch_index(posed_drafts):
    assert np.array_equal(refine_with_bundled_model(posed_drafts)[3:], refine_with_bundled_model(posed_drafts[3:]))
