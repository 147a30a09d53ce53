"""The worker process, which the shim starts. It registers the functions and executes their calls.

Its only argument lists the inherited channels as comma-separated `reader:writer` descriptors (handles on Windows).
"""

import contextlib
import ctypes
import itertools
import os
import signal
import sys
import threading
import time
import traceback
from enum import IntFlag
from functools import partial
from typing import Any, NoReturn

import pyarrow as pa

from duckdb_cluster.errors import ClusterError
from duckdb_cluster.sql.catalog import DATABASE
from duckdb_cluster.udfs import interrupts
from duckdb_cluster.udfs.extension.arrow_codec import get_result_buffers, read_schema
from duckdb_cluster.udfs.extension.messages import (
    PROTOCOL_VERSION,
    Channel,
    Field,
    MessageReader,
    MessageType,
    encode_message,
)
from duckdb_cluster.udfs.registration import SCALAR_FUNCTIONS, register_functions
from duckdb_cluster.udfs.scalar_function import ScalarFunction

_READ_BUFFER_SIZE = 4096  # small, so that large payloads bypass the buffer


class HostFlags(IntFlag):
    """Detected at LOAD. The shim stores them, and passes them to each replacement worker."""

    # DuckDB's Python client does not interrupt its own threads on Ctrl-C, so the worker must cancel the jobs.
    CANCEL_ON_SIGINT = 1


class Worker:
    def __init__(self) -> None:
        self._functions = {_get_signature(function): function for function in SCALAR_FUNCTIONS}
        self._host_flags = HostFlags(0)
        # Results of `holds_resource` functions that DuckDB still references. Dropping one runs its finalizer.
        self._resources: dict[int, pa.Array] = {}
        self._resource_ids = itertools.count(1)

    def serve_channel(self, channel: Channel) -> NoReturn:
        """Answer requests until the host closes the channel, then end the process without waiting for jobs."""
        try:
            while True:
                channel.send_message(self._handle_request(channel, *channel.receive_message()))
        except EOFError:
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)  # the shim would wait forever on a channel that has no thread

    def handle_sigint(self, *_: object) -> None:
        if HostFlags.CANCEL_ON_SIGINT in self._host_flags:
            interrupts.record_interrupt()

    def _handle_request(self, channel: Channel, message_type: int, request: MessageReader) -> bytes:
        try:
            match message_type:
                case MessageType.CALL:
                    return encode_message(MessageType.OK, *self._call_function(request))
                case MessageType.RELEASE:
                    del self._resources[request.read_integer()]
                case MessageType.HANDSHAKE:
                    _validate_protocol_version(request.read_integer())
                    self._host_flags = HostFlags(request.read_integer())
                case MessageType.LOAD:
                    self._register_functions(channel)
                    return encode_message(MessageType.OK, self._host_flags)
                case _:
                    raise ValueError(f"unexpected message type {message_type}")
            return encode_message(MessageType.OK)
        except Exception as error:
            return encode_message(MessageType.ERROR, _format_error(error))

    def _register_functions(self, channel: Channel) -> None:
        registration = register_functions(
            partial(_run_query, channel), partial(_create_function, channel), hidden=False
        )
        if registration.database != DATABASE:
            raise ClusterError(f"the functions need the database name {DATABASE}. Rename your file, or its alias")
        if _run_query(channel, "SELECT current_setting('duckdb_api') ^@ 'python'") == [True]:
            self._host_flags |= HostFlags.CANCEL_ON_SIGINT

    def _call_function(self, request: MessageReader) -> list[Field]:
        function = self._functions.get(request.read_text())
        if function is None:
            raise ClusterError("duckdb_cluster: the package version changed after LOAD. Restart this program")
        *parameters, result = read_schema(request)
        arguments = [parameter.decode_array(request) for parameter in parameters]
        values = function(*arguments)
        if len(values) != len(arguments[0]):
            raise ValueError(f"{function.name} returned {len(values)} values for {len(arguments[0])} rows")
        buffers = get_result_buffers(values if values.type == result.data_type else values.cast(result.data_type))
        resource_id = 0
        if function.holds_resource:
            resource_id = next(self._resource_ids)
            self._resources[resource_id] = values
        return [resource_id, len(values), *buffers]


def _get_signature(function: ScalarFunction) -> str:
    """Identify a function across worker restarts, between which the package may have been upgraded."""
    return f"{function.name}/{function.arity} {function.returns}"


def _validate_protocol_version(shim_version: int) -> None:
    if shim_version != PROTOCOL_VERSION:
        raise ClusterError(
            f"duckdb_cluster: the extension file uses protocol version {shim_version}, but the package in {sys.prefix} "
            f"uses version {PROTOCOL_VERSION}. Run `duckdb-cluster install` again, and restart this program"
        )


def _send_command(channel: Channel, message_type: MessageType, *fields: Field) -> MessageReader:
    channel.send_message(encode_message(message_type, *fields))
    reply_type, reply = channel.receive_message()
    if reply_type == MessageType.ERROR:
        raise ClusterError(reply.read_text())
    return reply


def _run_query(channel: Channel, sql: str) -> list[Any]:
    """Return the first column of the result."""
    reply, values = _send_command(channel, MessageType.RUN_QUERY, sql), []
    while reply.has_fields():
        arrays = [column.decode_array(reply) for column in read_schema(reply)]
        values += arrays[0].to_pylist()
    return values


def _create_function(channel: Channel, function: ScalarFunction) -> None:
    declaration = function.name, _get_signature(function), f"SELECT NULL::{function.returns}"
    _send_command(channel, MessageType.CREATE_FUNCTION, *declaration, function.arity, function.volatile)


def _format_error(error: Exception) -> str:
    if isinstance(error, ClusterError):
        return str(error)
    if isinstance(error, MemoryError):
        return "duckdb_cluster: the worker process is out of memory. Use fewer rows or columns"
    return "duckdb_cluster: internal error; please report it\n" + "".join(traceback.format_exception(error))


def _open_channel(reader: int, writer: int) -> Channel:
    if sys.platform == "win32":
        import msvcrt

        reader, writer = msvcrt.open_osfhandle(reader, os.O_RDONLY), msvcrt.open_osfhandle(writer, os.O_WRONLY)
    os.set_inheritable(reader, False)
    os.set_inheritable(writer, False)
    return Channel(open(reader, "rb", _READ_BUFFER_SIZE, closefd=False), open(writer, "wb", closefd=False))


def _close_inherited_descriptors() -> None:
    """Close what the host opened without close-on-exec, such as database files and listening sockets.

    Python's own descriptors and the opened channels are not inheritable. On Windows the shim passes a handle list.
    """
    for descriptor in map(int, os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else []):
        with contextlib.suppress(OSError):  # the listing includes its own, closed descriptor
            if descriptor > 2 and os.get_inheritable(descriptor):
                os.close(descriptor)


def main(channel_list: str) -> NoReturn:
    channels = [_open_channel(*map(int, pair.split(":"))) for pair in channel_list.split(",")]
    if sys.platform != "win32":
        _close_inherited_descriptors()
    worker = Worker()
    for channel in channels:
        threading.Thread(target=worker.serve_channel, args=(channel,), daemon=True).start()

    # The shim starts this process with Ctrl-C disabled. The other threads keep that signal mask.
    signal.signal(signal.SIGINT, worker.handle_sigint)
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
    else:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    while True:
        time.sleep(3600)  # the main thread only runs the signal handler


if __name__ == "__main__":
    main(sys.argv[1])
