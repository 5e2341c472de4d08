"""`torch.multiprocessing`, whose queues already share npu tensors."""

from torch.multiprocessing import *  # noqa: F403

from torch_npu.multiprocessing import reductions as reductions
