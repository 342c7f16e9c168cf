"""Batched execution of a model over a stream of frames."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch

from odpg_video.motion.skeleton.pose import Pose
from odpg_video.refinement.crop_window import CropWindow, compute_body_crop
from odpg_video.render_buffers import RenderBuffers
from odpg_video.utils.memory import is_out_of_memory

MapFunction = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]  # `map`, or a multithreaded equivalent
FrameContext = tuple[RenderBuffers, Pose, CropWindow]


def refine_in_batches[Input, Output](
    posed_drafts: Iterable[tuple[RenderBuffers, Pose]],
    batch_size: int,
    aspect_ratio: float,
    prepare_input: Callable[[RenderBuffers, Pose, CropWindow], Input],
    run_batch: Callable[[list[Input]], Iterable[Output]],
    composite_output: Callable[[RenderBuffers, Pose, CropWindow, Output], np.ndarray],
    map_function: MapFunction = map,
) -> Iterator[RenderBuffers]:
    """Return a lazy iterator over the drafts, each with its `color` replaced by the result of `composite_output`.

    Each frame's crop window has `aspect_ratio` (width over height). `map_function` applies `prepare_input` and
    `composite_output` to single frames; `run_batch` receives `batch_size` inputs at a time.
    """

    def prepare_frame(posed_draft: tuple[RenderBuffers, Pose]) -> tuple[FrameContext, Input]:
        draft, pose = posed_draft
        crop = compute_body_crop(pose, draft.alpha.shape, aspect_ratio)
        return (draft, pose, crop), prepare_input(draft, pose, crop)

    def composite_frame(result: tuple[FrameContext, Output]) -> RenderBuffers:
        (draft, pose, crop), output = result
        return replace(draft, color=composite_output(draft, pose, crop, output))

    prepared_frames = map_function(prepare_frame, posed_drafts)
    return map_function(composite_frame, _run_in_batches(prepared_frames, batch_size, run_batch))


def _run_in_batches[Input, Output](
    frames: Iterator[tuple[FrameContext, Input]], batch_size: int, run_batch: Callable[[list[Input]], Iterable[Output]]
) -> Iterator[tuple[FrameContext, Output]]:
    """Yield each frame's context and output. An out-of-memory error halves `batch_size` and retries the batch."""
    pending: list[tuple[FrameContext, Input]] = []
    while pending := pending + list(islice(frames, max(batch_size - len(pending), 0))):
        contexts, inputs = zip(*pending[:batch_size], strict=True)
        try:
            # Pad a short last batch: another batch size would select other kernels, which round differently.
            outputs = run_batch([*inputs, *inputs[-1:] * (batch_size - len(inputs))])
        except RuntimeError as error:
            if batch_size == 1 or not is_out_of_memory(error):
                raise
            batch_size //= 2
            continue  # Retry outside this block: inside it, the traceback of `error` still references the tensors.
        del pending[:batch_size]
        yield from zip(contexts, outputs, strict=False)


def collate_batch(items: Sequence[Any], device: torch.device) -> Any:
    """Concatenate tensors, or dicts or named tuples of them, along axis 0 on `device`. None values stay None."""
    match items[0]:
        case None:
            return None
        case dict() as first_item:
            return {key: collate_batch([item[key] for item in items], device) for key in first_item}
        case tuple() as first_item:
            return type(first_item)(*(collate_batch(values, device) for values in zip(*items, strict=True)))
    return (torch.cat(list(items)) if len(items) > 1 else items[0]).to(device)
