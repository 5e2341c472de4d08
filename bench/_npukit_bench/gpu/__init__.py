"""The cases of `npukit bench gpu`, which measure npu against `torch.cuda`, and their rehearsal against the CPU."""
