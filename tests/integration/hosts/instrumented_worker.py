"""The extension's worker with additional functions that inspect it and inject faults. Run as a script."""

import os
import shlex
import struct
import sys
import threading
import time
import weakref

import numpy as np
import pyarrow as pa

from duckdb_cluster.udfs.extension import worker
from duckdb_cluster.udfs.extension.library import EXTENSION_FILE_NAME, create_extension
from duckdb_cluster.udfs.extension.messages import MessageType, encode_message
from duckdb_cluster.udfs.job_functions import count_open_jobs
from duckdb_cluster.udfs.models import count_open_models
from duckdb_cluster.udfs.registration import SCALAR_FUNCTIONS
from duckdb_cluster.udfs.scalar_function import ScalarFunction

BARRIER_PARTY_COUNT = 8
NESTED_TYPE = "STRUCT(number BIGINT, label VARCHAR, items DOUBLE[], flag BOOLEAN)"


def write_instrumented_extension(directory):
    """Return the path of a new extension file. Each file is a separate library, with its own worker."""
    launcher_path = directory / "python"
    launcher_path.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-P", __file__])} "$@"\n')
    launcher_path.chmod(0o755)
    extension_path = directory / EXTENSION_FILE_NAME
    extension_path.write_bytes(create_extension(str(launcher_path)))
    return extension_path


def wrap_integers(array):
    """Avoid pa.array, whose import of pandas doubles a worker's start-up time."""
    return pa.Array.from_buffers(pa.int64(), len(array), [None, pa.py_buffer(array)])


def create_nested_value(index):
    value = {"number": index, "label": "é" * (index % 4) or None, "items": [0.5] * (index % 3), "flag": index % 5 == 0}
    return value if index % 7 else None


def encode_malformed_reply(fault):
    """Encode a faulty reply to a one-row call whose return type is VARCHAR[]."""
    offsets, text = pa.py_buffer(struct.pack("2i", 0, 1)), pa.py_buffer(b"a")
    fields = [0, 1, None, None, offsets, None, offsets, text]
    replacements = {
        "none": {},
        "row_count": {1: 2},
        "short_offsets": {4: offsets[:4]},
        "short_child": {4: pa.py_buffer(struct.pack("2i", 0, 100))},
        "negative_offset": {4: pa.py_buffer(struct.pack("2i", 0, -1))},
        "short_text": {6: pa.py_buffer(struct.pack("2i", 0, 100))},
        "size_past_end": {7: 2**63},
    }
    if fault in replacements:
        return encode_message(MessageType.OK, *(replacements[fault].get(*field) for field in enumerate(fields)))
    return {
        "missing_field": encode_message(MessageType.OK, *fields[:-1]),
        "extra_field": encode_message(MessageType.OK, *fields, 0),
        "message_type": encode_message(MessageType.LOAD, *fields),
        "payload_size": struct.pack("QQ", MessageType.OK, 2**60),
        "unterminated_error": encode_message(MessageType.ERROR, text),
    }[fault]


def add_test_functions():
    barrier, resources, state = threading.Barrier(BARRIER_PARTY_COUNT), set(), threading.local()
    handle_request = worker.Worker._handle_request

    def handle_request_with_fault(*arguments):
        reply = handle_request(*arguments)
        return vars(state).pop("reply", reply)

    def inject_fault(faults):
        state.reply = encode_malformed_reply(faults[0].as_py())
        return pa.nulls(1)

    def open_resource(values):
        array = np.zeros(len(values), np.int64)
        resources.add(id(array))
        weakref.finalize(array, resources.remove, id(array))
        return wrap_integers(array)

    def get_nested_slice(indices):
        start = indices[0].as_py()
        return pa.array(map(create_nested_value, range(start - 3, start + len(indices) + 3)))[3:-3]

    def describe_values(values):
        values.validate()
        return pa.array([f"{values.type} {values[index : index + 1]}" for index in range(len(values))])

    def count_job_threads(_):
        return sum(thread.name.startswith("duckdb_cluster") for thread in threading.enumerate())

    integer_functions = {
        "pid": lambda _: os.getpid(),
        "job_count": lambda _: count_open_jobs() + count_open_models(),
        "job_thread_count": count_job_threads,
        "resource_count": lambda _: len(resources),
        "barrier": lambda _: barrier.wait(60),
        "sleep": lambda seconds: time.sleep(float(seconds)),
        "exit": os._exit,
        "divide": lambda divisor: 1 // divisor,
    }
    worker.Worker._handle_request = handle_request_with_fault
    SCALAR_FUNCTIONS.extend(
        [
            *(
                ScalarFunction(
                    f"__cluster_test_{name}",
                    1,
                    "BIGINT",
                    lambda values, call=call: wrap_integers(np.full(len(values), call(values[0].as_py()) or 0)),
                )
                for name, call in integer_functions.items()
            ),
            ScalarFunction("__cluster_test_open", 1, "BIGINT", open_resource, holds_resource=True),
            ScalarFunction("__cluster_test_nested", 1, NESTED_TYPE, get_nested_slice),
            ScalarFunction("__cluster_test_describe", 1, "VARCHAR", describe_values),
            ScalarFunction("__cluster_test_fault", 1, "VARCHAR[]", inject_fault),
            ScalarFunction("__cluster_test_short", 1, "BIGINT", lambda values: values[1:]),
        ]
    )


if __name__ == "__main__":
    add_test_functions()
    worker.main(sys.argv[-1])
