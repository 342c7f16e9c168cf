"""Selection of a CUDA GPU that the installed PyTorch has kernels for, which `cuda.is_available` does not check."""

import re
import warnings

import torch

from odpg_video.errors import SetupError
from odpg_video.utils.progress import NotifyCallback

_ARCHITECTURE_PATTERN = re.compile(r"(sm|compute)_(\d+)(\d)([af]?)")  # code type, major, minor and suffix
_REMEDY = "install a PyTorch build for that GPU (pytorch.org/get-started), or hide it with CUDA_VISIBLE_DEVICES"


def select_cuda_device(notify: NotifyCallback) -> torch.device | None:
    """Return the current GPU, or else the first supported one, or None. `notify` reports if none is supported."""
    if indices := list_supported_gpus():
        current_index = torch.cuda.current_device()
        return torch.device("cuda", current_index if current_index in indices else indices[0])
    if torch.cuda.is_available():
        notify(f"running on the CPU: {_describe_unsupported_gpu(0)}")
    return None


def require_cuda_device(index: int | None) -> torch.device:
    """Return GPU `index`, which must exist, or any supported GPU for None. Raises `SetupError` if unsupported."""
    if index is None and (device := select_cuda_device(lambda _: None)):
        return device
    if index is not None and index in list_supported_gpus():
        return torch.device("cuda", index)
    raise SetupError(f"CUDA cannot be used: {_describe_unsupported_gpu(index or 0)}")


def list_supported_gpus() -> list[int]:
    """Return the indices of the visible GPUs that PyTorch has kernels for."""
    if not torch.cuda.is_available():
        return []
    indices = list(range(torch.cuda.device_count()))
    architectures = list(filter(None, map(_ARCHITECTURE_PATTERN.fullmatch, torch.cuda.get_arch_list())))
    if not architectures:  # ROCm lists AMD's targets, which compute capabilities do not describe.
        return indices
    # The first query initializes CUDA, which prints a multiline warning for each unsupported GPU.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        capabilities = [torch.cuda.get_device_capability(index) for index in indices]
    return [index for index in indices if any(_is_compatible(code, capabilities[index]) for code in architectures)]


def _is_compatible(architecture: re.Match[str], capability: tuple[int, int]) -> bool:
    """Return whether code for `architecture` runs on a GPU of the (major, minor) compute `capability`."""
    code_type, major, minor, suffix = architecture.groups()
    code_capability = int(major), int(minor)
    if suffix == "a":  # Architecture-specific code has no forward compatibility.
        return capability == code_capability
    # The driver compiles PTX for any later GPU. Binary and family-specific code need the same major version.
    is_portable_ptx = code_type == "compute" and not suffix
    return capability >= code_capability and (is_portable_ptx or capability[0] == code_capability[0])


def _describe_unsupported_gpu(index: int) -> str:
    major, minor = torch.cuda.get_device_capability(index)
    return (
        f"PyTorch {torch.__version__} has no kernels for cuda:{index}, "
        f"{torch.cuda.get_device_name(index)} (sm_{major}{minor}); {_REMEDY}"
    )
