"""Gradient scaling."""

import warnings
from typing import Any

import torch
from torch.amp.grad_scaler import OptState

from npukit.amp.common import amp_definitely_not_available

__all__ = ["GradScaler", "OptState"]


class GradScaler(torch.amp.GradScaler):
    """`torch.amp.GradScaler("npu")`: scales the loss, so that small float16 gradients do not underflow.

    It has one more argument than torch's. With `dynamic=False` the scale stays at `init_scale`, and no step is skipped,
    even after an overflow.
    """

    def __init__(
        self,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        dynamic: bool = True,
        enabled: bool = True,
    ) -> None:
        if enabled and amp_definitely_not_available():
            warnings.warn("torch.npu.amp.GradScaler is enabled, but npu is not available. Disabling.", stacklevel=2)
            enabled = False
        super().__init__("npu", init_scale, growth_factor, backoff_factor, growth_interval, enabled)
        self._dynamic = dynamic

    def _unscale_grads_(self, *args: Any, **kwargs: Any) -> dict[torch.device, torch.Tensor]:
        overflows = super()._unscale_grads_(*args, **kwargs)
        return overflows if self._dynamic else {device: flag.zero_() for device, flag in overflows.items()}

    def _maybe_opt_step(
        self, optimizer: torch.optim.Optimizer, optimizer_state: dict[str, Any], *args: Any, **kwargs: Any
    ) -> Any:
        if self._dynamic:
            return super()._maybe_opt_step(optimizer, optimizer_state, *args, **kwargs)
        return optimizer.step(*args, **kwargs)  # With no wait for the flag.

    def update(self, new_scale: float | torch.Tensor | None = None) -> None:
        """Ends an iteration, and sets the scale to `new_scale` if given. Otherwise only a dynamic scaler adjusts it."""
        if self._enabled and not self._dynamic and new_scale is None:
            self._per_optimizer_states.clear()
        else:
            super().update(new_scale)

    def state_dict(self) -> dict[str, Any]:
        """Returns the state of torch's scaler with one more key, "dynamic". A disabled scaler returns {}."""
        return super().state_dict() | {"dynamic": self._dynamic} if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restores a state from `state_dict`, or from torch's own scaler for any device."""
        super().load_state_dict(state_dict)
        self._dynamic = state_dict.get("dynamic", self._dynamic)
