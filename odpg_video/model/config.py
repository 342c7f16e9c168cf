"""The config of an ODPG model: its architecture and its sampling parameters."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

TRAIN_TIMESTEPS = 1000
MAX_STEPS = 250
SWIN_STAGE_COUNT = 4
SWIN_OUTPUT_STRIDE_PIXELS = 32  # of the last stage


class ConfigSection(BaseModel):
    """An immutable config that rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class UNetConfig(ConfigSection):
    """The denoising UNet."""

    widths: tuple[PositiveInt, ...]  # channel count of each level, finest first
    attention_levels: tuple[NonNegativeInt, ...]
    layers: PositiveInt
    heads: PositiveInt
    norm_groups: PositiveInt
    input_kernel: PositiveInt

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        if not self.attention_levels or max(self.attention_levels) >= len(self.widths):
            raise ValueError(f"attention_levels must name levels from 0 to {len(self.widths) - 1}")
        if any(width % self.heads or width % self.norm_groups for width in self.widths):
            raise ValueError("each width must be a multiple of heads and of norm_groups")
        if self.input_kernel % 2 == 0:
            raise ValueError("input_kernel must be odd")
        return self


class VAEConfig(ConfigSection):
    """The autoencoder of a latent diffusion model."""

    widths: tuple[PositiveInt, ...] = Field(min_length=1)  # each level after the first halves the resolution
    layers: PositiveInt
    norm_groups: PositiveInt
    scaling: PositiveFloat  # scales the latents to unit variance

    @model_validator(mode="after")
    def _check_groups(self) -> Self:
        if any(width % self.norm_groups for width in self.widths):
            raise ValueError("each width must be a multiple of norm_groups")
        return self


class TrainedSwinConfig(ConfigSection):
    """A Swin that is trained with the model. `depths` and `heads` have one value for each stage."""

    depths: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt]
    heads: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt]
    window: PositiveInt
    drop_path: float = Field(ge=0, lt=1)


class SwinConfig(ConfigSection):
    """Either a frozen Swin that is downloaded by `name`, or a `trained` one that is part of the model."""

    name: str = ""  # a timm model name
    trained: TrainedSwinConfig | None = None
    channels: tuple[PositiveInt, PositiveInt, PositiveInt, PositiveInt]
    picture_size: PositiveInt  # the person and garment images are resized to a square of this side, in pixels
    normalise: bool  # scale each position's Swin features to unit RMS

    @model_validator(mode="after")
    def _check_backbone(self) -> Self:
        if bool(self.name) == bool(self.trained):
            raise ValueError("give either name or trained")
        if self.trained and self.channels != tuple(self.channels[0] << stage for stage in range(SWIN_STAGE_COUNT)):
            raise ValueError("channels must double from stage to stage")
        if self.trained and any(width % heads for width, heads in zip(self.channels, self.trained.heads, strict=True)):
            raise ValueError("each of channels must be a multiple of its stage's heads")
        return self


class GarmentConfig(ConfigSection):
    """The garment decoder."""

    tokens: PositiveInt
    width: PositiveInt
    blocks: PositiveInt
    heads: PositiveInt
    # Standard deviation of the initial queries. A query bias has no effect until the tokens differ from each other.
    query_spread: PositiveFloat = 0.02

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.heads > self.width:
            raise ValueError("heads must not exceed width")
        return self


class AppearanceConfig(ConfigSection):
    """The appearance encoder φ, which produces the query biases."""

    widths: tuple[PositiveInt, ...]  # one for each attention level; level n reads Swin stage n
    blocks: PositiveInt
    head_width: PositiveInt
    # The query bias is person_scale·φ(person) + garment_scale·φ(garment). The paper's ablation varies the two.
    person_scale: float = 1
    garment_scale: float = 1
    grey_mask: bool = False  # the paper's other ablation: the person's upper body is masked with gray


class PoseConfig(ConfigSection):
    """The pose encoder."""

    patch: PositiveInt  # pose map pixels per cell of the UNet's finest grid
    levels: PositiveInt  # number of down blocks that receive a residual


class Guidance(ConfigSection):
    """Weights of cumulative guidance. The defaults are no guidance: one pass, with every condition.

    The published code uses `pose` and `full`. The paper's Eq. 6 uses `pose`, `appearance` and `garment`.
    """

    pose: float = 1
    full: float = 1
    appearance: float = 0
    garment: float = 0


class DiffusionConfig(ConfigSection):
    """The noise schedule and the sampling parameters."""

    prediction: Literal["sample", "epsilon"]
    betas: Literal["squaredcos_cap_v2", "scaled_linear"]
    spacing: Literal["trailing", "leading"]
    steps: int = Field(ge=1, le=MAX_STEPS)
    guidance: Guidance = Guidance()


class ModelConfig(ConfigSection):
    """A complete model, as stored in `config.json`."""

    output: Literal["light", "picture"] = "light"  # a light map for the draft, or the image itself
    height: PositiveInt
    width: PositiveInt
    photo_aspect: PositiveFloat | None = None  # width over height of the crop window, if not `width / height`
    channels: PositiveInt  # of the diffused tensor: the output, or its latents
    draft_channels: NonNegativeInt  # 0 for a model without a draft input
    patch: PositiveInt  # pixels, or latents, per cell of the UNet's finest grid
    vae: VAEConfig | None = None
    unet: UNetConfig
    swin: SwinConfig
    garment: GarmentConfig
    appearance: AppearanceConfig
    pose: PoseConfig
    diffusion: DiffusionConfig

    @property
    def aspect_ratio(self) -> float:
        """Width over height of the model's crop window."""
        return self.photo_aspect or self.width / self.height

    @property
    def cell_size_pixels(self) -> int:
        """The side of one cell of the UNet's finest grid, in output pixels."""
        return self.patch << (len(self.vae.widths) - 1 if self.vae else 0)

    @property
    def grid_shape(self) -> tuple[int, int]:
        """Rows and columns of the UNet's finest level."""
        return self.height // self.cell_size_pixels, self.width // self.cell_size_pixels

    @property
    def swin_stages(self) -> list[int]:
        """The Swin stages in use: one per attention level for the query biases, and the last for the tokens."""
        return sorted({*self.unet.attention_levels, len(self.swin.channels) - 1})

    @model_validator(mode="after")
    def _check_dimensions(self) -> Self:
        size_multiple = self.cell_size_pixels * 2 ** (len(self.unet.widths) - 1)
        if self.height % size_multiple or self.width % size_multiple:
            raise ValueError(f"height and width must be multiples of {size_multiple}")
        if len(self.appearance.widths) != len(self.unet.attention_levels):
            raise ValueError("appearance.widths needs one width for each of unet.attention_levels")
        if any(width % self.appearance.head_width for width in self.appearance.widths):
            raise ValueError("each of appearance.widths must be a multiple of appearance.head_width")
        if max(self.unet.attention_levels) >= len(self.swin.channels):
            raise ValueError(f"unet.attention_levels must be below {len(self.swin.channels)}, Swin's number of stages")
        if self.pose.levels > len(self.unet.widths):
            raise ValueError("pose.levels must not exceed the number of unet.widths")
        if self.swin.picture_size % SWIN_OUTPUT_STRIDE_PIXELS:
            raise ValueError(f"swin.picture_size must be a multiple of {SWIN_OUTPUT_STRIDE_PIXELS}")
        return self

    @model_validator(mode="after")
    def _check_output(self) -> Self:
        if self.output == "light" and (self.vae or self.swin.trained or self.appearance.grey_mask):
            raise ValueError("vae, swin.trained and appearance.grey_mask need output: picture")
        if self.output == "picture" and not self.vae and self.channels != 3:
            raise ValueError("channels must be 3 for output: picture without a vae")
        return self
