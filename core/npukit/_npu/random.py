"""The default random number generators."""

from collections.abc import Iterable

import torch

from _npukit import runtime
from npukit import _C
from npukit._npu.devices import Device, index_of

__all__ = [
    "get_rng_state",
    "get_rng_state_all",
    "initial_seed",
    "manual_seed",
    "manual_seed_all",
    "seed",
    "seed_all",
    "set_rng_state",
    "set_rng_state_all",
]

# Compiled code keeps a state padded with zeros to the length of the CPU's.
STATE_BYTES, PADDED_STATE_BYTES = 16, 5056


def _generator(device: Device = None) -> torch.Generator:
    runtime.describe_device(index := index_of(device))
    return _C.default_generator(index)


def get_rng_state(device: Device = "npu") -> torch.Tensor:
    """Returns the state of a device's default generator: a CPU tensor of 16 bytes, the seed and then the offset."""
    return _generator(device).get_state()


def get_rng_state_all() -> list[torch.Tensor]:
    """Returns the state of every device's default generator, in the order of the devices."""
    return [get_rng_state(index) for index in range(runtime.device_count())]


def set_rng_state(new_state: torch.Tensor, device: Device = "npu") -> None:
    """Restores a device's default generator to a state from `get_rng_state`."""
    if isinstance(new_state, torch.Tensor) and new_state.shape == (PADDED_STATE_BYTES,):
        new_state = new_state if new_state[STATE_BYTES:].any() else new_state[:STATE_BYTES].clone()
    _generator(device).set_state(new_state)


def set_rng_state_all(new_states: Iterable[torch.Tensor]) -> None:
    """Restores the devices' default generators to the states from `get_rng_state_all`."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)


def manual_seed(seed: int) -> None:
    """Seeds the current device's default generator.

    A seed gives the same numbers on every driver, but not those of the CPU or of CUDA.
    """
    _generator().manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    """Seeds every device's default generator. It loads no driver, because `torch.manual_seed` calls it."""
    _C.seed_all(torch.Generator().manual_seed(int(seed)).initial_seed())


def seed() -> None:
    """Seeds the current device's default generator with a nondeterministic seed."""
    _generator().seed()


def seed_all() -> None:
    """Seeds every device's default generator with one nondeterministic seed."""
    manual_seed_all(torch.Generator().seed())


def initial_seed() -> int:
    """Returns the seed of the current device's default generator."""
    return _generator().initial_seed()
