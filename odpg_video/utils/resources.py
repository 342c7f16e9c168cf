"""Location of the shipped weights and body template."""

from importlib.resources import files
from pathlib import Path

PACKAGE_DIRECTORY = Path(str(files("odpg_video")))
ASSET_DIRECTORY = PACKAGE_DIRECTORY / "assets"
