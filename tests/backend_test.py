"""The build backend refuses, in one line, what we do not build for."""

import platform

import pytest

from tools.wheel import backend


@pytest.mark.parametrize(
    ("function", "value", "message"),
    [
        ("python_version_tuple", ("3", "12", "1"), "npukit is built only for CPython 3.11, and this is CPython 3.12."),
        ("machine", "aarch64", "npukit builds only for Linux on x86-64, and this is Linux on aarch64."),
        ("libc_ver", ("glibc", "2.31"), "npukit needs glibc 2.35 or newer, and this system has glibc 2.31."),
        ("libc_ver", ("", ""), "npukit needs glibc 2.35 or newer, and this system has another C library."),
    ],
)
def test_an_unsupported_system_is_named(function, value, message, monkeypatch):
    monkeypatch.setattr(platform, function, lambda: value)
    with pytest.raises(SystemExit) as refusal:
        backend.get_requires_for_build_wheel()
    assert refusal.value.code == message
