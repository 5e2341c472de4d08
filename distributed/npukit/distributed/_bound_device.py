"""Lets `new_group(backend="gloo")` work when the default group is bound to an npu device.

Torch passes that device on to every new group, and then fails on one that has no backend for it.
"""

import functools
from typing import Any

from torch.distributed import distributed_c10d


def register() -> None:
    original: Any = distributed_c10d._new_process_group_helper

    @functools.wraps(original)
    def new_process_group(*arguments: Any, **options: Any) -> Any:
        device = options.get("device_id")
        if device is not None and device.type == "npu":
            backend = options["backend"] if "backend" in options else arguments[3]
            if "npu" not in distributed_c10d.BackendConfig(backend).get_device_backend_map():
                options["device_id"] = None
        return original(*arguments, **options)

    distributed_c10d._new_process_group_helper = new_process_group
