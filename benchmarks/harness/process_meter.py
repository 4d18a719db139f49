"""Runs a command, and prints the resource usage of its whole process tree as JSON. Linux only.

    python process_meter.py COMMAND [ARGUMENT ...]

`RUSAGE_CHILDREN` counts only descendants that were waited for, and nothing waits for a
multiprocessing forkserver, whose children are the workflow's workers. As a child subreaper, this
process becomes the parent of every orphaned descendant, and waits for them all.

A process inherits the peak memory of its parent, so this one imports only the standard library.
"""

import ctypes
import json
import os
import resource
import subprocess
import sys
import time
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36  # from <linux/prctl.h>
_KIB_PER_MIB = 1024


def _register_as_subreaper() -> None:
    if sys.platform != "linux":
        sys.exit(f"Measuring a process tree requires Linux, but the platform is {sys.platform}.")
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))) != 0:
        raise OSError(ctypes.get_errno(), "prctl(PR_SET_CHILD_SUBREAPER) failed")


def _wait_for_descendants() -> None:
    with suppress(ChildProcessError):  # raised when no child remains
        while True:
            os.wait()


def main() -> None:
    """Run the command with its output on stderr, print its usage, and exit with its status."""
    _register_as_subreaper()
    start_time = time.perf_counter()
    exit_status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
    wall_seconds = time.perf_counter() - start_time
    _wait_for_descendants()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    measurements = {
        "wall_seconds": wall_seconds,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_megabytes": usage.ru_maxrss / _KIB_PER_MIB,
    }
    print(json.dumps(measurements))
    sys.exit(exit_status)


if __name__ == "__main__":
    main()
