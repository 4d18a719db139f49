import subprocess
import sys

# The pipe closes after the first write, and the background thread then writes again.
SCRIPT = """
import os, time
from beyondmeans import progress
progress.LOG_REFRESH_SECONDS = 0.01
read_end, write_end = os.pipe()
os.dup2(write_end, 2)
with progress.show_progress("{elapsed}", "Working"):
    os.close(read_end)
    time.sleep(0.3)
print("finished")
"""


def test_show_progress_ends_after_the_reader_of_stderr_has_exited():
    completed = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, timeout=60)
    assert completed.stdout == b"finished\n"
