"""The Muon optimizer (Jordan et al., 2024), which trains a small model from scratch in far fewer steps than Adam."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.9
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_ITERATION_COUNT = 5
_ADAM_UPDATE_RMS = 0.2  # Muon's updates are scaled to Adam's typical RMS, so that both use one learning rate.


class MuonWithAdam(torch.optim.AdamW):
    """Muon (orthogonalized momentum) for linear and convolution weights, and AdamW for all other parameters.

    `torch.optim.Muon` rejects convolution weights, and computes in bfloat16, which is slow on most CPUs.
    """

    def __init__(self, named_parameters: dict[str, nn.Parameter], **options: Any) -> None:
        super().__init__(named_parameters.values(), foreach=True, **options)
        # Weights with the same flattened (rows, columns) are orthogonalized as one batch.
        self._weights_by_shape: dict[tuple[int, int], list[nn.Parameter]] = defaultdict(list)
        for name, parameter in named_parameters.items():
            if name.endswith(".weight") and parameter.ndim > 1:
                self._weights_by_shape[len(parameter), parameter[0].numel()].append(parameter)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        """Apply the Muon update to the weight matrices, then the AdamW update to the remaining parameters."""
        learning_rate = self.param_groups[0]["lr"]
        weight_decay = self.param_groups[0]["weight_decay"]
        for shape, weights in self._weights_by_shape.items():
            updates = orthogonalize_matrices(
                torch.stack([self._update_momentum(weight).reshape(shape) for weight in weights])
            )
            step_size = learning_rate * _ADAM_UPDATE_RMS * max(shape) ** 0.5
            for weight, update in zip(weights, updates, strict=True):
                weight.mul_(1 - learning_rate * weight_decay).sub_(update.reshape_as(weight), alpha=step_size)
        return super().step(closure)

    def _update_momentum(self, weight: nn.Parameter) -> Tensor:
        """Update the momentum and return the Nesterov direction. Clears `weight.grad`, so that AdamW skips `weight`."""
        gradient = weight.grad
        weight.grad = None
        assert gradient is not None
        state = self.state[weight]
        if not state:
            # AdamW's `load_state_dict` requires a `step` entry.
            state.update(momentum=torch.zeros_like(weight), step=torch.zeros(()))
        return gradient.lerp(state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Return (B, rows, columns) matrices with the singular vectors of `matrices` and singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize_matrices(matrices.mT).mT
    linear, cubic, quintic = _NEWTON_SCHULZ_COEFFICIENTS
    result = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(_NEWTON_SCHULZ_ITERATION_COUNT):
        gram = result @ result.mT
        result = result.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), result, beta=linear)
    return result
