"""What only a fresh process shows: importing, loading drivers, forking and exiting."""

import mmap
import os
import signal
from pathlib import Path

import pytest
import torch

from _npukit import drivers, settings
from _npukit.version import TORCH_VERSION
from core.tests.support import altered_driver, output_of, run_python


def test_import_starts_nothing():
    code = """
import os, sys, torch
threads = len(os.listdir("/proc/self/task"))
import npukit
torch.manual_seed(1)
assert len(os.listdir("/proc/self/task")) == threads
assert "libnpukit_host" not in open("/proc/self/maps").read()
assert not {"torch._dynamo", "torch._inductor"} & sys.modules.keys()
assert torch.npu.is_available() and torch.accelerator.current_accelerator().type == "npu"
assert not torch.npu.is_initialized() and torch.npu.initial_seed() == 1
"""
    result = run_python("-c", code)
    assert (result.returncode, result.stderr) == (0, "")


def test_queries_start_nothing_and_give_what_an_unused_device_does():
    code = """
        npu = torch.npu
        def ask():
            for reset in (npu.empty_cache, npu.reset_peak_memory_stats, npu.reset_accumulated_memory_stats, npu.seed):
                reset()
            npu.manual_seed(3)
            npu.set_rng_state(npu.get_rng_state())
            sizes = npu.memory_allocated(), npu.max_memory_allocated(0), npu.memory_reserved("npu")
            tables = npu.memory_stats(), npu.host_memory_stats(), npu.memory_summary(), npu.memory._snapshot()
            return sizes, tables, npu.max_memory_reserved(), npu.memory_snapshot(), npu.get_device_name()
        before = ask()
        with pytest.raises(RuntimeError, match="There is no npu:1"):
            npu.memory_allocated(1)
        print(npu.is_initialized())
        npu.init()
        assert ask() == before
    """
    assert output_of(code, "torch, npukit, pytest") == "False"


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ("torch.utils.rename_privateuse1_backend('tpu2')", '"tpu2" holds it'),
        ("torch.__version__ = '2.99.0'", f"built for torch {TORCH_VERSION}, but 2.99.0 is installed"),
        (
            "import os, sys, tempfile; sys.path.append(''); os.chdir(gone := tempfile.mkdtemp()); os.rmdir(gone)",
            "ImportError: The working directory has been deleted",
        ),
    ],
)
def test_import_says_why_it_cannot_register(setup, message):
    assert message in run_python("-c", f"import torch; {setup}; import npukit").stderr


def test_a_bad_driver_is_named_and_the_device_works_once_that_is_mended():
    code = """
        import os, warnings
        for driver in (os.environ["NPUKIT_DRIVER"], "/no/such/libdriver.so", "ascend"):
            os.environ["NPUKIT_DRIVER"] = driver
            with warnings.catch_warnings(record=True) as caught:
                assert not torch.npu.is_available()
            try:
                torch.ones(1, device="npu")
            except RuntimeError as error:
                assert str(error) in str(caught[0].message)
                print(error)
        os.environ["NPUKIT_DRIVER"] = "host"
        print(torch.ones(2, device="npu").sum().item())
    """
    too_new, missing, unknown, result = output_of(code, **altered_driver("too-new")).splitlines()
    assert "libaltered_driver.so is too new" in too_new
    assert 'NPUKIT_DRIVER is "/no/such/libdriver.so", but there is no such file' in missing
    assert 'NPUKIT_DRIVER is "ascend", but no such driver is installed. Choose host' in unknown
    assert result == "2.0"


def test_a_truncated_driver_or_a_variable_that_is_not_utf8_is_an_error(tmp_path):
    (library := tmp_path / "libchip.so").write_bytes(drivers.HOST.read_bytes()[:100_000])
    code = r"""
        with pytest.raises(RuntimeError, match="libchip.so is truncated"):
            torch.ones(1, device="npu")
        os.environb[b"NPUKIT_VISIBLE_DEVICES"] = b"\xff"
        with pytest.raises(ValueError, match=r'NPUKIT_VISIBLE_DEVICES is "\\xff"'):
            torch.ones(1, device="npu")
    """
    assert output_of(code, "os, torch, npukit, pytest", NPUKIT_DRIVER=library) == ""


def test_the_report_needs_neither_a_working_directory_nor_an_open_output():
    code = """
import os, sys, tempfile, torch, npukit
torch.ones(1, device="npu").item()
with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
sys.stdout.close()
"""
    result = run_python("-c", code, NPUKIT_REPORT=1)
    assert "at <string>:3" in result.stderr and "Traceback" not in result.stderr


CORES = os.sched_getaffinity(0)
SHOW_CORES = """
import os, pathlib, torch, npukit
x = torch.ones(700, 700, device="npu")
(x @ x).cpu()
names = pathlib.Path("/proc/self/task").glob("*/comm")
ours = [int(name.parent.name) for name in names if "npukit" in name.read_text()]
print(torch.npu.get_device_properties().multi_processor_count, *{str(os.sched_getaffinity(thread)) for thread in ours})
"""
WITH_ONE_TOO_MANY = " ".join(map(str, [*CORES, os.sysconf("SC_NPROCESSORS_CONF")]))


@pytest.mark.parametrize("variables", [{"OMP_PROC_BIND": "CLOSE"}, {"GOMP_CPU_AFFINITY": WITH_ONE_TOO_MANY}])
def test_binding_openmp_leaves_the_device_its_cores(variables):
    assert output_of(SHOW_CORES, **variables) == f"{settings.usable_cores()} {CORES}"


def test_a_launcher_that_openmp_has_bound_leaves_its_child_the_cores():
    code = f"subprocess.run([sys.executable, '-c', {SHOW_CORES!r}])"
    printed = output_of(code, "subprocess, sys, torch, npukit", OMP_PLACES="threads")
    assert printed == f"{settings.usable_cores()} {CORES}"


def test_a_process_that_the_user_has_pinned_stays_pinned():
    code = f"import os; os.sched_setaffinity(0, [{max(CORES)}])\n{SHOW_CORES}"
    assert output_of(code, "os", OMP_PROC_BIND="true") == f"1 {{{max(CORES)}}}"


def test_a_driver_with_a_short_table_trains_through_the_fallback():
    code = """
        from torch import nn
        def train(device):
            torch.manual_seed(0)
            model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(36, 2))
            model.to(device)(torch.randn(3, 2, 5, 5).to(device)).square().sum().backward()
            return model[0].weight.grad.cpu(), model[1].running_var.cpu()
        torch.testing.assert_close(train("npu"), train("cpu"))
        print(npukit.launch_counts(), npukit.fallback_counts()["aten::convolution_backward"])
    """
    assert output_of(code, NPUKIT_FALLBACK="allow", **altered_driver("short")) == "{} 1"


def test_fork_works_before_first_use_and_gives_an_error_after():
    code = """
        import os
        def in_child(action):
            if pid := os.fork():
                return print(os.waitpid(pid, 0)[1], flush=True)
            try:
                print(action())
            except RuntimeError as error:
                print(str(error)[:45])
            raise SystemExit
        torch.npu.is_available()
        in_child(lambda: torch.ones(2, device="npu").sum().item())
        x, pinned = torch.ones(700, 700, device="npu"), torch.ones(2).pin_memory()
        for _ in range(20):
            y = x @ x
        for action in (x.cpu, x.neg, lambda: torch.ones(1, device="npu"), torch.npu.synchronize, pinned.tolist):
            in_child(action)
        print(y[0, 0].item())
    """
    refusal = ["Cannot re-initialize NPU in forked subprocess", "0"]
    assert output_of(code).splitlines() == ["2.0", "0", *refusal * 4, "[1.0, 1.0]", "0", "700.0"]


def test_a_child_forked_after_a_backward_exits_at_once():
    """Torch would wait for the parent's threads for as long as this variable says, which is 10 s by default."""
    code = """
        for device in ("cpu", "npu"):
            torch.ones(2, device=device, requires_grad=True).sum().backward()
            if not (child := os.fork()):
                signal.alarm(60)
                sys.exit(torch.npu.memory_allocated())
            print(os.waitpid(child, 0)[1], flush=True)
    """
    assert output_of(code, "os, signal, sys, torch, npukit", TORCH_AUTOGRAD_SHUTDOWN_WAIT_LIMIT=1000) == "0\n0"


def test_torch_reads_the_variable_that_shortens_that_wait():
    library = Path(torch.__file__).with_name("lib") / "libtorch_cpu.so"
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        assert contents.find(b"TORCH_AUTOGRAD_SHUTDOWN_WAIT_LIMIT\0") >= 0


def test_exit_is_clean_while_daemon_threads_finish_waits():
    code = """
import threading, time, torch, npukit
stream = torch.npu.Stream()
def repeat(wait):
    while True:
        wait()
for wait in (stream.synchronize, stream.record_event().synchronize, torch.npu.synchronize) * 2:
    threading.Thread(target=repeat, args=[wait], daemon=True).start()
time.sleep(0.1)
"""
    result = run_python("-c", code)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("profile", ["", "discrete"])
def test_exit_is_clean_with_work_queued(profile):
    code = """
import atexit, threading, torch
atexit.register(lambda: print(torch.ones(2, device="npu").sum().item()))
import npukit
x = torch.ones(1000, 1000, device="npu")
torch.npu.synchronize()
with torch.npu.Stream() as busy:
    for _ in range(200):
        y = x @ x
with torch.npu.Stream() as stuck:
    torch.npu._sleep(10**15)
    pinned = x.to("cpu", non_blocking=True)
threading.Thread(target=stuck.synchronize, daemon=True).start()
"""
    result = run_python("-c", code, NPUKIT_PROFILE=profile)
    assert (result.returncode, result.stdout, result.stderr) == (0, "2.0\n", "")


@pytest.mark.parametrize(("profile", "status"), [("", 0), ("discrete", -signal.SIGSEGV)])
def test_the_host_cannot_touch_discrete_memory(profile, status):
    code = "import ctypes, torch, npukit; x = torch.ones(4, device='npu'); x.cpu(); ctypes.string_at(x.data_ptr(), 4)"
    assert run_python("-c", code, NPUKIT_PROFILE=profile).returncode == status


def test_launch_blocking_raises_at_the_call():
    code = """
        try:
            torch.ones(3, device="npu").index_select(0, torch.tensor([3], device="npu"))
        except IndexError as error:
            print(error)
    """
    message = output_of(code, NPUKIT_LAUNCH_BLOCKING=1, NPUKIT_PROFILE="discrete")
    assert message == "index_select on npu:0: index 3 is out of range for a dimension of size 3."


def test_results_do_not_depend_on_the_thread_count():
    code = """
        import hashlib
        torch.manual_seed(0)
        x = torch.randn(600, 700, device="npu")
        results = x, x.sum(), x.sum(0), x.softmax(1), x @ x.t(), x[:1] @ x.t()
        print(hashlib.sha256(b"".join(r.cpu().numpy().tobytes() for r in results)).hexdigest())
    """
    assert output_of(code, NPUKIT_NUM_THREADS=1) == output_of(code, NPUKIT_NUM_THREADS=5)


def test_autocast_names_its_wheel():
    code = """
        import pytest
        with pytest.raises(AttributeError, match="npukit-amp"):
            torch.npu.amp
        with pytest.raises(NotImplementedError) as caught, torch.autocast("npu"):
            torch.ones(1, device="npu").exp()
        print(caught.value)
    """
    assert output_of(code) == 'torch.autocast("npu") needs the wheel npukit-amp, which is not installed.'


def test_a_process_group_names_its_wheel():
    code = """
        import pytest
        with pytest.raises(Exception, match="needs the wheel npukit-distributed, which is not installed"):
            torch.distributed.init_process_group("npuccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    """
    assert output_of(code) == ""


@pytest.mark.parametrize("backend", ["inductor", "npu"])
def test_compiling_names_its_wheel(backend):
    code = f"""
        import pytest
        for function in (lambda x: x.exp().sum(), lambda x: x @ x, lambda x: torch.ones(2, device="npu")):
            with pytest.raises(Exception, match="needs the wheel npukit-inductor, which is not installed"):
                torch.compile(function, backend="{backend}")(torch.ones(9, 9, device="npu"))
    """
    assert output_of(code) == ""


def test_exit_waits_until_the_threads_of_autograd_are_idle():
    code = """
        torch.ones(2, device="npu", requires_grad=True).sum().backward()
        names = (path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm"))
        (name,) = (name for name in names if "autograd" in name)

        def release():  # When the real one is late is a matter of luck, so this takes its name.
            pathlib.Path("/proc/thread-self/comm").write_text(name.strip())
            named.set()
            end = time.monotonic() + 0.5
            while time.monotonic() < end:
                pass
            print("released", flush=True)

        named = threading.Event()
        threading.Thread(target=release, daemon=True).start()
        named.wait()
    """
    assert output_of(code, "torch, npukit, pathlib, threading, time") == "released"
