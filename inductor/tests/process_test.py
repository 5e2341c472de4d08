"""What only a fresh process shows: imports, caches on disk, and other devices and drivers."""

import pytest

from core.tests.support import altered_driver, output_of, run_python

LOADED = "print([name for name in ('torch._dynamo', 'torch._inductor') if name in sys.modules])"


def test_import_loads_neither_dynamo_nor_inductor():
    assert output_of(f"torch.ones(3, device='npu').exp(); {LOADED}", imports="sys, torch, npukit.inductor") == "[]"


def test_inductor_may_be_imported_first():
    code = """
        torch.compile(lambda x: x.exp() + 1, options={"npu_backend": "dvm"})(torch.ones(3).to("npu"))
        print(npukit.launch_counts())
    """
    assert output_of(code, imports="torch, torch._inductor.compile_fx, npukit") == "{'fused_add_exp': 1}"


def test_the_caches_on_disk_serve_another_process_with_the_same_device(tmp_path):
    code = """
        from torch._dynamo.utils import counters
        x = torch.full((40,), 0.5, dtype=torch.float64, device="npu", requires_grad=True)
        torch.compile(lambda x: (x * x * 4).sum())(x).backward()
        print(x.grad[0].item(), counters["inductor"]["fxgraph_cache_hit"], bool(npukit.fallback_counts()))
    """
    (profile := tmp_path / "chip.toml").write_text('without_dtypes = ["float64"]')
    runs = [output_of(code, TORCHINDUCTOR_CACHE_DIR=tmp_path, NPUKIT_PROFILE=name) for name in ("", "", profile)]
    assert runs == ["4.0 0 False", "4.0 2 False", "4.0 0 True"]


def test_a_program_that_is_alive_at_exit_is_not_reported_as_a_leak():
    code = "import ctypes; from _npukit import vm; ctypes.pythonapi.Py_IncRef(ctypes.py_object(vm.Builder()))"
    result = run_python("-c", code)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_device_other_than_the_current_one():
    code = """
        def function(x, w):
            y = torch.nn.functional.dropout((x @ w).sin() + torch.ones(4, device=x.device), 1e-9)
            return y.softmax(1), y.to("npu:0") * 2
        x, w = (torch.randn(4, 4, device="npu:1", requires_grad=True) for _ in range(2))
        actual, expected = torch.compile(function, fullgraph=True)(x, w), function(x, w)
        torch.testing.assert_close(actual, expected)
        torch.testing.assert_close(*(torch.autograd.grad(out[0][0, 0], w) for out in (actual, expected)))
        print(actual[0].device, torch.npu.current_device())
    """
    assert output_of(code, NPUKIT_DEVICES=2) == "npu:1 0"


@pytest.mark.parametrize(("alteration", "unfused"), [("no-fusion", False), ("no-exp", True)])
def test_a_program_that_the_driver_declines_still_runs(alteration, unfused):
    code = """
        def function(x):
            return x.exp().softmax(1).argmax(1), torch.rand_like(x) + torch.randint_like(x, 9)
        torch.manual_seed(0)
        print([y.tolist() for y in torch.compile(function)(torch.randn(9, 9).to("npu"))])
        print(any(name.startswith("unfused_") for name in npukit.launch_counts()), bool(npukit.fallback_counts()))
    """
    declined = output_of(code, **altered_driver(alteration)).splitlines()
    assert declined == [output_of(code).splitlines()[0], f"{unfused} {unfused}"]
