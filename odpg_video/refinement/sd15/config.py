"""The sd15 config: component locations and sampling parameters. configs/sd15.yaml documents each value."""

import re
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from odpg_video.errors import InputError
from odpg_video.utils.yaml_config import CaseInsensitive, read_settings, resolve_relative_path

SD15_MODEL_NAME = "sd15"
SD15_CONFIG_FILE = "sd15.yaml"
MAX_STEPS = 200
STABLE_DIFFUSION_REPOSITORY = "stable-diffusion-v1-5/stable-diffusion-v1-5"
COMPONENT_NAMES = ("base", "vae", "controlnet", "ip_adapter", "image_encoder", "safety_checker", "lora")
_HUB_PATH_PATTERN = re.compile(r"(\w[\w.-]*/\w[\w.-]*)((?:/\w[^/\\]*)*)/?")

ScaleFactor = Annotated[float, Field(ge=0, le=30)]
ComponentLocation = Annotated[
    str | Path, BeforeValidator(lambda value: value.replace("\\", "/") if isinstance(value, str) else value)
]


class HubLocation(NamedTuple):
    """A file or directory on the Hugging Face Hub."""

    repository: str
    path: str  # relative to the repository; empty for its root


class SD15Config(BaseModel):
    """Components and sampling parameters. A component is a local `Path`, or a string `owner/name[/path]` on the Hub."""

    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)

    base: ComponentLocation = STABLE_DIFFUSION_REPOSITORY
    vae: ComponentLocation | None = None
    controlnet: ComponentLocation = "lllyasviel/control_v11p_sd15_openpose"
    ip_adapter: ComponentLocation = "h94/IP-Adapter/models/ip-adapter-plus_sd15.safetensors"
    image_encoder: ComponentLocation = "h94/IP-Adapter/models/image_encoder"
    # Independent of `base`, because community checkpoints often omit the safety checker.
    safety_checker: ComponentLocation = STABLE_DIFFUSION_REPOSITORY
    lora: ComponentLocation | None = None
    lora_scale: ScaleFactor = 1.0
    # `scheduler`, `steps` and `pose_scale` are those of diffusers' pipeline and its example.
    scheduler: Annotated[Literal["unipc", "dpm", "ddim", "euler", "lcm"], CaseInsensitive] = "unipc"
    steps: int = Field(default=20, ge=1, le=MAX_STEPS)
    pose_scale: ScaleFactor = 0.8
    strength: float = Field(default=0.35, ge=0, le=1)
    # The next four are IP-Adapter's defaults for an image-only prompt.
    garment_scale: ScaleFactor = 1.0
    guidance_scale: ScaleFactor = 7.5
    prompt: str = "best quality, high quality"
    negative_prompt: str = "monochrome, lowres, bad anatomy, worst quality, low quality"

    @property
    def effective_step_count(self) -> int:
        """The number of steps that run: at least 1 if `strength` is positive, because the pipeline fails on 0."""
        return max(int(self.steps * self.strength), 1) if self.strength else 0

    @property
    def is_guided(self) -> bool:
        return self.guidance_scale > 1

    @property
    def local_paths(self) -> list[Path]:
        return [location for name in COMPONENT_NAMES if isinstance(location := getattr(self, name), Path)]


def load_sd15_config(model: str | Path | None) -> SD15Config | None:
    """Return the config that the `--model` value selects, or None if it selects an ODPG model.

    A directory named sd15 takes precedence over the built-in name.
    """
    if model is None:
        return None
    path = resolve_relative_path(Path(), model)
    if path.is_dir():
        return _read_config_file(path / SD15_CONFIG_FILE) if (path / SD15_CONFIG_FILE).exists() else None
    if path.suffix.lower() in (".yaml", ".yml"):
        return _read_config_file(path)
    return SD15Config() if str(model).lower() == SD15_MODEL_NAME else None


def parse_hub_location(location: str) -> HubLocation:
    """Split a validated `owner/name[/path]` into the repository and the path."""
    match = _HUB_PATH_PATTERN.fullmatch(location)
    assert match
    return HubLocation(match[1], match[2].removeprefix("/"))


def _read_config_file(config_path: Path) -> SD15Config:
    """Read a YAML config. A component that exists relative to it becomes a `Path`; any other must be a Hub name."""
    config = read_settings(config_path, SD15Config)
    local_paths = {}
    for name in config.model_fields_set.intersection(COMPONENT_NAMES):
        location = getattr(config, name)
        if (path := resolve_relative_path(config_path, location)).exists():
            local_paths[name] = path
        elif (
            not _HUB_PATH_PATTERN.fullmatch(location)
            or resolve_relative_path(config_path, location.partition("/")[0]).exists()
        ):
            raise InputError(
                f"{config_path}: {name} is {location!r}: no such file or directory; "
                "give an existing path, or a hub name as owner/name"
            )
    return config.model_copy(update=local_paths)
