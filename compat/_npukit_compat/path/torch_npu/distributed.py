"""The name "hccl" for npuccl."""

import torch.distributed as dist

from npukit import _components


def is_hccl_available() -> bool:
    return dist.is_available() and not _components.is_missing("distributed")


def install() -> None:
    if dist.is_available():
        npuccl = dist.Backend._plugins["NPUCCL"]
        dist.Backend.register_backend("hccl", npuccl.creator_fn, npuccl.extended_api, devices=["npu"])
        dist.Backend.default_device_backend_map["npu"] = "hccl"
    vars(dist)["is_hccl_available"] = is_hccl_available
