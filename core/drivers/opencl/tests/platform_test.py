"""What the driver asks of OpenCL, and how it meets the quirks of other platforms than PoCL: see spy_layer.c."""

import re
from pathlib import Path

from core.tests.support import output_of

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
    assert re.search("failed to load a program: OpenCL's compiler gave error -11.*no such luck", output, re.S), output
    assert output.endswith("fallbacks {}")


def test_a_program_with_too_many_buffers_is_split():
    code = """
        x = torch.arange(3.0).npu()
        print(torch.addcmul(x, x + 1, x + 2).tolist())
    """
    output = spied(code, "takes few arguments")
    assert output.endswith("[2.0, 7.0, 14.0]") and len(noted("launch", output)) > 3
