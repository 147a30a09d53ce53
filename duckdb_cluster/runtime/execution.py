"""Threads, cancellation and progress for one running job.

Results never depend on the thread count: callers split work into blocks by its size alone, and receive the blocks'
results in order.
"""

import contextvars
import itertools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

import numpy as np

# Block cost bounds, in coordinates of a distance computation: large enough to amortize task dispatch, and small
# enough to bound cancellation latency.
_MIN_BLOCK_COST = 4e6
_MAX_BLOCK_COST = 1e9
_TARGET_BLOCK_COUNT = 32
# The cost of reading one coordinate from main memory, in the same unit.
MEMORY_COST = 20


class JobCancelledError(Exception):
    """The query that started this job has ended."""


def submit_task[R](executor: Executor, function: Callable[..., R], *arguments: Any) -> Future[R]:
    """Submit a task, or run it inline after the main thread has exited, when executors accept no more."""
    try:
        return executor.submit(function, *arguments)
    except RuntimeError:
        if threading.main_thread().is_alive():  # no thread could be started, and the task stays in the queue
            raise
        future: Future[R] = Future()
        future.set_result(function(*arguments))
        return future


class ExecutionContext:
    """One job's resource limits, thread pool, cancellation flag and progress."""

    def __init__(self, threads: int = 1, memory_limit: float = math.inf) -> None:
        self.threads = threads
        self.memory_limit = memory_limit
        self.compiling = False
        self.stage = ""
        # Lines that a host prints on a terminal once the job has succeeded.
        self.notices: list[str] = []
        # [cancellation flag, progress fraction], in an array so that a long-running kernel can access them.
        self.signals = np.array([0.0, math.nan])
        self.pool = ThreadPoolExecutor(max(threads - 1, 1), thread_name_prefix="duckdb_cluster")

    @property
    def cancelled(self) -> bool:
        return self.signals[0] != 0

    @cancelled.setter
    def cancelled(self, value: bool) -> None:
        self.signals[0] = value

    @property
    def progress_fraction(self) -> float | None:
        return None if math.isnan(self.signals[1]) else float(self.signals[1])

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Make this the calling thread's context, and shut its pool down afterwards."""
        previous, _thread_state.context = _thread_state.context, self
        try:
            with np.errstate(all="ignore"):  # NaN and infinity are handled, and a warning would reach the host's user
                yield
        finally:
            _thread_state.context = previous
            self.pool.shutdown()


class _ThreadState(threading.local):
    context = ExecutionContext()
    is_inside_map = False
    # The lock that this thread holds inside `interleaved_map`.
    interleaving_lock: threading.Lock | None = None


_thread_state = _ThreadState()


def get_context() -> ExecutionContext:
    return _thread_state.context


def raise_if_cancelled() -> None:
    if _thread_state.context.cancelled:
        raise JobCancelledError


def report_progress(stage: str, fraction: float = math.nan) -> None:
    """Update the progress line, and check for cancellation. Inside `parallel_map`, only the map reports."""
    raise_if_cancelled()
    if not _thread_state.is_inside_map:
        _thread_state.context.stage, _thread_state.context.signals[1] = stage, fraction


def parallel_map[T, R](function: Callable[[T], R], items: Sequence[T], stage: str | None = None) -> list[R]:
    """Return `function` of each item, in order. A nested map runs on its caller's thread."""
    context = _thread_state.context
    if len(items) <= 1 or _thread_state.is_inside_map:
        serial_results = []
        for item in items:
            raise_if_cancelled()
            serial_results.append(function(item))
        return serial_results

    results: list[Any] = [None] * len(items)
    exceptions: dict[int, BaseException] = {}
    indices = itertools.count()

    def process_items() -> None:
        _thread_state.context, _thread_state.is_inside_map = context, True
        try:
            while not exceptions and (index := next(indices)) < len(items):
                try:
                    raise_if_cancelled()
                    if stage:
                        context.stage, context.signals[1] = stage, index / len(items)
                    results[index] = function(items[index])
                except BaseException as exception:
                    exceptions[index] = exception
        finally:
            _thread_state.is_inside_map = False

    # The copied context variables carry numpy's error state.
    worker_count = min(context.threads, len(items)) - 1
    futures = [submit_task(context.pool, contextvars.copy_context().run, process_items) for _ in range(worker_count)]
    process_items()
    wait([future for future in futures if not future.cancel()])
    if exceptions:
        try:
            raise exceptions[min(exceptions)]
        finally:
            exceptions.clear()  # a traceback that references this frame would keep the arrays until garbage collection
    return results


def interleaved_map[T, R](function: Callable[[T], R], items: Sequence[T], stage: str | None = None) -> list[R]:
    """Like `parallel_map`, for items that spend most of their time in the interpreter.

    Threads would hand the GIL over at every short numpy call, which costs more than it gains. Here one item runs at a
    time, and another starts or continues only during its `run_concurrent_kernel`.
    """
    lock = threading.Lock()

    def run_item(item: T) -> R:
        previous, _thread_state.interleaving_lock = _thread_state.interleaving_lock, lock
        try:
            with lock:
                return function(item)
        finally:
            _thread_state.interleaving_lock = previous

    return parallel_map(run_item, items, stage)


def run_concurrent_kernel(kernel: Callable[..., None], *arguments: Any) -> None:
    """Call a kernel that takes long enough for another item of an `interleaved_map` to run meanwhile."""
    if lock := _thread_state.interleaving_lock:
        lock.release()
    try:
        kernel(*arguments)
    finally:
        if lock:
            lock.acquire()


def map_blocks[R](function: Callable[[int, int], R], count: int, item_cost: float, stage: str | None = None) -> list[R]:
    """Return `function(start, stop)` for consecutive blocks of `range(count)`, which start at multiples of 32."""
    if count * item_cost <= _MIN_BLOCK_COST:
        raise_if_cancelled()
        return [function(0, count)]
    block_cost = min(max(count * item_cost / _TARGET_BLOCK_COUNT, _MIN_BLOCK_COST), _MAX_BLOCK_COST)
    size = 32 * math.ceil(block_cost / item_cost / 32)
    return parallel_map(lambda start: function(start, min(start + size, count)), range(0, count, size), stage)


def run_cancellable_kernel(kernel: Callable[..., None], *arguments: Any) -> None:
    """Call a kernel whose first parameter is the context's `signals`, and which returns early on cancellation."""
    kernel(_thread_state.context.signals, *arguments)
    raise_if_cancelled()
