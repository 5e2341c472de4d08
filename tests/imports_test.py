"""Imports point one way: no package names one that lies above it, even inside a function."""

import ast
from pathlib import Path

import pytest

CORE = {"_npukit", "npukit"}
COMPONENTS = {"npukit.amp", "npukit.distributed", "npukit.inductor"}

# Each package's folder, and what it may import of torch and of our other packages.
PACKAGES = {
    "_npukit": ("core/_npukit", set()),
    "_npukit_cuda": ("core/drivers/cuda/_npukit_cuda", set()),
    "_npukit_opencl": ("core/drivers/opencl/_npukit_opencl", set()),
    "npukit": ("core/npukit", {"torch", "_npukit"}),
    "_npukit_torch": ("core/_npukit_torch", {"torch", *CORE}),
    "npukit.amp": ("amp/npukit/amp", {"torch", *CORE}),
    "npukit.distributed": ("distributed/npukit/distributed", {"torch", *CORE}),
    "npukit.inductor": ("inductor/npukit/inductor", {"torch", *CORE}),
    "_npukit_bench": ("bench/_npukit_bench", {"torch", "_npukit_torch", *CORE}),
    "_npukit_compat": ("compat/_npukit_compat", {"torch", *CORE, *COMPONENTS}),
}
# The package that each of these modules, and all below it, belongs to.
OWNERS = {name: name for name in PACKAGES} | {"torch": "torch", "torch_npu": "_npukit_compat"}


def owner_of(module):
    while module and module not in OWNERS:
        module = module.rpartition(".")[0]
    return OWNERS.get(module)


def modules_named_by(node):
    """What an import statement, or a call of `import_module` with a literal or an f-string, may import."""
    match node:
        case ast.Import():
            return [alias.name for alias in node.names]
        case ast.ImportFrom():
            assert node.level == 0, "This test reads only absolute imports."
            return [f"{node.module}.{alias.name}" for alias in node.names]
        case ast.Call(args=[name, *_]) if ast.unparse(node.func).endswith("import_module"):
            if isinstance(name, ast.JoinedStr):
                name = name.values[0]
            if isinstance(name, ast.Constant):
                return [name.value]
    return []


def packages_imported_by(source):
    modules = [module for node in ast.walk(ast.parse(source)) for module in modules_named_by(node)]
    return {owner_of(module) for module in modules} - {None}


@pytest.mark.parametrize("package", PACKAGES)
def test_a_package_imports_only_what_lies_below_it(package):
    folder, allowed = PACKAGES[package]
    files = list(Path(folder).rglob("*.py"))
    assert files
    for file in files:
        assert packages_imported_by(file.read_text()) <= {package, *allowed}, file


@pytest.mark.parametrize(
    ("source", "package"),
    [
        ("import torch.nn.functional as F", "torch"),
        ("def main():\n    from npukit import _routes", "npukit"),
        ("from npukit import amp", "npukit.amp"),
        ("importlib.import_module('torch_npu')", "_npukit_compat"),
        ("import_module(f'npukit.inductor.{name}')", "npukit.inductor"),
    ],
)
def test_each_form_of_import_is_seen(source, package):
    assert packages_imported_by(source) == {package}
