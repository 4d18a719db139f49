import os

import pytest
from hypothesis import settings

# The tests run in parallel, so each keeps to one thread.
for variable in ("OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS"):
    os.environ.setdefault(variable, "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Compile before the first test that samples, so that no test's timeout includes it."""
    if any(item.get_closest_marker(name) for name in ("stan", "browser", "slurm", "install")):
        from beyondmeans.backends import toolchain  # after the thread limits above are set

        toolchain.ensure_executable()
