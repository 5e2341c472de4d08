"""What core calls when it finds this package."""

from typing import Any

import torch.distributed as dist

from npukit import _components
from npukit.distributed import _batch_norm_ops, _version


def create_group(options: Any, backend_options: Any) -> dist.ProcessGroup:
    from npukit.distributed import _group

    names = list(options.global_ranks_in_group or range(options.group_size))
    return _group.create(options.store, options.group_rank, names, options.timeout)


def register() -> None:
    _components.check_core("distributed", _version.CORE_VERSIONS)
    _batch_norm_ops.register()
    dist.Backend.register_backend("npuccl", create_group, extended_api=True, devices=["npu"])
