"""Variables and profile files. None of this needs torch."""

import os
import sys

import pytest

from _npukit import drivers, profiles, settings


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {})


def read(**variables):
    os.environ.update(variables)
    return settings.from_environment()


def test_defaults():
    assert read() == settings.Settings(
        str(drivers.HOST), 1, settings.usable_cores(), None, False, False, False, False, None
    )
    assert "torch" not in sys.modules


@pytest.mark.parametrize(
    ("variables", "devices", "visible"),
    [
        ({"LOCAL_WORLD_SIZE": "4"}, 4, None),
        ({"LOCAL_WORLD_SIZE": "4", "NPUKIT_VISIBLE_DEVICES": "5, 2"}, 6, [5, 2]),
        ({"NPUKIT_DEVICES": " 3", "NPUKIT_VISIBLE_DEVICES": "1"}, 3, [1]),
        ({"NPUKIT_VISIBLE_DEVICES": ""}, 1, []),
    ],
)
def test_device_counts(variables, devices, visible):
    found = read(**variables)
    assert (found.devices, found.visible_devices) == (devices, visible)


def test_local_ranks_share_the_cores(monkeypatch):
    monkeypatch.setattr(settings, "usable_cores", lambda: 8)
    assert [read(LOCAL_WORLD_SIZE=ranks).threads for ranks in ("2", "16")] == [4, 1]


@pytest.mark.parametrize(
    ("group", "files"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "150000 100000"}),
        (
            "3:cpu,cpuacct:/a",
            {"cpu,cpuacct/a/cpu.cfs_quota_us": "200000\n", "cpu,cpuacct/a/cpu.cfs_period_us": "100000\n"},
        ),
    ],
)
def test_a_control_group_limits_the_cores(group, files, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    for name, text in {"self/cgroup": group, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert settings.usable_cores(tmp_path, tmp_path) == 2


@pytest.mark.parametrize(
    ("variable", "value", "choices"),
    [
        ("NPUKIT_DEVICES", "0", "a whole number from 1 to 64"),
        ("NPUKIT_DEVICES", "two", "a whole number from 1 to 64"),
        ("NPUKIT_NUM_THREADS", "1.5", "a whole number from 1 to 1024"),
        ("NPUKIT_VISIBLE_DEVICES", "0,0", "different numbers"),
        ("NPUKIT_VISIBLE_DEVICES", "0;1", "different numbers"),
        ("NPUKIT_LAUNCH_BLOCKING", "yes", "0 or 1"),
        ("NPUKIT_SANITIZER", "on", "0 or 1"),
        ("NPUKIT_PROFILE", "discreet", "discrete, programs-only, copy-only, ascend-like or the path"),
    ],
)
def test_a_bad_value_names_the_variable_the_value_and_the_choices(variable, value, choices):
    with pytest.raises(ValueError, match=f'^{variable} is "{value}". Choose {choices}'):
        read(**{variable: value})


CHIP = """\
# Smörgås
memory = "512 MiB"
without_dtypes = ["float64"]
without_kernels = ["attention"]
host_addressable = false
jitter = "2ms"
"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_a_profile_file(encoding, newline, tmp_path):
    (path := tmp_path / "chip.toml").write_text(CHIP, encoding=encoding, newline=newline)
    assert profiles.load(str(path)) == profiles.Profile("chip", 512 << 20, ("float64",), ("attention",), False, 0.002)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("memory = 512", 'memory is 512. Choose a size from "1MiB"'),
        ('memory = "1,5GB"', "memory is '1,5GB'"),
        ("memory = nan", "memory is nan"),
        ('without_dtypes = "float64"', "Choose a list of these: bool, uint8"),
        ('without_kernels = ["matmull"]', "Choose a list of these: matmul"),
        ('host_addressable = "no"', "Choose true or false"),
        ("jitter = 200", 'such as "200us"'),
        ("name = 3", "Choose a line of text"),
        ("[profile]\nname = 'x'", 'has the key "profile". Choose among name, memory'),
        ("name = chip", r"cannot be read as TOML: .*line 1"),
    ],
)
def test_a_bad_profile_names_the_cause(text, message, tmp_path):
    (path := tmp_path / "chip.toml").write_text(text)
    with pytest.raises(ValueError, match=f'^NPUKIT_PROFILE is "{path}", .*{message}'):
        profiles.load(str(path))


def test_a_name_is_any_line_of_text(tmp_path):
    (path := tmp_path / "chip.toml").write_text('name = "Edge\\u00a0chip"')
    assert profiles.load(str(path)).name == "Edge\N{NO-BREAK SPACE}chip"


def test_a_driver_is_found_through_its_entry_point(tmp_path, monkeypatch):
    (info := tmp_path / "vendor-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: vendor\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[npukit.drivers]\nchip = vendor:library\nbroken = absent:library\n")
    (tmp_path / "vendor.py").write_text("def library(): return '/opt/libchip.so'")
    monkeypatch.syspath_prepend(tmp_path)
    assert read(NPUKIT_DRIVER="chip").driver == "/opt/libchip.so"
    with pytest.raises(RuntimeError, match=r'driver "broken" .* No module named'):
        read(NPUKIT_DRIVER="broken")
