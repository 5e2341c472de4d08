"""The `torch_dynamo_backends` entry point. It is core's, so that its name is known even without a compiler."""

from typing import Any

import torch

from npukit import _components, _stand_ins


def compile_graph(graph: Any, inputs: Any, mode: str | None = None, options: dict[str, Any] | None = None) -> Any:
    """`torch.compile(backend="npu")`, which is another name for Inductor."""
    if _components.is_missing("inductor"):
        _stand_ins.refuse_compiling()
    inductor = torch._TorchCompileInductorWrapper(mode, options, None)
    return inductor(graph, inputs)
