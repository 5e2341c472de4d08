"""Batch norm over the batches of all ranks."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from npukit import _torch_compat
from npukit._decompositions.registry import widened
from npukit.distributed import _batch_norm_ops as ops


class _Synchronised(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor | None, bias: Tensor | None, group: Any, *running: Any) -> Tensor:
        channels, ranks = x.size(1), dist.get_world_size(group)
        ours = widened(x.new_empty(0)).new_full([2 * channels + 1], x.numel() // channels)
        if x.numel():
            torch.cat(ops.moments(x), out=ours[:-1])
        _torch_compat.all_gather_single(gathered := ours.new_empty(ranks * len(ours)), ours, group)
        means, variances, counts = gathered.view(ranks, -1).split(channels, 1)
        mean, inverse = ops.pooled(means, variances, counts, *running)
        ctx.save_for_backward(x, mean, inverse, weight, counts)
        ctx.group = group
        return ops.normalise(x, weight, bias, mean, inverse, running[-1])

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        *saved, counts = ctx.saved_tensors
        plain, centred, grad_weight, grad_bias = ops.gradient_sums(grad, *saved, *ctx.needs_input_grad[:3])
        grad_input = None
        if ctx.needs_input_grad[0]:
            dist.all_reduce(sums := torch.stack([plain, centred]), group=ctx.group)
            grad_input = ops.input_gradient(grad, saved[0], saved[1], saved[2], saved[3], sums[0], sums[1], counts)
        return grad_input, grad_weight, grad_bias, *[None] * 5


class FastSyncBatchNorm(nn.SyncBatchNorm):
    """Batch norm over the batches of all ranks, with the arguments of `torch.nn.SyncBatchNorm`.

    It uses one collective in the forward pass and one in the backward pass, and never waits for the device. A rank's
    batch may be empty. `num_batches_tracked` is int32.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: Any = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, process_group, device, dtype)
        if self.num_batches_tracked is not None:
            self.num_batches_tracked = self.num_batches_tracked.int()

    def forward(self, input: Tensor) -> Tensor:
        """Normalises `input`. When training in a process group, it must be an npu tensor."""
        in_group = self.training and dist.is_initialized()
        if in_group and input.device.type != "npu":
            raise ValueError(
                f"FastSyncBatchNorm trains in a process group only on npu, but got a tensor on {input.device}"
            )
        if not in_group or dist.get_world_size(self.process_group) == 1:
            return super().forward(input)
        self._check_input_dim(input)
        if input.size(1) != self.num_features:
            raise ValueError(f"FastSyncBatchNorm has {self.num_features} features, but its input has {input.size(1)}")
        running: Any = None, None
        momentum: Any = self.momentum
        if self.track_running_stats and self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
            running = self.running_mean, self.running_var
            momentum = 1 / self.num_batches_tracked if momentum is None else momentum
        output: Tensor = _Synchronised.apply(
            input, self.weight, self.bias, self.process_group, *running, momentum, self.eps
        )
        return output

    @classmethod
    def convert_sync_batchnorm(cls, module: nn.Module, process_group: Any = None) -> nn.Module:
        """Replaces every batch norm in `module` with one of these, which takes over its parameters and statistics."""
        if not isinstance(module, nn.modules.batchnorm._BatchNorm):
            for name, child in module.named_children():
                module.add_module(name, cls.convert_sync_batchnorm(child, process_group))
            return module
        options = module.num_features, module.eps, module.momentum, module.affine, module.track_running_stats
        converted = cls(*options, process_group).train(module.training)
        for name in ("weight", "bias", "running_mean", "running_var"):
            setattr(converted, name, getattr(module, name))
        if module.num_batches_tracked is not None:
            converted.num_batches_tracked = module.num_batches_tracked.int()
        return converted
