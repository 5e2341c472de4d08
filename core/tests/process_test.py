"""What only a fresh process shows: importing, loading drivers, forking and exiting."""

import signal

import pytest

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


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ("torch.utils.rename_privateuse1_backend('tpu2')", '"tpu2" holds it'),
        ("torch.__version__ = '2.99.0'", "built for torch 2.13.0, but 2.99.0 is installed"),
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


@pytest.mark.parametrize("profile", ["", "discrete"])
def test_exit_is_clean_with_work_queued(profile):
    code = """
import atexit, threading, torch
atexit.register(lambda: print(torch.ones(2, device="npu").sum().item()))
import npukit
x = torch.ones(1000, 1000, device="npu")
torch.npu.synchronize()
with torch.npu.Stream() as busy:
    for _ in range(3000):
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
