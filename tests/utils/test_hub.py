"""Downloads, and the absence of other requests, from a fake Hub on the loopback interface."""

import os
import shutil
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.util import find_spec
from threading import Thread

import pytest

from odpg_video.refinement.odpg.loading import BUNDLED_MODEL_DIRECTORY
from odpg_video.refinement.odpg.serialization import WEIGHTS_FILE
from odpg_video.utils.hub import PINNED_REVISIONS, SWIN_TINY, fetch_weights

SCRIPT = """
from odpg_video import cli
from odpg_video.utils import hub
cli.cli = lambda **_: exec({code!r}, globals())
cli.main()
"""
FETCH_ENCODERS = "hub.fetch_encoders(cli.print_message)"
MAIN_REVISION = "a" * 40
WEIGHTS = bytes(2_000_000)


class FakeHubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append(self.path)
        self.server.user_agents.add(self.headers["User-Agent"])
        self.send_response(self.server.status)
        revision = next((revision for revision in PINNED_REVISIONS.values() if revision in self.path), MAIN_REVISION)
        for header in {"X-Repo-Commit": revision, "ETag": '"b"', "Content-Length": len(WEIGHTS)}.items():
            self.send_header(*header)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(WEIGHTS)


@pytest.fixture
def hub():
    with HTTPServer(("127.0.0.1", 0), FakeHubHandler) as server:
        server.requests, server.user_agents, server.status = [], set(), 200
        Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def run_fetch(hub, home, code=FETCH_ENCODERS):
    """Run `code` as a command, with the cache `home`. Return its exit status and its lines on stderr."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_HOME": str(home), "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "no_proxy": "*"}
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT.format(code=code)], env=environment, capture_output=True, text=True
    )
    return result.returncode, result.stderr.splitlines()


def create_read_directory_tree(home, repository):
    """Return the empty directory of `repository`'s main branch in the cache `home`."""
    repository_directory = home / "hub" / f"models--{repository.replace('/', '--')}"
    (repository_directory / "refs").mkdir(parents=True)
    (repository_directory / "refs/main").write_text(MAIN_REVISION)
    (read_directory_tree := repository_directory / "snapshots" / MAIN_REVISION).mkdir(parents=True)
    return read_directory_tree


def test_download_requests_only_pinned_revisions_without_telemetry(hub, tmp_path):
    assert run_fetch(hub, tmp_path)[0] == 0
    assert set(hub.requests) == {
        f"/{name}/resolve/{revision}/{WEIGHTS_FILE}" for name, revision in PINNED_REVISIONS.items()
    }
    assert not any(field in user_agent for user_agent in hub.user_agents for field in ("torch/", "agent/"))


def test_cached_copy_of_another_revision_is_used(hub, tmp_path):
    for repository in PINNED_REVISIONS:
        (create_read_directory_tree(tmp_path, repository) / WEIGHTS_FILE).touch()
    assert run_fetch(hub, tmp_path) == (0, []) and not hub.requests


def test_nested_files_resolve_to_snapshot_root_and_are_cached(hub, tmp_path):
    code = """
from odpg_video.refinement.odpg.serialization import resolve_model_directory
filenames = ["unet/config.json", "vae/config.json"]
for _ in range(2):
    directory = resolve_model_directory("owner/name", filenames, cli.print_message)
    assert all((directory / filename).is_file() for filename in filenames)
"""
    status, (line,) = run_fetch(hub, tmp_path, code)
    assert status == 0 and "downloading owner/name (4 MB)" in line
    assert set(hub.requests) == {f"/owner/name/resolve/main/{name}/config.json" for name in ("unet", "vae")}


@pytest.mark.skipif(not find_spec("controlnet_aux"), reason="needs the extra `openpose`")
def test_cached_openpose_weights_cause_no_request(hub, tmp_path):
    (create_read_directory_tree(tmp_path, "lllyasviel/Annotators") / "body_pose_model.pth").touch()
    code = """
from odpg_video.motion.tracking.openpose import OpenPoseTracker
OpenPoseTracker("clip", (64, 64), None)
"""
    _, lines = run_fetch(hub, tmp_path, code)
    assert "weights cannot be read" in lines[-1] and not hub.requests  # The cached file is empty.


@pytest.mark.skipif(not (find_spec("transformers") and find_spec("peft")), reason="needs the extra `sd15`")
def test_cached_models_cause_no_request_from_any_library(hub, tmp_path):
    """Covers timm (the encoder), diffusers (training and sd15) and transformers (sd15)."""
    from tests.support.tiny_configs import write_image_training_config, write_stable_diffusion_weights
    from tests.support.tiny_sd15 import save_tiny_components

    model_directory = create_read_directory_tree(tmp_path, "owner/model")
    shutil.copytree(BUNDLED_MODEL_DIRECTORY, model_directory, dirs_exist_ok=True)
    shutil.copy(
        fetch_weights(f"timm/{SWIN_TINY}"), create_read_directory_tree(tmp_path, f"timm/{SWIN_TINY}") / WEIGHTS_FILE
    )
    write_stable_diffusion_weights(create_read_directory_tree(tmp_path, "owner/diffusion"))
    config_path = write_image_training_config(tmp_path, pretrained={"stable_diffusion": "owner/diffusion"})
    (sd15_directory := tmp_path / "sd15").mkdir()
    save_tiny_components(sd15_directory)
    code = f"""
from odpg_video import Settings
from odpg_video.backbones import load_backbone
from odpg_video.refinement.factory import load_refiner
from odpg_video.training.trainer import train
load_backbone()
for model in ("owner/model", {str(sd15_directory)!r}):
    load_refiner(Settings(model=model, device="cpu"))
train({str(config_path)!r}, {str(tmp_path / "run")!r}, steps=1)
"""
    status, lines = run_fetch(hub, tmp_path, code)
    assert status == 0, lines
    assert not hub.requests


def test_download_is_announced_and_cached_run_makes_no_request(hub, tmp_path):
    status, lines = run_fetch(hub, tmp_path)
    assert status == 0 and len(lines) == 2 and all("(2 MB)" in line and str(tmp_path) in line for line in lines)
    hub.requests.clear()
    assert run_fetch(hub, tmp_path) == (0, []) and not hub.requests


def test_unavailable_hub_prints_one_line_without_retries(hub, tmp_path):
    hub.status = 503
    status, (line,) = run_fetch(hub, tmp_path)
    assert status == 1 and "timm/swin" in line and "connect to the internet" in line
    assert len([path for path in hub.requests if path.endswith(".safetensors")]) == 1
