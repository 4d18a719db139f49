"""A progress line on the terminal whose elapsed time keeps updating during a long step."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tqdm import tqdm

TERMINAL_REFRESH_SECONDS = 0.5
LOG_REFRESH_SECONDS = 30  # when stderr is redirected, since every refresh adds a line

tqdm.set_lock(threading.RLock())  # the default lock would start a resource tracker process


class _ProgressStream:
    """Standard error, ignoring a closed pipe, since a failed write leaves tqdm's lock held."""

    def __getattr__(self, name: str) -> object:
        return getattr(sys.stderr, name)

    def write(self, text: str) -> None:
        with suppress(BrokenPipeError):
            sys.stderr.write(text)

    def flush(self) -> None:
        with suppress(BrokenPipeError):
            sys.stderr.flush()


@contextmanager
def show_progress(bar_format: str, description: str = "") -> Iterator[tqdm]:
    """Yield a tqdm progress bar that a background thread refreshes.

    A bar without a `description` stays hidden if the work ends within half a second.
    """
    interval = TERMINAL_REFRESH_SECONDS if sys.stderr.isatty() else LOG_REFRESH_SECONDS
    finished = threading.Event()
    bar = tqdm(
        bar_format=bar_format,
        desc=description,
        total=1,
        file=_ProgressStream(),
        dynamic_ncols=True,
        delay=0 if description else TERMINAL_REFRESH_SECONDS,
        mininterval=interval,
        miniters=0,
    )

    def update_until_finished() -> None:
        while not finished.wait(interval):
            bar.update(0)

    with bar:
        threading.Thread(target=update_until_finished, daemon=True).start()
        try:
            yield bar
        finally:
            finished.set()
