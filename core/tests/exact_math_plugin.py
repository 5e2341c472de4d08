"""A pytest plugin for the suites that compare a driver with the CPU. Convolutions allow TF32 by default, as on CUDA."""

import torch

torch.backends.cudnn.allow_tf32 = False
