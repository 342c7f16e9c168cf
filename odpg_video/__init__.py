"""A video of a person, in a garment, doing a dance. Names load on first use, so that importing this is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from odpg_video.errors import CatalogueError, InputError, OdpgError, OutputError, SetupError

if TYPE_CHECKING:
    from odpg_video.lookbook.builder import Lookbook, make_lookbook
    from odpg_video.media.frame import Frame
    from odpg_video.settings import Settings
    from odpg_video.training.trainer import train
    from odpg_video.tryon.pipeline import Film, film, poses, render

__all__ = [
    "CatalogueError",
    "Film",
    "Frame",
    "InputError",
    "Lookbook",
    "OdpgError",
    "OutputError",
    "Settings",
    "SetupError",
    "film",
    "make_lookbook",
    "poses",
    "render",
    "train",
]
_HOMES = {
    "Film": "tryon.pipeline",
    "Frame": "media.frame",
    "Lookbook": "lookbook.builder",
    "Settings": "settings",
    "film": "tryon.pipeline",
    "make_lookbook": "lookbook.builder",
    "poses": "tryon.pipeline",
    "render": "tryon.pipeline",
    "train": "training.trainer",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
