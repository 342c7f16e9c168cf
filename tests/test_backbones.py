import torch

from odpg_video import backbones


def test_load_backbone_returns_shared_frozen_encoder_with_four_stages():
    encoder = backbones.load_backbone()
    assert encoder is backbones.load_backbone(backbones.SWIN_TINY)
    stages = encoder(torch.zeros(1, 3, 96, 64))
    assert [stage.shape[1:] for stage in stages] == [(96, 24, 16), (192, 12, 8), (384, 6, 4), (768, 3, 2)]
    assert not any(stage.requires_grad for stage in stages)
