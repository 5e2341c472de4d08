"""What is the OpenCL driver's own: its cache of binaries and its exit."""

from core.tests.support import output_of, run_python


def test_binaries_are_kept_and_damaged_ones_replaced(tmp_path):
    def check(cache):
        result = run_python("-m", "npukit", "conform", "opencl", "--only", "instructions.add", NPUKIT_CACHE=cache)
        assert "1 passed" in result.stdout, result.stdout + result.stderr
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("opencl/*")}

    written = check(tmp_path)
    assert written and check(tmp_path) == written
    for path in written:
        path.write_bytes(path.read_bytes()[:-100])
    again = check(tmp_path)
    assert again.keys() == written.keys() and not again.items() & written.items()
    check(next(iter(written)))  # A file, below which nothing can be written.


def test_a_process_exits_with_work_queued():
    code = """
        x = torch.ones(1 << 20, device="npu:1")
        print(x.to("npu:0").cpu().sum().item())
        torch.npu._sleep(10**12)
        x.to("npu:0").zero_()
    """
    assert output_of(code, NPUKIT_DRIVER="opencl", NPUKIT_DEVICES=2) == "1048576.0"
