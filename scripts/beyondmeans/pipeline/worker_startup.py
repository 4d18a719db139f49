"""Process settings that must be in place before the numerical libraries are imported."""

import atexit
import gc
import os

# Jobs run in parallel, each within its own allocation. The libraries read these on import.
for _variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "POLARS_MAX_THREADS"):
    os.environ.setdefault(_variable, "1")

# Imports and figures create very many objects and little garbage. At the default threshold,
# collecting would take a third of a short job, and as much again at exit.
gc.set_threshold(200_000)
atexit.register(gc.freeze)
