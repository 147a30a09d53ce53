"""Counts Ctrl-C presses, so that jobs in a Python program can cancel themselves.

On Ctrl-C, DuckDB's Python client waits for its threads without interrupting them, so a thread that polls a job would
run until the fit ends. Python's wakeup socket reports the signal to any thread. Unlike a signal handler, it leaves the
program's handler unchanged, and keeps working when a notebook resets that handler for each cell.
"""

import atexit
import contextlib
import os
import signal
import socket
import threading

_wakeup_sockets: tuple[socket.socket, socket.socket] | None = None  # reader, writer
_lock = threading.Lock()
_interrupt_count = 0


def install_wakeup_socket() -> None:
    """Do nothing outside the main thread, or if an event loop has already set the wakeup descriptor."""
    global _wakeup_sockets
    if threading.current_thread() is not threading.main_thread():
        return
    with _lock, contextlib.suppress(ValueError, OSError):
        _wakeup_sockets = _wakeup_sockets or socket.socketpair()
        for wakeup_socket in _wakeup_sockets:
            wakeup_socket.setblocking(False)
        previous_descriptor = signal.set_wakeup_fd(_wakeup_sockets[1].fileno(), warn_on_full_buffer=False)
        if previous_descriptor not in (-1, _wakeup_sockets[1].fileno()):
            signal.set_wakeup_fd(previous_descriptor)


def record_interrupt() -> None:
    """Count one Ctrl-C. The extension's worker, which has no wakeup socket, calls this from its signal handler."""
    global _interrupt_count
    _interrupt_count += 1


def get_interrupt_count() -> int:
    """Return the number of Ctrl-C presses so far, except those that a program's own SIGINT handler received."""
    global _interrupt_count
    with _lock, contextlib.suppress(BlockingIOError):
        while _wakeup_sockets and (signal_numbers := _wakeup_sockets[0].recv(4096)):
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                _interrupt_count += signal_numbers.count(signal.SIGINT)
    return _interrupt_count


def _remove_wakeup_socket() -> None:
    """Run at exit, and in a forked child, whose signals must not reach the parent's socket."""
    global _wakeup_sockets, _lock
    sockets, _wakeup_sockets, _lock = _wakeup_sockets, None, threading.Lock()
    if sockets:
        with contextlib.suppress(ValueError, OSError):
            if (previous_descriptor := signal.set_wakeup_fd(-1)) != sockets[1].fileno():
                signal.set_wakeup_fd(previous_descriptor)
        for wakeup_socket in sockets:
            wakeup_socket.close()


atexit.register(_remove_wakeup_socket)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_remove_wakeup_socket)
