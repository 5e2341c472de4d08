"""The name "hccl" for npuccl."""

import torch.distributed as dist

from npukit import _components


def is_hccl_available() -> bool:
    """Returns whether the backend "hccl", which is npukit's npuccl, can be used."""
    return dist.is_available() and not _components.is_missing("distributed")


def install() -> None:
    """Registers "hccl" with torch.distributed as npu's default backend. Importing `torch_npu` calls this."""
    if dist.is_available():
        npuccl = dist.Backend._plugins["NPUCCL"]
        dist.Backend.register_backend("hccl", npuccl.creator_fn, npuccl.extended_api, devices=["npu"])
        dist.Backend.default_device_backend_map["npu"] = "hccl"
    vars(dist)["is_hccl_available"] = is_hccl_available
