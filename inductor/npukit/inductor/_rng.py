"""Lets torch's higher-order ops that save and replay a generator's state serve npu.

Torch has no hook for this: their rules know four devices by name. Other devices still go to those rules.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch._C import DispatchKey
from torch._prims.rng_prims import run_and_save_rng_state, run_with_rng_state
from torch.fx.experimental import proxy_tensor
from torch.utils._pytree import tree_map

from npukit import _torch_compat
from npukit._npu import random


def _npu_of(args: Any, kwargs: dict[str, Any]) -> torch.device | None:
    places = [arg.device if isinstance(arg, torch.Tensor) else arg for arg in args]
    named = kwargs.get("device") or next((place for place in places if isinstance(place, torch.device)), "cpu")
    return device if (device := torch.device(named)).type == "npu" else None


def _draws_on_npu(op: Any, *args: Any, **kwargs: Any) -> bool:
    return _npu_of(args, kwargs) is not None


def _save(op: Any, *args: Any, **kwargs: Any) -> Any:
    state = random.get_rng_state(_npu_of(args, kwargs))
    # The partitioner takes every state to be as long as the CPU's.
    return torch.nn.functional.pad(state, (0, random.PADDED_STATE_BYTES - len(state))), op(*args, **kwargs)


def _fake_save(op: Any, *args: Any, **kwargs: Any) -> Any:
    return torch.empty(random.PADDED_STATE_BYTES, dtype=torch.uint8, device="cpu"), op(*args, **kwargs)


def _trace_save(mode: Any, op: Any, *args: Any, **kwargs: Any) -> Any:
    with proxy_tensor.disable_proxy_modes_tracing():
        result = run_and_save_rng_state(op, *args, **kwargs)
    proxies = tree_map(mode.tracer.unwrap_proxy, ((op, *args), kwargs))
    proxy = mode.tracer.create_proxy("call_function", run_and_save_rng_state, *proxies)
    return proxy_tensor.track_tensor_tree(result, proxy, constant=None, tracer=mode.tracer)


def _replay(state: torch.Tensor, op: Any, *args: Any, **kwargs: Any) -> Any:
    before = random.get_rng_state(device := _npu_of(args, kwargs))
    random.set_rng_state(state.cpu(), device)
    try:
        return op(*args, **kwargs)
    finally:
        random.set_rng_state(before, device)


def _divert(rules: Any, key: Any, ours: Callable[..., Any], leading: int) -> None:
    """`leading` arguments come before those of the random op."""
    theirs = rules[key]
    rules[key] = lambda *args, **kwargs: (ours if _npu_of(args[leading:], kwargs) else theirs)(*args, **kwargs)


def install() -> None:
    """Gives `run_and_save_rng_state` and `run_with_rng_state` their rules for npu."""
    _divert(run_and_save_rng_state.py_kernels, DispatchKey.BackendSelect, _save, 1)
    _torch_compat.replace_fake_rule(run_and_save_rng_state, _fake_save, _draws_on_npu)
    _divert(run_and_save_rng_state.python_key_table, proxy_tensor.ProxyTorchDispatchMode, _trace_save, 2)
    _divert(run_with_rng_state.py_kernels, DispatchKey.BackendSelect, _replay, 2)
    for op in (run_and_save_rng_state, run_with_rng_state):
        op._dispatch_cache.clear()
