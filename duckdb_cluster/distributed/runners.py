"""Runs the tasks of a pass on this process's threads or on Ray. Results are yielded in the order of the shards."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from duckdb_cluster.errors import ClusterError
from duckdb_cluster.runtime.execution import ExecutionContext, get_context, submit_task

# Takes a shard and the input that all shards share.
type Task = Callable[[Any, Any], Any]
# Takes a task, the shards and the shared input, and yields each shard's result.
type Runner = Callable[[Task, Sequence[Any], Any], Iterator[Any]]


def _run_task(task: Task, shard: Any, shared: Any, context: ExecutionContext | None = None) -> Any:
    with (context or ExecutionContext()).activate():
        return task(shard, shared)


def run_on_threads(task: Task, shards: Sequence[Any], shared: Any) -> Iterator[Any]:
    thread_count = get_context().threads
    contexts = [ExecutionContext(max(thread_count // max(len(shards), 1), 1)) for _ in shards]
    with ThreadPoolExecutor(thread_count, "duckdb_cluster") as pool:
        try:
            futures = [
                submit_task(pool, _run_task, task, shard, shared, context) for shard, context in zip(shards, contexts)
            ]
            futures.reverse()
            while futures:
                yield futures.pop().result()
        finally:
            for context in contexts:  # after an error or Ctrl-C, running tasks stop at their next batch
                context.cancelled = True
            pool.shutdown(cancel_futures=True)


def _create_ray_runner(ray: Any) -> Runner:
    remote_task = ray.remote(_run_task)  # Ray retries a task whose worker dies

    def run_on_ray(task: Task, shards: Sequence[Any], shared: Any) -> Iterator[Any]:
        shared_reference = ray.put(shared)
        pending = [remote_task.options(name=task.__name__).remote(task, shard, shared_reference) for shard in shards]
        pending.reverse()
        # After an error the other tasks continue, since `ray.cancel` can abort this process if a task is just ending.
        try:
            while pending:
                yield ray.get(pending.pop())
        except ray.exceptions.RayTaskError as error:
            raise error.cause if isinstance(error.cause, ClusterError) else error from None

    return run_on_ray


@contextlib.contextmanager
def open_runner(ray_option: bool | str) -> Iterator[Runner]:
    """Yield the runner for the `ray` argument of `fit_files`.

    This never starts a Ray instance, because its head node queries cloud metadata addresses and no option prevents
    that. On one machine, threads give the same model.
    """
    is_connected = (imported_ray := sys.modules.get("ray")) is not None and imported_ray.is_initialized()
    if not ray_option or (ray_option in (True, "local") and not is_connected):
        yield run_on_threads
        return
    try:
        import ray
    except ImportError:
        raise ClusterError(
            "Ray is not installed", hint='In the project directory, run: pip install ".[ray]"', parameter="ray"
        ) from None
    if ray_option is True:
        yield _create_ray_runner(ray)
        return
    if is_connected:
        raise ClusterError(
            "this program is already connected to Ray",
            hint="Use that connection with ray=True",
            parameter="ray",
            value=ray_option,
        )
    try:
        try:
            ray.init(ray_option, logging_level=logging.ERROR)
        except (ConnectionError, ValueError) as error:
            raise ClusterError(
                f"cannot reach Ray at {ray_option}: {error}", parameter="ray", value=ray_option
            ) from None
        yield _create_ray_runner(ray)
    finally:
        ray.shutdown()
