"""The cores that a process may use, where OpenMP has hidden them.

With one of these variables set, importing torch binds the thread to OpenMP's first place, which is often one core.
Every thread and process that it starts then inherits that place, and nothing else.
"""

import ctypes
import json
import os

BINDING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY")
# The places of the process that bound this one, such as torchrun.
INHERITED = "_NPUKIT_PLACES"


def _is_binding() -> bool:
    return any(variable in os.environ for variable in BINDING_VARIABLES)


def _own_places() -> list[list[int]]:
    openmp = ctypes.CDLL(None)  # Torch loads it with its symbols global.
    if not hasattr(openmp, "omp_get_num_places"):
        return []
    places = []
    for place in range(openmp.omp_get_num_places()):
        cores = (ctypes.c_int * openmp.omp_get_place_num_procs(place))()
        openmp.omp_get_place_proc_ids(place, cores)
        places.append(list(cores))
    return places


def _granted(cores: set[int]) -> set[int]:
    """GOMP_CPU_AFFINITY may name cores that the machine or the control group lacks. The kernel leaves those out."""
    before = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, cores)
        return os.sched_getaffinity(0)
    finally:
        os.sched_setaffinity(0, before)


def unbound(cores: set[int]) -> set[int]:
    """The cores of all of OpenMP's places, if these are its first. Any others are the user's choice, and stay."""
    if not _is_binding():
        return cores
    for places in (_own_places(), json.loads(os.environ.get(INHERITED, "[]"))):
        if places and set(places[0]) == cores:
            cores = _granted(set().union(*places))
    return cores


def allowed() -> set[int]:
    """The cores that the calling thread could use if OpenMP had not bound it."""
    return unbound(os.sched_getaffinity(0))


def unbind() -> None:
    """For a process that only starts others, each of which then binds itself."""
    if _is_binding():
        os.sched_setaffinity(0, allowed())
        os.environ.pop(INHERITED, None)


def tell_children() -> None:
    """A child's OpenMP takes the one place that it inherits for all that there is."""
    if _is_binding() and len(places := _own_places()) > 1:
        os.environ[INHERITED] = json.dumps(places)
