"""Selection of the device and the batch size, and handling of out-of-memory errors."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch

from odpg_video.errors import SetupError
from odpg_video.utils.concurrency import map_prefetched
from odpg_video.utils.cuda_devices import require_cuda_device, select_cuda_device
from odpg_video.utils.memory import is_out_of_memory
from odpg_video.utils.progress import NotifyCallback, ignore_message

# A CPU gains little from batching, and its threads split a batch unevenly, so that a frame's result would depend on
# its index in the batch.
_CPU_BATCH_SIZE = 1
_MAX_GPU_BATCH_SIZE = 8
_USABLE_MEMORY_FRACTION = 0.5  # of free GPU memory; the rest is for the VAE, kernel workspaces and other programs


def select_device(name: str | None, notify: NotifyCallback = ignore_message) -> torch.device:
    """Return the device `name` or, if it is None, the first usable of CUDA, MPS and the CPU.

    `notify` reports a fallback from GPUs that PyTorch has no kernels for.
    """
    if name is None:
        return select_cuda_device(notify) or torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    if name == "cpu":
        return torch.device(name)
    available_names = []
    if torch.cuda.is_available():
        available_names = ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    available_names += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if name not in available_names:
        raise SetupError(f"device {name!r} is not available; choose from {', '.join(available_names)}")
    device = torch.device(name)
    return require_cuda_device(device.index) if device.type == "cuda" else device


def choose_batch_size(device: torch.device, frame_bytes: int = 1) -> int:
    """Return the batch size for `device`, given that each frame needs `frame_bytes` of its memory.

    It is a power of two, so that small changes in free memory seldom change it, and with it the output's rounding.
    """
    batch_size = _CPU_BATCH_SIZE if device.type == "cpu" else _MAX_GPU_BATCH_SIZE
    if device.type == "cuda":
        usable_bytes = _USABLE_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]
        while batch_size > 1 and batch_size * frame_bytes > usable_bytes:
            batch_size //= 2
    return batch_size


def map_single_threaded[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], worker_count: int
) -> Iterator[Result]:
    """Yield the results of `map_prefetched`, with each worker limited to one PyTorch thread."""
    original_thread_count = torch.get_num_threads()

    def call_single_threaded(item: Item) -> Result:
        if torch.get_num_threads() > 1:
            torch.set_num_threads(1)
        return function(item)

    try:
        yield from map_prefetched(call_single_threaded, items, worker_count)
    finally:
        # The count is thread-local, but a new thread inherits the value that was set last by any thread.
        torch.set_num_threads(original_thread_count)


@contextmanager
def translate_oom_errors(device: torch.device, model_name: str, remedy: str) -> Iterator[None]:
    """Re-raise an out-of-memory error as a `SetupError` that names `model_name` and suggests `remedy`."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise SetupError(
            f"{model_name}: too little memory on the {device.type} device; close other programs, or {remedy}"
            + ("" if device.type == "cpu" else ", or try --device cpu")
        ) from error
