"""A script that was written for CUDA, with one added line. Run it as: npukit run torchrun --nproc-per-node 2 FILE"""

import os

import torch
import torch.distributed as dist

from torch_npu.contrib import transfer_to_npu  # noqa: F401  The added line.


def main() -> None:
    assert torch.cuda.is_available()
    torch.cuda.set_device(rank := int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    layers = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.GELU(), torch.nn.Linear(64, 1)).cuda()
    model = torch.nn.parallel.DistributedDataParallel(layers, device_ids=[rank])
    optimizer, scaler = torch.optim.AdamW(model.parameters(), lr=0.01), torch.cuda.amp.GradScaler()
    for step in range(101):
        x = torch.randn(64, 16, device="cuda")
        with torch.cuda.amp.autocast():
            loss = torch.nn.functional.mse_loss(model(x), x.sum(1, keepdim=True))
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        if rank == 0 and step % 20 == 0:
            print(f"step {step}: loss {loss.item():.4f} on {loss.device}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
