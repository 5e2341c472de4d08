"""Core's entry points that lead to torch: the hook in `import torch`, and the commands `demo` and `ops`.

They cannot be in `npukit`, whose import loads torch and registers the device. Each does that only once it has to.
"""
