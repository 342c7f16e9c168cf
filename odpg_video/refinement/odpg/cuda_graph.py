"""CUDA graph capture of a sampler: one launch per batch, because a small model is limited by launch overhead."""

from collections.abc import Callable
from contextlib import suppress

import torch
from torch import Tensor

from odpg_video.model.conditions import FrameConditioning


class CudaGraphRunner:
    """Runs the first batch eagerly, captures a graph on the second, and replays it until the batch size changes.

    The warm-up that capture requires thus produces a result, and a single image is never captured. Each result is valid
    until the next call. This follows "CUDA Graphs" in PyTorch's notes on CUDA semantics.
    """

    def __init__(self, function: Callable[[FrameConditioning], Tensor], device: torch.device) -> None:
        self._function = function
        self._stream = torch.cuda.Stream(device)
        self._warmup_batch_size = 0
        self._is_capture_pending = True
        self._captured_graph: tuple[torch.cuda.CUDAGraph, FrameConditioning, Tensor] | None = None

    @torch.inference_mode()
    def __call__(self, batch: FrameConditioning) -> Tensor:
        with torch.cuda.device(self._stream.device):
            if len(batch.pose_map) != self._warmup_batch_size:
                return self._run_warmup(batch)
            if self._is_capture_pending:
                self._captured_graph = self._capture_graph(batch)
                self._is_capture_pending = False
            if self._captured_graph is None:
                return self._function(batch)
            graph, static_inputs, static_output = self._captured_graph
            for static_input, new_input in zip(static_inputs, batch, strict=True):
                if static_input is not None and new_input is not None:
                    static_input.copy_(new_input)
            graph.replay()
            return static_output

    def _run_warmup(self, batch: FrameConditioning) -> Tensor:
        """Discard the captured graph, and run `batch` eagerly on the capture stream."""
        self._captured_graph = None
        self._warmup_batch_size = len(batch.pose_map)
        self._is_capture_pending = True
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            output = self._function(batch)
        torch.cuda.current_stream().wait_stream(self._stream)
        return output

    def _capture_graph(self, batch: FrameConditioning) -> tuple[torch.cuda.CUDAGraph, FrameConditioning, Tensor] | None:
        """Return the graph with its static inputs and output, or None if capture fails, as when out of memory.

        An error in the function itself is raised by the eager call that follows.
        """
        with suppress(RuntimeError):
            graph = torch.cuda.CUDAGraph()
            static_inputs = FrameConditioning._make(None if tensor is None else tensor.clone() for tensor in batch)
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                static_output = self._function(static_inputs)
            return graph, static_inputs, static_output
        return None
