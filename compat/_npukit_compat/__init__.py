"""Holds `torch_npu` off the path, since transformers changes its behaviour as soon as it can import one."""
