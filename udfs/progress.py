"""A progress line for long calls, and a job's notices, written to standard error only if that is a terminal."""

import sys
import time

from duckdb_cluster.runtime.execution import ExecutionContext

_DISPLAY_DELAY_SECONDS = 2.0


def _is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


class ProgressLine:
    def __init__(self, function_name: str, start_time: float) -> None:
        self._function_name = function_name
        self._start_time = start_time
        self._current_text = ""

    def show(self, context: ExecutionContext) -> None:
        elapsed_seconds = time.monotonic() - self._start_time
        if context.compiling:
            self._write_line(f"{self._function_name}: compiling kernels (first use only)")
        elif elapsed_seconds >= _DISPLAY_DELAY_SECONDS:
            percent = "" if context.progress_fraction is None else f" {context.progress_fraction:.0%}"
            self._write_line(f"{self._function_name}: {context.stage or 'working'}{percent}, {elapsed_seconds:.0f} s")

    def finish(self, notices: list[str]) -> None:
        """Erase the line, and print and remove the job's notices."""
        self.clear()
        while notices and _is_terminal():
            print(f"{self._function_name}: {notices.pop(0)}", file=sys.stderr, flush=True)

    def clear(self) -> None:
        self._write_line("")

    def _write_line(self, text: str) -> None:
        if text != self._current_text and _is_terminal():
            sys.stderr.write("\r" + text.ljust(len(self._current_text)) + "\r")
            sys.stderr.flush()
            self._current_text = text
