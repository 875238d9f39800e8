"""Process settings: CPU allocation, thread limits and fast imports. It must not import numpy."""

import contextlib
import gc
import os
from collections.abc import Iterator

# loky's cpu_count respects affinity and container limits, but not a job scheduler's allocation.
_CPU_ALLOCATION_VARIABLES = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "NCPUS",
    "PBS_NUM_PPN",
    "NSLOTS",
    "LSB_DJOB_NUMPROC",
)

SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "BLIS_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "NUMEXPR_NUM_THREADS",
    ),
    "1",
)
"""Limits numerical libraries to one thread, if set before they are imported."""


def count_allocated_cores() -> int:
    from loky import cpu_count  # imported lazily, to keep `--help` fast

    allocations = (os.environ.get(name, "") for name in _CPU_ALLOCATION_VARIABLES)
    return min([cpu_count(), *(int(n) for n in allocations if n.isdecimal() and int(n))])


@contextlib.contextmanager
def freeze_imported_objects() -> Iterator[None]:
    """Exclude the objects that imports create from garbage collection.

    They live as long as the process, and importing takes most of the time of a short run.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
