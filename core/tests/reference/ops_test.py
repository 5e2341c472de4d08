"""PyTorch's OpInfo database, on npu against the CPU."""

import pytest
import torch

import npukit
from core.tests.reference import fallbacks, opinfo
from core.tests.reference.share import MOST_SAMPLES, ON_THE_HOST_DRIVER, cases

pytestmark = pytest.mark.filterwarnings("ignore")

# The entries that ran in float32, and whether each stayed on the device.
stayed = {}


def variants_of(op):
    return [dtype for dtype in opinfo.DTYPES if dtype in op.supported_dtypes("cpu")]


@pytest.mark.parametrize(("name", "dtype"), list(cases("ops", opinfo.ENTRIES, variants_of, "float32")))
def test_results_and_gradients(name, dtype):
    if dtype == "float32":
        stayed[name] = False
    with fallbacks.expected("ops", name, dtype):
        opinfo.check_entry(opinfo.ENTRIES[name], getattr(torch, dtype), MOST_SAMPLES)
    if dtype == "float32":
        stayed[name] = not npukit.fallback_counts()


@pytest.mark.host_coverage
@pytest.mark.variant(name="float32")  # It counts what those cases found.
def test_four_entries_in_five_need_no_fallback():
    print(f"{sum(stayed.values())} of {len(stayed)} entries are right in float32 with no fallback")
    assert sum(stayed.values()) >= 0.8 * len(stayed) > 0


@pytest.mark.parametrize(
    ("name", "_"), list(cases("ops", opinfo.ENTRIES, lambda op: ["errors"] * bool(op.error_inputs_func), "errors"))
)
def test_errors(name, _):
    opinfo.check_errors(opinfo.ENTRIES[name], 10 * MOST_SAMPLES)


@pytest.mark.parametrize(
    ("name", "_"), list(cases("ops", opinfo.ENTRIES, lambda op: ["cuda"] * bool(opinfo.cuda_only_dtypes(op)), "cuda"))
)
def test_dtypes_that_only_cuda_takes(name, _):
    for dtype in opinfo.cuda_only_dtypes(op := opinfo.ENTRIES[name]):
        with fallbacks.expected("ops", name, str(dtype).removeprefix("torch.")):
            try:
                opinfo.check_cuda_dtype(op, dtype, MOST_SAMPLES)
            except RuntimeError as error:
                # Another driver may decline the op, and then only the CPU is left, which has to refuse it by name.
                declined = not ON_THE_HOST_DRIVER and npukit.fallback_counts()
                if not (declined and isinstance(error, NotImplementedError) and "not implemented for" in str(error)):
                    raise AssertionError(f"{dtype}: {error}") from error


@pytest.mark.host_coverage
def test_every_core_op_but_the_ffts_is_on_the_device():
    from npukit import _routes

    falling = {name for name, route in _routes.find().items() if route == _routes.FALLBACK}
    core = set()
    for name in falling:
        packet, _, overload = name.partition(".")
        overloads = [overload] if overload else getattr(torch.ops.aten, packet).overloads()
        if any(torch.Tag.core in getattr(getattr(torch.ops.aten, packet), each).tags for each in overloads):
            core.add(name)
    assert core == {"_fft_c2r", "_fft_r2c"}
