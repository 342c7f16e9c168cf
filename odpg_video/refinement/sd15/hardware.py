"""The dtype and batch size of sd15, and estimates of its run time and memory that are made before loading it."""

import time
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path

import psutil
import torch

from odpg_video.errors import SetupError
from odpg_video.refinement import devices

# Floating-point operations at 512 × 512, counted by PyTorch on Stable Diffusion 1.5's architecture.
UNET_PASS_FLOPS = 1.09e12  # including the ControlNet
VAE_FLOPS = 3.63e12  # encoding and decoding
BATCHING_THRESHOLD_BYTES = 11e9  # of total GPU memory
GPU_BATCH_SIZE = 4
_BENCHMARK_MATRIX_SIZE = 1024
_BENCHMARK_REPEAT_COUNT = 3
_ASSUMED_FRAME_RATE = 25


def choose_dtype(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "cpu" else torch.float16


def choose_sd15_batch_size(device: torch.device) -> int:
    can_batch = (
        device.type == "cuda" and torch.cuda.get_device_properties(device).total_memory > BATCHING_THRESHOLD_BYTES
    )
    return GPU_BATCH_SIZE if can_batch else 1


def build_cpu_runtime_warning(unet_pass_count: int) -> str:
    """Return a warning with the CPU time for a frame of `unet_pass_count` passes, from a timed matrix product."""
    matrix = torch.ones(_BENCHMARK_MATRIX_SIZE, _BENCHMARK_MATRIX_SIZE)
    durations = []
    for _ in range(_BENCHMARK_REPEAT_COUNT):
        start_time = time.perf_counter()
        matrix @ matrix
        durations.append(time.perf_counter() - start_time)
    frame_flops = unet_pass_count * UNET_PASS_FLOPS + VAE_FLOPS
    benchmark_flops = 2 * _BENCHMARK_MATRIX_SIZE**3
    frame_seconds = frame_flops / benchmark_flops * min(durations)
    minutes_per_video_second = frame_seconds * _ASSUMED_FRAME_RATE / 60
    return (
        f"sd15 on this CPU needs roughly {frame_seconds:.0f} s a frame, or {minutes_per_video_second:.0f} minutes "
        "for each second of video; use a GPU, or --stride, --end and --quality fast"
    )


def check_available_memory(weight_paths: Iterable[Path]) -> None:
    """Raise `SetupError` if the weights exceed free RAM and swap, where the OS would kill the process silently.

    This is for CPU inference, which loads float16 weights as float32 and so doubles their size.
    """
    required_bytes = sum(path.stat().st_size * (2 if ".fp16." in path.name else 1) for path in weight_paths)
    free_bytes = psutil.virtual_memory().available + psutil.swap_memory().free
    if required_bytes > free_bytes:
        raise SetupError(
            f"sd15: its weights need {required_bytes / 1e9:.0f} GB of memory and {free_bytes / 1e9:.0f} GB are free; "
            "close other programs, use a GPU, or leave out --model"
        )


def translate_sd15_oom_errors(device: torch.device) -> AbstractContextManager[None]:
    return devices.translate_oom_errors(device, "sd15", "leave out --model")
