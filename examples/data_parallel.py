"""Trains a small network on several ranks: torchrun --nproc-per-node 2 examples/data_parallel.py"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

import npukit
from npukit.distributed import FastSyncBatchNorm


def stripes(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Noisy pictures, and which way the stripes of each run."""
    labels = torch.randint(2, (count,), device="npu")
    pattern = (torch.arange(16, device="npu") % 2).expand(16, 16)
    pictures = torch.where(labels.bool().view(-1, 1, 1, 1), pattern, pattern.t())
    return pictures + torch.randn(pictures.shape, device="npu"), labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--fsdp", action="store_true", help="shard the model with FSDP2, in place of DDP")
    options = parser.parse_args()
    if "LOCAL_RANK" not in os.environ:
        parser.error("start this with torchrun")

    torch.accelerator.set_device_index(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group()
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 2)
    model = FastSyncBatchNorm.convert_sync_batchnorm(nn.Sequential(*layers)).to("npu")
    if options.fsdp:
        fully_shard(model)
    else:
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.03)

    torch.manual_seed(dist.get_rank())  # Each rank has data of its own.
    for step in range(1, options.steps + 1):
        pictures, labels = stripes(32)
        loss = nn.functional.cross_entropy(model(pictures), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        dist.all_reduce(loss := loss.detach(), dist.ReduceOp.AVG)
        if dist.get_rank() == 0 and (step == 1 or step % 10 == 0):
            print(f"step {step}: loss {loss.item():.3f}")
    if dist.get_rank() == 0:
        print(f"{dist.get_world_size()} ranks, fallbacks: {npukit.fallback_counts()}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
