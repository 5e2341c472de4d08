"""Variables and profile files. None of this needs torch."""

import os
import subprocess
import sys
import threading
import tracemalloc

import pytest

from _npukit import drivers, launcher, profiles, settings


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", {})


def read(**variables):
    os.environ.update(variables)
    return settings.from_environment()


def test_defaults():
    assert read() == settings.Settings(
        str(drivers.HOST), 1, settings.usable_cores(), [], None, False, False, False, False, None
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


def pretend_cores(monkeypatch, own, launchers):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(launchers if process else own)))
    monkeypatch.setattr(settings, "_core_quotas", lambda *_: [])


@pytest.mark.parametrize(
    ("own", "launchers", "ranks", "threads"),
    [(8, 8, 2, 4), (8, 8, 16, 1), (4, 8, 2, 4), (8, 16, 4, 4), (2, 16, 2, 2), (8, 1, 2, 4)],
)
def test_local_ranks_divide_their_launchers_cores_once(own, launchers, ranks, threads, monkeypatch):
    pretend_cores(monkeypatch, own, launchers)
    assert read(LOCAL_WORLD_SIZE=str(ranks)).threads == threads


TORCHRUN = {"TORCHELASTIC_RUN_ID": "none", "LOCAL_WORLD_SIZE": "2"}


@pytest.mark.parametrize(
    ("value", "variables", "threads"),
    [
        ("3", {}, 3),
        ("1", {}, 1),
        (" 3,2", {}, 3),
        ("3", {"NPUKIT_NUM_THREADS": "5"}, 5),
        ("3", TORCHRUN, 3),
        ("1", TORCHRUN, 4),
        ("1", TORCHRUN | {"LOCAL_WORLD_SIZE": "1"}, 1),
        ("1", {"LOCAL_WORLD_SIZE": "2"}, 1),
        *((bad, {}, 8) for bad in ("", "0", "-2", "auto")),
    ],
)
def test_omp_num_threads_counts_unless_it_is_torchruns(value, variables, threads, monkeypatch):
    pretend_cores(monkeypatch, 8, 8)
    monkeypatch.setattr(launcher, "started_with", lambda _: False)
    assert read(OMP_NUM_THREADS=value, **variables).threads == threads


@pytest.mark.parametrize(("users", "threads"), [({"OMP_NUM_THREADS": "1"}, "1"), ({}, "None")])
def test_the_launcher_is_found_above_a_ranks_wrapper(users, threads):
    rank = "from _npukit import settings; print(settings._openmp_threads(2))"
    wrapper = '"$0" -c "$1"; true'
    start = 'LOCAL_RANK=0 TORCHELASTIC_RUN_ID=none OMP_NUM_THREADS=1 /bin/sh -c "$@"; true'
    command = ["/bin/sh", "-c", start, "launcher", wrapper, sys.executable, rank]
    environment = users | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert subprocess.check_output(command, env=environment, text=True).strip() == threads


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
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    for name, text in {"self/cgroup": group, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert settings.usable_cores(tmp_path, tmp_path) == 2
    assert settings.usable_cores(tmp_path, tmp_path, ranks=2) == 1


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
        ("# Pasted\nname =\N{NO-BREAK SPACE}'x'", r"line 2.*name =\\xa0'x'"),
    ],
)
def test_a_bad_profile_names_the_cause(text, message, tmp_path):
    (path := tmp_path / "chip.toml").write_text(text)
    with pytest.raises(ValueError, match=f'^NPUKIT_PROFILE is "{path}", .*{message}'):
        profiles.load(str(path))


def test_a_profile_in_another_encoding_names_the_line(tmp_path):
    (path := tmp_path / "chip.toml").write_text("\n" + CHIP, encoding="cp1252")
    with pytest.raises(ValueError, match=r"line 2 is not UTF-8\. Save it as UTF-8"):
        profiles.load(str(path))


@pytest.mark.parametrize(
    ("form", "parts", "message"),
    [
        ("{} = 1", 12_000, "no dotted keys"),
        ("[{}]", 12_000, "no dotted keys"),
        ("name = {{{} = 1}}", 12_000, "no dotted keys"),
        ("name.{} = 1", 999, "Choose a line of text"),
    ],
)
def test_a_long_dotted_key_is_refused_in_little_memory(form, parts, message, tmp_path):
    (path := tmp_path / "chip.toml").write_text(form.format(".".join("a" * parts)))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            profiles.load(str(path))
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def test_comments_may_have_any_number_of_dots(tmp_path):
    (path := tmp_path / "chip.toml").write_text("# a.b.c\n" * 2000 + 'memory = "1.5GiB"')
    assert profiles.load(str(path)).memory == 3 << 29


def test_a_profile_from_a_pipe_is_kept_for_the_next_reader(tmp_path):
    os.mkfifo(pipe := tmp_path / "chip")
    threading.Timer(0.1, pipe.write_text, [CHIP]).start()
    expected = profiles.Profile("chip", 512 << 20, ("float64",), ("attention",), False, 0.002)
    assert read(NPUKIT_PROFILE=str(pipe)).profile == expected
    assert read().profile == expected


def test_a_pipe_that_nobody_writes_to_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(profiles, "WAIT_FOR_WRITER_MS", 10)
    os.mkfifo(pipe := tmp_path / "chip")
    with pytest.raises(ValueError, match="a pipe that is empty or has been read already"):
        profiles.load(str(pipe))


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ('{"memory": 3}', "where memory is 3"),
        ("{memory = 3}", "cannot be read as JSON"),
        ("~nobody-at-all/chip.toml", "or the path of a TOML file"),
        ("x" * 300, "or the path of a TOML file"),
    ],
)
def test_a_bad_choice_of_profile_names_the_variable(choice, message):
    with pytest.raises(ValueError, match=f"^NPUKIT_PROFILE is .*{message}"):
        profiles.load(choice)


def test_a_relative_driver_needs_a_working_directory(tmp_path, monkeypatch):
    (tmp_path / "libchip.so").touch()
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    with pytest.raises(RuntimeError, match="the working directory has been deleted"):
        read(NPUKIT_DRIVER="../libchip.so")


def test_a_bare_number_may_have_quotes(tmp_path):
    (path := tmp_path / "chip.toml").write_text('memory = "2097152"\njitter = "0.002"')
    assert profiles.load(str(path)) == profiles.Profile("chip", 2 << 20, jitter=0.002)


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
