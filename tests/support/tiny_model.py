"""Very small ODPG configs and models, for the model, refinement and training tests."""

import torch

from odpg_video.backbones import SWIN_TINY
from odpg_video.model.config import ModelConfig
from odpg_video.model.odpg import ODPG

TINY_MODEL_SETTINGS = {
    "height": 64,
    "width": 48,
    "channels": 1,
    "draft_channels": 12,
    "patch": 4,
    "unet": {
        "widths": [16, 16, 24],
        "attention_levels": [1, 2],
        "layers": 1,
        "heads": 2,
        "norm_groups": 4,
        "input_kernel": 1,
    },
    "swin": {"name": SWIN_TINY, "channels": [96, 192, 384, 768], "picture_size": 64, "normalise": True},
    "garment": {"tokens": 4, "width": 16, "blocks": 1, "heads": 2},
    "appearance": {"widths": [8, 8], "blocks": 1, "head_width": 8},
    "pose": {"patch": 1, "levels": 3},
    "diffusion": {"prediction": "sample", "betas": "squaredcos_cap_v2", "spacing": "trailing", "steps": 2},
}
# The paper's model with fewer channels: a VAE, a trained Swin, no draft input, and noise prediction.
TINY_PAPER_MODEL_SETTINGS = TINY_MODEL_SETTINGS | {
    "output": "picture",
    "height": 32,
    "width": 32,
    "photo_aspect": 0.75,
    "channels": 4,
    "draft_channels": 0,
    "patch": 1,
    "vae": {"widths": [4, 4, 8], "layers": 1, "norm_groups": 4, "scaling": 0.18215},
    "unet": TINY_MODEL_SETTINGS["unet"] | {"widths": [8, 16], "attention_levels": [0], "input_kernel": 3},
    "swin": {
        "trained": {"depths": [2, 1, 1, 1], "heads": [1, 1, 2, 2], "window": 4, "drop_path": 0.5},
        "channels": [4, 8, 16, 32],
        "picture_size": 32,
        "normalise": False,
    },
    "appearance": {"widths": [8], "blocks": 1, "head_width": 8},
    "pose": {"patch": 2, "levels": 1},
    "diffusion": {"prediction": "epsilon", "betas": "scaled_linear", "spacing": "leading", "steps": 2},
}


def build_randomized_model(settings=TINY_MODEL_SETTINGS):
    """Return a model with its zero-initialized layers randomized, so that every input affects the output."""
    torch.manual_seed(0)
    model = ODPG(ModelConfig(**settings)).requires_grad_(False).eval()
    for parameter in model.parameters():
        if not parameter.any():
            parameter.normal_(0, 0.1)
    model.garment_decoder.queries.normal_()  # A query bias has no effect until the tokens differ from each other.
    return model
