"""The model's conditioning inputs: per pair of reference images, per batch of frames and per UNet pass."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from odpg_video.model.attention import KeyValueCache
from odpg_video.model.encoders import flatten_to_tokens

SwinFeatures = dict[int, Tensor]  # Swin stage to its (B, C, H, W) map
ReferenceInput = SwinFeatures | Tensor  # a model with a trained Swin takes the (B, 3, H, W) image, in [-1, 1]


class FrameConditioning(NamedTuple):
    """The inputs for a batch of frames. A model with `draft_channels` 0 takes only `pose_map`."""

    pose_map: Tensor  # (B, 21, H, W) in [0, 1]
    draft: Tensor | None = None  # (B, draft_channels, height, width)
    # Each cell's coordinates in the person or garment image: x·w, y·w and w, with x and y in [-1, 1] and w the
    # fraction of the cell that is textured from that image. Premultiplying by w allows downsampling by averaging.
    person_surface: Tensor | None = None  # (B, 3, *grid_shape)
    garment_surface: Tensor | None = None  # (B, 3, *grid_shape)

    def to_dtype(self, dtype: torch.dtype) -> FrameConditioning:
        return FrameConditioning._make(None if tensor is None else tensor.to(dtype) for tensor in self)


@dataclass(frozen=True)
class ReferenceConditioning:
    """The encoded person and garment images. A batch size of 1 broadcasts to any batch of frames."""

    tokens: Tensor  # (B, tokens, width)
    person_biases: dict[str, Tensor]  # layer name to (B, C, H, W), in the reference image's coordinates
    garment_biases: dict[str, Tensor]  # empty without a garment
    key_values: KeyValueCache  # of `tokens`; empty to recompute them in each pass
    null_key_values: KeyValueCache  # of `ODPG.null_tokens`

    def repeat_per_frame(self, frame_count: int) -> ReferenceConditioning:
        """Return a copy with each item repeated for `frame_count` consecutive frames, and no cached keys or values."""
        person_biases, garment_biases = (
            {name: bias.repeat_interleave(frame_count, 0) for name, bias in biases.items()}
            for biases in (self.person_biases, self.garment_biases)
        )
        tokens = self.tokens.repeat_interleave(frame_count, 0)
        return ReferenceConditioning(tokens, person_biases, garment_biases, {}, {})


@dataclass(frozen=True)
class BatchConditioning:
    """The encoded inputs of a batch of frames, shared by all steps and guidance branches."""

    reference: ReferenceConditioning
    pose_residuals: list[Tensor]
    person_biases: dict[str, Tensor]  # layer name to (B, cells, C), in the frame's coordinates
    garment_biases: dict[str, Tensor]
    draft: Tensor | None  # (B, draft_channels·cell_size_pixels², *grid_shape)


class UNetInputs(NamedTuple):
    """The UNet's conditioning at every step, with null tokens or zeros in place of each dropped condition."""

    tokens: Tensor
    key_values: KeyValueCache
    query_biases: dict[str, Tensor]
    pose_residuals: list[Tensor]
    draft: Tensor | None


def warp_query_bias(bias: Tensor, surface_map: Tensor | None, grid_shape: tuple[int, int]) -> Tensor:
    """Warp a (B, C, H, W) `bias` from its reference image's coordinates to (B, cells, C) on the frame's `grid_shape`.

    Each cell samples `bias` at its coordinates in `surface_map` (see `FrameConditioning`). If that is None, `bias` is
    resized to `grid_shape`, as in the paper.
    """
    if surface_map is None:
        return flatten_to_tokens(functional.interpolate(bias, grid_shape, mode="bilinear"))
    weighted_coordinates, weight = functional.adaptive_avg_pool2d(surface_map, grid_shape).split([2, 1], dim=1)
    coordinates = (weighted_coordinates / weight.clamp(min=1e-6)).permute(0, 2, 3, 1)
    # MPS does not support border padding, so clamp to the centers of the outermost cells instead.
    max_coordinate = 1 - 1 / bias.shape[-1]
    coordinates = coordinates.clamp(-max_coordinate, max_coordinate)
    sampled_bias = functional.grid_sample(bias.expand(len(coordinates), -1, -1, -1), coordinates, align_corners=False)
    return flatten_to_tokens(sampled_bias * weight)
