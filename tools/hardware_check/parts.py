"""The parts of the hardware check. Each is a list of stages, and the jobs of one stage run side by side."""

from __future__ import annotations

import ctypes.util
import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

ROOT = Path(os.path.abspath(__file__)).parents[2]
CUDA_HOME = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
OPENCL_VENDORS = Path("/etc/OpenCL/vendors")
NVIDIA_OPENCL = "libnvidia-opencl.so.1"

NPUKIT = [sys.executable, "-c", "import sys; from _npukit.cli import main; sys.exit(main())"]
PLUGINS = ["-p", "core.tests.shard_plugin", "-p", "core.tests.exact_math_plugin"]
PYTEST = [sys.executable, "tools/testing/pytest_main.py", "-q", "--tb=short", *PLUGINS]
CONFORMANCE_TESTS = "core/conformance/tests/driver_test.py::test_conforms"
OPINFO_TESTS = "core/tests/reference/ops_test.py"
TRAINING_TESTS = "tests/driver_training_test.py"
BESIDE_TESTS = "tests/beside_native_test.py"
# The CUDA driver's own C++ tests, which pack.py builds, and their suites that need the doubles.
CUDA_TESTS = {
    "//core/drivers/cuda/tests:gpu_parts_test": "doubles",
    "//core/drivers/cuda/tests/kernels:gpu_kernels_test": "doubles",
    "//core/drivers/cuda/dnn/tests:gpu_dnn_test": "doubles,no_cudnn,turing",
}

SMOKE_CHECKS = ["instructions.add", "folds.reduce.sum", "kernels.matmul"]
# The checks of memory and streams are left out: they fail calls on purpose, and they time things.
MEMCHECK_CHECKS = ["accesses.*", "faults.*", "folds.*.sum", "folds.long_sums", "launches.*_sizes", "kernels.*"]
# Those whose kernels are the driver's own, and use shared memory.
RACECHECK_CHECKS = ["folds.*.sum", "folds.welford", "folds.phases", "launches.row_sizes", "kernels.sort"]
OPINFO_PARTS = 2
BENCH_ROUNDS = 5


class AbsentError(Exception):
    """The part does not run, because it is for another driver or needs a tool that the machine lacks."""


@dataclass(frozen=True)
class Setup:
    driver: str
    jobs: int
    rehearses: bool
    folder: Path
    out: Path
    scratch: Path


@dataclass(frozen=True)
class Job:
    command: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    is_shown_whole: bool = False


Stages = list[list[Job]]  # The first only opens the driver.

OPENING = [Job([*NPUKIT, "info"], is_shown_whole=True)]


def _suite(setup: Setup, suite: str, *arguments: str) -> Job:
    """As `driver_tests` in tools/driver.bzl runs it. A driver of this checkout is held to its list of declines."""
    variables = {"NPUKIT_FALLBACK": "allow", "TEST_SUITE": suite}
    drivers = ROOT / "core/drivers"
    for path in drivers.glob("*/**/declines.txt"):
        if path.relative_to(drivers).parts[0] == setup.driver:
            variables["TEST_DECLINES"] = str(path)
    return Job([*PYTEST, *arguments], variables)


def _training(*arguments: str) -> Job:
    return Job([*PYTEST, TRAINING_TESTS, *arguments], {"NPUKIT_FALLBACK": "error"})


def _sharded(setup: Setup, job: Job, share: int = 0, shares: int = 1) -> list[Job]:
    """One share of the job's tests, over several processes. Most of their time goes to compiling kernels."""
    common = job.variables | {"OMP_NUM_THREADS": "1", "TEST_SHARDS": str(setup.jobs * shares)}
    shards = range(share * setup.jobs, (share + 1) * setup.jobs)
    return [replace(job, variables=common | {"TEST_SHARD": str(shard)}) for shard in shards]


def smoke(setup: Setup) -> Stages:
    conform = Job([*NPUKIT, "conform", *(f"--only={check}" for check in SMOKE_CHECKS)])
    opinfo = _suite(setup, "opinfo", f"{OPINFO_TESTS}::test_results_and_gradients[add-float32]")
    return [OPENING, [conform, opinfo, _training("-m", "smoke")]]


def conformance(setup: Setup) -> Stages:
    # The smoke cases include those of memory and streams, which need the device to themselves.
    alone = _suite(setup, "conformance", CONFORMANCE_TESTS, "-m", "smoke")
    rest = _suite(setup, "conformance", CONFORMANCE_TESTS, "-m", "not smoke")
    return [OPENING, [alone], _sharded(setup, rest)]


def ops(setup: Setup) -> Stages:
    small = _suite(
        setup, "ops", "core/tests/ops_test.py", "-p", "core.tests.declines_plugin", "-m", "not host_coverage"
    )
    large = _suite(setup, "differential", "core/tests/reference/differential_test.py")
    return [OPENING, _sharded(setup, small), _sharded(setup, large)]


def opinfo(share: int, setup: Setup) -> Stages:
    job = _suite(setup, "opinfo", OPINFO_TESTS, "-m", "not host_coverage")
    return [OPENING, _sharded(setup, job, share, OPINFO_PARTS)]


def training(setup: Setup) -> Stages:
    return [OPENING, _sharded(setup, _training())]


def cuda_kernels(setup: Setup) -> Stages:
    if setup.driver != "cuda":
        raise AbsentError("it is for the driver cuda")
    # What _npukit_cuda tells the driver in a Python process.
    wheels = [os.path.abspath(Path(entry, "nvidia")) for entry in sys.path if Path(entry, "nvidia").is_dir()]
    jobs = []
    for label, suites in CUDA_TESTS.items():
        program = Path(shutil.copy(setup.folder / label.partition(":")[2], setup.scratch))
        program.chmod(0o755)  # Carrying a file may lose its mode.
        command = [str(program), f"--test-suite-exclude={suites}"]
        jobs.append(Job(command, {"_NPUKIT_CUDA_WHEELS": os.pathsep.join(wheels)}))
    return [OPENING, jobs]


def beside(setup: Setup) -> Stages:
    if setup.driver not in ("cuda", "host"):
        raise AbsentError("torch has a device of its own only for the drivers cuda and host")
    return [OPENING, [Job([*PYTEST, BESIDE_TESTS], {"NPUKIT_FALLBACK": "error"})]]


def _sanitized(tool: str, checks: list[str], more: list[Job]) -> Stages:
    program = shutil.which("compute-sanitizer") or shutil.which(CUDA_HOME / "bin/compute-sanitizer")
    if not program:
        raise AbsentError(f"compute-sanitizer is neither on the PATH nor in {CUDA_HOME}/bin")
    # A driver and its libraries probe with calls that fail.
    prefix = [str(program), f"--tool={tool}", "--error-exitcode=1", "--report-api-errors=no"]
    jobs = [Job([sys.executable, "core/conformance/tests/conform_in_process.py", check]) for check in checks] + more
    return [OPENING, [replace(job, command=prefix + job.command) for job in jobs]]


def memcheck(setup: Setup) -> Stages:
    return _sanitized("memcheck", MEMCHECK_CHECKS, [_training("-k", "bfloat16 and eager")])


def racecheck(setup: Setup) -> Stages:
    return _sanitized("racecheck", RACECHECK_CHECKS, [])


def bench(group: str, setup: Setup) -> Stages:
    suite = "rehearsal" if setup.rehearses else "gpu"
    arguments = [f"{suite}-{group}", f"--rounds={BENCH_ROUNDS}", f"--json={setup.out}/bench-{group}.json"]
    return [OPENING, [Job([*NPUKIT, "bench", *arguments], is_shown_whole=True)]]


def _opencl_variables(scratch: Path) -> dict[str, str]:
    """A container often has NVIDIA's OpenCL driver and the toolkit's loader, and nothing that leads to either."""
    variables = {"NPUKIT_DRIVER": "opencl"}
    if "OCL_ICD_VENDORS" not in os.environ and not any(OPENCL_VENDORS.glob("*.icd")):
        try:
            ctypes.CDLL(NVIDIA_OPENCL)
        except OSError:
            raise AbsentError(f"{OPENCL_VENDORS} names no OpenCL driver, and there is no {NVIDIA_OPENCL}") from None
        (scratch / "nvidia.icd").write_text(f"{NVIDIA_OPENCL}\n")
        variables["OCL_ICD_VENDORS"] = f"{scratch}/"
    if (CUDA_HOME / "lib64/libOpenCL.so.1").exists() and not ctypes.util.find_library("OpenCL"):
        folders = [*filter(None, [os.environ.get("LD_LIBRARY_PATH")]), str(CUDA_HOME / "lib64")]
        variables["LD_LIBRARY_PATH"] = os.pathsep.join(folders)
    return variables


def opencl(setup: Setup) -> Stages:
    variables = _opencl_variables(setup.scratch)
    checks = _suite(replace(setup, driver="opencl"), "conformance", CONFORMANCE_TESTS, "-m", "smoke")
    stages = [OPENING, [checks], _sharded(setup, _training("-k", "not float16"))]
    return [[replace(job, variables=job.variables | variables) for job in stage] for stage in stages]


@dataclass(frozen=True)
class Part:
    summary: str
    stages: Callable[[Setup], Stages]
    success: str = "passed"


BENCH_GROUPS = {
    "kernels": "single ops",
    "eager": "eager models",
    "compiled": "compiled inference",
    "compiled-training": "compiled training",
    "decoding": "compiled and replayed decoding",
}
PARTS = {
    "smoke": Part("a few cases of conformance, OpInfo and training", smoke),
    "conformance": Part("every check of `npukit conform`", conformance),
    "cuda-kernels": Part("the CUDA driver's own tests of cuBLASLt, cuDNN and its kernels", cuda_kernels),
    "beside": Part("sharing tensors and a process with torch.cuda", beside),
    "training": Part("four models against the CPU, in three dtypes, eager and compiled", training),
    "ops": Part("ops in every dtype and layout, and on up to a million elements", ops),
    **{
        f"opinfo-{share + 1}": Part(
            f"share {share + 1} of {OPINFO_PARTS} of CI's sample of OpInfo", partial(opinfo, share)
        )
        for share in range(OPINFO_PARTS)
    },
    "memcheck": Part("conformance and training under compute-sanitizer", memcheck),
    "racecheck": Part("reductions, scans and sort under compute-sanitizer", racecheck),
    **{
        f"bench-{group}": Part(f"`npukit bench gpu`: {what}", partial(bench, group), success="measured")
        for group, what in BENCH_GROUPS.items()
    },
    "opencl": Part("some conformance and training on the OpenCL driver, whatever --driver is", opencl),
}
