"""Every public function, class and method of ours has a docstring, so that `help()` is of use."""

import importlib
import inspect
import pkgutil

import pytest
import torch

import npukit  # noqa: F401
import torch_npu  # noqa: F401

PACKAGES = ("npukit", "torch.npu", "npukit.amp", "npukit.inductor", "npukit.distributed", "torch_npu")
# The custom ops of torch_npu give torch._ops.npu as their module.
OUR_MODULES = ("npukit.", "_npukit.", "torch.npu.", "torch_npu.", "torch._ops.npu.")
NOT_IMPORTED = {
    "npukit.amp.libnpukit_amp",  # A library of ops, which only looks like an extension module.
    "torch_npu.contrib.transfer_to_npu",  # Importing it patches torch, and it offers no names.
}


def is_ours(value):
    module = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    return f"{module}.".startswith(OUR_MODULES)


def has_docstring(value):
    text = value.__doc__ or ""
    is_generated = inspect.isclass(value) and text.startswith(f"{value.__name__}(")  # As for a dataclass.
    return bool(text.strip()) and not is_generated


def members_of(module):
    """Its public attributes, and the public modules in its folder."""
    names = getattr(module, "__all__", None) or vars(module)
    members = {name: getattr(module, name) for name in names if not name.startswith("_")}
    if module is torch.npu:  # Its files are private, and it lists what it takes from them.
        return members
    for found in pkgutil.iter_modules(getattr(module, "__path__", [])):
        full_name = f"{module.__name__}.{found.name}"
        if not found.name.startswith("_") and full_name not in NOT_IMPORTED:
            members[found.name] = importlib.import_module(full_name)
    return members


def methods_of(cls):
    """The public methods and properties that it, or a base class of ours, defines."""
    methods = {}
    for base in filter(is_ours, reversed(cls.__mro__)):
        for name, value in vars(base).items():
            is_method = inspect.isfunction(value) or isinstance(value, classmethod | staticmethod | property)
            if is_method and not name.startswith("_"):
                methods[name] = value
    return methods


def walk(path, module, visited):
    """Yields the path and the value of the module, and of each public thing of ours in it."""
    visited.add(module)
    yield path, module
    for name, value in members_of(module).items():
        if not is_ours(value):
            continue
        if inspect.ismodule(value):
            if value not in visited:
                yield from walk(f"{path}.{name}", value, visited)
        elif callable(value):
            yield f"{path}.{name}", value
        if inspect.isclass(value):
            for method_name, method in methods_of(value).items():
                yield f"{path}.{name}.{method_name}", method


def public_things(package):
    others = {importlib.import_module(name) for name in PACKAGES}
    return dict(walk(package, importlib.import_module(package), visited=others))


@pytest.mark.parametrize("package", PACKAGES)
def test_public_names_have_docstrings(package):
    missing = [path for path, value in public_things(package).items() if not has_docstring(value)]
    assert not missing, f"These have no docstring: {', '.join(missing)}"


@pytest.mark.parametrize(
    ("package", "name"),
    [
        ("npukit", "launch_counts"),
        ("torch.npu", "Stream.priority"),
        ("torch.npu", "mstx.mark"),
        ("npukit.distributed", "FastSyncBatchNorm.convert_sync_batchnorm"),
        ("torch_npu", "npu_rms_norm"),
        ("torch_npu", "optim.NpuFusedSGD.zero_grad"),
        ("torch_npu", "testing.decorator.Dtypes"),
    ],
)
def test_the_walk_reaches(package, name):
    assert f"{package}.{name}" in public_things(package)
