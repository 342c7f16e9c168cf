"""Device selection in every command, with mocked GPUs that PyTorch may have no kernels for."""

import pytest
import torch
from click.testing import CliRunner

from odpg_video import Settings, SetupError
from odpg_video.cli import cli
from odpg_video.refinement.devices import select_device
from odpg_video.refinement.factory import load_refiner
from odpg_video.refinement.odpg.serialization import save_model
from odpg_video.training import trainer
from odpg_video.utils.cuda_devices import list_supported_gpus
from tests.support.tiny_configs import write_image_training_config
from tests.support.tiny_model import TINY_PAPER_MODEL_SETTINGS, build_randomized_model

WHEEL_ARCHITECTURES = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120 compute_120"
PASCAL = (6, 1)
AMPERE = (8, 6)


def mock_gpus(monkeypatch, capabilities, architectures=WHEEL_ARCHITECTURES):
    functions = {
        "is_available": lambda: True,
        "current_device": lambda: 0,
        "device_count": lambda: len(capabilities),
        "get_arch_list": architectures.split,
        "get_device_capability": lambda index: capabilities[index],
        "get_device_name": lambda index: f"Card {index}",
    }
    for name, function in functions.items():
        monkeypatch.setattr(torch.cuda, name, function)
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: False)  # The optimizer would query the real driver.
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)


@pytest.mark.parametrize(
    ("architectures", "capability", "is_supported"),
    [
        (WHEEL_ARCHITECTURES, PASCAL, False),
        (WHEEL_ARCHITECTURES, (7, 0), False),
        (WHEEL_ARCHITECTURES, (7, 5), True),
        (WHEEL_ARCHITECTURES, (8, 9), True),
        (WHEEL_ARCHITECTURES, (10, 3), True),
        (WHEEL_ARCHITECTURES, (13, 0), True),
        ("sm_86 sm_90", (12, 0), False),
        ("sm_86 compute_86", (12, 0), True),
        ("sm_90a", (9, 0), True),
        ("sm_100a compute_100a", (10, 3), False),
        ("sm_100f", (10, 3), True),
        ("compute_100f", (12, 0), False),
        ("gfx90a gfx1100", (11, 0), True),
    ],
)
def test_gpu_support_follows_cuda_compatibility_rules(monkeypatch, architectures, capability, is_supported):
    mock_gpus(monkeypatch, [capability], architectures)
    assert list_supported_gpus() == ([0] if is_supported else [])


@pytest.mark.parametrize("name", [None, "cuda", "cuda:1"])
def test_unsupported_gpu_is_skipped_for_supported_one(monkeypatch, name):
    mock_gpus(monkeypatch, [PASCAL, AMPERE])
    assert select_device(name, pytest.fail) == torch.device("cuda:1")


@pytest.mark.parametrize(("name", "capabilities"), [("cuda", [PASCAL]), ("cuda:0", [PASCAL, AMPERE])])
def test_explicit_unsupported_gpu_raises_setup_error(monkeypatch, name, capabilities):
    mock_gpus(monkeypatch, capabilities)
    with pytest.raises(SetupError, match=r"no kernels for cuda:0, Card 0 \(sm_61\)"):
        select_device(name)


@pytest.mark.parametrize(("name", "expected_notice_count"), [(None, 1), ("cpu", 0)])
def test_refiner_falls_back_to_cpu_with_notice(monkeypatch, name, expected_notice_count):
    mock_gpus(monkeypatch, [PASCAL])
    notices = []
    assert load_refiner(Settings(device=name), notices.append).refiner.model.device.type == "cpu"
    assert len(notices) == expected_notice_count


def test_train_and_evaluate_fall_back_to_cpu_with_one_notice(monkeypatch, tmp_path):
    mock_gpus(monkeypatch, [PASCAL])
    monkeypatch.chdir(tmp_path)
    model = build_randomized_model(TINY_PAPER_MODEL_SETTINGS)
    (tmp_path / "model").mkdir()
    save_model(model.config, model.state_dict(), tmp_path / "model")
    for command in (
        f"train {write_image_training_config(tmp_path).name} --steps 1",
        "evaluate model --layout synthetic --count 1 --metric psnr",
    ):
        result = CliRunner().invoke(cli, command, catch_exceptions=False)
        assert result.exit_code == 0 and result.stderr.count("running on the CPU") == 1


def test_distributed_training_rejects_rank_with_unsupported_gpu(monkeypatch, tmp_path):
    mock_gpus(monkeypatch, [AMPERE, PASCAL])
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.raises(SetupError, match="no kernels for cuda:1.*CUDA_VISIBLE_DEVICES"):
        trainer.train(write_image_training_config(tmp_path), tmp_path / "run")
