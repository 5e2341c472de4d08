"""What the driver asks of OpenCL, and how it meets the quirks of other platforms than PoCL: see spy_layer.c."""

import re
from pathlib import Path

import pytest

from core.tests.support import output_of, run_python

SPY = Path("core/drivers/opencl/tests/libspy.so").absolute()


def spied(code, quirk="", **variables):
    """What the program prints, with the spy's notes among it."""
    variables = {"NPUKIT_DRIVER": "opencl", "NPUKIT_FALLBACK": "error", "PYTHONUNBUFFERED": 1} | variables
    return output_of(code, OPENCL_LAYERS=SPY, SPY_QUIRK=quirk, **variables)


def noted(what, output):
    return [int(number) for number in re.findall(rf"spy: {what} (\d+)", output)]


def test_a_compile_error_is_a_failure_with_its_log(tmp_path):
    code = """
        try:
            torch.ones(3).npu().sin()
        except RuntimeError as error:
            print(error)
        print("fallbacks", npukit.fallback_counts())
    """
    output = spied(code, "refuses programs", NPUKIT_FALLBACK="allow", NPUKIT_CACHE=tmp_path)
    assert re.search("failed to bind a program: OpenCL's compiler gave error -11.*no such luck", output, re.S), output
    assert output.endswith("fallbacks {}")


def test_a_program_with_too_many_buffers_is_split():
    code = """
        x = torch.arange(3.0).npu()
        print(torch.addcmul(x, x + 1, x + 2).tolist())
    """
    output = spied(code, "takes few arguments")
    assert output.endswith("[2.0, 7.0, 14.0]") and len(noted("launch", output)) > 3


THREE_DEVICES = {"POCL_DEVICES": "cpu cpu cpu"}


def test_only_a_device_in_use_has_a_context():
    code = """
        torch.npu.device_count(), torch.npu.get_device_name(0)
        pinned = torch.arange(3).pin_memory()
        print("first use")
        print(pinned.to("npu:1", non_blocking=True).tolist(), torch.ones(1 << 20).pin_memory().is_pinned())
    """
    before, after = spied(code, NPUKIT_VISIBLE_DEVICES="1,2", **THREE_DEVICES).split("first use")
    assert noted("context", before) == [] and noted("context", after) == [1] and noted("device", after) == [2]
    assert after.endswith("[0, 1, 2] True")


def test_copies_and_events_cross_between_contexts():
    code = """
        values = torch.arange(5_000_001, dtype=torch.int32)
        source, pinned = torch.empty_like(values, device="npu:0"), values.pin_memory()
        torch.npu._sleep(10**8)
        source.copy_(pinned, non_blocking=True)
        print(torch.equal(source[1:].to("npu:2").to("npu:1").cpu(), values[1:]))
    """
    output = spied(code, **THREE_DEVICES)
    assert output.endswith("True") and noted("context", output) == [1, 1, 1]


@pytest.mark.parametrize("quirk", ["lacks resources at once", "lacks resources at first use"])
def test_a_lack_of_resources_on_an_allocation_is_out_of_memory(quirk):
    code = """
        try:
            torch.empty(100 << 20, dtype=torch.uint8, device="npu")
        except torch.OutOfMemoryError:
            print("out of memory", torch.ones(1).npu().item())
    """
    assert re.search("out of memory 1.0$", spied(code, quirk))


def test_uploads_take_no_memory_of_the_device():
    code = """
        x = torch.empty(400, 1 << 16, device="npu")
        source = torch.empty(1 << 16)
        print("uploads")
        torch.npu._sleep(10**8)
        for number, row in enumerate(x):
            row.copy_(source.fill_(number), non_blocking=True)
        rows = x.cpu()
        x.copy_(-rows)
        print(torch.equal(rows, torch.arange(400.0)[:, None].expand_as(rows)), torch.equal(x.cpu(), -rows))
    """
    after = spied(code).split("uploads")[1]
    assert after.strip() == "True True"


def test_a_stream_waits_for_the_host_with_no_user_event():
    """OpenCL allows no release while one is pending. Here a program, a matmul and an allocation all release."""
    code = """
        a, spare = torch.ones(8, 8, device="npu"), torch.empty(30 << 20, device="npu")
        (a @ a + 1).cpu()
        torch.npu._sleep(2 * 10**9)
        b = a @ a + 1
        del spare
        waited = not torch.npu.current_stream().query()
        torch.npu.empty_cache()
        print(waited, b.cpu().unique().tolist())
    """
    output = spied(code)
    assert output.endswith("True [9.0]") and noted("user_event", output) == []


def test_a_launch_is_cut_to_what_the_device_can_count():
    code = """
        x = torch.arange(10_001 * 40, dtype=torch.int32).view(10_001, 40)
        y = x.npu().add_(1)
        print(torch.equal(y.cpu(), x + 1), torch.equal(y.amax(1).cpu(), x.amax(1) + 1))
    """
    output = spied(code, "counts in 12 bits")
    assert output.endswith("True True") and max(noted("launch", output)) < 2**12


def test_no_launch_has_more_work_items_than_32_bits_count():
    code = """
        one, place = torch.ones(1).npu(), torch.zeros(1, dtype=torch.int64).npu()
        torch.zeros(1).npu().scatter_add_(0, place.expand(2**34 + 256), one.expand(2**34 + 256))  # Four to an item.
    """
    items = noted("launch", spied(code, "drops launches"))
    assert max(items) < 2**32 < sum(items)


def conform_on(platform, **variables):
    arguments = "-m", "npukit", "conform", "opencl", "--only", "memory.description"
    result = run_python(*arguments, NPUKIT_OPENCL_PLATFORM=platform, **variables)
    return result.stdout + result.stderr


@pytest.mark.parametrize("platform", ["", "0", "portable COMPUTING"])
def test_a_platform_is_chosen_by_number_or_name(platform):
    assert "1 passed" in conform_on(platform)


@pytest.mark.parametrize("platform", ["1", "-1", "9" * 30, "nvidia"])
def test_a_bad_platform_is_refused_with_the_choices(platform):
    choices = "Choose a platform by its number or a part of its name: 0 (Portable Computing Language)."
    assert f'NPUKIT_OPENCL_PLATFORM is "{platform}". {choices}' in conform_on(platform)


def test_a_chosen_platform_with_no_device_is_named():
    assert "chooses Portable Computing Language, which has no device" in conform_on("0", POCL_DEVICES="none")
