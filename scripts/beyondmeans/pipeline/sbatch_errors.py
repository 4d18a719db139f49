"""Records why Slurm refuses a submission.

The executor passes the message of `sbatch` on, but Snakemake 9.27 discards it for a group job,
which every study is. A wrapper on the PATH therefore keeps a copy.
"""

import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

_WRAPPER = """\
#!/bin/sh
exec 3>&1
message=$({sbatch} "$@" 2>&1 >&3)
status=$?
[ -z "$message" ] || printf '%s\\n' "$message" >&2
[ "$status" -eq 0 ] || printf '%s\\n' "$message" >>{error_path}
exit "$status"
"""


@contextmanager
def record_sbatch_errors(messages: list[str]) -> Iterator[None]:
    """Append to `messages` the error output of each `sbatch` call that fails within the block."""
    sbatch = shutil.which("sbatch")
    if sbatch is None:
        yield
        return
    search_path = os.environ["PATH"]
    with TemporaryDirectory() as directory:
        error_path = Path(directory, "errors")
        error_path.touch()
        wrapper = Path(directory, "sbatch")
        wrapper.write_text(
            _WRAPPER.format(sbatch=shlex.quote(sbatch), error_path=shlex.quote(str(error_path)))
        )
        wrapper.chmod(0o700)
        os.environ["PATH"] = f"{directory}{os.pathsep}{search_path}"
        try:
            yield
        finally:
            os.environ["PATH"] = search_path
            messages += error_path.read_text(errors="replace").splitlines()
