"""interleaved_map runs one item at a time, except during a concurrent kernel."""

import threading
import time

import pytest

from duckdb_cluster.runtime.execution import ExecutionContext, interleaved_map, run_concurrent_kernel


def test_items_overlap_only_in_their_kernels():
    barrier, running = threading.Barrier(2, timeout=30), []

    def process_item(item):
        run_concurrent_kernel(barrier.wait)  # returns only if another item reaches its kernel meanwhile
        running.append(item)
        time.sleep(0.002)
        assert running == [item]
        return running.pop() * 2

    with ExecutionContext(threads=2).activate():
        assert interleaved_map(process_item, range(6)) == [0, 2, 4, 6, 8, 10]


def test_an_error_in_a_kernel_is_raised():
    with ExecutionContext(threads=2).activate(), pytest.raises(ZeroDivisionError):
        interleaved_map(lambda item: run_concurrent_kernel(divmod, 1, item - 3), range(6))
