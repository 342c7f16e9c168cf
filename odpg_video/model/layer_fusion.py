"""Layer fusion for inference. A fused model computes the same function, but must not be trained or saved."""

import torch
from diffusers.models.upsampling import Upsample2D
from torch import nn
from torch.nn import functional


@torch.no_grad()
def fuse_upsampling_layers(model: nn.Module) -> None:
    """Replace each 2× upsampling and its 3×3 convolution with a transposed convolution, at 4/9 of the cost.

    After nearest-neighbor upsampling, adjacent weights multiply copies of one pixel, so they can be summed in advance.
    """
    for layer in [module for module in model.modules() if isinstance(module, Upsample2D)]:
        conv = layer.conv
        assert isinstance(conv, nn.Conv2d)
        padded_weight = functional.pad(conv.weight.flip(2, 3).transpose(0, 1), (1, 1, 1, 1))
        fused_conv = nn.ConvTranspose2d(conv.in_channels, conv.out_channels, 4, stride=2, padding=1, device="meta")
        fused_conv.weight = nn.Parameter(4 * functional.avg_pool2d(padded_weight, 2, stride=1), requires_grad=False)
        fused_conv.bias = conv.bias
        layer.conv = fused_conv
        layer.use_conv_transpose = True
