"""Restricted unpickling for LPIPS's and FID's weights: published only as pickles, some predating `weights_only`."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import IO, Any

import torch

_ALLOWED_GLOBALS = {
    ("collections", "OrderedDict"),
    ("torch._utils", "_rebuild_parameter"),
    ("torch._utils", "_rebuild_tensor"),
    ("torch._utils", "_rebuild_tensor_v2"),
}


class _TensorUnpickler(pickle.Unpickler):
    """An unpickler that rejects every global outside `_ALLOWED_GLOBALS`."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"{module}.{name} is not part of a tensor")
        return super().find_class(module, name)


def _unpickle_tensors(file: IO[bytes], **options: Any) -> Any:
    return _TensorUnpickler(file, **options).load()


@contextmanager
def restrict_torch_load() -> Iterator[None]:
    """Patch `torch.load` within the context to ignore its options and use `_TensorUnpickler`, which runs no code."""
    original_load = torch.load
    pickle_module = SimpleNamespace(__name__=__name__, Unpickler=_TensorUnpickler, load=_unpickle_tensors)

    def load_tensors(file: Any, **_: Any) -> Any:
        return original_load(file, map_location="cpu", pickle_module=pickle_module, weights_only=False)

    # torchmetrics and its dependencies call `torch.load` themselves, and accept no other loader.
    torch.load = load_tensors  # type: ignore[assignment]
    try:
        yield
    finally:
        torch.load = original_load
