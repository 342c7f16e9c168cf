"""The ODPG network: a stock diffusers UNet, conditioned on a person, a garment and a pose."""

from typing import TYPE_CHECKING

import torch
from diffusers.models.attention_processor import Attention
from diffusers.models.unets.unet_2d_condition import UNet2DConditionModel
from torch import Tensor, nn
from torch.nn import functional

from odpg_video.model.attention import BiasedQueryProcessor, KeyValueCache, project_key_value
from odpg_video.model.conditions import (
    BatchConditioning,
    FrameConditioning,
    ReferenceConditioning,
    ReferenceInput,
    SwinFeatures,
    UNetInputs,
    warp_query_bias,
)
from odpg_video.model.config import ModelConfig, VAEConfig
from odpg_video.model.encoders import AppearanceBranch, GarmentDecoder, PoseEncoder, TrainableSwin, zero_parameters

if TYPE_CHECKING:
    from diffusers.models.autoencoders.autoencoder_kl import AutoencoderKL


class ODPG(nn.Module):
    """The UNet and its encoders, with methods split by how often their inputs change.

    `encode_references` runs once per clip, `encode_conditioning` and `build_unet_inputs` once per batch of frames, and
    `run_unet` at every step. A condition mask is (B, 3) bool: whether each sample is conditioned on the pose, the
    person and the garment.
    """

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.unet = _build_unet(config)
        self.garment_decoder = GarmentDecoder(config)
        self.pose_encoder = PoseEncoder(config)
        self.null_tokens = nn.Parameter(torch.randn(1, config.garment.tokens, config.garment.width))

        attention_layers = {name: module for name, module in self.unet.named_modules() if isinstance(module, Attention)}
        for name, layer in attention_layers.items():
            layer.set_processor(BiasedQueryProcessor(name))  # type: ignore[arg-type]
        self.cross_attentions = {name: layer for name, layer in attention_layers.items() if layer.is_cross_attention}
        coarsest_level = len(config.unet.widths) - 1
        # Layer name to UNet level, for the layers that receive a query bias.
        self.bias_levels = {
            name: coarsest_level - int(name.split(".")[1])
            for name in self.cross_attentions
            if name.startswith("up_blocks.")
        }
        self.appearance_encoder = nn.ModuleList(AppearanceBranch(config, level) for level in self.bias_levels.values())
        self.swin = TrainableSwin(config.swin) if config.swin.trained else None
        self.vae = _build_vae(config.vae, config.channels) if config.vae else None

    @property
    def device(self) -> torch.device:
        return self.null_tokens.device

    @property
    def dtype(self) -> torch.dtype:
        return self.null_tokens.dtype

    def forward(
        self,
        noisy_latents: Tensor,
        timesteps: Tensor,
        person: ReferenceInput,
        garment: ReferenceInput,
        frame_conditioning: FrameConditioning,
        condition_mask: Tensor,
    ) -> Tensor:
        """Run one pass without caching, for training. Each reference pair conditions equally many adjacent frames."""
        reference = self.encode_references(person, garment, cache_key_values=False)
        frames_per_reference = len(noisy_latents) // len(reference.tokens)
        conditioning = self.encode_conditioning(reference.repeat_per_frame(frames_per_reference), frame_conditioning)
        return self.run_unet(noisy_latents, timesteps, self.build_unet_inputs(conditioning, condition_mask[None]))

    def freeze_unet_backbone(self) -> None:
        """Freeze the UNet, except its up blocks' cross-attention keys and values and, with a draft input, `conv_in`."""
        self.unet.requires_grad_(False)
        self.unet.conv_in.requires_grad_(self.config.draft_channels > 0)
        for name in self.bias_levels:
            for projection in (self.cross_attentions[name].to_k, self.cross_attentions[name].to_v):
                assert projection
                projection.requires_grad_(True)

    @torch.no_grad()
    def encode_latents(self, images: Tensor, generator: torch.Generator) -> Tensor:
        """Return scaled VAE latents sampled for (B, C, height, width) `images`, or `images` if there is no VAE."""
        if self.vae is None:
            return images
        return self.vae.encode(images).latent_dist.sample(generator) * self.vae.config["scaling_factor"]

    def decode_latents(self, latents: Tensor) -> Tensor:
        """Return the (B, C, height, width) images for `latents`; the inverse of `encode_latents`."""
        if self.vae is None:
            return latents
        return self.vae.decode(latents / self.vae.config["scaling_factor"]).sample

    def encode_references(
        self, person: ReferenceInput, garment: ReferenceInput | None, *, cache_key_values: bool = True
    ) -> ReferenceConditioning:
        """Return the tokens, the query biases and, if `cache_key_values`, each cross-attention's keys and values.

        If `garment` is None, the tokens are `null_tokens`.
        """
        appearance = self.config.appearance
        tokens: Tensor = self.null_tokens
        garment_biases = {}
        if garment is not None:
            garment_features = self._extract_features(garment)
            tokens = self.garment_decoder(garment_features[max(garment_features)])
            garment_biases = self._compute_query_biases(garment_features, appearance.garment_scale)
        return ReferenceConditioning(
            tokens=tokens,
            person_biases=self._compute_query_biases(self._extract_features(person), appearance.person_scale),
            garment_biases=garment_biases,
            key_values=self._project_key_values(tokens) if cache_key_values else {},
            null_key_values=self._project_key_values(self.null_tokens) if cache_key_values else {},
        )

    def encode_conditioning(
        self, reference: ReferenceConditioning, frame_conditioning: FrameConditioning
    ) -> BatchConditioning:
        """Encode the pose maps, warp the query biases of `reference` to each frame, and patchify the drafts."""
        draft = frame_conditioning.draft
        return BatchConditioning(
            reference=reference,
            pose_residuals=self.pose_encoder(frame_conditioning.pose_map),
            person_biases=self._warp_query_biases(reference.person_biases, frame_conditioning.person_surface),
            garment_biases=self._warp_query_biases(reference.garment_biases, frame_conditioning.garment_surface),
            draft=None if draft is None else functional.pixel_unshuffle(draft, self.config.cell_size_pixels),
        )

    def build_unet_inputs(self, conditioning: BatchConditioning, condition_masks: Tensor) -> UNetInputs:
        """Apply (K, B, 3) `condition_masks`, one for each of K guidance branches, giving a batch of K·B."""
        reference = conditioning.reference
        draft = conditioning.draft
        pose_mask, person_mask, garment_mask = condition_masks[..., None, None].unbind(2)

        def select_garment_or_null(garment_tensor: Tensor, null_tensor: Tensor) -> Tensor:
            return torch.where(garment_mask, garment_tensor, null_tensor).flatten(0, 1)

        biases = {name: bias * person_mask for name, bias in conditioning.person_biases.items()}
        for name, bias in conditioning.garment_biases.items():
            biases[name] = biases[name] + bias * garment_mask
        return UNetInputs(
            tokens=select_garment_or_null(reference.tokens, self.null_tokens),
            key_values={
                name: (
                    select_garment_or_null(reference.key_values[name][0], null_key),
                    select_garment_or_null(reference.key_values[name][1], null_value),
                )
                for name, (null_key, null_value) in reference.null_key_values.items()
            },
            query_biases={name: bias.flatten(0, 1) for name, bias in biases.items()},
            pose_residuals=[(x * pose_mask[..., None]).flatten(0, 1) for x in conditioning.pose_residuals],
            draft=draft if draft is None or len(condition_masks) == 1 else torch.cat([draft] * len(condition_masks)),
        )

    def run_unet(self, noisy_latents: Tensor, timesteps: Tensor, unet_inputs: UNetInputs) -> Tensor:
        """Return the predicted clean latents or noise, with the shape of `noisy_latents`: (B, channels, H, W)."""
        sample = functional.pixel_unshuffle(noisy_latents, self.config.patch)
        if unet_inputs.draft is not None:
            sample = torch.cat([sample, unet_inputs.draft], dim=1)
        prediction = self.unet(
            sample,
            timesteps,
            unet_inputs.tokens,
            cross_attention_kwargs={"query_biases": unet_inputs.query_biases, "key_values": unet_inputs.key_values},
            down_intrablock_additional_residuals=list(unet_inputs.pose_residuals),  # a copy: the UNet empties the list
        ).sample
        return functional.pixel_shuffle(prediction, self.config.patch)

    def _extract_features(self, reference_input: ReferenceInput) -> SwinFeatures:
        """Return Swin features in the model's dtype, with unit RMS at each position if `swin.normalise` is set."""
        dtype = self.dtype
        if isinstance(reference_input, Tensor):
            assert self.swin
            features = self.swin(reference_input.to(dtype))
        else:
            features = {stage: x.to(dtype) for stage, x in reference_input.items()}
        if not self.config.swin.normalise:
            return features
        return {stage: functional.normalize(x, dim=1) * x.shape[1] ** 0.5 for stage, x in features.items()}

    def _compute_query_biases(self, features: SwinFeatures, scale: float) -> dict[str, Tensor]:
        named_branches = zip(self.bias_levels, self.appearance_encoder, strict=True)
        return {name: scale * branch(features) for name, branch in named_branches}

    def _project_key_values(self, tokens: Tensor) -> KeyValueCache:
        return {name: project_key_value(layer, tokens) for name, layer in self.cross_attentions.items()}

    def _warp_query_biases(self, biases: dict[str, Tensor], surface_map: Tensor | None) -> dict[str, Tensor]:
        row_count, column_count = self.config.grid_shape
        return {
            name: warp_query_bias(biases[name], surface_map, (row_count >> level, column_count >> level))
            for name, level in self.bias_levels.items()
            if name in biases
        }


def _build_unet(config: ModelConfig) -> UNet2DConditionModel:
    """Return a UNet whose input is the patchified latents and draft, concatenated along the channel axis."""
    unet = config.unet
    patch_area = config.patch**2
    block_prefixes = ["CrossAttn" if level in unet.attention_levels else "" for level in range(len(unet.widths))]
    network = UNet2DConditionModel(
        in_channels=config.channels * patch_area + config.draft_channels * config.cell_size_pixels**2,
        out_channels=config.channels * patch_area,
        down_block_types=tuple(f"{prefix}DownBlock2D" for prefix in block_prefixes),
        up_block_types=tuple(f"{prefix}UpBlock2D" for prefix in reversed(block_prefixes)),
        block_out_channels=unet.widths,
        layers_per_block=unet.layers,
        attention_head_dim=unet.heads,  # diffusers' name for the number of heads
        norm_num_groups=unet.norm_groups,
        cross_attention_dim=config.garment.width,
        conv_in_kernel=unet.input_kernel,
    )
    zero_parameters(network.conv_out)  # An untrained relighting model then leaves the draft unchanged.
    return network


def _build_vae(config: VAEConfig, latent_channels: int) -> AutoencoderKL:
    """Return a frozen VAE."""
    from diffusers.models.autoencoders.autoencoder_kl import AutoencoderKL  # slow to import, and few models need it

    network = AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * len(config.widths),
        up_block_types=("UpDecoderBlock2D",) * len(config.widths),
        block_out_channels=config.widths,
        layers_per_block=config.layers,
        latent_channels=latent_channels,
        norm_num_groups=config.norm_groups,
        scaling_factor=config.scaling,
    )
    network.enable_slicing()  # One image at a time: at 512², a batch would need more memory than the UNet does.
    return network.requires_grad_(False)
