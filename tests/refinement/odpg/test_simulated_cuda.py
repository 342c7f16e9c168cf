"""The GPU code path, simulated on a CPU. `test_cuda.py` runs it on a real GPU."""

import threading
from contextlib import nullcontext
from functools import partial
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from odpg_video.errors import SetupError
from odpg_video.model.config import Guidance
from odpg_video.model.sampling import GuidedDDIMSampler, sample_initial_noise
from odpg_video.refinement.batching import collate_batch, refine_in_batches
from odpg_video.refinement.crop_window import CropWindow
from odpg_video.refinement.devices import choose_batch_size
from odpg_video.refinement.odpg.cuda_graph import CudaGraphRunner
from odpg_video.refinement.odpg.image_output import prepare_reference_input
from odpg_video.refinement.odpg.loading import load_odpg_refiner
from odpg_video.refinement.odpg.refiners import REFINER_CLASSES
from odpg_video.utils.concurrency import map_prefetched
from tests.support.synthetic_buffers import make_synthetic_frame
from tests.support.tiny_model import TINY_MODEL_SETTINGS, TINY_PAPER_MODEL_SETTINGS, build_randomized_model

REFERENCE_IMAGE = make_synthetic_frame()[0].color
POSED_DRAFTS = [make_synthetic_frame(38 + 2 * index) for index in range(11)]
CPU = torch.device("cpu")


def build_guided_refiner(model_settings=TINY_MODEL_SETTINGS, batch_size=1):
    model = build_randomized_model(model_settings)
    diffusion_config = model.config.diffusion.model_copy(update={"guidance": Guidance(pose=2, full=2)})
    return REFINER_CLASSES[model.config.output](model, diffusion_config, seed=0, batch_size=batch_size)


def refine_colors(refiner, posed_drafts=POSED_DRAFTS):
    """Return the refined colors as an (N, H, W, 3) int array."""
    frames = refiner.refine_frames(REFERENCE_IMAGE, REFERENCE_IMAGE, posed_drafts)
    return np.array([frame.color for frame in frames], int)


def limit_batch_sizes(refiner, max_batch_sizes):
    """Make attempt n run out of memory above `max_batch_sizes[n]`, whose last value applies to all later attempts.

    Return a list to which each attempted batch size is appended.
    """
    attempted_sizes = []

    def check_batch_size(_, inputs):
        attempted_sizes.append(len(inputs[0]))
        if attempted_sizes[-1] > max_batch_sizes[min(len(attempted_sizes), len(max_batch_sizes)) - 1]:
            raise torch.OutOfMemoryError("CUDA out of memory")

    refiner.model.pose_encoder.register_forward_pre_hook(check_batch_size)
    return attempted_sizes


@pytest.mark.parametrize(
    ("batch_size", "max_batch_sizes", "expected_sizes"),
    [(8, [3], [8, 4, 2, 2, 2, 2, 2, 2]), (4, [4, 4, 1], [4, 4, 4, 2, 1, 1, 1]), (8, [8, 4], [8, 8, 4])],
)
def test_out_of_memory_halves_batch_size_without_losing_frames(batch_size, max_batch_sizes, expected_sizes):
    refiner = build_guided_refiner(batch_size=batch_size)
    attempted_sizes = limit_batch_sizes(refiner, max_batch_sizes)
    assert np.abs(refine_colors(refiner) - refine_colors(build_guided_refiner())).max() <= 1
    assert attempted_sizes == expected_sizes


def test_out_of_memory_at_batch_size_one_raises_setup_error():
    refiner = build_guided_refiner(batch_size=2)
    limit_batch_sizes(refiner, [0])
    with pytest.raises(SetupError, match="^the model: too little memory on the cpu device; close other programs"):
        refine_colors(refiner)


def test_refine_in_batches_does_not_retry_other_errors():
    run_batch = Mock(side_effect=RuntimeError("shapes differ"))
    with pytest.raises(RuntimeError, match="shapes differ"):
        list(refine_in_batches(POSED_DRAFTS, 4, 1, Mock(), run_batch, Mock()))
    assert run_batch.call_count == 1


@pytest.mark.parametrize(("free_bytes", "expected_size"), [(80e9, 8), (5e9, 4), (2e9, 2), (0, 1)])
def test_choose_batch_size_fits_free_memory(free_bytes, expected_size, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free_bytes, 80e9))
    assert choose_batch_size(torch.device("cuda"), frame_bytes=400_000_000) == expected_size


def test_refine_in_batches_preserves_order_with_worker_threads():
    threads = set()

    def prepare_input(draft, pose, crop):
        threads.add(threading.current_thread())
        return draft.color

    def invert_color(draft, pose, crop, color):
        return 255 - color

    map_function = partial(map_prefetched, worker_count=2)
    frames = refine_in_batches(POSED_DRAFTS, 4, 1, prepare_input, list, invert_color, map_function)
    assert np.array_equal([frame.color for frame in frames], [255 - draft.color for draft, _ in POSED_DRAFTS])
    assert threading.current_thread() not in threads


@pytest.mark.parametrize(
    ("build_refiner", "tolerance_levels"),
    [(lambda: load_odpg_refiner(device="cpu"), 2), (lambda: build_guided_refiner(TINY_PAPER_MODEL_SETTINGS), 4)],
)
def test_float16_output_matches_float32(build_refiner, tolerance_levels):
    refiner = build_refiner()
    float32_colors = refine_colors(refiner, POSED_DRAFTS[:1])
    refiner.model.half()
    assert np.abs(refine_colors(refiner, POSED_DRAFTS[:1]) - float32_colors).max() <= tolerance_levels
    assert refiner.model.dtype == torch.float16


def test_float16_overflow_falls_back_to_float32():
    refiner = build_guided_refiner(batch_size=2)  # batched on one thread, as on a GPU
    refiner.model.unet.conv_in.weight *= 2e5
    refiner.model.half()
    assert np.abs(refine_colors(refiner, POSED_DRAFTS[:3]) - refine_colors(refiner, POSED_DRAFTS[:3])).max() <= 1
    assert refiner.model.dtype == torch.float32


class FakeCudaGraph(TorchDispatchMode):
    """Records tensor operations, and replays them on the same memory without the Python code between them."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        self.operations.append((operation, args, kwargs or {}, result))
        return result

    def replay(self):
        for operation, args, kwargs, recorded_result in self.operations:
            new_result = operation(*args, **kwargs)
            for recorded_leaf, new_leaf in zip(tree_leaves(recorded_result), tree_leaves(new_result), strict=True):
                if torch.is_tensor(recorded_leaf) and recorded_leaf.data_ptr() != new_leaf.data_ptr():
                    recorded_leaf.copy_(new_leaf)


@pytest.fixture
def fake_cuda(monkeypatch):
    """Replace the graph and stream API of `torch.cuda` with fakes that run on a CPU."""
    monkeypatch.setattr(torch.cuda, "CUDAGraph", FakeCudaGraph)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, stream, capture_error_mode: graph)
    for name in ("Stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    for name in ("device", "stream"):
        monkeypatch.setattr(torch.cuda, name, nullcontext)


def build_sampler_and_batches(model_settings, batch_sizes, device=CPU):
    """Return a sampler on `device`, and one batch of distinct frames for each of `batch_sizes`."""
    refiner = build_guided_refiner(model_settings)
    model = refiner.model.to(device)
    conditionings = (refiner.prepare_input(draft, pose, CropWindow(0, 0, 96, 128)) for draft, pose in POSED_DRAFTS)
    reference_input = collate_batch([prepare_reference_input(REFERENCE_IMAGE, model.config)], device)
    reference = model.encode_references(reference_input, reference_input)
    noise = sample_initial_noise(model.config, 0).to(device)
    sampler = GuidedDDIMSampler(model, reference, noise, refiner.diffusion_config, should_batch_branches=True)
    return sampler, [collate_batch([next(conditionings) for _ in range(size)], device) for size in batch_sizes]


@pytest.mark.parametrize("model_settings", [TINY_MODEL_SETTINGS, TINY_PAPER_MODEL_SETTINGS])
def test_cuda_graph_replay_uses_current_inputs(model_settings, fake_cuda):
    sampler, batches = build_sampler_and_batches(model_settings, [2, 2, 2, 2, 1, 1, 1])
    sampler_spy = Mock(wraps=sampler)
    runner = CudaGraphRunner(sampler_spy, CPU)
    for batch in batches:
        torch.testing.assert_close(runner(batch), sampler(batch))
    assert sampler_spy.call_count == 4  # one warm-up and one capture for each batch size


def test_cuda_graph_does_not_retry_failed_capture(fake_cuda, monkeypatch):
    failing_capture = Mock(side_effect=torch.OutOfMemoryError)
    monkeypatch.setattr(torch.cuda, "graph", failing_capture)
    sampler, batches = build_sampler_and_batches(TINY_MODEL_SETTINGS, [1, 1, 1])
    runner = CudaGraphRunner(sampler, CPU)
    for batch in batches:
        assert runner(batch).equal(sampler(batch))
    assert failing_capture.call_count == 1


@pytest.mark.parametrize("model_settings", [TINY_MODEL_SETTINGS, TINY_PAPER_MODEL_SETTINGS])
def test_sampler_makes_no_host_device_transfers(model_settings):
    """A transfer would break CUDA graph capture. The meta device stores no values, so reading one raises an error."""
    sampler, (batch,) = build_sampler_and_batches(model_settings, [2], torch.device("meta"))
    with FakeCudaGraph() as graph:
        sampler(batch)
    device_operations = [
        (operation, args)
        for operation, args, _, result in graph.operations
        if any(torch.is_tensor(leaf) and leaf.is_meta for leaf in tree_leaves(result))
    ]
    assert device_operations
    for operation, args in device_operations:
        cpu_args = [leaf for leaf in tree_leaves(args) if torch.is_tensor(leaf) and not leaf.is_meta]
        assert not cpu_args or (operation.__name__.startswith(("mul", "div")) and cpu_args[0].ndim == 0), operation
