"""The commands of the GPU server, with only the packages that docs/training.md installs there."""

import json
import re
import subprocess
import sys
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.command_runner import ROOT
from tests.support.tiny_configs import write_image_training_config, write_stable_diffusion_weights, write_swin_weights
from tests.training.datasets.test_layouts import write_sample_item
from tests.training.test_trainer import config_path  # noqa: F401

SCRIPT = """
import json, sys
from importlib import metadata
blocked_modules, commands = json.load(sys.stdin)
sys.modules.update({name: None for name in blocked_modules if name not in sys.modules})
# torchmetrics detects its optional dependencies from their metadata.
find_distribution = metadata.distribution
metadata.distribution = lambda name: find_distribution("not-installed" if name in blocked_modules else name)
from odpg_video.cli import cli
for command in commands:
    cli(command, standalone_mode=False)
"""


def read_documented_packages():
    section = (ROOT / "docs/training.md").read_text("utf-8").partition("## On a GPU server")[2]
    return re.search(r"^pip install (\w.*)", section.replace("\\\n", ""), re.MULTILINE)[1].split()


def list_blocked_modules():
    """Return the top-level modules of the installed packages that the documented ones do not depend on."""
    allowed_packages = {"odpg-video"}
    pending_packages = read_documented_packages()
    while pending_packages:
        if (package := canonicalize_name(pending_packages.pop())) not in allowed_packages:
            allowed_packages.add(package)
            requirements = map(Requirement, metadata.requires(package) or [])
            pending_packages += [item.name for item in requirements if not item.marker or item.marker.evaluate()]
    return [
        module
        for module, packages in metadata.packages_distributions().items()
        if allowed_packages.isdisjoint(map(canonicalize_name, packages))
    ]


def test_documented_packages_suffice_to_train_and_evaluate(config_path, tmp_path):  # noqa: F811
    blocked_modules = list_blocked_modules()
    assert "av" in blocked_modules
    for split in ("train", "test"):
        write_sample_item(tmp_path / "photos" / split / "item", ["a.jpg", "b.jpg"], "garment.jpg")
    pretrained_weights = {
        "stable_diffusion": write_stable_diffusion_weights(tmp_path / "sd"),
        "swin": write_swin_weights(tmp_path / "swin.safetensors"),
    }
    paper_config_path = write_image_training_config(tmp_path, layout="own", pretrained=pretrained_weights)
    commands = [
        f"train {config_path.name} --steps 1 -o compact",
        f"train {paper_config_path.name} --data photos --steps 1 -o paper",
        "evaluate paper --layout own --data photos --metric ssim",
    ]
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        input=json.dumps([blocked_modules, [command.split() for command in commands]]),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert "compact: step 1 of 1" in result.stdout and "paper: step 1 of 1" in result.stdout
    assert (tmp_path / "evaluations/paper/metrics.json").is_file()
