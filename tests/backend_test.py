"""The build backend builds for the user's Python and torch, and refuses what we do not build for."""

import platform
import subprocess
import sys
import sysconfig

import pairs
import provision
import pytest

from tools.wheel import backend

SUPPORTED = "torch 2.11 on CPython 3.10 to 3.14"


def refusal():
    with pytest.raises(SystemExit) as caught:
        backend.get_requires_for_build_wheel()
    return caught.value.code


def set_python(monkeypatch, version):
    monkeypatch.setattr(platform, "python_version_tuple", lambda: (*version.split("."), "1"))


@pytest.fixture
def packages(tmp_path, monkeypatch):
    """The empty site-packages of the environment that the backend runs in."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "bin/python"))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    set_python(monkeypatch, "3.12")
    (folder,) = tmp_path.glob("lib/*/site-packages")
    return folder


def install_torch(packages, version):
    for name in provision.TORCH_BUILD_FILES:
        (packages / name).mkdir(parents=True)
    info = packages / f"torch-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n")


@pytest.mark.parametrize(
    ("function", "value", "message"),
    [
        ("machine", "aarch64", "npukit builds only for Linux on x86-64, and this is Linux on aarch64."),
        ("libc_ver", ("glibc", "2.27"), "npukit needs glibc 2.28 or newer, and this system has glibc 2.27."),
        ("libc_ver", ("", ""), "npukit needs glibc 2.28 or newer, and this system has another C library."),
    ],
)
def test_an_unsupported_system_is_named(function, value, message, monkeypatch):
    monkeypatch.setattr(platform, function, lambda: value)
    assert refusal() == message


@pytest.mark.parametrize(
    ("installed", "built_for"), [("2.11.0+cu130", "2.11.0"), ("2.14.0", "2.14.0"), ("2.16.7+cpu", "2.16.7")]
)
def test_it_builds_for_the_installed_torch(packages, installed, built_for):
    install_torch(packages, installed)
    assert backend.destination.find() == (pairs.Pair("3.12", built_for), packages)


def test_it_takes_the_default_torch_if_there_is_none(packages):
    assert backend.destination.find() == (pairs.Pair("3.12", "2.13.0"), None)


def test_it_sees_through_the_isolation_of_pip(packages, tmp_path, monkeypatch):
    install_torch(packages, "2.15.0")
    hiding = "import sys; sys.path[:] = [path for path in sys.path if 'site-packages' not in path]"
    site = tmp_path / "pip-build-env-x1y2/site"
    site.mkdir(parents=True)
    (site / "sitecustomize.py").write_text(hiding)
    monkeypatch.setenv("PYTHONPATH", str(site))
    assert backend.destination.find().pair.torch == "2.15.0"


def test_it_finds_a_torch_on_the_user_s_own_path(packages, tmp_path, monkeypatch):
    install_torch(tmp_path / "modules", "2.12.0")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "modules"))
    assert backend.destination.find() == (pairs.Pair("3.12", "2.12.0"), tmp_path / "modules")


@pytest.mark.parametrize(
    ("python", "torch"),
    [
        ("3.12", "2.10.0"),
        ("3.12", "2.99.0+cpu"),
        ("3.12", "2.14.0a0+git1234567"),
        ("3.12", "2.16.0.dev20261001+cu130"),
        ("3.10", "2.15.0"),
    ],
)
def test_an_unsupported_pair_is_refused_with_the_supported_ones(packages, python, torch, monkeypatch):
    install_torch(packages, torch)
    set_python(monkeypatch, python)
    message = refusal()
    assert f"does not build for torch {torch} on Python {python}." in message
    assert SUPPORTED in message


@pytest.mark.parametrize("python", ["3.9", "3.99"])
def test_an_unsupported_python_is_refused_with_the_supported_ones(packages, python, monkeypatch):
    set_python(monkeypatch, python)
    message = refusal()
    assert f"does not build for Python {python}." in message
    assert SUPPORTED in message


def test_other_kinds_of_python_are_refused(packages, monkeypatch):
    monkeypatch.setattr(sysconfig, "get_config_var", {"Py_GIL_DISABLED": 1}.get)
    assert "does not build for free-threaded Python 3.12." in refusal()
    monkeypatch.setattr(platform, "python_implementation", lambda: "PyPy")
    assert "does not build for PyPy 3.12." in refusal()


@pytest.mark.parametrize("prefix", ["/cache/uv/builds-v0/.tmpAb12", "/tmp/pip-build-env-x1y2"])
def test_an_installer_that_hides_torch_is_told_its_flag(packages, prefix, monkeypatch):
    monkeypatch.setattr(sys, "prefix", prefix)
    assert "--no-build-isolation" in refusal()


def test_a_torch_without_its_headers_is_named(packages):
    install_torch(packages, "2.12.1")
    (packages / "torch/include").rmdir()
    assert "has no torch/include/" in refusal()


def test_a_pair_is_chosen_by_name():
    assert pairs.parse("") == pairs.DEFAULT
    assert pairs.parse("py3.10-torch2.14") == pairs.Pair("3.10", "2.14.1")
    assert pairs.parse("py3.10-torch2.14.0").name == "py3.10-torch2.14.0"
    with pytest.raises(SystemExit, match=f"(?s)not a name like .*{SUPPORTED}"):
        pairs.parse("3.12")


def test_every_python_is_tested_and_has_its_lock():
    assert {pair.python for pair in pairs.TESTED} == set(pairs.all_pythons())
    for pair in pairs.TESTED:
        assert pairs.parse(pair.name) == pair
        assert (provision.LOCKS / f"python{pair.python}.lock").is_file()
