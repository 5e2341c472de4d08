"""Inductor still has, and still calls, all that we wrap, replace or override.

Assigning to a name that has gone succeeds, and so does overriding one, so nothing else would tell.
"""

import cProfile
import inspect

import pytest
import torch
import torch._inductor.compile_fx
from torch._dynamo.device_interface import DeviceInterface, get_interface_for_device
from torch._inductor import decomposition
from torch._inductor.graph import GraphLowering
from torch._inductor.ops_handler import OpsHandler

from core.tests import releases
from inductor.tests.support import randn
from npukit.inductor import _aliasing, _backend, _graph_pass, _loops, _lowerings, _policy, _scheduling, _space, _wrapper

aten = torch.ops.aten

# For each module, the functions and methods that only torch calls. features_test.py checks those of _rng.py.
CALLED_BY_TORCH = {
    _aliasing: ["run_node"],
    _backend: ["choose"],
    _lowerings: [lower.__name__ for lower in _lowerings.LOWERINGS.values()],
    _policy: ["choose"],
    _scheduling: ["_never_invert", "can_fuse_vertical", "codegen_node", "get_backend_features", "group_fn"],
    _wrapper: [
        "codegen_multi_output",
        "create",
        "generate_after_suffix",
        "generate_extern_kernel_alloc",
        "generate_fallback_kernel",
        "make_allocation",
        "write_header",
    ],
}
SUBCLASSES = [
    _aliasing._Barrier,
    _aliasing._Version,
    _backend.DeviceOps,
    _graph_pass.Prepare,
    _scheduling.Scheduling,
    _wrapper.Wrapper,
]
# Operations of Inductor's loops that need a feature that we do not claim, or that only another backend emits.
NOT_FOR_US = {"fmaximum", "halide_clamp", "partial_accumulate", "placeholder", "rand_eager", "scan"}


def meet_every_patch(x, weight, scale):
    geometry = [1, 1], [0, 0], [1, 1], False, [0, 0], 1
    y = aten.convolution(x, weight, None, *geometry)
    grads = aten.convolution_backward(y, x, weight, [3], *geometry, [True] * 3)
    allocated_by_its_kernel = torch.conv3d(x[..., None], weight[..., None])
    joined = torch.cat([x.sin(), x.cos()]).softmax(1)
    loop_on_the_cpu = scale + 1
    return grads[0], allocated_by_its_kernel, joined * scale, loop_on_the_cpu, aten.any.dims(x, [])


def test_torch_calls_every_patch():
    inputs = randn(2, 3, 4, 4).contiguous(memory_format=torch.channels_last), randn(3, 3, 1, 1), torch.tensor(2.0)
    with cProfile.Profile() as profile:
        torch.compile(meet_every_patch, fullgraph=True)(*inputs)
    codes = [entry.code for entry in profile.getstats() if not isinstance(entry.code, str)]
    called = {(code.co_filename, code.co_name) for code in codes}
    due = {(module.__file__, name) for module, names in CALLED_BY_TORCH.items() for name in names}
    assert due - called == set()


@pytest.mark.parametrize("subclass", SUBCLASSES, ids=lambda subclass: subclass.__name__)
def test_each_public_method_overrides_one_and_takes_its_arguments(subclass):
    (base,) = subclass.__bases__
    names = {name for name in vars(subclass) if not name.startswith("_")}
    for name in names - releases.LATER_INDUCTOR_METHODS:
        ours = inspect.signature(getattr(subclass, name)).parameters
        theirs = inspect.signature(getattr(base, name)).parameters
        assert list(ours) == list(theirs), name


def test_dynamo_knows_each_name_of_the_device_interface():
    names = {name for name in vars(get_interface_for_device("npu")) if not name.startswith("__")}
    assert names - vars(DeviceInterface).keys() == set()


@pytest.mark.parametrize("op", [aten.gelu.default, aten.exponential.default], ids=["plain", "random"])
def test_inductor_selects_the_wrapped_decompositions(op):
    assert decomposition.select_decomp_table()[op].__code__.co_filename == _policy.__file__


@pytest.mark.parametrize(
    ("key", "reader"), [("inductor_realize_to_strides", "run_node"), ("should_fallback", "call_function")]
)
def test_inductor_reads_what_we_note_on_a_node(key, reader):
    assert f'"{key}"' in inspect.getsource(getattr(GraphLowering, reader))


def test_every_operation_of_a_loop_has_a_translation():
    loops = _loops.Loops(_space.Space([], []), torch.device("npu"))
    untranslated = set()
    for name in vars(OpsHandler):
        try:
            getattr(loops, name)
        except NotImplementedError:
            untranslated.add(name)
    assert {name for name in untranslated if not name.startswith("_")} <= NOT_FOR_US
