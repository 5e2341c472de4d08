"""What the optimizers share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Group = dict[str, Any]


class Fused(torch.optim.Optimizer):
    def add_param_group(self, param_group: Group) -> None:
        """Takes torch's fused kernel where there is one, unless the caller has chosen."""
        super().add_param_group(param_group)
        is_open = param_group.get("fused", False) is None and param_group["foreach"] is None
        if (
            is_open
            and not param_group["differentiable"]
            and all(p.is_npu and p.is_floating_point() for p in param_group["params"])
        ):
            param_group["fused"] = True

    def zero_grad(self, set_to_none: bool = False) -> None:
        super().zero_grad(set_to_none)

    def clip_grad_norm_fused_(self, max_norm: float, norm_type: float = 2) -> Tensor:
        return torch.nn.utils.clip_grad_norm_(
            [p for group in self.param_groups for p in group["params"]], max_norm, norm_type
        )


class Stepwise(Fused):
    """An optimizer that is written for one parameter."""

    def __init__(self, params: Any, **defaults: Any) -> None:
        for name, value in defaults.items():
            if name in ("lr", "eps", "e", "weight_decay", "momentum", "alpha") and not value >= 0:
                raise ValueError(f"Invalid {name}: {value}")
        if not all(0 <= beta < 1 for beta in defaults.get("betas", (defaults.get("b1", 0), defaults.get("b2", 0)))):
            raise ValueError("Invalid beta: each must be at least 0, and below 1")
        super().__init__(params, defaults)

    def prepare(self) -> None:
        """Comes before the updates of a step."""

    def update(self, parameter: Tensor, grad: Tensor, state: dict[str, Any], group: Group) -> None:
        raise NotImplementedError

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure and torch.enable_grad()(closure)()
        self.prepare()
        for group in self.param_groups:
            for parameter in (p for p in group["params"] if p.grad is not None):
                state = self.state[parameter]
                state["step"] = state.get("step", 0) + 1
                self.update(parameter, parameter.grad, state, group)
        return loss


def kept(state: dict[str, Any], name: str, like: Tensor, initial: float = 0) -> Tensor:
    if name not in state:
        state[name] = torch.full_like(like, initial)
    value: Tensor = state[name]
    return value
