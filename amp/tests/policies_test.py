"""Every op in torch's lists of CUDA's policies runs on npu in the dtype that its policy gives."""

import re
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from npukit._torch_compat import UNLISTED_FLOAT32_OPS

HEADER = (Path(torch.__file__).parent / "include/ATen/autocast_mode.h").read_text()


def listed(policy):
    body = re.search(rf"#define AT_FORALL_{policy}\(_\)(.*?[^\\])\n", HEADER, re.S).group(1)
    return re.findall(r'"([\w.]+)"', body) or [row.replace(", ", ".") for row in re.findall(r"_\(([\w, ]+)\)", body)]


def overload_named(name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(torch.ops.aten, packet), overload or "default")


class Reached(Exception):  # noqa: N818
    pass


def arguments_after_autocast(name, dtypes):
    """Calls an op with made-up arguments, and gives those of the op that autocast passes the call on to."""
    op, dtypes = overload_named(name), iter(dtypes)
    library = torch.library.Library("aten", "IMPL")

    def stop(*args, **kwargs):
        raise Reached(args, kwargs)

    def make(argument):
        kind = str(argument.type)
        if argument.name == "dim" and "str" in kind:  # An overload for named tensors, which old releases have.
            return ["dimname::rows"] if "List" in kind else "dimname::rows"
        if "Tensor" in kind:
            tensor = torch.ones(2, 2, dtype=next(dtypes), device="npu")
            return [] if "List[Optional" in kind else [tensor] if kind.startswith("List") else tensor
        return {"bool": False, "str": "fro", "float": 1.0}.get(kind, [1] if "List" in kind else 1)

    required = [argument for argument in op._schema.arguments if not argument.has_default_value()]
    arguments = [make(argument) for argument in required]
    # The next key after autocast's, for every overload: some policies add a dtype, and so change the overload.
    for overload in op.overloadpacket.overloads():
        if torch._C._dispatch_has_kernel((sibling := getattr(op.overloadpacket, overload)).name()):
            library.impl(sibling, stop, "AutogradPrivateUse1")
    try:
        with pytest.raises(Reached) as caught:
            op(*arguments)
    finally:
        library._destroy()
    leaves = tree_leaves(caught.value.args)
    given = {leaf.dtype for leaf in leaves if isinstance(leaf, torch.Tensor)}
    return given, [leaf for leaf in leaves if isinstance(leaf, torch.dtype)]


@pytest.fixture(params=[torch.float16, torch.bfloat16])
def low(request):
    with torch.autocast("npu", dtype=request.param):
        yield request.param


@pytest.mark.parametrize("name", listed("LOWER_PRECISION_FP"))
def test_lower_precision(name, low):
    assert arguments_after_autocast(name, [torch.float32, torch.float16, torch.bfloat16] * 3)[0] == {low}
    assert arguments_after_autocast(name, [torch.float64] * 9)[0] == {torch.float64}


@pytest.mark.parametrize("name", listed("FP32") + UNLISTED_FLOAT32_OPS)
def test_float32(name, low):
    assert arguments_after_autocast(name, [low] * 9)[0] == {torch.float32}


@pytest.mark.parametrize("name", listed("FP32_SET_OPT_DTYPE") + listed("DIFFERENT_REDISPATCH_SIGNATURE"))
def test_float32_result(name, low):
    assert arguments_after_autocast(name, [low]) == ({low}, [torch.float32])


@pytest.mark.parametrize("name", listed("PROMOTE"))
def test_widest(name, low):
    assert arguments_after_autocast(name, [low] * 9)[0] == {low}
    assert arguments_after_autocast(name, [torch.float32] + [low] * 9)[0] == {torch.float32}


def test_the_same_ops_have_a_policy_as_on_cuda():
    def with_kernel(key):
        return {
            name for name in torch._C._dispatch_get_registrations_for_dispatch_key(key) if name.startswith("aten::")
        }

    assert with_kernel("AutocastPrivateUse1") == {name for name in with_kernel("AutocastCUDA") if "cudnn" not in name}
    assert len(with_kernel("AutocastCUDA")) > 100


def test_other_ops_pass_through(low):
    seen = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args, kwargs):
            seen.append(op.name())
            return op(*args, **kwargs)

    x = torch.ones(2, device="npu")
    with Watch():
        assert x.relu().dtype == torch.float32
    assert seen == ["aten::relu"]


def test_binary_cross_entropy_is_refused(low):
    x = torch.rand(3, device="npu")
    with pytest.raises(RuntimeError, match=r"unsafe to autocast.*binary_cross_entropy_with_logits"):
        torch.nn.functional.binary_cross_entropy(x, x)
